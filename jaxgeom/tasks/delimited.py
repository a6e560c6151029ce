"""Text whose rows are lines: CSV, TSV, and .txt files with or without a header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from jaxgeom.errors import JaxgeomError
from jaxgeom.tasks.cells import Record
from jaxgeom.tasks.columns import HEADER_WITHIN_ROWS, Columns, column_key, unless_local

_NO_SEPARATOR = "\ud800"  # which no decoded text holds
_QUOTED_CELL = re.compile(r'"([^"]|"")*"?\n?')
_MARKDOWN = re.compile(r"```|~~~|\|.*\|\s*$")


def delimited_records(source: str, text: str, columns: Columns) -> Iterator[Record]:
    """The rows under the header, split at the separator that the header has."""
    lines = _lines(text)
    if not text.strip():
        return
    top = [_split(lines, start, columns) for start in range(min(len(lines), HEADER_WITHIN_ROWS))]
    start = columns.find_header(source, [names for names, _ in top])
    for number, written in enumerate(lines[: start + 1], 1):
        if _MARKDOWN.match(written):
            raise JaxgeomError(f"{source}, line {number}: this is Markdown; save the rows alone.")
    yield from [("a title", ())] * start  # Counted as skipped, like a blank row.
    header, layout = top[start]
    named = max(index for index, name in enumerate(header, 1) if column_key(name))
    keys = list(map(column_key, header[:named]))
    reader, line = csv.reader(lines[start:], strict=True, **layout), start + 1
    try:
        for cells in reader:
            if len(cells) > len(header) and any(cell.strip() for cell in cells[named:]):
                raise csv.Error(f"{len(cells)} cells under {len(header)} column names")
            if line > start + 1:
                # Under one column the name may be a prompt, unless a file's BOM precedes it.
                is_joined = named > 1 or "".join(cells[:1]).startswith("\ufeff")
                if is_joined and [column_key(cell[:200]) for cell in cells[:named]] == keys:
                    raise JaxgeomError(
                        f"{source}, line {line}: this repeats the header, as when files are "
                        "joined; remove it, or save the rows as JSONL if it is one of them."
                    )
                pairs: Iterator[tuple[str, Any]] = zip(header, cells, strict=False)
                if (separator := layout["delimiter"]) in ";\t":
                    pairs = (unless_local(*pair, semicolons=separator == ";") for pair in pairs)
                yield f"line {line}", pairs
            line = start + 1 + reader.line_num
    except csv.Error as error:
        cause = re.sub(r"^'.'", "a separator", str(error))
        raise JaxgeomError(
            f"{source}, line {line}: the row cannot be split ({cause}); give each column a cell, "
            "and put text with separators, line breaks or quotes in quotes, doubling those inside."
        ) from None


def text_records(source: str, text: str, columns: Columns, utf16: bool) -> Iterator[Record]:
    """A table, as a spreadsheet saves text; or else one value a line."""
    lines = _lines(text)
    if _is_table([line for line in lines if line.strip()], columns):
        yield from delimited_records(source, text, columns)
        return
    (column,) = columns.required
    for number, line in enumerate(lines, 1):
        if utf16 and _QUOTED_CELL.fullmatch(line):
            raise JaxgeomError(
                f"{source}, line {number}: these may be a spreadsheet's quotes; if so, write "
                f"'{column}' above the first row, and if not, save the file as UTF-8."
            )
        yield f"line {number}", [(column, line.rstrip())]


def _is_table(lines: list[str], columns: Columns) -> bool:
    names, layout = _split(lines, 0, columns)
    rows = list(csv.reader(lines, delimiter="\t"))
    return (
        len(columns.required) > 1
        # A space after each comma is a sentence's.
        or not (columns.missing(names) or layout["skipinitialspace"])
        or any(len(row) > 1 and not columns.missing(row) for row in rows[:HEADER_WITHIN_ROWS])
        or all(len(row) > 1 for row in rows)
    )


def _lines(text: str) -> list[str]:
    # The default limit, 128 KiB, is less than a court opinion.
    csv.field_size_limit(2**31 - 1)
    return list(io.StringIO(text, newline=None))


def _split(lines: Sequence[str], start: int, columns: Columns) -> tuple[list[str], dict[str, Any]]:
    """A row read as a header, with its `csv` options. A name may hold another separator."""
    # Only the header is asked: the prose below it is full of commas and semicolons.
    readings, top = [], lines[start : start + HEADER_WITHIN_ROWS]
    for separator in _NO_SEPARATOR, *",;\t|":
        names = next(csv.reader(top, delimiter=separator), [])
        spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        layout: dict[str, Any] = {"delimiter": separator, "skipinitialspace": spaced}
        readings.append((next(csv.reader(top, **layout), []), layout))
    return min(readings, key=lambda row: (len(columns.missing(row[0])), -len(row[0])))
