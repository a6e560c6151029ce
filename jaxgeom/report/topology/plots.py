"""Barcodes, diagrams, Betti curves and the collapse figure."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxgeom.report.blocks import PALETTE, Plot, new_figure
from jaxgeom.report.wording import Saved, ends

if TYPE_CHECKING:
    import pandas as pd

_VARIANTS = {"": "first token kept", "_without_first": "first token dropped"}


def plots(result: Saved, chains: "pd.DataFrame") -> list[Plot]:
    name, families = result["first_chain"]["id"], result["first_chain"]["diagrams"]
    layers = len(result["betti_curves"]["layer"][0]) - 1
    found = [_against_length(chains), _betti_curves(result["betti_curves"])]
    if result["collapse"]:
        found.insert(0, _collapse(result["collapse"]))
    caption = f"The layer filtration of chain {name}. A larger dot stands for more bars."
    found.append(_bars(caption, families, "layer", 0, "Layer", layers + 1))
    if "rips" in families:
        middle = layers // 2
        caption = f"The Rips filtration of layer {middle + 1} of chain {name}."
        found.append(_bars(caption, families, "rips", middle, "Radius", 1.03))
        found.append(_bars_per_layer(name, families))
    return found


def _against_length(chains: "pd.DataFrame") -> Plot:
    figure = new_figure(8, 3.2)
    grades = chains.correct.astype(float).fillna(-1)
    kinds = {-1: ("ungraded", PALETTE[7], "."), 0: ("wrong", PALETTE[1], "x")}
    kinds[1] = ("correct", PALETTE[0], "o")
    for axes, (suffix, title) in zip(figure.subplots(1, 2), _VARIANTS.items(), strict=True):
        for grade, (label, colour, marker) in kinds.items():
            if len(rows := chains[grades == grade]):
                total = rows[f"total_persistence{suffix}"]
                axes.scatter(rows.tokens, total, 9, colour, marker=marker, alpha=0.6, label=label)
        axes.set(xlabel="Tokens, with the prompt", ylabel="Total persistence", title=title)
    figure.axes[0].legend()
    return Plot("length", "Total persistence against length, one point per chain.", figure)


def _betti_curves(curves: Saved) -> Plot:
    figure = new_figure(8, 2.8)
    for k, axes in enumerate(figure.subplots(1, 3)):
        for (suffix, label), style in zip(_VARIANTS.items(), ("-", "--"), strict=True):
            axes.plot(curves[f"layer{suffix}"][k], style, drawstyle="steps-post", label=label)
        axes.set(xlabel="Layer", title=f"β{k}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.axes[0].legend()
    return Plot(
        "betti-curves", "Betti curves of the layer filtration, the mean over chains.", figure
    )


def _bars(caption: str, families: Saved, family: str, index: int, unit: str, end: float) -> Plot:
    """A barcode and a diagram for each variant. Bars that never die are drawn to `end`."""
    suffixes = [suffix for suffix in _VARIANTS if family + suffix in families]
    figure = new_figure(8, 2.8 * len(suffixes))
    grid = figure.subplots(len(suffixes), 2, squeeze=False)
    for (barcode, points), suffix in zip(grid, suffixes, strict=True):
        drawn = 0
        for k, saved in enumerate(families[family + suffix][index].values()):
            bars = np.nan_to_num(np.array(saved, float).reshape(-1, 2), nan=end)
            label = f"H{k} bars: {len(bars)}"
            barcode.hlines(drawn + np.arange(len(bars)), *bars.T, PALETTE[k], lw=1)
            places, counts = np.unique(bars, axis=0, return_counts=True)
            points.scatter(*places.T, 9 * np.sqrt(counts), PALETTE[k], marker="o^s"[k], alpha=0.6)
            points.plot([], [], "o^s"[k], color=PALETTE[k], label=label)
            drawn += len(bars)
        barcode.set(xlabel=unit, yticks=[], title=f"Barcode, {_VARIANTS[suffix]}")
        points.legend(loc="lower right")
        points.plot([0, end], [0, end], color=PALETTE[7], lw=0.6)
        points.axhline(end, color=PALETTE[7], lw=0.6, ls=":")
        points.set(xlabel="Birth", ylabel="Death (dotted: never)", title="Diagram")
    return Plot(f"{family}-bars", caption, figure)


def _bars_per_layer(name: str, families: Saved) -> Plot:
    figure = new_figure(8, 2.8)
    for k, axes in enumerate(figure.subplots(1, 2), 1):
        for (suffix, label), style in zip(_VARIANTS.items(), (".-", ".--"), strict=True):
            if counts := [len(diagram[f"h{k}"]) for diagram in families.get(f"rips{suffix}", ())]:
                axes.plot(range(1, len(counts) + 1), counts, style, label=label)
        axes.set(xlabel="Layer", ylabel=f"H{k} bars")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return Plot("bars-by-layer", f"Rips bars in each layer of chain {name}.", figure)


def _collapse(collapse: Saved) -> Plot:
    steps, curves = collapse["steps"], collapse["curves"]

    def draw(axes: Axes, name: str, label: str, style: str = "o-", size: float = 3.5) -> None:
        mean, low, high = np.transpose([ends(each) for each in curves[name]])
        (line,) = axes.plot(steps, mean, style, ms=size, label=label)
        axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.2, lw=0)

    figure = new_figure(9, 3.1)
    accuracy, persistence, profile = figure.subplots(1, 3)
    draw(accuracy, "accuracy", "accuracy")
    accuracy.set(title="Accuracy", ylim=(0, 1))
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    for suffix, label in _VARIANTS.items():
        draw(persistence, f"total_persistence{suffix}", label)
    draw(persistence, "tokens", "length in tokens", "s:")
    persistence.set(title="Total persistence", ylim=(0, None))
    for k in range(3):
        # The larger triangle shows behind the square where β1 and β2 are equal.
        draw(profile, f"betti_{k}", f"β{k}", "o^s"[k] + "-", 8 if k == 1 else 3.5)
    for k in (1, 2):
        draw(profile, f"h{k}_bars", f"H{k} bars", "o^s"[k] + "--")
    profile.set_yscale("symlog", linthresh=1, linscale=0.5)
    profile.yaxis.set_major_formatter("{x:g}")
    profile.set(title="Homology, first token kept", ylim=(-0.2, 20 * profile.dataLim.y1 + 10))
    for axes in figure.axes:
        axes.set(xlabel="Steps", xticks=steps)
        if "verdicts" in collapse and (fall := collapse["drops"]["accuracy"]):
            axes.axvline(fall, color=PALETTE[7], lw=0.8, ls=":")
    persistence.legend()
    profile.legend(loc="upper left", ncols=2, columnspacing=0.8)
    caption = (
        "Figure 1: by problem length, with 95% intervals. A dotted line marks a drop in accuracy."
    )
    return Plot("collapse", caption, figure)
