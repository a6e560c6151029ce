"""The one reader of rows: from memory, JSONL, JSON, CSV, TSV, text, workbooks and Parquet."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from jaxgeom.errors import JaxgeomError
from jaxgeom.tasks.cells import Record, Table
from jaxgeom.tasks.columns import Columns
from jaxgeom.tasks.delimited import delimited_records, text_records
from jaxgeom.tasks.in_memory import held_records

Data = str | Path | Iterable[Any]
"""A row file, a list of texts or of dicts, a DataFrame or a `datasets.Dataset`."""

MAX_BYTES = 2**30  # once unzipped; the rows take several times that in memory
_NON_SPACE = re.compile(r"\S")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # which pandas saves once rows are filtered


def read_rows(data: Data, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read the named columns of some rows.

    Column names match in any case, and with spaces, hyphens or underscores. No type is inferred,
    so `007`, `NA` and `None` stay text.

    Args:
      data: a file, whose extension gives its format; a DataFrame; a `datasets.Dataset`; or a list
        of dicts, or of texts for the first required column.
      required: the columns that it must have.
      optional: the other columns to keep.

    Returns:
      The rows that are not blank, and how many were.

    Example:
      >>> table = read_rows([{"Prompt": "Why?", "id": 7}, {}], ["prompt"], ["id"])
      >>> table.rows[0].text("id"), table.skipped
      ('7', 1)
    """
    source, columns = source_name(data), Columns(required, optional)
    if isinstance(data, str | PathLike):
        return columns.select(source, _file_records(Path(data), columns))
    return columns.select(source, held_records(source, data, required[0]))


def source_name(data: Data) -> str:
    """What messages and manifests call it: a file's path, or else "your list" and the like."""
    if isinstance(data, str | PathLike):
        return str(Path(data))
    return f"your {type(data).__name__}"


def _file_records(path: Path, columns: Columns) -> Iterator[Record]:
    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".jsonl" | ".ndjson" | ".json":
            return json_records(path)
        case ".csv" | ".tsv":
            return delimited_records(str(path), _decoded(path)[0], columns)
        case ".txt":
            text, encoding = _decoded(path)
            return text_records(str(path), text, columns, utf16=encoding == "utf-16")
        case ".xlsx":
            from jaxgeom.tasks.workbook import workbook_records

            return workbook_records(str(path), _content(path), columns)
        case ".parquet":
            return _parquet_records(path)
    raise JaxgeomError(
        f"{path} is not a row file; give one ending in .jsonl, .ndjson, .json, .csv, .tsv, .txt, "
        ".xlsx, .parquet (or that + .gz)."
    )


def _content(path: Path) -> bytes:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            too_large = path.stat().st_size > MAX_BYTES
            content = b"" if too_large else file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise JaxgeomError(f"Cannot read {path} ({cause}); check the path and the file.") from None
    if too_large or len(content) > MAX_BYTES:
        raise JaxgeomError(f"{path} holds more than 1 GiB of rows; split it, or save a sample.")
    return content


def _decoded(path: Path) -> tuple[str, str]:
    """A file's text and its encoding."""
    content = _content(path)
    encoding = json.detect_encoding(content)
    try:
        return content.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise JaxgeomError(f"{path}, line {line}: this is not UTF-8; save it as UTF-8.") from None


def json_records(path: Path) -> Iterator[Record]:
    """Objects one after another or in an array: both are saved under both extensions."""
    text, _ = _decoded(path)
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    line, start, end = 1, 0, 0
    while upcoming := _NON_SPACE.search(text, end):
        line += text.count("\n", start, upcoming.start())
        start = upcoming.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise JaxgeomError(
                f"{path}, line {error.lineno}: this is not valid JSON "
                f"({error.msg.removesuffix(' at')} at column {error.colno}); correct it."
            ) from None
        is_array = isinstance(value, list)
        for number, item in enumerate(value if is_array else [value], 1):
            place = f"row {number}" if is_array else f"line {line}"
            if not isinstance(item, dict):
                raise JaxgeomError(f'{path}, {place}: write each row as {{"column": "value"}}.')
            yield place, item.items()


def _parquet_records(path: Path) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(io.BytesIO(_content(path))).read()
        for index, field in enumerate(table.schema):
            if field.type == pyarrow.float32():  # Its 0.1 would otherwise be 0.10000000149011612.
                table = table.set_column(index, field.name, table[index].cast("string").cast("f8"))
        rows = table.drop_columns(
            list(filter(_UNNAMED_INDEX.match, table.schema.names))
        ).to_pylist()
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError):
        raise JaxgeomError(f"{path} is empty, cut short or not Parquet; save it again.") from None
    for number, row in enumerate(rows, 1):
        yield f"row {number}", row.items()
