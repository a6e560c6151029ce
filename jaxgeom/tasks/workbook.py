"""The table in an .xlsx workbook, with each cell as the text that a spreadsheet shows."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any
from zipfile import ZipFile

import openpyxl

from jaxgeom.errors import JaxgeomError
from jaxgeom.tasks.cell_formats import formatted
from jaxgeom.tasks.cells import Record, Unreadable
from jaxgeom.tasks.columns import HEADER_WITHIN_ROWS, Columns, unless_local

MAX_BYTES = 2**27  # once unzipped; openpyxl holds an object for every cell

Grid = dict[int, dict[int, Any]]  # by row and column, from 1


def workbook_records(source: str, content: bytes, columns: Columns) -> Iterator[Record]:
    """The rows of the one visible sheet that has the required columns."""
    results = cache(partial(_load, source, content, data_only=True))
    tables, refusals = {}, []
    for sheet in _load(source, content, data_only=False).worksheets:
        if sheet.sheet_state == "visible" and (grid := _grid(sheet, results)):
            top = [list(map(str, grid.get(n + 1, {}).values())) for n in range(HEADER_WITHIN_ROWS)]
            try:
                tables[sheet.title] = grid, columns.find_header(source, top) + 1
            except JaxgeomError as refusal:
                refusals.append(refusal)
    if len(tables) > 1:
        raise JaxgeomError(
            f"{source} has such a table on several sheets ({', '.join(map(repr, tables))}); "
            "hide all but the one to read, or put their rows on one sheet."
        )
    if refusals and not tables:
        raise refusals[0]
    for grid, header in tables.values():
        for number in range(1, max(grid) + 1):
            cells = grid.get(number, {}) if number > header else {}
            if number != header:
                names = grid[header]
                pairs = [unless_local(str(names.get(at, "")), cells[at]) for at in cells]
                yield f"row {number}", pairs


def _load(source: str, content: bytes, data_only: bool) -> Any:
    try:
        if sum(part.file_size for part in ZipFile(io.BytesIO(content)).infolist()) <= MAX_BYTES:
            with warnings.catch_warnings(action="ignore"):  # about what saving it would lose
                return openpyxl.load_workbook(io.BytesIO(content), data_only=data_only)
    except Exception as error:  # openpyxl has no one type for its failures.
        raise JaxgeomError(
            f"{source} is cut short, locked by a password or not a workbook; save it as .xlsx "
            "again, without a password."
        ) from error
    raise JaxgeomError(f"{source} holds more than 128 MiB once unzipped; save it as CSV.")


def _grid(sheet: Any, results: Callable[[], Any]) -> Grid:
    grid: Grid = defaultdict(dict)
    # `iter_rows` would make every cell up to the last styled one, which may be in row 1,048,576.
    for (row, column), cell in sheet._cells.items():
        if cell.data_type == "f":
            grid[row][column] = _result(results()[sheet.title][cell.coordinate])
        elif cell.value is not None:
            grid[row][column] = _shown(cell)
    for merged in sheet.merged_cells.ranges:  # A merged cell stands in each of its rows.
        if value := grid.get(merged.min_row, {}).get(merged.min_col):
            for row in range(merged.min_row, merged.max_row + 1):
                if row in grid:
                    grid[row][merged.min_col] = value
    return dict(grid)


def _result(cell: Any) -> str | Unreadable:
    if cell.data_type == "e":
        return Unreadable(f"has the error {cell.value} in {cell.coordinate}; correct the formula")
    if cell.value is None and cell.data_type != "str":
        return Unreadable(
            f"has a formula without a saved result in {cell.coordinate}; open the workbook in a "
            "spreadsheet and save it, or use CSV if this is text that starts with '='"
        )
    return _shown(cell)


def _shown(cell: Any) -> str | Unreadable:
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    if cell.value is None or isinstance(cell.value, str):
        # openpyxl leaves a carriage return as Excel escapes it.
        return re.sub(r"(_x000D_|\r)\n?", "\n", cell.value or "")
    return formatted(cell.value, cell.number_format) or Unreadable(
        f"has the format {cell.number_format!r} in {cell.coordinate}, which cannot be read; "
        "format the cell as General or Text, or save the sheet as CSV"
    )
