"""Each measure's difference between two conditions, with an interval that pairs their prompts."""

from dataclasses import replace

import numpy as np

from jaxgeom.analysis.comparison.matching import Matching, are_same_states
from jaxgeom.analysis.comparison.result import FLAGS, TITLES, Difference
from jaxgeom.analysis.geometry.controls import prefix_columns
from jaxgeom.analysis.geometry.result import COUNTS
from jaxgeom.analysis.geometry.starts import START_MEASURES
from jaxgeom.analysis.geometry.table import MEASURES, PREFIXES, ChainMeasure
from jaxgeom.statistics import halves
from jaxgeom.statistics import verdict as verdicts
from jaxgeom.statistics.intervals import Interval, OfWeights, medians, weighted_interval
from jaxgeom.statistics.permutations import sign_flip_test
from jaxgeom.statistics.questions import QUESTIONS
from jaxgeom.statistics.verdict import FEWEST_PROMPTS, Evidence, Verdict

# The start states precede decoding, so nothing that happens later can move their measures.
_DIMENSION_FLAGS = {"d_mle": "PUWQS", "d95_global": "PUWQS", "gl_ratio": "".join(FLAGS)}
# What float32 leaves of a measure, as a share of its size.
_ROUNDING = 1e-5


def of_paths(matching: Matching) -> dict[str, Difference]:
    """Every per-chain measure that both sides have. `marks` are the flags that could move it."""
    first, second = (side.measures for side in matching.sides)
    return {name: _of_chains(name, row, matching) for name, row in first.items() if name in second}


def of_like_paths(matching: Matching) -> dict[str, Difference]:
    """The controls: a measure again, with what some flags stand for held fixed."""
    found = {}

    def control(name: str, row: ChainMeasure, scope: str, alike: Matching, fixed: str) -> None:
        found[name] = _of_chains(name, replace(row, title=f"{row.title}, {scope}"), alike, fixed)

    if matching.has("stop_reason"):
        for name, reason, scope in ("finished", "stop", "finished"), ("cut", "length", "cut off"):
            alike = matching.where((matching.values("stop_reason") == reason).all(0))
            control(f"alignment_{name}", MEASURES["alignment"], f"both {scope}", alike, "C")
    if matching.has("looping") and (loops := np.logical_or(*matching.values("looping"))).any():
        for name in "alignment", "coherence":
            control(f"{name}_no_loop", MEASURES[name], "neither loops", matching.where(~loops), "R")
    if states := _common_length(matching):
        prefix = replace(MEASURES["d95_local"], name=PREFIXES[states])
        control("d95_local_equal_length", prefix, f"first {states} states", matching, "TCL")
    return found


def of_starts(matching: Matching) -> dict[str, Difference]:
    distinct = [np.isin(rows, side.start_rows) for side, rows in matching.each()]
    matching = matching.where(distinct[0] & distinct[1])
    first, second = (side.start_values(rows) for side, rows in matching.each())
    are_same = are_same_states(*(side.starts[rows] for side, rows in matching.each()))
    n, found = matching.rows.shape[1], {}
    for name in START_MEASURES:
        a, b = first.whole[name], second.whole[name]
        both = np.stack([first.halves[name], second.halves[name]])
        test: Evidence | Verdict | None = None
        levels = Difference(a, b, b - a, n, marks=_DIMENSION_FLAGS.get(name, "PUQS"))
        if are_same:
            reason = "both sides have the same start states"
            test = verdicts.not_applicable(f"comparison.{name}", reason)
        elif both.size and np.isfinite(both).all():
            rounding = _ROUNDING * max(abs(a), 1)
            test = halves.difference((a, b), both, n, rounding, is_count=name in COUNTS)
        found[name] = _judged(name, replace(levels, title=TITLES[name]), test)
        if name in _DIMENSION_FLAGS and (span := found[name].interval) and a:
            percent = Interval(100 * span.estimate / a, 100 * span.low / a, 100 * span.high / a, n)
            found[name] = replace(found[name], percent=percent)
    return found


def _of_chains(name: str, row: ChainMeasure, matching: Matching, fixed: str = "") -> Difference:
    """Alignment is to the direction of just these chains."""
    matching = matching.where(np.isfinite(matching.values(row.name)).all(0))
    values, seed = matching.values(row.name).astype(float), matching.sides[0].options.seed
    marks = "PUTCRDQS" + "LW" * row.grows_with_length + "W" * row.in_state_units
    levels = Difference(title=row.title, marks="".join(mark for mark in marks if mark not in fixed))
    if values.shape[1] < (2 if row.of == "ends" else 1):
        return _judged(name, levels)
    spread = float(np.sqrt(values.var(1).mean()))
    if row.of == "ends":
        values = np.stack([side.moves.influence(rows, rows) for side, rows in matching.each()])
    a, b = map(float, np.median(values, 1) if row.summary == "median" else values.mean(1))
    effect = (b - a) / spread if spread else None
    levels = replace(levels, first=a, second=b, value=b - a, n=values.shape[1], effect_size=effect)
    if matching.prompts < FEWEST_PROMPTS:
        return _judged(name, levels)
    if row.summary == "median":
        # Swapping sides would say nothing of whole numbers: any mixture has one of the two medians.
        change = weighted_interval(_median_change, *values, groups=matching.problems, seed=seed)
        test = Evidence(change)
    else:
        test = sign_flip_test(values[1] - values[0], matching.problems, seed=seed)
    change = replace(test.effect, estimate=levels.value)  # which it is already, but for rounding
    rounding = _ROUNDING * max(abs(a), spread)
    return _judged(name, levels, replace(test, effect=change, rounding=rounding))


def _median_change(first: np.ndarray, second: np.ndarray) -> OfWeights:
    before, after = medians(first), medians(second)
    return lambda weights: after(weights) - before(weights)


def _common_length(matching: Matching) -> int | None:
    """The longest measured prefix that both chains reach in at least half of the pairs."""
    first, second = (set(prefix_columns(side.columns)) for side in matching.sides)
    shorter = matching.values("states").min(0)
    reached = (size for size in first & second if 2 * (shorter >= size).sum() >= len(shorter))
    return max(reached, default=None)


def _judged(name: str, found: Difference, test: Evidence | Verdict | None = None) -> Difference:
    question = f"comparison.{name}" if f"comparison.{name}" in QUESTIONS else "comparison.other"
    verdict = verdicts.too_little_data(question, "there are too few prompts")
    if test and not np.isnan(found.value):
        verdict = test if isinstance(test, Verdict) else verdicts.decide(question, test)
    differs = verdict.found if verdict.tested else None
    found = replace(found, verdict=verdict, differs=differs, interval=verdict.effect)
    return replace(found, sentence=_sentence(found))


def _sentence(found: Difference) -> str:
    if np.isnan(found.value):
        return f"{found.title} is not measurable on one side or both."
    verdict = found.verdict
    said = f"{verdict.outcome} for a verdict"
    if verdict.outcome == verdicts.Outcome.NOT_APPLICABLE:
        said = f"a test is {verdict.outcome}, since {verdict.reason}"
    elif verdict.tested:
        said = f"{verdict.brief()}, {verdict.effect:+.3g}"
        said = said if verdict.found else f"a difference was {said}"
    change = f"{found.title} goes from {found.first:.3g} to {found.second:.3g} (n={found.n:,})"
    return f"{change}: {said}."
