"""Estimates with their intervals, one to a row."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from jaxgeom.report.wording import ends
from jaxgeom.statistics.intervals import Interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONTROL_COLOUR = "#555555"


def draw_dots(
    axes: "Axes",
    rows: Iterable[tuple[str, Interval, str]],
    reference: float | None,
    scale: float = 1.0,
) -> None:
    """`rows` are label, score and colour, from the top. A dashed line marks the `reference`."""
    labels = []
    for row, (label, score, colour) in enumerate(rows):
        estimate, low, high = ends(score, scale)
        axes.plot([low, estimate, high], [row] * 3, "o-", color=colour, markevery=[1], markersize=4)
        labels.append(label)
    if reference is not None:
        axes.axvline(scale * reference, color=CONTROL_COLOUR, linestyle="--", linewidth=0.8)
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
