"""Permutation tests in which the chains of a prompt move together."""

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.statistics.intervals import RESAMPLES, finite_rows, mean_interval
from jaxgeom.statistics.verdict import Evidence


def permutation_p(observed: float, null: ArrayLike) -> float:
    """Two-sided: the share of all values, `observed` among them, that lie as far from their mean.

    It is exact whenever `observed` is exchangeable with the draws in `null`. NaN draws are ignored.
    """
    draws = np.asarray(null, float)
    values = np.append(draws[np.isfinite(draws)], observed)
    if len(values) < 2 or not np.isfinite(observed):
        return np.nan
    distances = np.abs(values - values.mean())
    return float(np.mean(distances >= distances[-1] * (1 - 1e-9)))


def sign_flip_test(
    differences: ArrayLike, groups: ArrayLike | None = None, *, seed: int = 0
) -> Evidence:
    """Whether paired differences have a mean of zero, by flipping the signs of whole groups."""
    effect = mean_interval(differences, groups, seed=seed)
    (values,), members, _ = finite_rows([np.asarray(differences, float)], groups)
    sums = np.bincount(members, values)
    rng = np.random.default_rng([seed, 1])
    flipped = np.concatenate(
        [rng.integers(2, size=(RESAMPLES // 20, len(sums)), dtype=bool) @ sums for _ in range(20)]
    )
    as_far = np.abs(sums.sum() - 2 * flipped) >= abs(sums.sum()) * (1 - 1e-9)
    return Evidence(effect, float(1 + as_far.sum()) / (1 + len(as_far)))


def permuted_labels(
    labels: ArrayLike, groups: ArrayLike | None = None, *, draws: int = RESAMPLES, seed: int = 0
) -> np.ndarray:
    """[draws rows] labels that have been moved among whole groups.

    Where each group has one label, any two groups may trade. Otherwise groups of the same size
    trade their sets of labels, which are also shuffled within the group. Groups are taken in
    sorted order, so with one label a group the order of the rows does not matter.
    """
    labels = np.asarray(labels)
    keys = np.arange(len(labels)) if groups is None else np.asarray(groups)
    _, firsts, members, sizes = np.unique(keys, True, True, True)
    rng = np.random.default_rng([seed, 2])
    if (labels == labels[firsts][members]).all():
        return rng.permuted(np.tile(labels[firsts], (draws, 1)), axis=1)[:, members]
    moved, by_group = np.empty((draws, len(labels)), labels.dtype), members.argsort(kind="stable")
    for size in np.unique(sizes):
        rows = by_group[sizes[members[by_group]] == size].reshape(-1, size)
        donors = rng.permuted(np.tile(np.arange(len(rows)), (draws, 1)), axis=1)
        moved[:, rows] = rng.permuted(labels[rows][donors], axis=2)
    return moved
