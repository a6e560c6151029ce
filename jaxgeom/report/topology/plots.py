"""Barcodes, diagrams, Betti curves and the collapse figure."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from jaxgeom.analysis.topology.collapse import Collapse
from jaxgeom.analysis.topology.diagram import Diagram
from jaxgeom.analysis.topology.result import Topology
from jaxgeom.report.blocks import PALETTE, Plot, new_figure
from jaxgeom.report.wording import ends
from jaxgeom.result import DataFrame

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_VARIANTS = {"": "first token kept", "_without_first": "first token dropped"}
_Value = TypeVar("_Value")


def of_run(result: Topology) -> list[Plot]:
    name, families = result.first_chain
    curves = _by_variant(result.betti_curves, "layer")
    layers = result.betti_curves["layer"].shape[1] - 1
    found = [_collapse(result.collapse)] if result.collapse else []
    found.append(_against_length(result.table))
    caption = "Betti curves of the layer filtration, the mean over chains."
    found.append(Plot("betti-curves", caption, _by_layer(curves, ("β0", "β1", "β2"), 0)))
    whole = {label: each[0] for label, each in _by_variant(families, "layer").items()}
    caption = f"The layer filtration of chain {name}. A larger dot stands for more bars."
    found.append(Plot("layer-bars", caption, _bars(whole, "Layer", layers + 1)))
    if rips := _by_variant(families, "rips"):
        middle = {label: each[layers // 2] for label, each in rips.items()}
        caption = f"The Rips filtration of layer {layers // 2 + 1} of chain {name}."
        found.append(Plot("rips-bars", caption, _bars(middle, "Radius", 1.03)))
        counts = {
            label: np.transpose([(len(diagram.h1), len(diagram.h2)) for diagram in each])
            for label, each in rips.items()
        }
        caption = f"Rips bars in each layer of chain {name}."
        found.append(Plot("bars-by-layer", caption, _by_layer(counts, ("H1 bars", "H2 bars"), 1)))
    return [replace(each, detail=each.name not in ("collapse", "length")) for each in found]


def of_diagram(diagram: Diagram) -> list[Plot]:
    times = np.concatenate(diagram)
    end = 1.1 * times[np.isfinite(times)].max(initial=0) or 1
    figure = _bars({"H0 to H2": diagram}, "Layer or radius", end)
    return [Plot("bars", "A larger dot stands for more bars.", figure)]


def _by_variant(values: Mapping[str, _Value], family: str) -> dict[str, _Value]:
    return {label: values[family + s] for s, label in _VARIANTS.items() if family + s in values}


def _against_length(chains: DataFrame) -> Plot:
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


def _by_layer(counts: Mapping[str, np.ndarray], titles: tuple[str, ...], first: int) -> "Figure":
    """A panel for each title, with a line for each variant's counts, [titles layers]."""
    figure = new_figure(8, 2.8)
    for k, axes in enumerate(figure.subplots(1, len(titles))):
        for (label, rows), style in zip(counts.items(), (".-", ".--"), strict=False):
            layers = first + np.arange(rows.shape[1])
            axes.plot(layers, rows[k], style, ms=3, drawstyle="steps-post", label=label)
        axes.set(xlabel="Layer", title=titles[k])
        axes.locator_params("x", integer=True)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _bars(diagrams: Mapping[str, Diagram], unit: str, end: float) -> "Figure":
    """A barcode beside each diagram. Bars that never die are drawn to `end`."""
    figure = new_figure(8, 2.8 * len(diagrams))
    grid = figure.subplots(len(diagrams), 2, squeeze=False)
    for (barcode, points), (title, diagram) in zip(grid, diagrams.items(), strict=True):
        drawn = 0
        for k, bars in enumerate(np.minimum(each, end) for each in diagram):
            label = f"H{k} bars: {len(bars)}"
            barcode.hlines(drawn + np.arange(len(bars)), *bars.T, PALETTE[k], lw=1)
            places, counts = np.unique(bars, axis=0, return_counts=True)
            points.scatter(*places.T, 9 * np.sqrt(counts), PALETTE[k], marker="o^s"[k], alpha=0.6)
            points.plot([], [], "o^s"[k], color=PALETTE[k], label=label)
            drawn += len(bars)
        barcode.set(xlabel=unit, yticks=[], title=f"Barcode, {title}")
        points.legend(loc="lower right")
        points.plot([0, end], [0, end], color=PALETTE[7], lw=0.6)
        points.axhline(end, color=PALETTE[7], lw=0.6, ls=":")
        points.set(xlabel="Birth", ylabel="Death (dotted: never)", title="Diagram")
    return figure


def _collapse(collapse: Collapse) -> Plot:
    steps, curves = collapse.steps, collapse.curves

    def draw(axes: "Axes", name: str, label: str, style: str = "o-", size: float = 3.5) -> None:
        mean, low, high = np.transpose([ends(each) for each in curves[name]])
        (line,) = axes.plot(steps, mean, style, ms=size, label=label)
        axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.2, lw=0)

    figure = new_figure(9, 3.1)
    accuracy, persistence, profile = figure.subplots(1, 3)
    draw(accuracy, "accuracy", "accuracy")
    accuracy.set(title="Accuracy", ylim=(0, 1))
    accuracy.yaxis.set_major_formatter("{x:.0%}")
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
        if collapse.verdicts and (fall := collapse.drops["accuracy"]):
            axes.axvline(fall, color=PALETTE[7], lw=0.8, ls=":")
    persistence.legend()
    profile.legend(loc="upper left", ncols=2, columnspacing=0.8)
    caption = "The measures by the length of the problem, with 95% intervals."
    return Plot("collapse", f"{caption} A dotted line marks a drop in accuracy.", figure)
