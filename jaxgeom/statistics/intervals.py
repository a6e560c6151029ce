"""Bootstrap intervals that resample whole prompts, shared by analysis and training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxgeom.errors import JaxgeomError

LEVEL = 0.95
RESAMPLES = 2000

OfWeights = Callable[[np.ndarray], np.ndarray]
"""A statistic of each resample, from how often it drew each row: [resamples rows]."""


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval; NaN where there is too little data for either."""

    estimate: float
    low: float
    high: float
    n: int
    """Rows used."""
    excluded: int = 0
    """Rows left out because a value was NaN or infinite."""

    def __format__(self, spec: str) -> str:
        spec = (spec or ".3g").replace(".", "z.")  # no "-0.0"
        if np.isnan(self.low):
            return f"{self.estimate:{spec}}"
        return f"{self.estimate:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def __str__(self) -> str:
        return format(self)


def weighted_interval(
    statistic: Callable[..., OfWeights],
    *columns: ArrayLike,
    groups: ArrayLike | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Interval:
    """Interval for a statistic, resampling the rows of all columns together (paired).

    `statistic(*columns)` gives its values on many resamples at once; those that are NaN are
    ignored. Rows with the same value in `groups` are drawn as one.
    """
    kept, members, excluded = finite_rows(columns, groups)
    of_weights = statistic(*kept)
    replicates = np.concatenate([[], *map(of_weights, _weights(members, resamples, seed))])
    estimate = of_weights(np.ones((1, len(members)), int))[0] if len(members) else np.nan
    low = high = np.nan
    if len(replicates := replicates[np.isfinite(replicates)]):
        # Plain percentiles are too narrow for few groups; widen them as Student's t would.
        count = members.max() + 1
        tail = special.ndtr(-np.sqrt(count / (count - 1)) * student(count))
        low, high = np.quantile(replicates, [tail, 1 - tail])
    return Interval(float(estimate), float(low), float(high), len(members), excluded)


def mean_interval(
    values: ArrayLike, groups: ArrayLike | None = None, *, resamples: int = RESAMPLES, seed: int = 0
) -> Interval:
    """Interval for the mean."""
    column = np.asarray(values, float)
    return weighted_interval(means, column, groups=groups, resamples=resamples, seed=seed)


def means(values: np.ndarray) -> OfWeights:
    return lambda weights: weights @ values / weights.sum(1)


def medians(values: np.ndarray) -> OfWeights:
    order = values.argsort()

    def of_weights(weights: np.ndarray) -> np.ndarray:
        running = weights.take(order, 1).cumsum(1)
        half = running[:, -1:] / 2
        return values[order].take([(running < half).sum(1), (running <= half).sum(1)]).mean(0)

    return of_weights


def ratios(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """NaN where the denominator is zero, so that such a resample is ignored."""
    return numerators / np.where(denominators == 0, np.nan, denominators)


def spread_interval(draws: ArrayLike) -> Interval:
    """Mean and interval of a statistic from its values on random half-samples.

    Halves drawn without replacement scatter about their mean as much as that mean varies from
    one data set to the next (the delete-half jackknife), so the spread is not divided by √draws.
    """
    (kept,), _, excluded = finite_rows([np.asarray(draws, float)], None)
    count = len(kept)
    if count < 2:
        return Interval(np.nan, np.nan, np.nan, count, excluded)
    reach = student(count) * kept.std(ddof=1) * np.sqrt(1 + 1 / count)
    mean = float(kept.mean())
    return Interval(mean, mean - float(reach), mean + float(reach), count, excluded)


def split_interval(halves: ArrayLike) -> Interval:
    """Mean and interval of a statistic from its values on both halves of random splits.

    All first halves come first. The two of a split are independent samples, so the variance within
    splits bounds that of the mean (Hoeffding 1948), and more closely than the spread of all halves
    does. Taking off the variance between splits would make it unbiased, but too noisy for a few
    dozen prompts.
    """
    these, those = np.reshape(halves, (2, -1))
    count, both = len(these), (these + those) / 2
    within, between = np.square((these - those) / 2).mean(), both.var(ddof=1)
    reach = student(count) * float(np.sqrt(within + between / count))
    mean = float(both.mean())
    return Interval(mean, mean - reach, mean + reach, 2 * count)


def finite_rows(
    columns: "tuple[ArrayLike, ...] | list[np.ndarray]", groups: ArrayLike | None
) -> tuple[list[np.ndarray], np.ndarray, int]:
    """The usable rows of each column, each row's group numbered from 0, and the count left out."""
    arrays = [np.asarray(column) for column in columns]
    labels = np.arange(len(np.atleast_1d(arrays[0]))) if groups is None else np.asarray(groups)
    if any(array.shape[:1] != labels.shape[:1] for array in arrays):
        shapes = ", ".join(str(list(array.shape)) for array in (*arrays, labels))
        raise JaxgeomError(f"Paired columns and groups need one row per example, not {shapes}.")
    keep = np.ones(len(labels), bool)
    for array in arrays:
        if array.dtype.kind == "f":
            keep &= np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
    kept = [array[keep] for array in arrays]
    members = np.unique(labels[keep], return_inverse=True)[1]
    return kept, _by_content(kept, members), int((~keep).sum())


def _by_content(columns: list[np.ndarray], members: np.ndarray) -> np.ndarray:
    """Groups numbered by the sums of their values, so that no draw depends on the rows' order."""
    numbers = [each for each in columns if each.dtype.kind in "biuf"]
    totals = [np.bincount(members, each.sum(tuple(range(1, each.ndim)))) for each in numbers]
    # Rounded, because a sum's last digits depend on the order of its terms.
    keys = np.array([*totals, np.bincount(members)], np.float32)
    return np.lexsort(keys[::-1]).argsort()[members]


def _weights(members: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """How often each row is drawn, [resamples, rows], in batches that stay in cache."""
    count = members.max(initial=-1) + 1
    if count < 2:
        return
    rng = np.random.default_rng(seed)
    step = max(1, 2**15 // len(members))
    for done in range(0, resamples, step):
        size = min(step, resamples - done)
        drawn = rng.integers(count, size=(size, count)) + count * np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(size, -1).take(members, 1)


def student(count: float) -> float:
    """How many standard errors a 95% interval reaches, from `count` independent draws."""
    return float(special.stdtrit(count - 1, (1 + LEVEL) / 2))
