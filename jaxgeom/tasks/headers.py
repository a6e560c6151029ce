"""Finding the row that names a table's columns, which may stand below a title."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxgeom.tasks.cells import column_key, missing_columns

HEADER_WITHIN_ROWS = 20


class Columns(NamedTuple):
    """The columns that a caller reads."""

    required: Sequence[str]
    optional: Sequence[str]

    def missing(self, names: Iterable[str]) -> list[str]:
        """The required columns that are not among `names`."""
        keys = set(map(column_key, names))
        return [column for column in self.required if column_key(column) not in keys]

    def find_header(self, source: str, top: Sequence[Sequence[str]]) -> int:
        """The index of the first row with every required column."""
        filled = [index for index, row in enumerate(top) if "".join(row).strip()]
        first = min(filled, key=lambda index: len(self.missing(top[index])), default=None)
        if first is None:
            raise missing_columns(source, self.required, [])
        if missing := self.missing(top[first]):
            raise missing_columns(source, missing, top[first])
        # A title such as "Prompt" gives way to a fuller header just below it.
        below = next((index for index in filled if index > first), first)
        is_fuller = self._known(top[below]) > self._known(top[first])
        is_set_apart = below > first + 1 and len(top[below]) > 1 == sum(map(bool, top[first]))
        return below if (is_fuller or is_set_apart) and not self.missing(top[below]) else first

    def _known(self, names: Iterable[str]) -> int:
        wanted = map(column_key, (*self.required, *self.optional))
        return len(set(map(column_key, names)).intersection(wanted))
