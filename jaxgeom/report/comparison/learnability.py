"""Operator gain against each condition's geometry."""

from functools import partial

from jaxgeom.analysis.comparison.learnability import MEASURES
from jaxgeom.report.blocks import Plot, footnote, new_figure
from jaxgeom.report.comparison.grid import Grid, place_of
from jaxgeom.report.comparison.panels import shown
from jaxgeom.report.wording import Saved, ends
from jaxgeom.statistics.verdict import Verdict


def learnability(study: Saved, grid: Grid) -> Plot | None:
    found = study["learnability"]
    trained = (study["conditions"][place] for place in found["conditions"])
    conditions = sorted(trained, key=partial(place_of, study))
    if not conditions:
        return None
    figure = new_figure(9, 5.4 + 0.08 * len(conditions))
    panels = figure.subplots(2, 3, sharey=True)
    for axes, (name, title) in zip(panels.ravel(), MEASURES.items(), strict=True):
        for each in conditions:
            task, model = place_of(study, each)
            label, colour, marker = grid.tasks[task]
            label += f", {grid.models[model]}: {each['geometry']['phase'] or 'no phase'}"
            x, fill = grid.cells[task, model][name].value, grid.shade(task, model)
            gain, low, high = ends(each["operators"][found["target"]]["gain"], 100)
            axes.plot([x, x], [low, high], color=colour, linewidth=0.9)
            axes.plot(x, gain, marker, color=colour, mfc=fill, ms=6.5, zorder=3, label=label)
        axes.axhline(0, color="#555555", linestyle="--", linewidth=0.8)
        axes.set_xlabel(title)
        axes.locator_params(axis="x", nbins=4)
        axes.margins(x=0.1)
        if test := found["correlations"].get(name):
            verdict = Verdict.read(test.get("verdict"))
            said = f"p = {verdict.p:.2g}" if verdict.tested else verdict.brief()
            axes.set_title(f"ρ = {shown(test['spearman'], '+.2f')}, {said}", size=9)
    for axes in panels[:, 0]:
        axes.set_ylabel("Gain over the mean (%)")

    handles = panels[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=2, fontsize=8)
    notes = ["Lines: 95% intervals over test prompts. Dashed: the control, predicting the mean."]
    if found["correlations"]:
        notes.append(
            f"ρ is Spearman's, over {len(conditions)} conditions; p is from permuting whole tasks "
            "and models, corrected for the number of measures."
        )
    footnote(
        figure,
        *notes,
    )
    caption = (
        "Does it predict learnability? The share of the mean's error on the last state that the "
        "best predictor removes, against each condition's geometry and phase."
    )
    return Plot("learnability", caption, figure)
