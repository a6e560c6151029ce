"""Figures of two panels: the study's values at the left, and the published ones at the right."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxgeom.report.blocks import footnote, new_figure
from jaxgeom.report.comparison import panels
from jaxgeom.report.comparison.grid import Grid
from jaxgeom.report.comparison.panels import Row

WIDTH, ROW_HEIGHT = 9.0, 0.2
APART = {"wspace": 0.05, "hspace": 0.05}


class Sources(NamedTuple):
    ours: Grid
    paper: Grid
    n: int
    """Prompts behind every measure of the start states."""

    @property
    def grids(self) -> tuple[Grid, Grid]:
        return self.ours, self.paper

    def halves(self, sign: str = "Diamonds and their lines") -> str:
        return (
            f"Levels are measured on n = {self.n:,} prompts. {sign}: the same on half as many, "
            "with its 95% interval; the gap between the two is the effect of n."
        )


def side_by_side(sources: Sources, height: float, **layout: object) -> tuple[Figure, list[Axes]]:
    figure = new_figure(WIDTH, height)
    axes = list(figure.subplots(1, 2, gridspec_kw=APART, **layout))  # type: ignore[call-overload]
    for panel, grid in zip(axes, sources.grids, strict=True):
        panels.titled(panel, grid)
    return figure, axes


def bar_panels(
    sources: Sources,
    rows: Callable[[Grid], list[Row]],
    specs: Sequence[str],
    label: str,
    shared: bool = True,
) -> tuple[Figure, list[Axes]]:
    both = [rows(grid) for grid in sources.grids]
    room = max(map(len, both))
    figure, axes = side_by_side(sources, 1.3 + ROW_HEIGHT * room, sharex=shared)
    for panel, each, spec in zip(axes, both, specs, strict=True):
        panels.bars(panel, each, spec, room)
        panel.set_xlabel(label)
    return figure, axes


def legends_below(axes: Sequence[Axes], columns: int) -> None:
    """Under the panels, where they hide nothing."""
    for panel in axes:
        labels = panel.xaxis.get_tightbbox()
        assert labels is not None
        drop = (panel.bbox.y0 - labels.y0) / panel.figure.dpi * 72 / 8
        panel.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=drop + 0.3,
            ncols=columns,
            fontsize=8,
        )


def slope_panels(
    sources: Sources, measure: str, spec: str, shared: bool
) -> tuple[Figure, list[Axes]]:
    height = 3.8 + 0.18 * max(len(grid.tasks) for grid in sources.grids)
    figure, axes = side_by_side(sources, height, sharey=shared)
    for panel, grid in zip(axes, sources.grids, strict=True):
        panels.slopes(panel, grid, measure, spec)
    legends_below(axes, 1)
    footnote(figure, sources.halves("Dotted"), *sources.ours.flag_notes(measure))
    return figure, axes
