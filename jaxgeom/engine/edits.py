"""The edits of many requests as one table, which any step can index by token."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgeom_models.edits import FIRST_GENERATED, NO_END, Edit


class EditList(NamedTuple):
    """What a chain needs to know of its edits."""

    number: int = 0  # its place in the table; equal lists have one number, and no edits have 0
    first: int = NO_END  # the first position that it changes

    def alike_before(self, other: "EditList") -> int:
        """Up to which position two chains of the same tokens have the same keys and values."""
        return NO_END if self.number == other.number else min(self.first, other.first)


def tabulate(
    edits: Sequence[Sequence[Edit]], prompt_lengths: Sequence[int]
) -> tuple[Edit | None, list[EditList]]:
    """The table, each field [edits lists ...], or None without edits; and each request's list."""
    numbers: dict[tuple[bytes, ...], int] = {(): 0}
    distinct: list[list[Edit]] = [[]]
    lists = []
    for own, prompt in zip(edits, prompt_lengths, strict=True):
        placed = [e._replace(start=prompt) if e.start == FIRST_GENERATED else e for e in own]
        content = tuple(np.asarray(part).tobytes() for edit in placed for part in edit)
        if numbers.setdefault(content, len(distinct)) == len(distinct):
            distinct.append(placed)
        first = min((int(edit.start) for edit in placed), default=NO_END)
        lists.append(EditList(numbers[content], first))
    if len(distinct) == 1:
        return None, lists
    # Rounded up, so that another number of requests seldom means another program.
    shape = max(map(len, distinct)), 2 ** (len(distinct) - 1).bit_length()
    numeric = (np.full(shape, -1, np.int32) for _ in Edit._fields[:-1])
    table = Edit._make([*numeric, np.zeros((*shape, len(distinct[1][0].vector)), np.float32)])
    for number, placed in enumerate(distinct):
        for depth, edit in enumerate(placed):
            for column, value in zip(table, edit, strict=True):
                column[depth, number] = value
    return table, lists
