"""Differences between two rates of success on the same rows."""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.statistics.intervals import Interval, finite_rows, student


def rate_difference(hits: ArrayLike, baseline: ArrayLike, groups: ArrayLike | None) -> Interval:
    """The mean of `hits - baseline`, both from 0 to 1, with each group as one draw.

    The variance counts one more group gained and one more lost, after Bonett and Price: where few
    rows differ or none, a bootstrap would claim to know the difference exactly.
    """
    changes = np.asarray(hits, float) - np.asarray(baseline, float)
    (changes,), members, excluded = finite_rows([changes], groups)
    count, reach = members.max(initial=-1) + 1, math.nan
    mean = float(changes.mean()) if count else math.nan
    if count > 1:
        variance = np.square(np.bincount(members, changes - mean) / len(changes)).sum()
        reach = student(count) * math.sqrt(variance + 2 / count**2)
    low, high = np.clip([mean - reach, mean + reach], -1, 1).tolist()
    return Interval(mean, low, high, len(changes), excluded)
