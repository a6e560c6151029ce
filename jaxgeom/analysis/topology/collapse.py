"""Reasoning collapse: accuracy and topology against the number of steps that a problem needs."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from jaxgeom.analysis.accuracy import accuracy_interval, why_not_measurable
from jaxgeom.analysis.topology.diagram import capacity_estimate
from jaxgeom.analysis.topology.measures import VARIANTS
from jaxgeom.statistics.intervals import Interval, mean_interval

if TYPE_CHECKING:
    import pandas as pd

_TOPOLOGY = ("total_persistence", "persistence_gain", "betti_0", "betti_1", "betti_2", "h1_bars")
MEASURES = ("tokens", *(name + suffix for suffix in VARIANTS for name in (*_TOPOLOGY, "h2_bars")))


class Collapse(NamedTuple):
    steps: list[int]
    curves: dict[str, list[Interval]]  # accuracy and each measure, at each number of steps
    drops: dict[str, int | None]  # where each first falls, if it does
    not_measurable: str | None  # why accuracy cannot show a fall
    longest_solved: int | None  # the last length before accuracy falls
    c: float  # makes the capacity estimate at that length equal to it
    capacity: list[float]  # the estimate with that c, at each length


def measure_collapse(chains: "pd.DataFrame") -> Collapse:
    groups = dict(list(chains.groupby("steps")))
    steps = [int(count) for count in groups]
    curves = {"accuracy": [accuracy_interval(g.correct, g.example) for g in groups.values()]}
    curves |= {
        name: [mean_interval(g[name], g.example) for g in groups.values()] for name in MEASURES
    }
    drops = {name: first_drop(steps, curve) for name, curve in curves.items()}
    if reason := why_not_measurable(chains.correct):
        drops["accuracy"] = None
    totals = [interval.estimate for interval in curves["total_persistence"]]
    longest, c = None, math.nan
    if fall := drops["accuracy"]:
        longest = steps[steps.index(fall) - 1]
        c = longest / capacity_estimate(totals[steps.index(longest)])
    capacity = [capacity_estimate(total, c) for total in totals]
    return Collapse(steps, curves, drops, reason, longest, c, capacity)


def first_drop(steps: Sequence[int], curve: Sequence[Interval]) -> int | None:
    """The first length whose interval lies wholly below that of a shorter one."""
    for index, interval in enumerate(curve):
        if any(interval.high < shorter.low for shorter in curve[:index]):
            return steps[index]
    return None
