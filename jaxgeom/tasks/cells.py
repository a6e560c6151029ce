"""Rows from any source: their named cells, read as text, flags, numbers or lists."""

import ast
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxgeom.errors import JaxgeomError

# A place in the file ("line 3") and what stands there, by column name.
Record = tuple[str, Iterable[tuple[str, Any]]]

FLAGS = dict.fromkeys(["yes", "y", "true", "1", "1.0"], True)
FLAGS |= dict.fromkeys(["no", "n", "false", "0", "0.0"], False)


@dataclass(frozen=True)
class Unreadable:
    """A cell that is an error only if it is read. `cause` follows the column's name."""

    cause: str


@dataclass(frozen=True)
class Row:
    """The cells of one row that hold a value, under the names that the caller asked for."""

    where: str
    cells: Mapping[str, Any]

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def error(self, cause: str) -> JaxgeomError:
        """An error that names this row's file and place."""
        return JaxgeomError(f"{self.where}: {cause}.")

    def value(self, column: str) -> Any:
        """The cell as it was stored; an empty cell is an error."""
        if column not in self.cells:
            raise self.error(f"there is no value for '{column}'; add one or remove the row")
        if isinstance(value := self.cells[column], Unreadable):
            raise self.error(f"'{column}' {value.cause}")
        return value

    def text(self, column: str) -> str:
        """The cell as text, exactly as written."""
        return self._as_text(column, self.value(column))

    def get(self, column: str) -> str | None:
        """The cell as text, or None if it is empty."""
        return self.text(column) if column in self else None

    def flag(self, column: str) -> bool:
        """A cell written yes/no, true/false or 1/0, in any case."""
        written = self.text(column).strip()
        if written.lower() not in FLAGS:
            raise self.error(f"'{column}' is {written[:40]!r}; write yes/no, true/false or 1/0")
        return FLAGS[written.lower()]

    def integer(self, column: str, allowed: range) -> int:
        """A cell that holds one of the `allowed` whole numbers."""
        written = self.text(column).strip()
        number = re.fullmatch(r"(\d{1,18})(\.0*)?", written)
        if not number or int(number[1]) not in allowed:
            raise self.error(
                f"'{column}' is {written[:40]!r}; "
                f"write a whole number from {allowed[0]} to {allowed[-1]}"
            )
        return int(number[1])

    def nested(self, column: str) -> Any:
        """A list or an object, which a CSV cell spells as JSON or as pandas writes it."""
        value = self.value(column)
        try:
            return json.loads(value) if isinstance(value, str) else value
        except json.JSONDecodeError:
            with suppress(SyntaxError, ValueError, TypeError):
                # Only Python's own spelling: NumPy's ['a' 'b'] would be read as ['ab'].
                if repr(parsed := ast.literal_eval(value)) == value:
                    return parsed
            raise self.error(f"'{column}' is not a list or object; write it as JSON") from None

    def texts(self, column: str) -> list[str]:
        """A cell that holds a list of texts."""
        items = self.nested(column)
        if not isinstance(items, list):
            raise self.error(f'\'{column}\' is not a list; write it as ["first", "second"]')
        return [self._as_text(column, item) for item in items]

    def _as_text(self, column: str, value: Any) -> str:
        if value is None or isinstance(value, list | dict | bytes):
            raise self.error(f"'{column}' holds {repr(value)[:40]}; write plain text there")
        try:
            str(value).encode()
        except UnicodeEncodeError:
            raise self.error(f"'{column}' holds half of a \\u escape pair; remove it") from None
        return str(value)


class Table(NamedTuple):
    """The rows in file order, and the number of blank rows and title lines left out."""

    rows: list[Row]
    skipped: int


def select_columns(
    source: str, records: Iterable[Record], required: Sequence[str], optional: Sequence[str]
) -> Table:
    """Keep the named columns of records from any source, and count the blank records."""
    wanted = {column_key(column): column for column in (*required, *optional)}
    found: dict[str, str] = {}
    rows, skipped = [], 0
    for place, pairs in records:
        cells: dict[str, Any] = {}
        row, blank = Row(f"{source}, {place}", cells), True
        for name, value in pairs:
            key = column_key(name)
            found.setdefault(key, name)
            if _is_empty(value):
                continue
            blank = False
            if key in wanted and cells.setdefault(wanted[key], value) != value:
                raise row.error(f"two columns are called '{wanted[key]}'; rename one")
        if blank:
            skipped += 1
        else:
            rows.append(row)
    if not rows:
        raise JaxgeomError(f"{source} has no rows; add at least one with {_listed(required)}.")
    if missing := [column for column in required if column_key(column) not in found]:
        raise missing_columns(source, missing, found.values())
    return Table(rows, skipped)


def column_key(column: str) -> str:
    """What is left of a column's name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\ufeff-]", "", column).casefold()


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value != value  # NaN is how pandas writes an empty cell.


def _listed(columns: Iterable[str]) -> str:
    return ", ".join(repr(column[:40]) for column in list(columns)[:12])


def missing_columns(source: str, missing: Iterable[str], found: Iterable[str]) -> JaxgeomError:
    return JaxgeomError(
        f"{source} has no column {_listed(missing)} (it has {_listed(found)}); add or rename it."
    )
