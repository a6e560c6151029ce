"""Whether jaxgeom wrote what lies at a path. Nothing else is ever replaced or deleted.

A file is known by its content, not by a list of names: a user may put their own in its place.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.store.files import is_partial
from jaxgeom.store.integrity import ARRAY_DAMAGE, FORMAT_VERSION

MARK = "written_by_jaxgeom"
"""In a table's metadata, and among the names of an archive's arrays."""

_RESULT_START = b'{\n  "format_version": '
_PAGE_TITLE = " · jaxgeom</title>".encode()
_ANSWER_KEYS = {"id", "answer", "token", "fitted_on"}
# What tells a result of 0.1.0, which has no version and no checksum.
_UNSEALED_KEYS = {
    "geometry": {"d95_global", "gl_ratio", "controls"},
    "correctness": {"measures", "strata", "sentences"},
    "layers": {"profiles", "auroc"},
    "operators": {"options", "targets", "notes"},
    "energy": {"options", "conservation"},
    "classifier": {"auroc", "gain_over_relevance"},
    "topology": {"options", "counts", "collapse"},
    "guided": {"options", "arms"},
    "portability": {"checks", "plain_product_errors"},
}
# Beside its weights, a classifier has those of a transformers model folder.
_MODEL_FILES = re.compile(r"(config|tokenizer\w*|special_tokens_map|added_tokens)\.json|vocab\.txt")
_STEP = re.compile(r"jaxgeom_\d+(\..*)?")


def is_foreign(path: Path) -> bool:
    """Whether a file lies there that jaxgeom did not write. Its own damaged files are its own."""
    if not path.is_file():
        return os.path.lexists(path)
    if not path.stat().st_size:
        return False
    match path.parent.name, path.suffix:
        case "results", ".json":
            return not _is_result(path)
        case "results", ".parquet" | ".npz":
            return not (_is_named_by_its_result(path) or MARK.encode() in _piece(path, -(2**20)))
        case "diagrams", ".npz":
            return not _is_diagram(path)
    return path.suffix != ".html" or _PAGE_TITLE not in _piece(path, 0, 2**12)


def foreign_within(folder: Path) -> Iterator[Path]:
    """What would be lost if the stage that keeps this folder wrote it anew."""
    if not folder.is_dir():
        yield from filter(os.path.lexists, [folder])
    elif folder.name == "diagrams":
        named = (each for each in folder.iterdir() if re.fullmatch(r"\d+-\d+\.npz", each.name))
        yield from filter(is_foreign, named)
    elif folder.name == "classifier":
        if not any(_STEP.fullmatch(each.name) for each in folder.glob("*/*")):
            yield from (each for each in folder.iterdir() if _MODEL_FILES.fullmatch(each.name))
        yield from foreign_within(folder / "weights")
        yield from foreign_within(folder / "training")
    else:
        for each in folder.iterdir():
            if not (_STEP.fullmatch(each.name) or is_partial(each) or each.name == ".DS_Store"):
                yield from foreign_within(each)


def refuse_foreign(paths: Iterable[Path]) -> None:
    """Refuse the first of these paths, all of which were found to be foreign."""
    for path in paths:
        raise JaxgeomError(
            f"{path} is in the way, and jaxgeom did not write it; move it, or write elsewhere."
        )


def refuse_all_but_answers(path: Path) -> None:
    """`predict` may write where nothing lies, or what it wrote before."""
    if path.is_file():
        with path.open("rb") as lines:
            if all((_parsed(line) or {}).keys() >= _ANSWER_KEYS for line in lines if line.strip()):
                return
    if os.path.lexists(path):
        raise JaxgeomError(
            f"{path} is in the way, and `predict` did not write it; change {option('out')}."
        )


def _is_result(path: Path) -> bool:
    content = path.read_bytes()
    if (record := _parsed(content)) is None:
        start = content.rstrip(b"\0")[: len(_RESULT_START)]
        return _RESULT_START.startswith(start) or b'\n  "crc32": ' in content[-30:]
    if isinstance(version := record.get("format_version"), int):
        return "crc32" in record or version > FORMAT_VERSION
    return path.stem in _UNSEALED_KEYS and record.keys() >= _UNSEALED_KEYS[path.stem]


def _is_named_by_its_result(path: Path) -> bool:
    result = path.with_suffix(".json")
    if not result.is_file() or not _is_result(result):
        return False
    record = _parsed(result.read_bytes()) or {}
    key = "table_crc32" if path.suffix == ".parquet" else "endpoints_crc32"
    return record.get(key) is not None or "crc32" not in record


def _is_diagram(path: Path) -> bool:
    """Only a whole archive can be told from a damaged diagram."""
    try:
        return not is_zipfile(path) or "fingerprint.npy" in ZipFile(path).namelist()
    except ARRAY_DAMAGE:
        return True


def _parsed(content: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(content)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _piece(path: Path, start: int, size: int = -1) -> bytes:
    """A negative `start` counts from the end."""
    with path.open("rb") as file:
        file.seek(start if start >= 0 else max(path.stat().st_size + start, 0))
        return file.read(size)
