"""Reasoning collapse: accuracy and topology against the number of steps that a problem needs."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxgeom.analysis.accuracy import accuracy_interval, why_not_measurable
from jaxgeom.analysis.topology.diagram import capacity_estimate
from jaxgeom.analysis.topology.measures import VARIANTS
from jaxgeom.result import DataFrame
from jaxgeom.statistics.falls import fall_tests
from jaxgeom.statistics.intervals import Interval, mean_interval
from jaxgeom.statistics.verdict import (
    FEWEST_PROMPTS,
    Verdict,
    decide,
    not_applicable,
    too_little_data,
)

_TOPOLOGY = ("total_persistence", "persistence_gain", "betti_0", "betti_1", "betti_2", "h1_bars")
MEASURES = ("tokens", *(name + suffix for suffix in VARIANTS for name in (*_TOPOLOGY, "h2_bars")))
ACCURACY_DROP, MEASURE_DROP = "topology.accuracy_drop", "topology.measure_drop"


class Collapse(NamedTuple):
    steps: list[int]
    curves: dict[str, list[Interval]]  # accuracy and each measure, at each number of steps
    drops: dict[str, int | None]  # where each first falls, if it does
    not_measurable: str | None  # why accuracy cannot show a fall
    longest_solved: int | None  # the last length before accuracy falls
    c: float  # makes the capacity estimate at that length equal to it
    capacity: list[float]  # the estimate with that c, at each length
    verdicts: Mapping[str, Verdict] = {}  # on each fall, or else on the one least ruled out


class Drop(NamedTuple):
    steps: int | None
    verdict: Verdict


def measure_collapse(chains: DataFrame) -> Collapse:
    groups = dict(list(chains.groupby("steps")))
    steps = [int(count) for count in groups]
    curves = {"accuracy": [accuracy_interval(g.correct, g.prompt_hash) for g in groups.values()]}
    curves |= {
        name: [mean_interval(g[name], g.prompt_hash) for g in groups.values()] for name in MEASURES
    }
    found = find_drops(chains)
    drops = {name: each.steps for name, each in found.items()}
    verdicts = {name: each.verdict for name, each in found.items()}
    totals = [interval.estimate for interval in curves["total_persistence"]]
    longest, c = None, math.nan
    if fall := drops["accuracy"]:
        longest = steps[steps.index(fall) - 1]
        c = longest / capacity_estimate(totals[steps.index(longest)])
    capacity = [capacity_estimate(total, c) for total in totals]
    reason = verdicts["accuracy"].reason or None
    return Collapse(steps, curves, drops, reason, longest, c, capacity, verdicts)


def find_drops(chains: DataFrame) -> dict[str, Drop]:
    """Where accuracy first falls below a shorter length's, and where the measures do.

    Accuracy is one test, and all the measures together are another.
    """
    columns = chains.assign(accuracy=chains.correct.astype(float))
    problems = columns.groupby(["steps", "prompt_hash"])[["accuracy", *MEASURES]].mean()
    if reason := why_not_measurable(chains.correct):
        accuracy = {"accuracy": Drop(None, too_little_data(ACCURACY_DROP, reason))}
    else:
        accuracy = _drops(ACCURACY_DROP, problems[["accuracy"]])
    return accuracy | _drops(MEASURE_DROP, problems[list(MEASURES)])


def _drops(question: str, problems: DataFrame) -> dict[str, Drop]:
    steps, places = np.unique(problems.index.get_level_values("steps"), return_inverse=True)
    if len(problems) < FEWEST_PROMPTS:
        verdict = too_little_data(question, f"it needs {FEWEST_PROMPTS} problems")
        return dict.fromkeys(problems, Drop(None, verdict))
    drops = dict.fromkeys(problems, Drop(None, not_applicable(question, "it never varies")))
    if varying := [name for name in drops if problems[name].nunique() > 1]:
        tests = fall_tests(problems[varying].to_numpy(float), places)
        for name, by_length in zip(varying, tests, strict=True):
            drops[name] = _first(steps[1:], [decide(question, each) for each in by_length])
    return drops


def _first(steps: Sequence[int] | np.ndarray, verdicts: list[Verdict]) -> Drop:
    for count, verdict in zip(steps, verdicts, strict=True):
        if verdict.found:
            return Drop(int(count), verdict)
    return Drop(None, max(verdicts, key=lambda each: each.ruled_out if each.tested else -1))
