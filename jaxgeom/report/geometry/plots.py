"""Figures of one run's geometry. A panel without data is left out."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jaxgeom.analysis.geometry.result import Geometry
from jaxgeom.report.blocks import PALETTE, Plot, new_figure

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Panel = Callable[["Axes", Geometry], None]

BLUE, ORANGE, GREY = PALETTE[0], PALETTE[1], PALETTE[-1]
_CAPTIONS = {
    "movement": "Each chain's coherence and alignment. A solid line is the mean, and a dashed one "
    "that of its control.",
    "d95": "d95 against the amount of data. Where it still rises, compare runs only at equal size.",
    "clusters": "The first states on their two main axes, and how well they fall into clusters.",
}


def plots(result: Geometry) -> list[Plot]:
    def measured(name: str) -> bool:
        return not result.measures[name].reason

    figures: dict[str, list[tuple[Panel, bool]]] = {
        "movement": [(_coherence, measured("coherence")), (_alignment, measured("alignment"))],
        "d95": [(_global_d95, "d95_by_n" in result.curves), (_local_d95, measured("d95_local"))],
        "clusters": [
            (_start_states, measured("silhouette") and result.table["start_pc2"].notna().any()),
            (_silhouettes, measured("silhouette")),
        ],
    }
    drawn = []
    for name, candidates in figures.items():
        if panels := [panel for panel, possible in candidates if possible]:
            figure = new_figure(4.2 * len(panels), 3.0)
            for place, panel in enumerate(panels, 1):
                panel(figure.add_subplot(1, len(panels), place), result)
            drawn.append(Plot(name, _CAPTIONS[name], figure, detail=name != "movement"))
    return drawn


def _histograms(axes: "Axes", series: dict[str, "pd.Series"]) -> None:
    known = {label: values.dropna() for label, values in series.items() if values.notna().any()}
    edges = np.histogram_bin_edges(np.concatenate(list(known.values())).round(5), 30)
    for (label, values), colour in zip(known.items(), PALETTE, strict=False):
        counts = np.histogram(values.round(5), edges)[0]
        axes.stairs(counts, edges, fill=True, color=colour, alpha=0.65, label=label)
    axes.set_ylabel("Chains")
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.margins(y=0.45)


def _means(axes: "Axes", result: Geometry, measure: str, name: str, label: str) -> None:
    def line(value: float, title: str, style: str) -> None:
        named = f"{title}, {value:z.3f}".replace("-", "−")
        axes.axvline(value, ymax=0.72, color="black", linestyle=style, linewidth=1, label=named)

    line(result.measures[measure].value, "mean", "-")
    if (control := result.controls.get(name)) and np.isfinite(control.control):
        line(control.control, label, "--")
    axes.legend(loc="upper center", ncols=2, columnspacing=1, fontsize=8)


def _coherence(axes: "Axes", result: Geometry) -> None:
    names = {"coherence": "in order", "coherence_shuffled": "shuffled"}
    _histograms(axes, dict(result.table.filter(names).rename(columns=names).items()))
    _means(axes, result, "coherence", "coherence_shuffled", "shuffled")
    axes.set_xlabel("Coherence")


def _alignment(axes: "Axes", result: Geometry) -> None:
    _histograms(axes, {"chains": result.table["alignment"]})
    _means(axes, result, "alignment", "alignment_random_pairs", "random pairs")
    axes.set_xlabel("Alignment with the mean direction of all chains")


def _bound(axes: "Axes", largest: float, width: int) -> None:
    sizes = np.linspace(1, largest, 50)
    axes.plot(sizes, np.minimum(sizes - 1, width), color=GREY, linestyle=":", label="upper bound")


def _global_d95(axes: "Axes", result: Geometry) -> None:
    curve = result.curves["d95_by_n"]
    axes.plot(curve["n"], curve["d95"], marker="o", label="random subsets")
    _bound(axes, curve["n"][-1], result.width)
    axes.set(xlabel="Start states, n", ylabel="Global d95", xlim=(0, None))
    axes.set_ylim(0, 1.5 * np.nanmax(curve["d95"], initial=1))
    axes.legend(loc="lower right")


def _local_d95(axes: "Axes", result: Geometry) -> None:
    chains = result.table
    axes.scatter(chains["states"], chains["d95_local"], 10, alpha=0.5, linewidths=0, label="chains")
    if curve := result.curves.get("d95_by_length"):
        axes.plot(
            curve["states"], curve["d95"], color=ORANGE, marker="o", label="first states, median"
        )
    _bound(axes, chains["states"].max(), result.width)
    axes.set(xlabel="States in the chain", ylabel="Local d95", xlim=(0, None))
    axes.set_ylim(0, 1.3 * chains["d95_local"].max())
    axes.legend(loc="lower right", frameon=True, fontsize=8)


def _start_states(axes: "Axes", result: Geometry) -> None:
    for index, (_, members) in enumerate(result.table.groupby("cluster")):
        marker, colour = "os^"[index % 3], PALETTE[index % len(PALETTE)]
        x, y = members["start_pc1"], members["start_pc2"]
        axes.scatter(x, y, 12, color=colour, marker=marker, alpha=0.7, linewidths=0)
    axes.set(xlabel="PC 1", ylabel="PC 2", title=f"Start states in {result.clusters} clusters")


def _silhouettes(axes: "Axes", result: Geometry) -> None:
    curve = result.curves["silhouette_by_k"]
    axes.plot(curve["k"], curve["silhouette"], marker="o", label="start states")
    if (control := result.controls.get("silhouette_gaussian")) and np.isfinite(control.control):
        if not np.isclose(control.value, result.silhouette.value):
            axes.axhline(control.value, color=BLUE, ls=":", label="best k on half of them")
        axes.axhline(control.control, color="black", ls="--", lw=1, label="one Gaussian, best k")
    axes.set(xlabel="Clusters, k", ylabel="Silhouette", xticks=curve["k"])
    axes.set_ylim(min(0, axes.get_ylim()[0]), 1.45 * axes.get_ylim()[1])
    axes.legend(loc="upper right", fontsize=8)
