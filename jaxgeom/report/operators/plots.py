"""The operators' test scores and training curves."""

import numpy as np

from jaxgeom.analysis.operators.options import NETWORKS
from jaxgeom.analysis.operators.result import (
    ANSWER_TITLES,
    NAMES,
    TARGET_TITLES,
    OperatorResults,
    TargetResult,
)
from jaxgeom.report.blocks import PALETTE, Plot, new_figure
from jaxgeom.report.dots import CONTROL_COLOUR, draw_dots

COLOURS = dict.fromkeys(NAMES, CONTROL_COLOUR) | dict(zip(NETWORKS, PALETTE, strict=False))


def plots(result: OperatorResults) -> list[Plot]:
    found = [_scores(target, each) for target, each in result.targets.items()]
    trained = found and set(result.options.kinds) & set(NETWORKS)
    return [*found, _curves(result)] if trained else found


def _scores(target: str, result: TargetResult) -> Plot:
    figure = new_figure(3.3 * (1 + len(result.controls)), 3.2)
    first, *others = figure.subplots(1, 1 + len(result.controls), squeeze=False)[0]
    gains = [(NAMES[k], result.scores[k].gain["mean"], COLOURS[k]) for k in result.trainings]
    draw_dots(first, gains, 0.0, 100)
    first.set(title=TARGET_TITLES[target].capitalize(), xlabel="Gain over the mean (%)")
    for axes, label in zip(others, result.controls, strict=True):
        probes, title = result.probes(label), ANSWER_TITLES[label].capitalize()
        rows = [(NAMES[name], probe.accuracy, COLOURS[name]) for name, probe in probes.items()]
        draw_dots(axes, rows, probes["majority"].accuracy.estimate, 100)
        axes.set(title=title, xlabel="Probe's accuracy (%)", xlim=(-3, 103))
    caption = (
        f"Predicting the {TARGET_TITLES[target]}: test scores with 95% intervals. Controls are "
        "grey, and the dashed line is the score of ignoring the prompt."
    )
    return Plot(f"{target}-scores", caption, figure, detail=True)


def _curves(result: OperatorResults) -> Plot:
    figure = new_figure(9.0, 3.4)
    grid = figure.subplots(1, len(result.targets), squeeze=False)[0]
    for axes, (target, each) in zip(grid, result.targets.items(), strict=True):
        for name, seeds in each.trainings.items():
            if name not in NETWORKS:
                style, level = "--" if name == "ridge" else "-.", seeds[0].validation_mse
                axes.axhline(level, color=CONTROL_COLOUR, ls=style, lw=0.8, label=NAMES[name])
                continue
            train, validation = np.mean([(x.train_curve, x.validation_curve) for x in seeds], 0)
            epochs = np.arange(1, len(train) + 1)
            axes.plot(epochs, validation, color=COLOURS[name], label=NAMES[name])
            axes.plot(epochs, train, color=COLOURS[name], linestyle=":", linewidth=1)
        axes.set(title=f"Predicting the {TARGET_TITLES[target]}", xlabel="Epoch", ylabel="MSE")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center")
    caption = (
        "Validation (solid) and training (dotted) error, as means over seeds. "
        "The grey lines are ridge's validation error."
    )
    return Plot("training", caption, figure, detail=True)
