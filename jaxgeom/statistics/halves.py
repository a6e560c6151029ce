"""Intervals for a measure of a whole sample, from its values on halves of that sample.

A bootstrap repeats rows, which biases a dimension or a clustering. Halves repeat none, but give
another value than the whole does. They therefore lend an interval its width, and not its centre.
"""

import math

import numpy as np
from scipy import special

from jaxgeom.statistics.intervals import Interval, split_interval, student
from jaxgeom.statistics.verdict import Evidence


def around(value: float, of_halves: Interval, n: int, *, is_count: bool = False) -> Interval:
    """The interval of a positive `value`, measured on `n` rows."""
    reach = (of_halves.high - of_halves.estimate) * _growth(value, of_halves.estimate)
    reach += 0.5 * is_count  # All halves may give one count although the whole is near the next.
    return Interval(value, max(value - reach, min(value, 0.0)), value + reach, n)


def difference(
    values: tuple[float, float], halves: np.ndarray, n: int, rounding: float, *, is_count: bool
) -> Evidence:
    """The second of two `values` minus the first. `halves` has a row for each, of paired splits.

    The p-value is that of the halves' own difference, so an effect is found only if they show it
    too, and in the same direction.
    """
    gap, plain = values[1] - values[0], split_interval(halves[1] - halves[0])
    error = max(plain.high - plain.estimate, rounding) / student(math.inf)
    p = 2 * special.ndtr(-abs(plain.estimate) / error) if gap * plain.estimate > 0 else 1.0
    first, second = (x * _growth(value, x.mean()) for value, x in zip(values, halves, strict=True))
    grown = split_interval(second - first)
    reach = grown.high - grown.estimate + 0.5 * is_count
    return Evidence(Interval(gap, gap - reach, gap + reach, n), float(p), rounding=rounding)


def _growth(value: float, of_halves: float) -> float:
    """A measure that grows with the sample, as a dimension does, scatters more in proportion."""
    return max(value / of_halves, 1.0) if of_halves > 0 else 1.0
