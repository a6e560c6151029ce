"""Whether any of several curves falls anywhere, allowing for the search."""

import math

import numpy as np

from jaxgeom.statistics.intervals import LEVEL, Interval, ratios
from jaxgeom.statistics.verdict import Evidence

_DRAWS, _AT_ONCE = 1000, 50


def fall_tests(values: np.ndarray, places: np.ndarray) -> list[list[Evidence]]:
    """For each column, and each place but the first, its largest fall from an earlier place.

    `values` [rows columns] has independent rows, and `places` numbers their places from 0. The
    places are permuted, and every fall is set against the largest of each permutation, over all
    columns and pairs of places. So the p-values and intervals hold for all of them together.
    """
    order = np.lexsort((*values.T, places))
    values, places = values[order], places[order]
    known = np.isfinite(values)
    centred = np.where(known, values - ratios(values.sum(0, where=known), known.sum(0)), 0)
    moments = np.hstack([known, centred, centred**2])
    rng, largest = np.random.default_rng(0), []
    for _ in range(_DRAWS // _AT_ONCE):
        falls, errors = _falls(moments, rng.permuted(np.tile(places, (_AT_ONCE, 1)), axis=1))
        largest.append(np.nan_to_num(ratios(falls, errors)).max(axis=(1, 2, 3)))
    null = np.concatenate(largest)
    critical = np.quantile(null, LEVEL, method="higher") * (1 + 1e-9)
    (falls,), (errors,) = _falls(moments, places[None])

    def test(column: int, place: int) -> Evidence:
        fall, error = falls[:place, place, column], errors[:place, place, column]
        rows = int(known[:, column].sum())
        if np.isnan(fall).all():
            return Evidence(Interval(math.nan, math.nan, math.nan, rows))
        estimate, low, high = (float(np.nanmax(fall + x * critical * error)) for x in (0, -1, 1))
        as_far = null >= np.nan_to_num(ratios(fall, error)).max() * (1 - 1e-9)
        effect = Interval(max(estimate, 0), low, max(high, 0), rows, len(values) - rows)
        return Evidence(effect, float(1 + as_far.sum()) / (1 + _DRAWS), limits=(0, math.inf))

    later = range(1, places.max() + 1)
    return [[test(column, place) for place in later] for column in range(values.shape[1])]


def _falls(moments: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fall of the mean and its standard error, [draws from to columns]; NaN unless from < to.

    The error is that of two samples from one population, so it stands when one is all alike.
    """
    numbers = np.arange(places.max() + 1)
    counts, sums, squares = np.split((places[:, None] == numbers[:, None]) @ moments, 3, axis=-1)
    counts[counts == 0] = np.nan
    n, total, square = (x[:, :, None] + x[:, None] for x in (counts, sums, squares))
    means, scatter = sums / counts, square - total**2 / n
    scatter[scatter < 1e-9 * square] = 0
    errors = np.sqrt(scatter / (n - 1) * n / (counts[:, :, None] * counts[:, None]))
    falls = (means[:, :, None] - means[:, None]) * (scatter > 0)
    return np.where((numbers[:, None] < numbers)[..., None], falls, np.nan), errors
