"""The geometry paper's ten figures from a study's data, each beside the published values."""

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter

from jaxgeom.analysis.comparison.result import LEARNABILITY_MEASURES, TITLES, Pair, Study, marks_on
from jaxgeom.analysis.geometry import phases
from jaxgeom.report.blocks import Plot, shortened
from jaxgeom.report.comparison import panels
from jaxgeom.report.comparison.grid import Cell, drawn_pairs, flag_legend, labels
from jaxgeom.report.comparison.layout import Sheet
from jaxgeom.report.comparison.panels import change_rows, condition_rows
from jaxgeom.report.correctness import plots as correctness
from jaxgeom.report.wording import ends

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


def plots(study: Study) -> list[Plot]:
    """The paper's ten only for a study that was set beside it."""
    ten = (
        *(_phases, _d95, _d95_slopes, _matrix, _gl_ratio, _gl_slopes),
        *(_radar, _coherence, _effects, _d95_map),
    )
    figures = (*(ten if study.published else ()), _correctness, _learnability)
    return [plot for draw in figures if (plot := draw(Sheet(study)))]


def _phases(sheet: Sheet) -> Plot:
    cells = [each for grid in sheet.grids for each in grid.cells.values()]
    alignments = [each.get("alignment", Cell())[:3] for each in cells]
    silhouettes = [each.get("silhouette", Cell())[:3] for each in cells]
    left, top = np.nanmin(alignments) - 0.06, np.nanmax(silhouettes) + 0.07
    for panel, grid in sheet.side_by_side(4.6 + 0.09 * len(sheet.ours.tasks), sharey=True):
        panels.phase_plane(panel, grid, left, top)
        if len(grid.models) > 1:
            key = " (pale) → ".join(shortened(grid.models[end], 20) for end in (0, -1))
            panel.text(0.99, 0.015, key, transform=panel.transAxes, ha="right", size=8)
    sheet.figure.axes[0].set(ylabel="Best silhouette", ylim=(min(0, np.nanmin(silhouettes)), top))
    sheet.legends_below(2)
    sheet.notes.append(
        f"Lines: 95% intervals. Silhouettes are of n = {sheet.n:,} prompts. "
        "The phases are descriptive: the "
        "paper gives no thresholds, and these lie between its conditions; it prints "
        "both coordinates for Law and Code only."
    )
    ours = sheet.ours.cells.values()
    gaps = [abs(each["alignment"].value - each["alignment"].control) for each in ours]
    if np.isfinite(gaps).any():
        most = np.nanmax(gaps)
        sheet.notes.append(f"Random pairs of starts and ends move alignment by at most {most:.3f}.")
    verdicts = (each["silhouette"].verdict for each in ours)
    if above := [each.direction > 0 for each in verdicts if each.tested]:
        count = f"{sum(above)} of {len(above)}"
        sheet.notes.append(f"{count} silhouettes were found above one Gaussian cloud's.")
    caption = "Figure 1. The phase diagram. Arrows lead from each model to the next."
    return sheet.plot("01-phase-diagram", caption, "alignment", "silhouette")


def _d95(sheet: Sheet) -> Plot:
    levels = partial(condition_rows, measure="d95_global")
    changes = partial(change_rows, measure="d95_global")
    label = f"Change of global d95, % (shaded: ±{INVARIANT_PERCENT}%)"
    charts = (levels, "Global d95", (".0f", ".0f"), False), (changes, label, ("+.1f", "+.1f"), True)
    ours, paper, *below = sheet.bars(*charts[: 2 if sheet.ours.changes else 1])
    for panel in ours, paper:
        panel.set_xlim(left=0)
    if sheet.n - 1 < 2 * ours.get_xlim()[1]:
        ours.set_xlim(0, 1.03 * sheet.n)
        panels.reference(ours, sheet.n - 1, "bound, n − 1")
    for panel in below:
        panel.axvspan(-INVARIANT_PERCENT, INVARIANT_PERCENT, color="#DDDDDD", zorder=0)
    sheet.note_n()
    drawn = levels(sheet.ours) + changes(sheet.ours)
    sheet.notes += flag_legend("".join(row.cell.marks for row in drawn if row.cell))
    caption = (
        "Figure 2. Global d95 of the start states, and its change. d95 grows with the number of "
        "prompts, so set the changes, not the levels, against the paper's."
    )
    return sheet.plot("02-d95", caption)


def _d95_slopes(sheet: Sheet) -> Plot:
    for panel in sheet.slopes("d95_global", ".0f", shared=False):
        panel.set(ylabel="Global d95", ylim=(0, 1.05 * panel.get_ylim()[1]))
    caption = "Figure 3. Global d95 from model to model. A steep fall would be a crystallization."
    return sheet.plot("03-d95-slopes", caption, "d95_global")


def _matrix(sheet: Sheet) -> Plot:
    room = max(len(grid.cells) for grid in sheet.grids)
    for panel, grid in sheet.side_by_side(2.0 + 0.38 * room, width_ratios=(2, 1)):
        rows = [
            [
                (cell, spec if grid.conditions else ".2f", (cell.value - pale) / (dark - pale))
                for name, (_, spec, pale, dark) in _MATRIX.items()
                for cell in [cells.get(name, Cell())]
            ]
            for cells in grid.cells.values()
        ]
        panels.heat(panel, rows, room)
        names = [f"{grid.tasks[task].name}\n{grid.models[model]}" for task, model in grid.cells]
        panel.set_yticks(range(len(names)), names, size=8)
        titles = [title for title, *_ in _MATRIX.values()]
        panel.set_xticks(range(len(titles)), titles, size=8, rotation=35, ha="right")
    scales = ", ".join(f"{title} {pale:g} to {dark:g}" for title, _, pale, dark in _MATRIX.values())
    sheet.notes.append(
        f"Pale to dark, in both panels: {scales}. Small print: 95% intervals. Start states are "
        f"those of {sheet.n:,} prompts. n/a is not measurable, or not published. "
        "†: a difference from its control (random pairs, one Gaussian cloud or shuffled order) was "
        "not detected."
    )
    caption = (
        f"Figure 4. Six measures of every condition. Compactness is 1 − d95/"
        f"{phases.COMPACTNESS_SCALE}, so few prompts make any run look compact."
    )
    return sheet.plot("04-metric-matrix", caption, *_MATRIX)


def _gl_ratio(sheet: Sheet) -> Plot:
    rows = partial(condition_rows, measure="gl_ratio")
    for panel in sheet.bars((rows, "G/L ratio", (".2f", ".2f"), False)):
        panel.set_xlim(0, max(1.1, panel.get_xlim()[1]))
        panels.reference(panel, 1, "global = local")
    sheet.note_n()
    caption = (
        "Figure 5. Global over local d95. The first grows with the number of prompts and the "
        "second with the length of the chains, so the ratio reflects both."
    )
    return sheet.plot("05-gl-ratio", caption, "gl_ratio")


def _gl_slopes(sheet: Sheet) -> Plot:
    axes = sheet.slopes("gl_ratio", ".2f", shared=True)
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
    return sheet.plot("06-gl-slopes", caption, "gl_ratio")


def _radar(sheet: Sheet) -> Plot:
    shown = [
        (grid, task)
        for grid in sheet.grids
        for task in range(len(grid.tasks))
        if grid.conditions or set(_SPOKES) <= set(grid.cells[task, 0])
    ]
    rows = -(-len(shown) // 3)
    sheet.figure.set_figheight(0.7 + 2.1 * rows)
    for place, (grid, task) in enumerate(shown, 1):
        panels.radar(sheet.figure.add_subplot(rows, 3, place, polar=True), grid, task, _SPOKES)
    sheet.notes.append(
        "Solid: the last model; dashed: those before. The centre is 0 and the rim 1, but 0.5 for "
        f"the silhouette; values beyond are drawn at the limit. Measured on n = {sheet.n:,}."
    )
    caption = (
        "Figure 7. Each task's fingerprint. The paper draws Law's, which grows along every spoke. "
        "Figure 4 has the intervals."
    )
    return sheet.plot("07-radar", caption, *_SPOKES)


def _coherence(sheet: Sheet) -> Plot:
    rows = partial(condition_rows, measure="coherence")
    for panel in sheet.bars((rows, "Coherence", (".3f", ".2f"), True)):
        panels.reference(panel, -0.5, "independent noise")
    sheet.notes.append(
        "Lines: 95% intervals. Crosses: the control, the same states in shuffled order."
    )
    caption = (
        "Figure 8. Coherence, the mean cosine of successive steps. The paper reads −0.4 as a "
        "universal oscillation; states without any order give −0.5."
    )
    return sheet.plot("08-coherence", caption, "coherence")


def _effects(sheet: Sheet) -> Plot | None:
    if not (pairs := drawn_pairs(sheet.study)):
        return None
    like = {"alignment_finished": "both finished", "alignment_cut": "both cut"}
    if any("alignment_no_loop" in pair.controls for pair in pairs):
        like["alignment_no_loop"] = "neither loops"
    rows = partial(change_rows, measure="alignment", controls=like)
    sheet.bars((rows, "Change of alignment", ("+.3f", "+.2f"), True))
    sheet.notes += [
        f"Lines: 95% intervals, ours {_pairing(pairs)}. Grey: the controls, only the "
        "pairs in which both chains ended alike; too few of them give no interval.",
        *flag_legend(marks_on(pairs, "alignment")),
    ]
    caption = (
        "Figure 9. The change of alignment. One that vanishes in the controls comes from how the "
        "chains ended."
    )
    return sheet.plot("09-effect-sizes", caption)


def _pairing(pairs: list[Pair]) -> str:
    if not any(pair.shared for pair in pairs):
        return "between unpaired prompts"
    partly = any(pair.shared < pair.n for pair in pairs)
    return "paired by prompt" + " where both sides have the same one" * partly


def _d95_map(sheet: Sheet) -> Plot:
    room = max(len(grid.tasks) for grid in sheet.grids)
    widths = [max(2, len(grid.models)) for grid in sheet.grids]
    for panel, grid in sheet.side_by_side(1.4 + 0.5 * room, width_ratios=widths):
        tasks, models = range(len(grid.tasks)), range(len(grid.models))
        cells = [[grid.row(t, "d95_global").get(m, Cell()) for m in models] for t in tasks]
        largest = np.nanmax([cell.value for row in cells for cell in row], initial=1)
        rows = [[(c._replace(marks=""), ".0f", c.value / largest) for c in row] for row in cells]
        panels.heat(panel, rows, room)
        panel.set_yticks(tasks, [grid.name(task, "d95_global") for task in tasks])
        panels.label_models(panel, grid)
    sheet.notes.append(
        "The darkest is a panel's largest value, and white would be 0. Small print: "
        f"95% intervals, on {sheet.n:,} prompts."
    )
    return sheet.plot("10-d95-heat-map", "Figure 10. Global d95 by task and model.", "d95_global")


def _correctness(sheet: Sheet) -> Plot | None:
    results = {
        f"{shortened(label, 26)}\n": each.correctness for label, each in labels(sheet.study).items()
    }
    return next(iter(correctness.plots(results, "correctness")), None)


def _learnability(sheet: Sheet) -> Plot | None:
    grid, found = sheet.ours, sheet.study.learnability
    trained = [sheet.study.conditions[place].name for place in found.conditions]
    gains = {k: c.learnt.gain for k, c in grid.conditions.items() if c.learnt and c.name in trained}
    if not gains:
        return None
    sheet.figure.set_figheight(5.4 + 0.08 * len(gains))
    axes = sheet.figure.subplots(2, 3, sharey=True)
    for panel, name in zip(axes.ravel(), LEARNABILITY_MEASURES, strict=True):
        for (task, model), interval in gains.items():
            each, (label, colour, marker) = grid.conditions[task, model], grid.tasks[task]
            label += f", {grid.models[model]}"
            x, fill = each.level(name), panels.shade(grid, task, model)
            gain, low, high = ends(interval, 100)
            panel.plot([x, x], [low, high], color=colour, linewidth=0.9)
            panel.plot(x, gain, marker, color=colour, mfc=fill, ms=6.5, zorder=3, label=label)
        panel.axhline(0, color="#555555", linestyle="--", linewidth=0.8)
        panel.set(xlabel=TITLES[name], xmargin=0.1)
        panel.locator_params(axis="x", nbins=4)
        if test := found.correlations.get(name):
            said = f"p = {test.verdict.p:.2g}" if test.verdict.tested else test.verdict.brief()
            panel.set_title(f"ρ = {panels.shown(test.spearman, '+.2f')}, {said}", size=9)
    for panel in axes[:, 0]:
        panel.set_ylabel("Gain over the mean (%)")
    handles = axes[0, 0].get_legend_handles_labels()
    sheet.figure.legend(*handles, loc="outside upper center", ncols=2, fontsize=8)
    sheet.notes.append(
        "Lines: 95% intervals over test prompts. Dashed: the control, predicting the mean."
    )
    if found.correlations:
        sheet.notes.append(
            f"ρ is Spearman's, over {len(gains)} conditions; p is from permuting whole tasks "
            "and models, corrected for the number of measures."
        )
    caption = (
        "Does it predict learnability? The share of the mean's error on the last state that the "
        "best predictor removes, against each condition's geometry."
    )
    return replace(sheet.plot("learnability", caption), detail=True)
