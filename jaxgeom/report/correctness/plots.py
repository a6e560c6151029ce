"""How well each per-chain measure tells correct chains from wrong ones: of a run, or of a study."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgeom.analysis.correctness import Correctness, Predictor
from jaxgeom.report.blocks import PALETTE, Plot, footnote, new_figure, shortened
from jaxgeom.report.wording import ends

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SERIES: dict[str, tuple[str, float, dict[str, Any]]] = {
    "auroc": ("as it is", -0.18, {"color": PALETTE[-1], "marker": "o", "mfc": "white"}),
    "shown": ("with length held fixed", 0.18, {"color": PALETTE[0], "marker": "o"}),
}
_MOST_COLUMNS = 4


def plots(results: Mapping[str, Correctness | None], export: str = "auroc") -> list[Plot]:
    """A panel for each result that has an AUROC."""
    tested = {title: result for title, result in results.items() if result and _scored(result)}
    if not tested:
        return []
    stages: dict[str, dict[str, str]] = {}
    for result in tested.values():
        for name, measure in _scored(result).items():
            stages.setdefault(measure.stage, {})[name] = shortened(measure.title, 32)
    rows: dict[str, str] = {}
    for stage, titles in stages.items():
        rows |= {stage: stage.capitalize()} | titles

    lines = -(-len(tested) // _MOST_COLUMNS)
    columns = -(-len(tested) // lines)
    drawn = new_figure(4.2 if columns == 1 else 9, 1.2 + lines * (0.9 + 0.21 * len(rows)))
    grid = drawn.subplots(lines, columns, sharey=True, squeeze=False).ravel()
    for axes, (title, result) in zip(grid, tested.items(), strict=False):
        _panel(axes, [result.measures.get(name) for name in rows])
        axes.tick_params(axis="y", length=0, labelsize=8)
        axes.set_title(f"{title}{result.correct:,} of {result.graded:,} correct", size=9)
    for axes in grid[::columns]:
        axes.set(yticks=range(len(rows)), yticklabels=rows.values(), ylim=(len(rows) - 0.4, -0.6))
        for name, label in zip(rows, axes.get_yticklabels(), strict=True):
            label.set_fontweight("bold" if name in stages else "normal")
    for axes in grid[len(tested) :]:
        axes.remove()
    drawn.legend(
        *grid[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, fontsize=8
    )
    note = (
        "Lines: 95% intervals over prompts. Right of 0.5, the measure is higher on correct chains. "
        "With length held fixed they allow for the number of measures, and a star marks one that "
        "differs from chance."
    )
    if untested := len(results) - len(tested):
        note += f" Not shown: {untested} condition(s) with too few correct or wrong chains."
    footnote(drawn, note)
    caption = (
        "AUROC for correctness. To be of use, a measure must beat the baselines and keep its AUROC "
        "with length held fixed."
    )
    return [Plot(export, caption, drawn, detail=True)]


def _scored(result: Correctness) -> dict[str, Predictor]:
    return {name: x for name, x in result.measures.items() if not math.isnan(x.auroc.estimate)}


def _panel(axes: "Axes", measures: list[Predictor | None]) -> None:
    for field, (label, offset, look) in _SERIES.items():
        estimate, low, high = np.transpose([ends(getattr(x, field, None)) for x in measures])
        places = np.arange(len(measures)) + offset
        axes.hlines(places, low, high, color=look["color"], linewidth=1)
        starred = np.array([field == "shown" and bool(x and x.verdict.found) for x in measures])
        for rows, style in (~starred, {"ms": 4}), (starred, {"marker": "*", "ms": 10}):
            axes.plot(estimate[rows], places[rows], linestyle="", **look | style)
        axes.plot([], [], label=label, ms=4, linewidth=1, **look)
    axes.axvline(0.5, color="#555555", linestyle="--", linewidth=0.8, zorder=0)
    axes.set(xlabel="AUROC", xlim=(-0.03, 1.03), xticks=(0, 0.25, 0.5, 0.75, 1))
    axes.xaxis.set_major_formatter("{x:g}")
