"""`compare --by`: one condition for each value of a column."""

from typing import Any

import numpy as np

from jaxgeom.analysis.labels import label_name
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.errors import JaxgeomError, option

MOST_GROUPS = 12  # Every two are compared.
_NO_GROUPS = ("id", "example", "mean_logprob")


def groups_of(name: str, chains: Trajectories, by: str) -> dict[str, np.ndarray]:
    """The chains that have each value, under names such as "writer=small", in the values' order."""
    values = chains.columns.get(label_name(by), chains.columns.get(by))
    if values is None:
        known = [column for column in chains.columns if column not in _NO_GROUPS]
        raise JaxgeomError(
            f"{name} has no column {by!r} for {option('by')}; choose from "
            f"{', '.join(known) or 'its labels, once it has some'}."
        )
    rows: dict[Any, list[int]] = {}
    for row, value in enumerate(values):
        if value is not None:
            rows.setdefault(value, []).append(row)
    if not 2 <= len(rows) <= MOST_GROUPS:
        raise JaxgeomError(
            f"{by} has {len(rows):,} different value(s) in {name}; give {option('by')} a column "
            f"with 2 to {MOST_GROUPS}."
        )
    return {f"{by}={value}": np.array(rows[value]) for value in sorted(rows)}
