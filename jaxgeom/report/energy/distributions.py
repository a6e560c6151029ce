"""Figures of the per-chain measures, by class."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxgeom.report.blocks import PALETTE, Plot, new_figure
from jaxgeom.report.energy.titles import TITLES
from jaxgeom.report.wording import Saved, ends

MOST_POINTS = 3000


class Class(NamedTuple):
    name: str
    colour: str
    chains: pd.DataFrame


def by_class(chains: pd.DataFrame, most: int | None = None) -> Iterator[Class]:
    """The classes that occur, each cut to a seeded sample of `most`. Valid comes last, on top."""
    for name, colour, members in (
        ("unlabelled", PALETTE[7], chains.label.isna()),
        ("invalid", PALETTE[1], ~chains.label),
        ("valid", PALETTE[0], chains.label),
    ):
        rows = chains[members]
        if most and len(rows) > most:
            rows = rows.sample(most, random_state=0)
        if len(rows):
            yield Class(name, colour, rows)


def class_plot(name: str, caption: str, figure: Figure, chains: pd.DataFrame) -> Plot:
    """The figure with one legend of the classes above it."""
    handles = [Line2D([], [], color=c.colour, linewidth=3, label=c.name) for c in by_class(chains)]
    figure.legend(handles=handles[::-1], loc="outside upper center", ncols=3)
    return Plot(name, caption, figure)


def plots(result: Saved, chains: pd.DataFrame) -> list[Plot]:
    drawn = [_auroc(result["sound"]["auroc"])] if result["sound"] else []
    variant = result["options"]["variant"]
    energies = [name for name in TITLES if name.startswith("energy_") and "change" not in name]
    changes = [f"{name}_change" for name in ("action", "angular_momentum", "energy_like")]

    figure, axes = _row(3)
    for panel, name in zip(axes, energies, strict=True):
        _histogram(panel, chains, name)
    drawn.append(
        class_plot(
            "definitions", "A chain's mean energy under the three definitions.", figure, chains
        )
    )

    figure, axes = _row(3)
    _scatter(axes[0], chains.assign(chain=chains.index), "chain", f"energy_{variant}")
    _scatter(axes[1], chains, "kinetic", "potential")
    _histogram(axes[2], chains, "conservation_score")
    caption = f"Energy ({variant}) in input order, its two terms, and the score 1/(1 + |H|)."
    drawn.append(class_plot("terms", caption, figure, chains))

    figure, axes = _row(3)
    for panel, name in zip(axes, changes, strict=True):
        _histogram(panel, chains, name)
        if control := result["conservation"].get(name.removesuffix("_change")):
            panel.axvline(control["within"], color="black", linewidth=1)
            panel.axvline(control["across"], color="black", linewidth=1, linestyle="--")
    caption = (
        "Conservation: absolute change from first step to last, with q = PC1 and p = PC2. "
        "The solid line is the mean; the dashed one is the mean to another chain's last step."
    )
    drawn.append(class_plot("conservation", caption, figure, chains))

    figure, axes = _row(4)
    for panel, name in zip(axes, ("length", "smoothness", "curvature", "torsion"), strict=True):
        _boxes(panel, chains, name)
    if chains.curvature.max() > 30 * chains.curvature.min() > 0:  # a path that doubles back
        axes[2].set_yscale("log")
        axes[2].yaxis.set_major_formatter("{x:g}")
    caption = (
        "Length of the steps in three PCs, and the shape of the path from question to answer in "
        "the full space. Independent points have a smoothness of −0.5."
    )
    drawn.append(Plot("shape", caption, figure))

    figure, axes = _row(3)
    _histogram(axes[0], chains, "magnitude")
    _histogram(axes[1], chains, "angle")
    _scatter(axes[2], chains, "angle", "magnitude")
    caption = "Mean step length, and the direction from first step to last in radians from PC1."
    drawn.append(class_plot("steps", caption, figure, chains))

    figure, axes = _row(2)
    _histogram(axes[0], chains, "entropy")
    _histogram(axes[1], chains, "free_energy")
    caption = "Entropy in nats, at most log(2 × steps), and free energy of a chain's (q, p) values."
    return [*drawn, class_plot("entropy", caption, figure, chains)]


def _row(count: int) -> tuple[Figure, list[Axes]]:
    figure = new_figure(9.0, 3.0)
    return figure, list(figure.subplots(1, count))


def _histogram(axes: Axes, chains: pd.DataFrame, name: str) -> None:
    """Each class sums to one, so that a rare class can be seen."""
    edges = np.histogram_bin_edges(chains[name].dropna(), 24)
    for _, colour, rows in by_class(chains):
        counts = np.histogram(rows[name].dropna(), edges)[0]
        shares = counts / max(counts.sum(), 1)
        axes.stairs(shares, edges, color=colour, fill=True, alpha=0.3)
        axes.stairs(shares, edges, color=colour)
    axes.set(xlabel=TITLES[name], ylabel="share of class")
    axes.locator_params(axis="x", nbins=5)


def _scatter(axes: Axes, chains: pd.DataFrame, x: str, y: str) -> None:
    for _, colour, rows in by_class(chains, MOST_POINTS):
        axes.scatter(rows[x], rows[y], s=7, color=colour, alpha=0.7, linewidths=0)
    axes.set(xlabel=TITLES.get(x, x), ylabel=TITLES[y])


def _boxes(axes: Axes, chains: pd.DataFrame, name: str) -> None:
    for place, (label, colour, rows) in enumerate(by_class(chains)):
        axes.boxplot(
            rows[name].dropna(),
            positions=[place],
            tick_labels=[label],
            widths=0.6,
            patch_artist=True,
            boxprops={"facecolor": colour, "alpha": 0.7},
            medianprops={"color": "black"},
            flierprops={"markersize": 2},
        )
    axes.set(ylabel=TITLES[name])


def _auroc(scores: Saved) -> Plot:
    names = [name for name in TITLES if scores[name]["low"] is not None]
    estimate, low, high = np.reshape([ends(scores[name]) for name in names], (-1, 3)).T
    figure = new_figure(7.0, 5.6)
    axes = figure.subplots()
    colours = [PALETTE[2] if name == "relevance" else PALETTE[6] for name in names]
    axes.hlines(range(len(names)), low, high, colors=colours, linewidth=1)
    axes.scatter(estimate, range(len(names)), s=14, c=colours)
    axes.axvline(0.5, color=PALETTE[7], linewidth=1)
    axes.set_yticks(range(len(names)), [TITLES[name].replace("H, ", "−H, ") for name in names])
    axes.set(xlabel="AUROC for validity")
    axes.invert_yaxis()
    caption = (
        "How well each measure separates valid from invalid chains, with 95% intervals over "
        "questions. Left of 0.5, lower values go with validity. Cosine relevance is the baseline."
    )
    return Plot("auroc", caption, figure)
