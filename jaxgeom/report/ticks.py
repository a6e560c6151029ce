"""Ticks whose labels do not run into each other. Matplotlib allows for about four digits each."""

import math
from collections.abc import Sequence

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
