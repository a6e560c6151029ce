"""earlier/STAGE-CHECKSUM: a result that another has taken the place of, as a folder of its own."""

import os
import shutil
import zlib
from pathlib import Path

from jaxgeom.errors import notices
from jaxgeom.stages import STAGES
from jaxgeom.store.files import PARTIAL, atomic_write, write_bytes
from jaxgeom.store.ownership import is_foreign, refuse_all_but_answers

EARLIER = "earlier"


def keep_earlier(folder: Path, name: str) -> None:
    """Copy a stage's saved result, with its weights and the verdicts that it entered."""
    stage, result = STAGES[name], folder / "results" / f"{name}.json"
    if not result.exists():
        return
    kept = folder / EARLIER / f"{name}-{zlib.crc32(result.read_bytes()):08x}"
    if kept.exists():
        return
    files = [result.with_suffix(suffix) for suffix in stage.suffixes]
    files += [result.with_stem("correctness")] * stage.measures
    with atomic_write(kept) as scratch:
        (scratch / "results").mkdir(parents=True)
        for file in files:
            if file.exists() and not is_foreign(file):
                shutil.copy(file, scratch / "results")
        unfinished = shutil.ignore_patterns("training", f"{PARTIAL}*")
        for weights in stage.checkpoints:
            if (folder / weights).exists():
                shutil.copytree(folder / weights, scratch / weights, False, unfinished, _share)
    notices.warning(f"Keeping the earlier result of {stage.subject} in {kept}")


def write_answers(path: Path, content: bytes) -> None:
    """Other answers that were saved there are kept beside it, as NAME.earlier-CHECKSUM.SUFFIX."""
    refuse_all_but_answers(path)
    if path.exists() and (before := path.read_bytes()) not in (content, b""):
        kept = path.with_stem(f"{path.stem}.{EARLIER}-{zlib.crc32(before):08x}")
        if not kept.exists():
            write_bytes(kept, before)
        notices.warning(f"Keeping the earlier answers in {kept}")
    write_bytes(path, content)


def _share(source: str, copy: str) -> None:
    """Orbax's data files, in d/, are large and never change, so a link does if the disk has any."""
    try:
        (os.link if Path(source).parent.name == "d" else shutil.copy)(source, copy)
    except OSError:
        shutil.copy(source, copy)
