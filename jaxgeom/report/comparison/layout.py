"""Figures of two panels: the study's values at the left, and the published ones at the right."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes

from jaxgeom.analysis.comparison.result import Study
from jaxgeom.report.blocks import Plot, footnote, new_figure
from jaxgeom.report.comparison import panels
from jaxgeom.report.comparison.grid import Grid, flag_notes

WIDTH, ROW_HEIGHT = 9.0, 0.2
APART = {"wspace": 0.05, "hspace": 0.05}


class Sheet:
    """One figure in the making. Its notes become its small print."""

    def __init__(self, study: Study, ours: Grid, paper: Grid) -> None:
        self.study, self.n = study, study.common_n
        self.grids = self.ours, self.paper = ours, paper
        self.figure = new_figure(WIDTH)
        self.notes: list[str] = []

    def side_by_side(self, height: float, **layout: Any) -> list[tuple[Axes, Grid]]:
        self.figure.set_figheight(height)
        axes = self.figure.subplots(1, 2, gridspec_kw=APART, **layout)
        for panel, grid in (both := list(zip(axes, self.grids, strict=True))):
            panels.titled(panel, grid)
        return both

    def bars(
        self,
        rows: Callable[[Grid], list[panels.Row]],
        specs: Sequence[str],
        label: str,
        *,
        shared: bool = True,
    ) -> list[Axes]:
        room = max(len(rows(grid)) for grid in self.grids)
        both = self.side_by_side(1.3 + ROW_HEIGHT * room, sharex=shared)
        for (panel, grid), spec in zip(both, specs, strict=True):
            panels.bars(panel, rows(grid), spec, room)
            panel.set_xlabel(label)
        return self.figure.axes

    def slopes(self, measure: str, spec: str, *, shared: bool) -> list[Axes]:
        height = 3.8 + 0.18 * max(len(grid.tasks) for grid in self.grids)
        for panel, grid in self.side_by_side(height, sharey=shared):
            panels.slopes(panel, grid, measure, spec)
        self.legends_below(1)
        self.note_halves("Dotted")
        return self.figure.axes

    def legends_below(self, columns: int) -> None:
        """Under the panels, where they hide nothing."""
        for panel in self.figure.axes:
            labels = panel.xaxis.get_tightbbox()
            assert labels is not None
            drop = (panel.bbox.y0 - labels.y0) / panel.figure.dpi * 72 / 8
            place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": drop + 0.3}
            panel.legend(ncols=columns, fontsize=8, **place)

    def note_halves(self, sign: str = "Diamonds and their lines") -> None:
        self.notes.append(
            f"Levels are measured on n = {self.n:,} prompts. {sign}: the same on half as many, "
            "with its 95% interval; the gap between the two is the effect of n."
        )

    def plot(self, name: str, caption: str, *flagged: str) -> Plot:
        """The finished figure, with a legend of the flags on the measures in `flagged`."""
        footnote(self.figure, *self.notes, *(flag_notes(self.study, *flagged) if flagged else ()))
        return Plot(name, caption, self.figure)
