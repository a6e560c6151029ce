"""Numbers as the text of a table's cell."""

import math

from jaxgeom.report.blocks import Number
from jaxgeom.statistics.intervals import Interval


def number(value: float | None, spec: str) -> Number | None:
    return None if value is None or value != value else Number(format(value, spec), value)


def ends(effect: Interval | None, scale: float = 1.0) -> tuple[float, float, float]:
    """An interval's estimate, low and high; NaN if there is none."""
    if effect is None:
        return math.nan, math.nan, math.nan
    return scale * effect.estimate, scale * effect.low, scale * effect.high


def interval(effect: Interval | None, spec: str = ".3f", scale: float = 1.0) -> Number | None:
    """An interval as text; None if it has no estimate."""
    estimate, low, high = ends(effect, scale)
    if math.isnan(estimate):
        return None
    return Number(format(Interval(estimate, low, high, n=0), spec), estimate, low=low, high=high)
