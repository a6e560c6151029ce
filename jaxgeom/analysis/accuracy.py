"""Accuracy with its interval, and when there are too few right or wrong answers to say more."""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.statistics.association import bounded_ends
from jaxgeom.statistics.intervals import Interval, student

FEWEST = 10


def accuracy_interval(correct: ArrayLike, problems: ArrayLike) -> Interval:
    """Wilson's interval, with each problem as one trial. A bootstrap would call 0 of 50 certain.

    Problems with unequally many chains count as fewer trials, since a few then carry the mean.
    """
    grades = np.asarray(correct, float)
    graded = np.isfinite(grades)
    if not graded.any():
        return Interval(math.nan, math.nan, math.nan, 0, len(grades))
    sizes = np.unique(np.asarray(problems)[graded], return_counts=True)[1]
    mean, trials = float(grades[graded].mean()), sizes.sum() ** 2 / (sizes @ sizes)
    ends = bounded_ends(2 * mean - 1, student(math.inf) / math.sqrt(trials))
    low, high = np.clip((1 + np.array(ends)) / 2, 0, 1).tolist()
    return Interval(mean, min(low, mean), max(high, mean), int(graded.sum()), int((~graded).sum()))


def why_not_measurable(correct: ArrayLike, prompts: ArrayLike | None = None) -> str | None:
    """Why nothing can be said about what goes with correctness; None if something can.

    Prompts are what is resampled, so many samples of a few cannot stand in for more of them.
    """
    grades = np.asarray(correct, float)
    if not np.isfinite(grades).any():
        return "no chain is graded"
    classes = {"correct": grades == 1, "wrong": grades == 0}
    for name, rows in classes.items():
        if (count := rows.sum()) < FEWEST:
            return f"{count} of {np.isfinite(grades).sum():,} chains are {name}, under {FEWEST}"
    for name, rows in classes.items():
        if prompts is not None and (count := len(np.unique(np.asarray(prompts)[rows]))) < FEWEST:
            return f"the {name} chains are of {count} prompt(s), under {FEWEST}"
    return None
