"""Rows from any source: their named cells, read as text, flags, numbers or lists."""

import ast
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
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


class AmongSemicolons(str):
    """A number such as 1,250 in a table that may be from where the comma is the decimal mark."""


@dataclass(frozen=True)
class Row:
    """The cells of one row that hold a value, under the names that the caller asked for.

    `others` has the text of the remaining cells, under the names that the file gives them.
    """

    where: str
    cells: Mapping[str, Any]
    others: Mapping[str, str] = field(default_factory=dict)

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
        return self.as_text(column, self.value(column))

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
        return [self.as_text(column, item) for item in items]

    def as_text(self, column: str, value: Any) -> str:
        """A value from within the cell, which must be plain text."""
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
