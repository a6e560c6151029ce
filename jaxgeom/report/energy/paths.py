"""Figures of the chains as paths: energy along them, phase space, and principal components."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxgeom.analysis.energy.result import EnergyResult
from jaxgeom.report.blocks import PALETTE, Plot, new_figure
from jaxgeom.report.energy.distributions import by_class, class_plot

_PATH = ["path_pc1", "path_pc2", "path_pc3"]
# More line segments than this in one class hide each other.
_MOST_SEGMENTS = 100
_FEWEST_STEPS_PER_ARROW = 3


def plots(result: EnergyResult, chains: pd.DataFrame) -> list[Plot]:
    drawn = [_profiles(result.options.variant, chains), _phase(chains), _components(chains)]
    wrong = chains[chains.predicted != chains.label]
    return [*drawn, _misclassified(chains, wrong)] if len(wrong) else drawn


def _paths(chains: pd.DataFrame) -> list[np.ndarray]:
    return [np.column_stack(axes) for axes in chains[_PATH].itertuples(index=False)]


def _joined(paths: list[np.ndarray]) -> np.ndarray:
    """One array for one line, which a row of NaN breaks between paths."""
    return np.concatenate([np.vstack([path, np.full(path.shape[1], np.nan)]) for path in paths])


def _draw(axes: Axes, chains: pd.DataFrame, place: Callable[[np.ndarray], np.ndarray]) -> None:
    """A sample of each class, with `place` turning PCs [points 3] into the axes' coordinates."""
    most = max(3, round(_MOST_SEGMENTS / (chains.steps.mean() - 1)))
    for _, colour, rows in by_class(chains, most):
        points = place(_joined(_paths(rows)))
        axes.plot(*points.T, ".-", color=colour, linewidth=0.6, markersize=2, alpha=0.6)


def _profiles(variant: str, chains: pd.DataFrame) -> Plot:
    figure = new_figure(9.0, 3.2)
    first, mean = figure.subplots(1, 2, sharey=True)
    for _, colour, rows in by_class(chains.head(10)):
        for profile in rows.profile:
            first.plot(1 + np.arange(len(profile)), profile, ".-", color=colour, linewidth=1)
    first.set(title="The first ten chains", xlabel="step", ylabel=f"H, {variant}")
    first.locator_params(axis="x", integer=True)
    grid = np.linspace(0, 1, 21)
    for _, colour, rows in by_class(chains, 2000):
        stretched = [np.interp(grid, np.linspace(0, 1, len(x)), x) for x in rows.profile]
        low, middle, high = np.quantile(stretched, [0.25, 0.5, 0.75], axis=0)
        mean.plot(grid, middle, color=colour)
        mean.fill_between(grid, low, high, color=colour, alpha=0.2, linewidth=0)
    mean.set(title="Median and quartiles", xlabel="from first step to last")
    caption = "Energy along each chain's path. A conserved energy would be level."
    return class_plot("profiles", caption, figure, chains)


def _phase(chains: pd.DataFrame) -> Plot:
    def flat(points: np.ndarray) -> np.ndarray:
        q, p = points[:, 0], points[:, 1]
        return np.column_stack([np.arctan2(q, p), (q**2 + p**2) / 2])

    def cylinder(points: np.ndarray) -> np.ndarray:
        angle, action = flat(points).T
        return np.column_stack([np.cos(angle), np.sin(angle), action])

    figure = new_figure(9.5, 3.5)
    phase, plane = figure.add_subplot(1, 3, 1), figure.add_subplot(1, 3, 2)
    solid = figure.add_subplot(1, 3, 3, projection="3d")
    _draw(phase, chains, lambda points: points[:, :2])
    q, p = np.meshgrid(np.linspace(*phase.get_xlim()), np.linspace(*phase.get_ylim()))
    phase.contour(q, p, (q**2 + p**2) / 2, colors=PALETTE[7], linewidths=0.4)
    phase.set(xlabel="q = PC1", ylabel="p = PC2")
    _draw(plane, chains, flat)
    plane.set(xlabel="angle θ", ylabel="action I")
    _draw(solid, chains, cylinder)
    solid.set(xlabel="cos θ", ylabel="sin θ", zlabel="I", xticks=(-1, 0, 1), yticks=(-1, 0, 1))
    solid.set_box_aspect(None, zoom=0.78)  # type: ignore[arg-type, call-arg]
    caption = (
        "A sample of chains in phase space, with contours of the action, and in action-angle "
        "variables. A chain that conserves its action is a level line."
    )
    return class_plot("phase-space", caption, figure, chains)


def flow_field(paths: list[np.ndarray], cells: int) -> tuple[np.ndarray, np.ndarray]:
    """For each grid cell that enough steps start in: their mean start and their mean step."""
    starts = np.concatenate([path[:-1] for path in paths]).astype(float)
    steps = np.concatenate([np.diff(path, axis=0) for path in paths])
    columns = [np.ones(len(starts)), *starts.T, *steps.T]
    count, *sums = (np.histogramdd(starts, cells, weights=column)[0] for column in columns)
    kept = count >= _FEWEST_STEPS_PER_ARROW
    means = np.column_stack([total[kept] / count[kept] for total in sums])
    return means[:, : starts.shape[1]], means[:, starts.shape[1] :]


def _components(chains: pd.DataFrame) -> Plot:
    figure = new_figure(9.5, 4.6)
    plane, solid = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2, projection="3d")
    paths = _paths(chains)
    _draw(plane, chains, lambda points: points[:, :2])
    starts, steps = flow_field([path[:, :2] for path in paths], 10)
    plane.quiver(*starts.T, *steps.T, angles="xy", scale_units="xy", scale=2, width=0.004, zorder=3)
    plane.set(xlabel="PC1", ylabel="PC2")
    _draw(solid, chains, lambda points: points)
    starts, steps = flow_field(paths, 5)
    solid.quiver(*starts.T, *steps.T / 2, color="black", linewidth=0.9, zorder=3)
    solid.set(xlabel="PC1", ylabel="PC2", zlabel="PC3")
    solid.set_box_aspect(None, zoom=0.9)  # type: ignore[arg-type, call-arg]
    caption = (
        "A sample of chains in two and three PCs. Arrows are the flow of all chains: half the mean "
        "step from each grid cell. Steps between independent points also flow to the centre."
    )
    return class_plot("components", caption, figure, chains)


def _misclassified(chains: pd.DataFrame, wrong: pd.DataFrame) -> Plot:
    figure = new_figure(9.0, 4.0)
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, valid, title in zip(
        panels, (True, False), ("valid, called invalid", "invalid, called valid"), strict=True
    ):
        rows = wrong[wrong.label == valid]
        axes.set(title=f"{title}: {len(rows):,} of {(chains.label == valid).sum():,}", xlabel="PC1")
        for _, colour, shown in by_class(rows, max(3, round(60 / (chains.steps.mean() - 1)))):
            paths = _paths(shown)
            axes.plot(*_joined(paths)[:, :2].T, color=colour, lw=0.8)
            axes.plot(*np.transpose([path[0, :2] for path in paths]), "o", color=colour, ms=3.5)
    panels[0].set(ylabel="PC2")
    caption = (
        "A sample of the chains that the paper's rule, valid if the action changes by less than "
        "0.5, gets wrong. A dot marks the first step."
    )
    return Plot("misclassified", caption, figure)
