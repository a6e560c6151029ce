"""Ticks whose labels do not run into each other. Matplotlib allows for about four digits each."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import Locator, ScalarFormatter

_DIGIT, _GAP = 0.62, 0.7  # in font sizes


def space_ticks(figure: Figure) -> None:
    for axes in figure.axes:
        axis = axes.xaxis
        if axes.name == "rectilinear" and isinstance(axis.get_major_formatter(), ScalarFormatter):
            axis.set_major_locator(_Spaced(axis.get_major_locator(), axis))


def remember_ticks(figure: Figure) -> None:
    """For a figure that will not be edited again, so that it is drawn sooner.

    Matplotlib chooses and measures an axis's ticks anew at each of some twenty uses. They change
    only when the layout moves the axes.
    """
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis) if axes.name == "rectilinear" else ():
            for name in "_update_ticks", "_get_ticklabel_bboxes", "_update_label_position":
                if method := getattr(axis, name, None):
                    setattr(axis, name, _until_moved(method, axis))


def _until_moved(method: Callable[..., Any], axis: Axis) -> Callable[..., Any]:
    place = result = None

    def remembered(*given: Any, **named: Any) -> Any:
        nonlocal place, result
        if place != (now := axis.axes.bbox.get_points().tobytes()):
            place, result = now, method(*given, **named)
        return result

    return remembered


class _Spaced(Locator):
    """Every second or third of another locator's ticks, where the axis is too short for all."""

    def __init__(self, inner: Locator, axis: Axis) -> None:
        self.inner, self.of = inner, axis

    def __call__(self) -> Sequence[float]:
        axis, ticks = self.of, np.asarray(self.inner())
        if len(ticks) < 3:
            return list(ticks)
        longest = max(map(len, axis.get_major_formatter().format_ticks(list(ticks))))
        size = float(axis.majorTicks[0].label1.get_fontsize())
        points = axis.axes.bbox.width * 72 / axis.axes.figure.dpi
        apart = points * np.diff(ticks).min() / np.ptp(axis.get_view_interval())
        every = math.ceil(size * (_DIGIT * longest + _GAP) / apart) if apart > 0 else 1
        roundest = np.char.str_len([f"{tick:g}" for tick in ticks]).argmin()
        return list(ticks[roundest % every :: every])

    def view_limits(self, vmin: float, vmax: float) -> tuple[float, float]:
        return self.inner.view_limits(vmin, vmax)
