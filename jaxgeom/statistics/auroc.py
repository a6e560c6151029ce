"""How well a score separates two classes, with intervals in which a question is one draw."""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.statistics.association import bounded_ends, chance_reach
from jaxgeom.statistics.intervals import Interval, finite_rows


def ranked(values: np.ndarray) -> np.ndarray:
    """Each column's ranks from 1, ties averaged and NaN kept. scipy.stats is slow to import."""
    import pandas as pd

    return pd.DataFrame(values).rank().to_numpy(copy=True).reshape(values.shape)


def auroc_interval(
    scores: ArrayLike,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    strata: np.ndarray | None = None,
) -> Interval:
    """The chance that a positive row outscores a negative one; ties count a half.

    Rows whose score or label is NaN are left out and counted. One class gives NaN, and one score
    no interval. With `strata`, only rows of the same stratum are set against each other.
    """
    lead, reach, rows, excluded = _lead([scores], labels, groups, strata)
    low, high = bounded_ends(2 * lead, 2 * reach)
    return Interval(0.5 + lead, (1 + low) / 2, (1 + high) / 2, rows, excluded)


def auroc_difference(
    scores: ArrayLike,
    baseline: ArrayLike,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    strata: np.ndarray | None = None,
) -> Interval:
    """The AUROC of `scores` minus that of `baseline`, paired, on the rows that have both."""
    lead, reach, rows, excluded = _lead([scores, baseline], labels, groups, strata)
    return Interval(lead, max(lead - reach, -1.0), min(lead + reach, 1.0), rows, excluded)


def _lead(
    scores: list[ArrayLike], labels: ArrayLike, groups: ArrayLike | None, strata: np.ndarray | None
) -> tuple[float, float, int, int]:
    """An AUROC's lead over a second or over 0.5, its reach by chance, and rows used and left out.

    The pairs won beyond a half are the product of the centred ranks with the centred labels.
    """
    strata = np.zeros(np.shape(labels), int) if strata is None else strata
    columns = [np.asarray(labels, float), strata, *(np.asarray(each, float) for each in scores)]
    (known, strata, *values), members, excluded = finite_rows(columns, groups)
    x, y, pairs, fitted = np.zeros(len(known)), np.zeros(len(known)), 0.0, 0
    varies = np.zeros(len(known), bool)
    for stratum in np.unique(strata):
        rows = strata == stratum
        first, *second = (ranked(each[rows]) for each in values)
        ranks = first - (second[0] if second else first.mean())
        pairs += known[rows].sum() * (1 - known[rows]).sum()
        if ranks.any():
            # The ranks of a larger stratum spread further; the labels carry that scale instead.
            spread = ranks.std(ddof=1)
            x[rows], y[rows] = (known[rows] - known[rows].mean()) * spread, ranks / spread
            varies[rows], fitted = True, fitted + 1
    if not pairs:
        return math.nan, math.nan, len(known), excluded
    reach = chance_reach(x[varies], y[varies], members[varies], fitted)
    return float(np.rint(2 * x @ y) / 2 / pairs), float(reach / pairs), len(known), excluded
