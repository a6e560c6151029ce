"""The kinds of panel in a study's figures. Each draws a `Grid`, measured or published."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from jaxgeom.analysis.comparison.result import flagged
from jaxgeom.analysis.geometry import phases
from jaxgeom.report.blocks import PALETTE, shortened, unsigned_zeros
from jaxgeom.report.comparison.grid import Cell, Grid

GREY, INK, PUBLISHED_GROUND = PALETTE[-1], "#222222", "#F0F0F0"
_OFFSET: dict[str, Any] = {"va": "center", "textcoords": "offset points"}
HEAT = colormaps["Blues"].with_extremes(bad="white")


class Row(NamedTuple):
    """A bar, or without a cell a heading."""

    label: str
    cell: Cell | None = None
    colour: str | tuple[float, ...] = GREY


def titled(axes: Axes, grid: Grid, subject: str = "") -> None:
    axes.set_title(subject + grid.title, loc="left")
    if not grid.conditions:
        axes.set_facecolor(PUBLISHED_GROUND)


def shade(grid: Grid, task: int, model: int) -> tuple[float, ...]:
    """The task's colour, paler for the earlier models."""
    strength = 0.35 + 0.65 * model / (len(grid.models) - 1) if len(grid.models) > 1 else 1
    return tuple(1 - strength * (1 - part) for part in to_rgb(grid.tasks[task].colour))


def shown(value: float, spec: str) -> str:
    return "n/a" if math.isnan(value) else unsigned_zeros(format(value, spec)).replace("-", "−")


def condition_rows(grid: Grid, measure: str) -> list[Row]:
    rows = []
    for task in range(len(grid.tasks)):
        rows.append(Row(grid.name(task, measure)))
        cells = grid.row(task, measure)
        rows += [Row(grid.models[m], cell, shade(grid, task, m)) for m, cell in cells.items()]
    return rows


def change_rows(grid: Grid, measure: str, controls: Mapping[str, str] | None = None) -> list[Row]:
    rows, last = [], None
    for task, label, cells in grid.changes:
        if task != last:
            rows.append(Row(grid.tasks[last := task].name))
        for name, title in {measure: label, **(controls or {})}.items():
            if name not in cells:
                rows.append(Row(""))  # so that both panels have their rows level
                continue
            cell = cells[name]
            title = flagged(title if cell.n is None else f"{title}, n = {cell.n:,}", cell.marks)
            rows.append(Row(title, cell, grid.tasks[task].colour if name == measure else "#C8C8C8"))
    return rows


def label_models(axes: Axes, grid: Grid) -> None:
    crowded = len(grid.models) * max(map(len, grid.models)) > 40
    rotation, side = (25, "right") if crowded else (0, "center")
    axes.set_xticks(range(len(grid.models)), grid.models, rotation=rotation, ha=side)


def bars(axes: Axes, rows: Sequence[Row], spec: str, room: int) -> None:
    """With intervals, controls and a column of values, in `room` for so many rows."""
    beside = axes.get_yaxis_transform()
    axes.use_sticky_edges = False
    for place, (_, cell, colour) in enumerate(rows):
        if cell:
            axes.barh(place, np.nan_to_num(cell.value), 0.75, color=colour)
            axes.plot([cell.low, cell.high], [place] * 2, "|-", color=INK, lw=1, ms=4)
            axes.plot(cell.control, place, "x", color=INK, ms=5)
            axes.text(1.02, place, shown(cell.value, spec), transform=beside, va="center", size=8)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.spines["left"].set_visible(False)
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    for label, row in zip(axes.get_yticklabels(), rows, strict=True):
        label.set_fontweight("normal" if row.cell else "bold")
    axes.set_ylim(room - 0.4, -0.6)
    axes.tick_params(axis="y", length=0, labelsize=8)


def reference(axes: Axes, value: float, label: str, style: str = "--") -> None:
    """A vertical line, named in the first heading's row."""
    axes.axvline(value, color="#555555", linestyle=style, linewidth=0.8)
    low, high = axes.get_xlim()
    side = -1 if value > low + 0.75 * (high - low) else 1
    edge = "left" if side > 0 else "right"
    axes.annotate(label, (value, 0), (3 * side, 0), ha=edge, size=7, **_OFFSET)


def slopes(axes: Axes, grid: Grid, measure: str, spec: str) -> None:
    """Each task's line over the models. Upright lines are intervals."""
    for task, (name, colour, marker) in enumerate(grid.tasks):
        cells = grid.row(task, measure)
        value, low, high = np.array([cell[:3] for cell in cells.values()]).T
        # Apart a little, so that equal values do not hide each other.
        x = np.array(list(cells)) + 0.1 * ((task + 0.5) / len(grid.tasks) - 0.5)
        label = f"{name}: {shown(value[0], spec)}"
        if len(cells) > 1:
            label += f" → {shown(value[-1], spec)}"
        label = flagged(label, grid.marks(task, measure))
        axes.plot(x, value, color=colour, marker=marker, linewidth=1.8, label=label)
        axes.vlines(x, low, high, color=colour, linewidth=0.9)
    label_models(axes, grid)
    axes.set_xlim(-0.25, len(grid.models) - 0.75)


def _phase_regions(axes: Axes, left: float, top: float) -> None:
    axes.axhline(phases.CLUSTERED, color=GREY, linewidth=0.8)
    axes.vlines(phases.ALIGNED, phases.CLUSTERED, top, color=GREY, linewidth=0.8)
    regions = {
        "liquid": (left, phases.CLUSTERED),
        "lattice": (left, top),
        "crystalline": (phases.ALIGNED, top),
    }
    for name, corner in regions.items():
        axes.annotate(name, corner, (3, -10), textcoords="offset points", style="italic")


def phase_plane(axes: Axes, grid: Grid, left: float, top: float) -> None:
    _phase_regions(axes, left, top)
    for task, (_, colour, marker) in enumerate(grid.tasks):
        across, up = grid.row(task, "alignment"), grid.row(task, "silhouette")
        points = {m: (across[m].value, up[m].value) for m in across}
        points = {model: point for model, point in points.items() if np.isfinite(point).all()}
        for model, (x, y) in points.items():
            axes.plot([across[model].low, across[model].high], [y, y], color=colour, linewidth=0.9)
            axes.plot([x, x], [up[model].low, up[model].high], color=colour, linewidth=0.9)
            axes.plot(x, y, marker, color=colour, mfc=shade(grid, task, model), ms=7, zorder=4)
        for start, end in pairwise(points.values()):
            arrow = {"arrowstyle": "-|>", "color": colour, "shrinkA": 4, "shrinkB": 4, "lw": 1.3}
            axes.annotate("", end, start, arrowprops=arrow)
        if points or grid.conditions:
            label = grid.name(task, "alignment", "silhouette") + ": not measurable" * (not points)
            axes.plot([], [], marker, color=colour, label=label)
    axes.set(xlabel="Alignment", xlim=(left, 1.02))


def heat(axes: Axes, rows: Sequence[Sequence[tuple[Cell, str, float]]], room: int) -> None:
    """Each cell comes with its format and its shade from 0 to 1. Its interval stands under it."""
    shares = np.array([[share for *_, share in row] for row in rows])
    y, x = (np.arange(size + 1) - 0.5 for size in shares.shape)
    axes.pcolormesh(x, y, shares, cmap=HEAT, vmin=0, vmax=1, edgecolors="white", linewidth=1.5)
    for row, column in np.ndindex(shares.shape):
        cell, spec, share = rows[row][column]
        text, small = shown(cell.value, spec), ""
        if not math.isnan(cell.value):
            text = flagged(
                text + "†" * (cell.verdict.tested and not cell.verdict.found), cell.marks
            )
            span = f"{shown(cell.low, spec)}, {shown(cell.high, spec)}"
            small = "" if math.isnan(cell.low) else span
        colour = "white" if share > 0.6 else "black"
        look: dict[str, Any] = {**_OFFSET, "ha": "center", "color": colour}
        axes.annotate(text, (column, row), (0, 3.5 * bool(small)), size=8, **look)
        axes.annotate(small, (column, row), (0, -6), size=7, **look)
    axes.set_ylim(room - 0.5, -0.5)
    axes.spines["bottom"].set_position(("data", len(rows) - 0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def radar(axes: Axes, grid: Grid, task: int, spokes: Mapping[str, tuple[str, float]]) -> None:
    """`spokes` gives each measure's title and the value at the rim."""
    angles = np.pi / 4 + np.linspace(0, 2 * np.pi, len(spokes) + 1)
    values = {name: grid.row(task, name) for name in spokes}
    models = list(values[next(iter(spokes))])
    colour = grid.tasks[task].colour
    for model in models:
        radii = np.clip(
            [values[name][model].value / rim for name, (_, rim) in spokes.items()], 0, 1
        )
        closed, style = np.append(radii, radii[0]), "-" if model == models[-1] else "--"
        axes.plot(angles, closed, style, color=colour, marker=".", linewidth=1.2, clip_on=False)
        axes.fill(angles, closed, color=colour, alpha=0.3 if model == models[-1] else 0.1)
    labels, extremes = [], dict.fromkeys([models[0], models[-1]])
    for name, (title, _) in spokes.items():
        numbers = " → ".join(shown(values[name][model].value, ".2f") for model in extremes)
        labels.append(flagged(f"{title}\n{numbers}", grid.marks(task, name)).replace(" [", "\n["))
    axes.set_xticks(angles[:-1], labels, size=7.5)
    for label, angle in zip(axes.get_xticklabels(), angles, strict=False):
        label.set_horizontalalignment("left" if np.cos(angle) > 0 else "right")
    axes.tick_params(pad=-1)
    axes.set_axisbelow(True)
    axes.grid(color="#D5D5D5")
    axes.spines["polar"].set_color(GREY)
    axes.set(ylim=(0, 1), yticks=(0.25, 0.5, 0.75), yticklabels=())
    steps = " → ".join(shortened(grid.models[model], 30 // len(extremes)) for model in extremes)
    source = "Measured" if grid.conditions else "Published"
    axes.set_title(f"{grid.tasks[task].name}\n{source}: {steps}", size=9)
    if not grid.conditions:
        axes.set_facecolor(PUBLISHED_GROUND)
