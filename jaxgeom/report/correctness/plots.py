"""How well each per-chain measure tells correct chains from wrong ones: of a run, or of a study."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxgeom.report.blocks import PALETTE, Plot, footnote, new_figure
from jaxgeom.report.comparison.grid import Cell, Grid, place_of
from jaxgeom.report.comparison.panels import GREY, Row, label_rows
from jaxgeom.report.correctness.section import at_fixed_length, verdict_of
from jaxgeom.report.wording import Saved, ends
from jaxgeom.store.results import read_result

_SERIES: dict[str, tuple[str, float, dict[str, Any]]] = {
    "auroc": ("as it is", -0.18, {"color": GREY, "marker": "o", "mfc": "white"}),
    "fixed_length": ("with length held fixed", 0.18, {"color": PALETTE[0], "marker": "o"}),
}
_MOST_COLUMNS = 4
_CAPTION = (
    "AUROC for correctness. To be of use, a measure must beat the baselines and keep its AUROC "
    "with length held fixed."
)


def plots(folder: Path) -> list[Plot]:
    figure = _figure({"": read_result(folder, "correctness")})
    return [Plot("auroc", _CAPTION, figure)] if figure else []


def study_correctness(study: Saved, grid: Grid) -> Plot | None:
    results = {}
    for each in sorted(study["conditions"], key=partial(place_of, study)):
        task, model = place_of(study, each)
        results[f"{grid.tasks[task].name}\n{grid.models[model]}\n"] = each["correctness"]
    figure = _figure(results)
    return Plot("correctness", _CAPTION, figure) if figure else None


def _figure(results: Mapping[str, Saved | None]) -> Figure | None:
    """A panel for each result that has an AUROC."""
    tested = {title: result for title, result in results.items() if result and _scored(result)}
    if not tested:
        return None
    stages: dict[str, dict[str, str]] = {}
    for result in tested.values():
        for name, measure in _scored(result).items():
            stages.setdefault(measure["stage"], {})[name] = measure["title"]
    rows: dict[str, Row] = {}
    for stage, titles in stages.items():
        rows[stage] = Row(stage.capitalize())
        rows |= {name: Row(title, Cell()) for name, title in titles.items()}

    lines = -(-len(tested) // _MOST_COLUMNS)
    columns = -(-len(tested) // lines)
    figure = new_figure(7 if columns == 1 else 9, 0.8 + lines * (0.9 + 0.21 * len(rows)))
    grid = figure.subplots(lines, columns, sharey=True, squeeze=False).ravel()
    for axes, (title, result) in zip(grid, tested.items(), strict=False):
        _panel(axes, [result["measures"].get(name) for name in rows])
        axes.tick_params(axis="y", length=0)
        axes.set_title(f"{title}{result['correct']:,} of {result['graded']:,} correct", size=9)
    for axes in grid[::columns]:
        label_rows(axes, list(rows.values()))
    for axes in grid[len(tested) :]:
        axes.remove()
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    note = (
        "Lines: 95% intervals over prompts. Right of 0.5, the measure is higher on correct chains. "
        "With length held fixed they allow for the number of measures, and a star marks one that "
        "differs from chance."
    )
    if untested := len(results) - len(tested):
        note += f" Not shown: {untested} condition(s) with too few correct or wrong chains."
    footnote(figure, note)
    return figure


def _scored(result: Saved) -> dict[str, Saved]:
    measures = result["measures"].items()
    return {name: each for name, each in measures if each["auroc"]["estimate"] is not None}


def _panel(axes: Axes, measures: list[Saved | None]) -> None:
    for field, (label, offset, look) in _SERIES.items():
        for place, measure in enumerate(measures):
            is_judged = field == "fixed_length"
            saved = measure and (at_fixed_length(measure) if is_judged else measure[field])
            estimate, low, high = ends(saved)
            axes.plot([low, high], [place + offset] * 2, color=look["color"], linewidth=1)
            starred = is_judged and measure and verdict_of(measure).found
            style = look | ({"marker": "*", "ms": 10} if starred else {"ms": 4})
            axes.plot(estimate, place + offset, **style)
        axes.plot([], [], label=label, ms=4, linewidth=1, **look)
    axes.axvline(0.5, color="#555555", linestyle="--", linewidth=0.8, zorder=0)
    axes.set(xlabel="AUROC", xlim=(-0.03, 1.03), xticks=(0, 0.25, 0.5, 0.75, 1))
    axes.xaxis.set_major_formatter("{x:g}")
