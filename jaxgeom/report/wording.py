"""Saved numbers as text."""

from collections.abc import Mapping
from typing import Any

from jaxgeom.report.blocks import Number
from jaxgeom.statistics.intervals import Interval

Saved = Mapping[str, Any]


def number(value: float | None, spec: str) -> Number | None:
    return None if value is None else Number(format(value, spec), value)


def ends(saved: Saved | None, scale: float = 1.0) -> tuple[float, float, float]:
    """A saved `Interval`'s estimate, low and high, with NaN for what it lacks."""
    estimate, low, high = (
        float("nan") if saved is None or saved[end] is None else scale * saved[end]
        for end in ("estimate", "low", "high")
    )
    return estimate, low, high


def interval(saved: Saved | None, spec: str = ".3f", scale: float = 1.0) -> Number | None:
    """A saved `Interval` as text; None if it has no estimate."""
    if saved is None or saved["estimate"] is None:
        return None
    estimate, low, high = ends(saved, scale)
    return Number(format(Interval(estimate, low, high, n=0), spec), estimate, low=low, high=high)
