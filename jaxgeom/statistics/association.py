"""How far two columns go together by chance, when the rows of a prompt are not independent.

The intervals built on this are closed forms, so they do not depend on a seed or on row order.
Unlike a bootstrap's, they stay wide when one class has few rows or lacks a rare value.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.statistics.intervals import RESAMPLES, Interval, finite_rows, student
from jaxgeom.statistics.permutations import permutation_p, permuted_labels

_DRAWN_ROWS, _ROWS_AT_ONCE, _FEWEST_RESAMPLES = 20_000_000, 2_000_000, 200


def chance_reach(x: np.ndarray, y: np.ndarray, members: np.ndarray, fitted: int = 1) -> float:
    """How far from zero `x @ y` lies in 5% of data sets in which the two are unrelated.

    The labels `x` and the scores `y` are residuals of a fit with `fitted` terms, and `members`
    numbers each row's group. Of two variances, the one that reaches further counts: that under
    permutation, with a term for the pairs of rows in one group, and that of the groups' own
    contributions, which allows for classes of unequal spread.
    """
    rows, sizes = len(x), np.bincount(members)
    groups, xx, yy = int(np.count_nonzero(sizes)), x @ x, y @ y
    if groups < 2 or rows <= fitted or not xx * yy:
        return math.nan
    permuted = xx * yy / rows
    if pairs := sizes @ (sizes - 1):
        x_pairs, y_pairs = (np.square(np.bincount(members, c)).sum() - c @ c for c in (x, y))
        permuted += x_pairs * y_pairs / pairs
    own = np.square(np.bincount(members, x * (y - x * (x @ y) / xx))).sum()
    if max(permuted, own) <= 1e-12 * xx * yy / rows:
        return math.nan
    # As in Welch's test, the second rests on the few groups that carry most of `x`.
    shares = np.bincount(members, x * x) / xx
    reach = max(_reach(max(permuted, 0), int(groups)), _reach(own, max(1 / (shares @ shares), 2)))
    return reach * math.sqrt((rows - 1) / (rows - fitted))


def _reach(variance: float, groups: float) -> float:
    return student(groups) * math.sqrt(variance * groups / (groups - 1))


def resamples_for(rows: int) -> int:
    """Past 10,000 rows an interval is narrow, and fewer resamples place its ends well enough."""
    return int(np.clip(_DRAWN_ROWS // max(rows, 1), _FEWEST_RESAMPLES, RESAMPLES))


def permutations(labels: np.ndarray, groups: np.ndarray) -> Iterator[np.ndarray]:
    """`permuted_labels` for any number of rows, in batches that fit in memory."""
    draws, step = resamples_for(len(labels)), max(_ROWS_AT_ONCE // len(labels), 1)
    for done in range(0, draws, step):
        yield permuted_labels(labels, groups, draws=min(step, draws - done), seed=done)


def product_p(values: ArrayLike, labels: ArrayLike, groups: ArrayLike) -> float:
    """The permutation p-value of the correlation of two columns; for an AUROC, give ranks."""
    columns = [np.asarray(column, float) for column in (values, labels)]
    (x, y), members, _ = finite_rows(columns, groups)
    if not len(x):
        return math.nan
    x = x - x.mean()
    return permutation_p(y @ x, np.concatenate([each @ x for each in permutations(y, members)]))


def bounded_ends(estimate: float, reach: float) -> tuple[float, float]:
    """Wilson's interval for a value from −1 to 1, which excludes 0 if `estimate` passes `reach`."""
    half = reach * math.sqrt(max(1 + reach**2 - estimate**2, 0))
    return (estimate - half) / (1 + reach**2), (estimate + half) / (1 + reach**2)


def correlation_interval(
    values: ArrayLike,
    outcomes: ArrayLike,
    groups: ArrayLike | None = None,
    controls: np.ndarray | None = None,
) -> Interval:
    """Pearson's correlation that is left once `controls` [rows k] are regressed out of both."""
    both = np.column_stack([np.asarray(outcomes, float), np.asarray(values, float)])
    design = np.ones((len(both), 1))
    if controls is not None:
        design = np.column_stack([design, controls])
    (both, design), members, excluded = finite_rows([both, design], groups)
    design = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    weights, _, fitted, _ = np.linalg.lstsq(design, both, rcond=1e-10)
    x, y = left = (both - design @ weights).T
    sizes = np.linalg.norm(left, axis=1)
    if (sizes <= 1e-6 * np.linalg.norm(both, axis=0)).any():
        return Interval(math.nan, math.nan, math.nan, len(both), excluded)
    estimate, reach = np.array([x @ y, chance_reach(x, y, members, int(fitted))]) / sizes.prod()
    return Interval(float(estimate), *bounded_ends(estimate, reach), len(both), excluded)
