"""Figures of two panels: the study's values at the left, and the published ones at the right."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes

from jaxgeom.analysis.comparison.result import Study
from jaxgeom.report.blocks import Plot, footnote, new_figure
from jaxgeom.report.comparison import panels
from jaxgeom.report.comparison.grid import Grid, flag_notes, measured_grid, published_grid

Chart = tuple[Callable[[Grid], list[panels.Row]], str, tuple[str, str], bool]
"""Its bars, its axis's label, our format and the paper's, and whether they share a scale."""
_WIDTH, _ROW_HEIGHT = 9.0, 0.2
_APART = {"wspace": 0.05, "hspace": 0.05}


class Sheet:
    """One figure in the making. Its notes become its small print."""

    def __init__(self, study: Study) -> None:
        self.study, self.n = study, study.common_n
        self.grids = self.ours, self.paper = measured_grid(study), published_grid(study)
        self.figure = new_figure(_WIDTH)
        self.notes: list[str] = []

    def side_by_side(self, height: float, **layout: Any) -> list[tuple[Axes, Grid]]:
        self.figure.set_figheight(height)
        axes = self.figure.subplots(ncols=2, gridspec_kw=_APART, **layout)
        for panel, grid in (both := list(zip(axes.flat, cycle(self.grids)))):
            panels.titled(panel, grid)
        return both

    def bars(self, *charts: Chart) -> list[Axes]:
        """One under another, and lettered if there are several."""
        rooms = [max(len(rows(grid)) for grid in self.grids) for rows, *_ in charts]
        height = 0.5 + sum(0.8 + _ROW_HEIGHT * room for room in rooms)
        both = self.side_by_side(height, nrows=len(charts), height_ratios=rooms)
        for place, (panel, grid) in enumerate(both):
            rows, label, specs, shared = charts[place // 2]
            if shared and place % 2:
                panel.sharex(both[place - 1][0])
            panels.bars(panel, rows(grid), specs[place % 2], rooms[place // 2])
            panels.titled(panel, grid, f"{'AB'[place // 2]}. " * (len(charts) > 1))
            panel.set_xlabel(label)
        return self.figure.axes

    def slopes(self, measure: str, spec: str, *, shared: bool) -> list[Axes]:
        height = 3.8 + 0.18 * max(len(grid.tasks) for grid in self.grids)
        for panel, grid in self.side_by_side(height, sharey=shared):
            panels.slopes(panel, grid, measure, spec)
        self.legends_below(1)
        self.note_n()
        return self.figure.axes

    def legends_below(self, columns: int) -> None:
        """Under the panels, where they hide nothing."""
        for panel in self.figure.axes:
            labels = panel.xaxis.get_tightbbox()
            assert labels is not None
            drop = (panel.bbox.y0 - labels.y0) / panel.figure.dpi * 72 / 8
            place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": drop + 0.3}
            panel.legend(ncols=columns, fontsize=8, **place)

    def note_n(self) -> None:
        self.notes.append(f"Levels are measured on n = {self.n:,} prompts. Lines: 95% intervals.")

    def plot(self, name: str, caption: str, *flagged: str) -> Plot:
        """The finished figure, with a legend of the flags on the measures in `flagged`."""
        footnote(self.figure, *self.notes, *(flag_notes(self.study, *flagged) if flagged else ()))
        return Plot(name, caption, self.figure)
