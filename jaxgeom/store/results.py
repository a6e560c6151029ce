"""What each stage found: results/STAGE.json, and per-example values in results/STAGE.parquet."""

import io
import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxgeom.errors import DamagedFile, JaxgeomError
from jaxgeom.stages import STAGES
from jaxgeom.store.earlier import keep_earlier
from jaxgeom.store.files import as_json, atomic_write
from jaxgeom.store.integrity import FORMAT_VERSION, refuse_newer, sealed, unsealed
from jaxgeom.store.origin import Origin
from jaxgeom.store.ownership import MARK, is_foreign, refuse_foreign
from jaxgeom.store.records import plain

if TYPE_CHECKING:
    import pandas as pd

_TABLE_CHECKSUM = "table_crc32"
_ORIGIN = "origin"


def result_path(folder: str | Path, stage: str, suffix: str = ".json") -> Path:
    return Path(folder) / "results" / f"{stage}{suffix}"


def has_result(folder: str | Path, stage: str) -> bool:
    """Whether jaxgeom has saved the stage there, be it whole or damaged."""
    path = result_path(folder, stage)
    return path.exists() and not is_foreign(path)


def has_table(folder: str | Path, stage: str) -> bool:
    """Whether the result was saved with a table, be that still there or not."""
    record = _read_record(result_path(folder, stage))
    if "format_version" in record:
        return _TABLE_CHECKSUM in record
    # 0.1.0 did not say. It left out only the table of operators that were not measurable.
    return ".parquet" in STAGES[stage].suffixes and record.get("targets") != {}


def write_result(
    folder: str | Path,
    stage: str,
    payload: Any,
    per_example: "pd.DataFrame | None" = None,
    origin: Origin | None = None,
) -> None:
    """Save a stage. `payload` may hold records and arrays; NaN and infinity are saved as null.

    A result that was there is kept in earlier/, unless the new one holds all of it.
    """
    path, table = result_path(folder, stage), result_path(folder, stage, ".parquet")
    refuse_foreign(filter(is_foreign, [path] if per_example is None else [path, table]))
    record = {"format_version": FORMAT_VERSION, **plain(payload)}
    content = b""
    if per_example is not None:
        marked = per_example.copy(deep=False)
        marked.attrs = {MARK: True}
        content = marked.to_parquet(index=False)
        record[_TABLE_CHECKSUM] = zlib.crc32(content)
    _keep_if_different(Path(folder), stage, record, content)
    if origin:
        record[_ORIGIN] = origin.saved_in(Path(folder))
    # A full disk leaves the earlier pair. A crash between two different tables leaves a stage
    # that has not run, and never one result's record beside the other's table.
    with atomic_write(path) as record_scratch:
        record_scratch.write_bytes(as_json(sealed(record)))
        if per_example is None:
            if not is_foreign(table):
                table.unlink(missing_ok=True)
        elif not (table.exists() and table.read_bytes() == content):
            with atomic_write(table) as table_scratch:
                table_scratch.write_bytes(content)
                path.unlink(missing_ok=True)


def _keep_if_different(folder: Path, name: str, record: Mapping[str, Any], table: bytes) -> None:
    # A stage with weights keeps its earlier result itself, before they are replaced.
    if name not in STAGES or STAGES[name].derived or STAGES[name].checkpoints:
        return
    with suppress(DamagedFile):
        saved = _read_record(result_path(folder, name))
        saved.pop(_ORIGIN, None)
        if saved == record:
            return
        if saved.pop(_TABLE_CHECKSUM, None) and table and _holds(record, saved):
            import pandas as pd

            before, now = read_per_example(folder, name), pd.read_parquet(io.BytesIO(table))
            if now.filter(list(before)).equals(before):
                return
    keep_earlier(folder, name)


def _holds(new: Any, old: Any) -> bool:
    """Whether `new` differs from `old` only by further entries and names."""
    if isinstance(new, Mapping) and isinstance(old, Mapping):
        return all(key in new and _holds(new[key], old[key]) for key in old)
    if isinstance(new, list) and isinstance(old, list):
        return new == old or all(isinstance(each, str) and each in new for each in old)
    return bool(new == old)


def read_result(folder: str | Path, stage: str) -> dict[str, Any]:
    record = _read_record(result_path(folder, stage))
    return {key: value for key, value in record.items() if key not in (_TABLE_CHECKSUM, _ORIGIN)}


def recorded_origin(folder: Path, stage: str) -> Origin | None:
    record = _read_record(result_path(folder, stage)).get(_ORIGIN)
    return record and Origin.read(record, folder)


def result_checksum(folder: Path, stage: str) -> int:
    return zlib.crc32(result_path(folder, stage).read_bytes())


def read_per_example(folder: str | Path, stage: str) -> "pd.DataFrame":
    import pandas as pd

    expected = _read_record(result_path(folder, stage)).get(_TABLE_CHECKSUM)
    path = result_path(folder, stage, ".parquet")
    try:
        content = path.read_bytes()
        if expected not in (None, zlib.crc32(content)):
            raise ValueError("it is not the table that was saved with the result")
        table = pd.read_parquet(io.BytesIO(content))
        table.attrs.pop(MARK, None)
        return table
    except (OSError, ValueError) as error:
        raise damaged(path) from error


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        refuse_newer(path, record, FORMAT_VERSION)
        return unsealed(record)
    except JaxgeomError:
        raise
    except (FileNotFoundError, ValueError) as error:
        raise damaged(path) from error


def damaged(path: Path) -> DamagedFile:
    return DamagedFile(
        f"{path} is missing or damaged; run the {path.stem} stage again, or delete "
        f"{path.stem}.json to do without it."
    )
