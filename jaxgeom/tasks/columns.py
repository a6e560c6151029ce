"""The columns that a caller reads: finding their header, and keeping their cells."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jaxgeom.errors import JaxgeomError
from jaxgeom.tasks.cells import AmongSemicolons, Record, Row, Table, Unreadable
from jaxgeom.tasks.numerals import DECIMAL_COMMA, GROUPED_OR_DECIMAL

HEADER_WITHIN_ROWS = 20
_IN_MESSAGES = {"prompt", "reply"}  # what a column `messages` stands for, where it is read


class Columns(NamedTuple):
    required: Sequence[str]
    optional: Sequence[str]

    def missing(self, names: Iterable[str]) -> list[str]:
        """The required columns that are not among `names`."""
        keys = set(map(column_key, names))
        if "messages" in keys and "messages" in self.optional:
            keys |= _IN_MESSAGES
        return [column for column in self.required if column_key(column) not in keys]

    def find_header(self, source: str, top: Sequence[Sequence[str]]) -> int:
        """The index of the first row with every required column, which may be below a title."""
        filled = [index for index, row in enumerate(top) if "".join(row).strip()]
        first = min(filled, key=lambda index: len(self.missing(top[index])), default=0)
        self._require(source, top[first] if filled else [])
        # A title such as "Prompt" gives way to a fuller header just below it.
        below = next((index for index in filled if index > first), first)
        known = [self._by_key().keys() & map(column_key, top[index]) for index in (first, below)]
        is_fuller = len(known[1]) > len(known[0])
        is_set_apart = below > first + 1 and len(top[below]) > 1 == sum(map(bool, top[first]))
        return below if (is_fuller or is_set_apart) and not self.missing(top[below]) else first

    def select(self, source: str, records: Iterable[Record]) -> Table:
        """Keep these columns of records from any source, and count the blank records."""
        wanted, found = self._by_key(), dict[str, str]()
        rows, skipped = [], 0
        for place, pairs in records:
            cells: dict[str, Any] = {}
            others: dict[str, str] = {}
            row, blank = Row(f"{source}, {place}", cells, others), True
            for name, value in pairs:
                key = column_key(name)
                found.setdefault(key, name)
                if _is_empty(value):
                    continue
                blank = False
                if key in wanted and cells.setdefault(wanted[key], value) != value:
                    raise row.error(f"two columns are called '{wanted[key]}'; rename one")
                if key and key not in wanted and (text := _label_text(value)) is not None:
                    others.setdefault(found[key].strip(" \t\ufeff"), text)
            if blank:
                skipped += 1
            else:
                rows.append(row)
        if not rows:
            needed = _listed(self.required)
            raise JaxgeomError(f"{source} has no rows; add at least one with {needed}.")
        self._require(source, list(found.values()))
        return Table(rows, skipped)

    def _by_key(self) -> dict[str, str]:
        return {column_key(column): column for column in (*self.required, *self.optional)}

    def _require(self, source: str, names: Sequence[str]) -> None:
        if missing := _listed(self.missing(names)):
            cause = f"has no column {missing} (it has {_listed(names)})"
            raise JaxgeomError(f"{source} {cause}; add or rename it.")


def column_key(column: str) -> str:
    """What is left of a column's name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\ufeff-]", "", column).casefold()


def unless_local(name: str, value: Any, semicolons: bool = False) -> tuple[str, Any]:
    """A spreadsheet's cell. It writes semicolons where the comma is the decimal mark."""
    if not isinstance(value, str):
        return name, value
    is_unclear = semicolons and GROUPED_OR_DECIMAL.fullmatch(value.strip())
    if column_key(name) != "answer":
        return name, AmongSemicolons(value) if is_unclear else value
    if DECIMAL_COMMA.fullmatch(value.strip()):
        remedy = "write a number as 1.5, and a list as '1, 5'"
    elif is_unclear:
        remedy = "write a number as 1500 or 1.5, or save the file with commas between its columns"
    else:
        return name, value
    return name, Unreadable(f"is {value!r}, which can be read in two ways; {remedy}")


def _label_text(value: Any) -> str | None:
    """A column that nobody asked for is never an error, so what is no plain value is left out."""
    if isinstance(value, list | dict | bytes | Unreadable):
        return None
    text = str(value).encode(errors="replace").decode().strip()
    return AmongSemicolons(text) if isinstance(value, AmongSemicolons) else text


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value != value  # NaN is how pandas writes an empty cell.


def _listed(columns: Iterable[str]) -> str:
    return ", ".join(repr(column[:40]) for column in list(columns)[:12])
