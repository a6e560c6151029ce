"""Saved numbers as text."""

import math
from collections.abc import Mapping
from typing import Any

from jaxgeom.report.blocks import Number
from jaxgeom.statistics.intervals import Interval

Saved = Mapping[str, Any]


def number(value: float | None, spec: str) -> Number | None:
    return None if value is None or value != value else Number(format(value, spec), value)


def ends(saved: Interval | Saved | None, scale: float = 1.0) -> tuple[float, float, float]:
    """An interval's estimate, low and high, with NaN for what it lacks."""
    known = vars(saved) if isinstance(saved, Interval) else saved or {}
    estimate, low, high = (
        math.nan if known.get(end) is None else scale * known[end]
        for end in ("estimate", "low", "high")
    )
    return estimate, low, high


def interval(
    saved: Interval | Saved | None, spec: str = ".3f", scale: float = 1.0
) -> Number | None:
    """An interval as text; None if it has no estimate."""
    estimate, low, high = ends(saved, scale)
    if math.isnan(estimate):
        return None
    return Number(format(Interval(estimate, low, high, n=0), spec), estimate, low=low, high=high)
