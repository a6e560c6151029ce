"""The figures of a comparison that show its own data alone."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from jaxgeom.analysis.comparison.result import TITLES, Study
from jaxgeom.report.blocks import PALETTE, Plot, new_figure, shortened
from jaxgeom.report.comparison.findings import CONTROLS, main_pairs
from jaxgeom.report.comparison.grid import labels
from jaxgeom.report.dots import CONTROL_COLOUR, draw_dots
from jaxgeom.report.geometry.findings import WORDS, is_of_a_sample
from jaxgeom.statistics.intervals import Interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Row = tuple[str, Interval, str]
_SHOWN = ("alignment", "coherence", "d_mle", "silhouette", "d95_global", "d95_local")
_CONTROL_OF = {words.measure: name for name, words in WORDS.items()}
_MOST_OF_THE_USER = 4


def plots(study: Study) -> list[Plot]:
    own = dict.fromkeys(name for each in study.conditions for name in each.geometry.user_measures)
    names = [*list(own)[:_MOST_OF_THE_USER], *_SHOWN]
    differences = (
        "The differences, second minus first, with 95% intervals. Grey rows are the same "
        "difference with a confound held fixed."
    )
    levels = "Each condition's values with 95% intervals. A cross marks the value's control."
    return [
        *_panels("differences", differences, {x: _differences(study, x) for x in names}),
        *_panels("levels", levels, {x: _levels(study, x) for x in names}, _controls(study)),
    ]


def _panels(
    export: str,
    caption: str,
    rows: dict[str, list[Row]],
    add: Callable[["Axes", str], None] | None = None,
) -> list[Plot]:
    known = {x: each for x, each in rows.items() if any(math.isfinite(r[1].estimate) for r in each)}
    if not known:
        return []
    shown, columns = list(known.items()), min(len(known), 2)
    lines = [shown[start : start + columns] for start in range(0, len(shown), columns)]
    heights = [max(len(each) for _, each in line) + 0.4 for line in lines]
    figure = new_figure(4.2 * columns, sum(0.72 + 0.2 * height for height in heights))
    grid = figure.add_gridspec(len(lines), columns, height_ratios=heights, wspace=0.06, hspace=0.1)
    for place, (name, each) in enumerate(shown):
        axes = figure.add_subplot(grid[place])
        draw_dots(axes, each, None if add else 0.0)
        axes.set_title(shortened(TITLES.get(name, name), 24), loc="left", weight="bold", size=9)
        axes.set_ylim(len(each) - 0.4, -0.6)
        axes.tick_params(labelsize=8)
        if add:
            add(axes, name)
    return [Plot(export, caption, figure, leads=not add)]


def _bare(value: float) -> Interval:
    return Interval(value, math.nan, math.nan, 0)


def _differences(study: Study, name: str) -> list[Row]:
    rows, names = [], list(labels(study))
    for pair in main_pairs(study):
        if found := pair.differences.get(name):
            label = _change(names[pair.first], names[pair.second])
            rows.append((label, found.interval or _bare(found.value), PALETTE[0]))
            for key, (where, *_) in CONTROLS.get(name, {}).items():
                if (control := pair.controls.get(key)) and control.interval:
                    rows.append((where.removeprefix("where "), control.interval, CONTROL_COLOUR))
    return rows


def _change(first: str, second: str) -> str:
    """The words that both names end with are said once.

    >>> _change("135M GSM8K", "360M GSM8K"), _change("plain", "steered")
    ('GSM8K: 135M → 360M', 'plain → steered')
    """
    names, shared = [first.split(), second.split()], list[str]()
    while min(map(len, names)) > 1 and names[0][-1] == names[1][-1]:
        shared, names = [names[0][-1], *shared], [each[:-1] for each in names]
    change = " → ".join(shortened(" ".join(each), 11 if shared else 15) for each in names)
    return f"{shortened(' '.join(shared), 15)}: {change}" if shared else change


def _levels(study: Study, name: str) -> list[Row]:
    return [
        (shortened(label, 26), each.interval(name) or _bare(each.level(name)), PALETTE[0])
        for label, each in labels(study).items()
        if name in each.geometry.measures
    ]


def _controls(study: Study) -> Callable[["Axes", str], None]:
    def add(axes: "Axes", name: str) -> None:
        for row, each in enumerate(study.conditions):
            control = each.geometry.controls.get(_CONTROL_OF.get(name, ""))
            if control and not is_of_a_sample(control, each.level(name)):
                axes.plot(control.control, row, "x", color=CONTROL_COLOUR, markersize=5)

    return add
