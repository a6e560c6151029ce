"""The geometry paper's ten figures from a study's data, each beside the published values."""

from pathlib import Path

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter

from jaxgeom.analysis.correctness import Correctness
from jaxgeom.analysis.geometry import phases
from jaxgeom.report.blocks import Plot, footnote, new_figure, shortened
from jaxgeom.report.comparison import panels
from jaxgeom.report.comparison.grid import (
    Cell,
    Grid,
    flag_legend,
    measured_grid,
    place_of,
    published_grid,
)
from jaxgeom.report.comparison.layout import (
    APART,
    ROW_HEIGHT,
    WIDTH,
    Sources,
    bar_panels,
    legends_below,
    side_by_side,
    slope_panels,
)
from jaxgeom.report.comparison.learnability import learnability
from jaxgeom.report.comparison.panels import change_rows, condition_rows
from jaxgeom.report.correctness import plots as correctness_plots
from jaxgeom.store.records import typed
from jaxgeom.store.results import read_result

INVARIANT_PERCENT = 5

# Each measure's title, format, and the values that the palest and the darkest shade stand for.
_MATRIX = {
    "alignment": ("Alignment", ".2f", 0, 1),
    "silhouette": ("Silhouette", ".2f", 0, 0.5),
    "compactness": ("Compactness", ".2f", 0, 1),
    "d_mle": ("d_mle", ".1f", 0, 30),
    "inverse_gl": ("1 / (G/L)", ".2f", 0, 1),
    "coherence": ("Coherence", ".3f", -0.5, 0),
}
_SPOKES = {
    name: (_MATRIX[name][0], _MATRIX[name][3])
    for name in ("alignment", "silhouette", "inverse_gl", "compactness")
}


def plots(folder: Path) -> list[Plot]:
    study = read_result(folder, "study")
    sources = Sources(measured_grid(study), published_grid(study), study["common_n"])
    figures = (
        *(_phases, _d95, _d95_slopes, _matrix, _gl_ratio),
        *(_gl_slopes, _radar, _coherence, _effects, _d95_map),
    )
    drawn = [draw(sources) for draw in figures]
    drawn += [study_correctness(study, sources.ours), learnability(study, sources.ours)]
    return [plot for plot in drawn if plot]


def _phases(sources: Sources) -> Plot:
    cells = [each for grid in sources.grids for each in grid.cells.values()]
    alignments = [each.get("alignment", Cell())[:4] for each in cells]
    silhouettes = [each.get("silhouette", Cell())[:4] for each in cells]
    left, top = np.nanmin(alignments) - 0.06, np.nanmax(silhouettes) + 0.07
    figure, axes = side_by_side(sources, 4.6 + 0.09 * len(sources.ours.tasks), sharey=True)
    for panel, grid in zip(axes, sources.grids, strict=True):
        panels.phase_plane(panel, grid, left, top)
        if len(grid.models) > 1:
            first, last = (shortened(grid.models[end], 20) for end in (0, -1))
            key = f"{first} (pale) → {last}"
            panel.text(0.99, 0.015, key, transform=panel.transAxes, ha="right", size=8)
    axes[0].set(ylabel="Best silhouette", ylim=(min(0, np.nanmin(silhouettes)), top))
    legends_below(axes, 2)
    footnote(
        figure,
        f"Solid lines: 95% intervals of alignment. Silhouettes are of n = {sources.n:,} prompts, "
        "and dotted lines their 95% intervals on half as many. The phases are descriptive: the "
        "paper gives no thresholds, and these lie between its conditions; it prints "
        "both coordinates for Law and Code only.",
        *_phase_controls(sources.ours),
        *sources.ours.flag_notes("alignment", "silhouette"),
    )
    caption = "Figure 1. The phase diagram. Arrows lead from each model to the next."
    return Plot("01-phase-diagram", caption, figure)


def _phase_controls(grid: Grid) -> list[str]:
    cells, notes = grid.cells.values(), []
    gaps = [abs(each["alignment"].value - each["alignment"].control) for each in cells]
    if np.isfinite(gaps).any():
        notes.append(
            f"Random pairs of starts and ends move alignment by at most {np.nanmax(gaps):.3f}."
        )
    if sides := [side for each in cells if (side := each["silhouette"].side) is not None]:
        notes.append(
            f"{sides.count(1)} of {len(sides)} silhouettes were found above one Gaussian cloud's."
        )
    return notes


def _d95(sources: Sources) -> Plot:
    levels = [condition_rows(grid, "d95_global") for grid in sources.grids]
    changes = [change_rows(grid, "d95_global") for grid in sources.grids]
    heights = [max(map(len, rows)) for rows in ((levels, changes) if changes[0] else (levels,))]
    figure = new_figure(WIDTH, 0.5 + sum(0.8 + ROW_HEIGHT * rows for rows in heights))
    top, *bottom = figure.subplots(
        len(heights), 2, squeeze=False, height_ratios=heights, gridspec_kw=APART
    )
    for axes, grid, rows in zip(top, sources.grids, levels, strict=True):
        panels.titled(axes, grid, "A. " * bool(bottom))
        panels.bars(axes, rows, ".0f", heights[0])
        axes.set(xlabel="Global d95", xlim=(0, None))
    if sources.n - 1 < 2 * top[0].get_xlim()[1]:
        top[0].set_xlim(0, 1.03 * sources.n)
        panels.reference(top[0], sources.n - 1, "bound, n − 1")
    for pair in bottom:
        pair[1].sharex(pair[0])
        for axes, grid, rows in zip(pair, sources.grids, changes, strict=True):
            panels.titled(axes, grid, "B. ")
            panels.bars(axes, rows, "+.1f", heights[1])
            axes.axvspan(-INVARIANT_PERCENT, INVARIANT_PERCENT, color="#DDDDDD", zorder=0)
            axes.set_xlabel(f"Change of global d95, % (shaded: ±{INVARIANT_PERCENT}%)")
    marks = [sources.ours.marks(task, "d95_global") for task in range(len(sources.ours.tasks))]
    marks += [change.marks["d95_global"] for change in sources.ours.changes]
    footnote(figure, sources.halves(), *flag_legend(marks))
    caption = (
        "Figure 2. Global d95 of the start states, and its change. d95 grows with the number of "
        "prompts, so set the changes, not the levels, against the paper's."
    )
    return Plot("02-d95", caption, figure)


def _d95_slopes(sources: Sources) -> Plot:
    figure, axes = slope_panels(sources, "d95_global", ".0f", shared=False)
    for panel in axes:
        panel.set(ylabel="Global d95", ylim=(0, 1.05 * panel.get_ylim()[1]))
    caption = "Figure 3. Global d95 from model to model. A steep fall would be a crystallization."
    return Plot("03-d95-slopes", caption, figure)


def _gl_slopes(sources: Sources) -> Plot:
    figure, axes = slope_panels(sources, "gl_ratio", ".2f", shared=True)
    axes[0].set(ylabel="G/L ratio (dashed: 1)", yscale="log")
    axes[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes[0].yaxis.set_major_formatter("{x:g}")
    axes[0].yaxis.set_minor_formatter(NullFormatter())
    for panel in axes:
        panel.axhline(1, color="#555555", linestyle="--", linewidth=0.8)
    caption = (
        "Figure 6. The G/L ratio from model to model, on a logarithmic axis. The paper reads a "
        "fall to 1 as untangling."
    )
    return Plot("06-gl-slopes", caption, figure)


def _matrix(sources: Sources) -> Plot:
    rows = max(len(grid.cells) for grid in sources.grids)
    figure, axes = side_by_side(sources, 2.0 + 0.38 * rows, width_ratios=(2, 1))
    for panel, grid in zip(axes, sources.grids, strict=True):
        places = sorted(grid.cells)
        shares = np.full((len(places), len(_MATRIX)), np.nan)
        texts: list[list[tuple[str, str]]] = [[] for _ in places]
        for row, place in enumerate(places):
            for column, (name, (_, spec, pale, dark)) in enumerate(_MATRIX.items()):
                cell = grid.cells[place].get(name, Cell())
                shares[row, column] = (cell.value - pale) / (dark - pale)
                spec = ".2f" if grid.is_published else spec
                texts[row].append(panels.heat_text(cell, spec, grid.marks(place[0], name)))
        panels.heat(panel, shares, texts, rows)
        names = [f"{grid.tasks[task].name}\n{grid.models[model]}" for task, model in places]
        panel.set_yticks(range(len(places)), names, size=8)
        titles = [title for title, *_ in _MATRIX.values()]
        panel.set_xticks(range(len(titles)), titles, size=8, rotation=35, ha="right")
    scales = ", ".join(f"{title} {pale:g} to {dark:g}" for title, _, pale, dark in _MATRIX.values())
    footnote(
        figure,
        f"Pale to dark, in both panels: {scales}. Small print: 95% intervals; ½n marks those on "
        f"half of the {sources.n:,} prompts. n/a is not measurable, or not published. "
        "†: a difference from its control (random pairs, one Gaussian cloud or shuffled order) was "
        "not detected.",
        *sources.ours.flag_notes(*_MATRIX),
    )
    caption = (
        f"Figure 4. Six measures of every condition. Compactness is 1 − d95/"
        f"{phases.COMPACTNESS_SCALE}, so few prompts make any run look compact."
    )
    return Plot("04-metric-matrix", caption, figure)


def _gl_ratio(sources: Sources) -> Plot:
    figure, axes = bar_panels(
        sources, lambda g: condition_rows(g, "gl_ratio"), (".2f", ".2f"), "G/L ratio", shared=False
    )
    for panel in axes:
        panel.set_xlim(0, max(1.1, panel.get_xlim()[1]))
        panels.reference(panel, 1, "global = local")
    footnote(figure, sources.halves(), *sources.ours.flag_notes("gl_ratio"))
    caption = (
        "Figure 5. Global over local d95. The first grows with the number of prompts and the "
        "second with the length of the chains, so the ratio reflects both."
    )
    return Plot("05-gl-ratio", caption, figure)


def _radar(sources: Sources) -> Plot:
    def is_printed(task: int) -> bool:
        return all(name in sources.paper.cells[task, 0] for name in _SPOKES)

    shown = [(sources.ours, task) for task in range(len(sources.ours.tasks))]
    shown += [(sources.paper, task) for task in range(len(sources.paper.tasks)) if is_printed(task)]
    rows = -(-len(shown) // 3)
    figure = new_figure(WIDTH, 0.7 + 2.1 * rows)
    for place, (grid, task) in enumerate(shown, 1):
        panels.radar(figure.add_subplot(rows, 3, place, projection="polar"), grid, task, _SPOKES)
    footnote(
        figure,
        "Solid: the last model; dashed: those before. The centre is 0 and the rim 1, but 0.5 for "
        f"the silhouette; values beyond are drawn at the limit. Measured on n = {sources.n:,}.",
        *sources.ours.flag_notes(*_SPOKES),
    )
    caption = (
        "Figure 7. Each task's fingerprint. The paper draws Law's, which grows along every spoke. "
        "Figure 4 has the intervals."
    )
    return Plot("07-radar", caption, figure)


def _coherence(sources: Sources) -> Plot:
    figure, axes = bar_panels(
        sources, lambda g: condition_rows(g, "coherence"), (".3f", ".2f"), "Coherence"
    )
    for panel in axes:
        panels.reference(panel, -0.5, "independent noise")
    footnote(
        figure,
        "Lines: 95% intervals. Crosses: the control, the same states in shuffled order.",
        *sources.ours.flag_notes("coherence"),
    )
    caption = (
        "Figure 8. Coherence, the mean cosine of successive steps. The paper reads −0.4 as a "
        "universal oscillation; states without any order give −0.5."
    )
    return Plot("08-coherence", caption, figure)


def _effects(sources: Sources) -> Plot | None:
    if not sources.ours.changes:
        return None
    like = {"alignment_finished": "both finished", "alignment_cut": "both cut"}
    if any("alignment_no_loop" in change.cells for change in sources.ours.changes):
        like["alignment_no_loop"] = "neither loops"
    figure, _ = bar_panels(
        sources,
        lambda grid: change_rows(grid, "alignment", like),
        ("+.3f", "+.2f"),
        "Change of alignment",
    )
    footnote(
        figure,
        f"Lines: 95% intervals, ours {_pairing(sources.ours)}. Grey: the controls, only the "
        "pairs in which both chains ended alike; too few of them give no interval.",
        *flag_legend(change.marks["alignment"] for change in sources.ours.changes),
    )
    caption = (
        "Figure 9. The change of alignment. One that vanishes in the controls comes from how the "
        "chains ended."
    )
    return Plot("09-effect-sizes", caption, figure)


def _pairing(grid: Grid) -> str:
    shares = {change.paired_share for change in grid.changes}
    if shares == {0}:
        return "between unpaired prompts"
    return "paired by prompt" + ("" if shares == {1} else " where both sides have the same one")


def _d95_map(sources: Sources) -> Plot:
    rows = max(len(grid.tasks) for grid in sources.grids)
    widths = [max(2, len(grid.models)) for grid in sources.grids]
    figure, axes = side_by_side(sources, 1.4 + 0.5 * rows, width_ratios=widths)
    for panel, grid in zip(axes, sources.grids, strict=True):
        tasks, models = range(len(grid.tasks)), range(len(grid.models))
        cells = [[grid.row(t, "d95_global").get(m, Cell()) for m in models] for t in tasks]
        values = np.array([[cell.value for cell in row] for row in cells])
        largest = np.nanmax(values, initial=1)
        texts = [[panels.heat_text(cell, ".0f", "") for cell in row] for row in cells]
        panels.heat(panel, values / largest, texts, rows)
        names = [row.label for row in condition_rows(grid, "d95_global") if not row.cell]
        panel.set_yticks(tasks, names)
        panels.label_models(panel, grid)
    footnote(
        figure,
        "The darkest is a panel's largest value, and white would be 0. Small print: "
        f"95% intervals on half of the {sources.n:,} prompts.",
        *sources.ours.flag_notes("d95_global"),
    )
    return Plot("10-d95-heat-map", "Figure 10. Global d95 by task and model.", figure)


def study_correctness(study: dict, grid: Grid) -> Plot | None:
    results = {}
    for each in sorted(study["conditions"], key=lambda each: place_of(study, each)):
        (task, model), saved = place_of(study, each), each["correctness"]
        title = f"{grid.tasks[task].name}\n{grid.models[model]}\n"
        results[title] = saved and typed(saved, Correctness)
    figure = correctness_plots.figure(results)
    return Plot("correctness", correctness_plots.CAPTION, figure) if figure else None
