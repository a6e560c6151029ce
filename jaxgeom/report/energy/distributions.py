"""Figures of the per-chain measures, by class."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxgeom.analysis.energy.result import EnergyResult
from jaxgeom.analysis.energy.titles import TITLES
from jaxgeom.report.blocks import PALETTE, Plot, new_figure
from jaxgeom.report.dots import draw_dots
from jaxgeom.statistics.intervals import Interval

MOST_POINTS = 3000
_ENERGIES = ("energy_published", "energy_equations", "energy_operational")
_CONSERVED = ("action", "angular_momentum", "energy_like")


def by_class(chains: pd.DataFrame, most: int = 0) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Name, colour and a seeded sample of `most` of each class that occurs. Valid comes on top."""
    for name, colour, members in (
        ("unlabelled", PALETTE[7], chains.label.isna()),
        ("invalid", PALETTE[1], ~chains.label),
        ("valid", PALETTE[0], chains.label),
    ):
        rows = chains[members]
        if most and len(rows) > most:
            rows = rows.sample(most, random_state=0)
        if len(rows):
            yield name, colour, rows


def class_plot(name: str, caption: str, figure: Figure, chains: pd.DataFrame) -> Plot:
    """The figure with one legend of the classes, above its first panel."""
    handles = [Line2D([], [], color=hue, lw=3, label=kind) for kind, hue, _ in by_class(chains)]
    figure.legend(
        handles=handles[::-1], loc="outside upper left", ncols=3, handlelength=1, columnspacing=1
    )
    return Plot(name, caption, figure)


def plots(result: EnergyResult, chains: pd.DataFrame) -> list[Plot]:
    numbered = chains.assign(chain=chains.index)

    def panels(name: str, caption: str, *shown: str | tuple[str, str]) -> Plot:
        """A measure gives a histogram, and a pair of them a scatter plot."""
        figure = new_figure(9.0, 3.0)
        for axes, each in zip(figure.subplots(1, len(shown)), shown, strict=True):
            if isinstance(each, str):
                _histogram(axes, chains, each)
            else:
                _scatter(axes, numbered, *each)
        return class_plot(name, caption, figure, chains)

    caption = "A chain's mean energy under the three definitions."
    definitions = panels("definitions", caption, *_ENERGIES)

    variant = result.options.variant
    caption = f"Energy ({variant}) in input order, its two terms, and the score 1/(1 + |H|)."
    pairs = ("chain", result.energy_column), ("kinetic", "potential")
    terms = panels("terms", caption, *pairs, "conservation_score")

    caption = (
        "Conservation: absolute change from first step to last, with q = PC1 and p = PC2. "
        "The solid line is the mean; the dashed one is the mean to another chain's last step."
    )
    conservation = panels("conservation", caption, *(f"{name}_change" for name in _CONSERVED))
    for axes, name in zip(conservation.figure.axes, _CONSERVED, strict=True):
        if control := result.conservation.get(name):
            axes.axvline(control.within, color="black", linewidth=1)
            axes.axvline(control.across, color="black", linewidth=1, linestyle="--")

    caption = "Mean step length, and the direction from first step to last in radians from PC1."
    steps = panels("steps", caption, "magnitude", "angle", ("angle", "magnitude"))

    caption = "Entropy in nats, at most log(2 × steps), and free energy of a chain's (q, p) values."
    entropy = panels("entropy", caption, "entropy", "free_energy")
    scores = [_auroc(result.sound.auroc)] if result.sound else []
    return [*scores, definitions, terms, conservation, _shape(chains), steps, entropy]


def _shape(chains: pd.DataFrame) -> Plot:
    figure = new_figure(9.0, 3.0)
    panels = figure.subplot_mosaic([["length", "smoothness", "curvature", "torsion"]])
    for name, axes in panels.items():
        _boxes(axes, chains, name)
    if chains.curvature.max() > 30 * chains.curvature.min() > 0:  # a path that doubles back
        panels["curvature"].set_yscale("log")
        panels["curvature"].yaxis.set_major_formatter("{x:g}")
    caption = (
        "Length of the steps in three PCs, and the shape of the path from question to answer in "
        "the full space. Independent points have a smoothness of −0.5."
    )
    return Plot("shape", caption, figure)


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


def _auroc(scores: dict[str, Interval]) -> Plot:
    figure = new_figure(7.0, 5.6)
    rows = [
        ("−" * (name in _ENERGIES) + title, scores[name], PALETTE[2 if name == "relevance" else 6])
        for name, title in TITLES.items()
        if not np.isnan(scores[name].low)
    ]
    draw_dots(figure.add_subplot(xlabel="AUROC for validity"), rows, 0.5)
    caption = (
        "How well each measure separates valid from invalid chains, with 95% intervals over "
        "questions. Left of 0.5, lower values go with validity. Cosine relevance is the baseline."
    )
    return Plot("auroc", caption, figure)
