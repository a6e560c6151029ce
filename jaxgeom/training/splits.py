"""Training, validation and test rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.errors import JaxgeomError

MIN_GROUPS = 20
HELD_OUT_SHARE = 0.15


class TooFewExamples(JaxgeomError):
    """There are not enough groups for three sets."""


class Split(NamedTuple):
    """Row numbers."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    def sizes(self) -> dict[str, int]:
        return {name: len(rows) for name, rows in self._asdict().items()}


def split_by_group(groups: ArrayLike, *, seed: int = 42) -> Split:
    """Divide the groups 70/15/15 at random; the rows of one group (one question) stay together."""
    names, group_of_row = np.unique(np.asarray(groups), return_inverse=True)
    if len(names) < MIN_GROUPS:
        raise TooFewExamples(
            f"Too few examples to split into training, validation and test: {len(names)} "
            f"distinct prompts; collect at least {MIN_GROUPS}."
        )
    held_out = round(HELD_OUT_SHARE * len(names))
    order = np.random.default_rng(seed).permutation(len(names))
    parts = np.split(order, [len(names) - 2 * held_out, len(names) - held_out])
    return Split(*(np.flatnonzero(np.isin(group_of_row, part)) for part in parts))


def split_of_usable(groups: np.ndarray, usable: np.ndarray) -> Split:
    """Split the `usable` rows as all `groups` are split, so that every target has one test set.

    Where that would leave a set empty, the usable rows get a split of their own.
    """
    own = split_by_group(usable)
    parts = split_by_group(groups)
    shared = Split(*(np.flatnonzero(np.isin(usable, groups[rows])) for rows in parts))
    return shared if all(map(len, shared)) else own
