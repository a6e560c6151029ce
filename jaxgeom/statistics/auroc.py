"""How well a score separates two classes, with intervals that resample whole questions."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.statistics.intervals import RESAMPLES, Interval, OfWeights, ratios, weighted_interval

_DRAWN_ROWS, _FEWEST_RESAMPLES = 20_000_000, 200
_floats = partial(np.asarray, dtype=float)


def auroc_interval(
    scores: ArrayLike,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    strata: np.ndarray | None = None,
) -> Interval:
    """The chance that a positive row outscores a negative one; ties count a half.

    Rows whose score or label is NaN are left out and counted. One class gives NaN. With
    `strata`, numbered from 0, only rows of the same stratum are set against each other.
    """
    columns = [_floats(scores), _floats(labels), *([] if strata is None else [strata])]
    resamples = resamples_for(len(columns[0]))
    return weighted_interval(_auroc, *columns, groups=groups, resamples=resamples)


def auroc_difference(
    scores: ArrayLike, baseline: ArrayLike, labels: ArrayLike, groups: ArrayLike | None = None
) -> Interval:
    """The AUROC of `scores` minus that of `baseline`, paired, on the rows that have both."""

    def difference(first: np.ndarray, second: np.ndarray, known: np.ndarray) -> OfWeights:
        ours, theirs = _auroc(first, known), _auroc(second, known)
        return lambda weights: ours(weights) - theirs(weights)

    columns = [_floats(column) for column in (scores, baseline, labels)]
    resamples = resamples_for(len(columns[0]))
    return weighted_interval(difference, *columns, groups=groups, resamples=resamples)


def _auroc(scores: np.ndarray, labels: np.ndarray, strata: np.ndarray | int = 0) -> OfWeights:
    """With the negatives in order, a running sum of their weights says how many a row beats."""
    floors = np.broadcast_to(len(scores) * np.asarray(strata), scores.shape)
    ranks = floors + np.unique(scores, return_inverse=True)[1]
    order = np.argsort(ranks)
    positives, negatives = order[labels[order] == 1], order[labels[order] == 0]
    limits = np.stack([floors, ranks, ranks + 1, floors + len(scores)])[:, positives]
    places = np.searchsorted(ranks[negatives], limits)

    def of_weights(weights: np.ndarray) -> np.ndarray:
        running = np.zeros((len(weights), len(negatives) + 1), int)
        weights.take(negatives, 1).cumsum(1, out=running[:, 1:])
        pairs = np.einsum("rp,rlp->lr", weights.take(positives, 1), running.take(places, 1))
        won, won_or_tied, in_stratum = pairs[1:] - pairs[0]
        return ratios((won + won_or_tied) / 2, in_stratum)

    return of_weights


def resamples_for(rows: int) -> int:
    """Past 10,000 rows an interval is narrow, and fewer resamples place its ends well enough."""
    return int(np.clip(_DRAWN_ROWS // max(rows, 1), _FEWEST_RESAMPLES, RESAMPLES))
