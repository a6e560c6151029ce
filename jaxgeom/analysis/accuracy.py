"""Accuracy with its interval, and when there are too few right or wrong answers to say more."""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.statistics.intervals import LEVEL, Interval

FEWEST = 10


def accuracy_interval(correct: ArrayLike, problems: ArrayLike) -> Interval:
    """Wilson's interval, with each problem as one trial. A bootstrap would call 0 of 50 certain.

    Problems with unequally many chains count as fewer trials, since a few then carry the mean.
    """
    from statsmodels.stats.proportion import proportion_confint

    grades = np.asarray(correct, float)
    graded = np.isfinite(grades)
    if not graded.any():
        return Interval(math.nan, math.nan, math.nan, 0, len(grades))
    sizes = np.unique(np.asarray(problems)[graded], return_counts=True)[1]
    mean, trials = float(grades[graded].mean()), sizes.sum() ** 2 / (sizes @ sizes)
    low, high = proportion_confint(mean * trials, trials, 1 - LEVEL, "wilson")
    return Interval(mean, float(low), float(high), int(graded.sum()), int((~graded).sum()))


def why_not_measurable(correct: ArrayLike, prompts: ArrayLike | None = None) -> str | None:
    """Why nothing can be said about what goes with correctness; None if something can.

    Prompts are what is resampled, so many samples of a few cannot stand in for more of them.
    """
    grades = np.asarray(correct, float)
    if not np.isfinite(grades).any():
        return "no chain is graded"
    for name, count in (("correct", (grades == 1).sum()), ("wrong", (grades == 0).sum())):
        if count < FEWEST:
            return f"{count} of {np.isfinite(grades).sum():,} chains are {name}, under {FEWEST}"
    for name, count in ({} if prompts is None else prompts_by_grade(grades, prompts)).items():
        if count < FEWEST:
            return f"the {name} chains are of {count} prompt(s), under {FEWEST}"
    return None


def prompts_by_grade(correct: np.ndarray, prompts: ArrayLike) -> dict[str, int]:
    grades = {"correct": correct == 1, "wrong": correct == 0}
    return {name: len(np.unique(np.asarray(prompts)[rows])) for name, rows in grades.items()}
