"""Each measure's difference between two conditions, with an interval that pairs their prompts."""

from dataclasses import replace

import numpy as np

from jaxgeom.analysis.comparison.matching import Matching, Sides, are_same_states
from jaxgeom.analysis.comparison.result import TITLES, Difference
from jaxgeom.analysis.comparison.sides import START_MEASURES
from jaxgeom.analysis.geometry.controls import prefix_columns
from jaxgeom.statistics.intervals import OfWeights, split_interval, weighted_interval
from jaxgeom.statistics.permutations import sign_flip_test
from jaxgeom.statistics.verdict import (
    FEWEST_PROMPTS,
    Evidence,
    Outcome,
    decide,
    not_applicable,
    too_little_data,
)

PATH_MEASURES = ("d95_local", "alignment", "coherence")
DIMENSIONS = ("d_mle", "d95_global", "gl_ratio")
# What float32 leaves of a measure, as a share of its size or of 1.
_ROUNDING = 1e-5


def differences(sides: Sides, matching: Matching) -> tuple[dict[str, Difference], ...]:
    """The paper's measures; then, as controls, some of them on like chains only."""
    found, titles = of_starts(sides, matching) | of_paths(sides, matching), dict(TITLES)
    if states := _common_length(sides, matching):
        titles["d95_local_equal_length"] = f"Local d95, first {states} states"
    worded = {name: _worded(found[name], title) for name, title in titles.items() if name in found}
    measures = {name: worded.pop(name) for name in TITLES if name in START_MEASURES + PATH_MEASURES}
    return measures, worded


def of_paths(sides: Sides, matching: Matching) -> dict[str, Difference]:
    found = {name: _of_chains(name, sides, matching) for name in PATH_MEASURES}
    if all("stop_reason" in side.columns for side in sides):
        reasons = matching.values(sides, "stop_reason")
        for name, reason in ("alignment_finished", "stop"), ("alignment_cut", "length"):
            alike = matching.where((reasons == reason).all(0))
            found[name] = _of_chains(name, sides, alike, "alignment")
    if all("looping" in side.columns for side in sides):
        loops = np.logical_or(*matching.values(sides, "looping"))
        for column in ("alignment", "coherence") if loops.any() else ():
            name = f"{column}_no_loop"
            found[name] = _of_chains(name, sides, matching.where(~loops), column)
    if states := _common_length(sides, matching):
        name = "d95_local_equal_length"
        found[name] = _of_chains(name, sides, matching, f"d95_first_{states}")
    return found


def of_starts(sides: Sides, matching: Matching) -> dict[str, Difference]:
    distinct = [np.isin(rows, s.start_rows) for s, rows in zip(sides, matching.rows, strict=True)]
    rows = matching.where(distinct[0] & distinct[1]).rows
    first, second = (side.start_values(chosen) for side, chosen in zip(sides, rows, strict=True))
    are_same = are_same_states(*(s.starts[chosen] for s, chosen in zip(sides, rows, strict=True)))
    n, found = rows.shape[1], {}
    for name in START_MEASURES:
        a, b = first.whole[name], second.whole[name]
        levels = Difference(a, b, b - a, n)
        if are_same:
            reason = "both sides have the same start states"
            found[name] = replace(levels, verdict=not_applicable(f"comparison.{name}", reason))
        elif first.halves and np.isfinite(change := second.halves[name] - first.halves[name]).all():
            percent = 100 * change / first.halves[name] if name in DIMENSIONS else None
            levels = replace(
                levels, half_n=n // 2, percent=None if percent is None else split_interval(*percent)
            )
            found[name] = _judged(name, levels, Evidence(split_interval(*change)))
        else:
            found[name] = _judged(name, levels, None)
    return found


def _of_chains(name: str, sides: Sides, matching: Matching, column: str = "") -> Difference:
    """Medians of a d95, and otherwise means. Alignment is to the direction of just these chains."""
    column = column or name
    matching = matching.where(np.isfinite(matching.values(sides, column)).all(0))
    values, seed = matching.values(sides, column), sides[0].options.seed
    is_count = column.startswith("d95")
    if values.shape[1] < (2 if column == "alignment" else 1):
        return _judged(name, Difference(), None)
    spread = np.sqrt(values.var(1).mean())
    if column == "alignment":
        values = np.stack(
            [s.moves.influence(r, r) for s, r in zip(sides, matching.rows, strict=True)]
        )
    first, second = map(float, np.median(values, 1) if is_count else values.mean(1))
    effect = (second - first) / float(spread) if spread else None
    levels = Difference(first, second, second - first, values.shape[1], effect_size=effect)
    if matching.prompts < FEWEST_PROMPTS:
        return _judged(name, levels, None)
    if is_count:
        # Swapping sides would say nothing of whole numbers: any mixture has one of the two medians.
        interval = weighted_interval(_median_change, *values, groups=matching.slots, seed=seed)
        return _judged(name, levels, Evidence(interval))
    return _judged(name, levels, sign_flip_test(values[1] - values[0], matching.slots, seed=seed))


def _median_change(first: np.ndarray, second: np.ndarray) -> OfWeights:
    def medians(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        order = values.argsort()
        running = weights.take(order, 1).cumsum(1)
        half = running[:, -1:] / 2
        return values[order].take([(running < half).sum(1), (running <= half).sum(1)]).mean(0)

    return lambda weights: medians(second, weights) - medians(first, weights)


def _common_length(sides: Sides, matching: Matching) -> int | None:
    """The longest measured prefix that both chains reach in at least half of the pairs."""
    sizes = set(prefix_columns(sides[0].columns)) & set(prefix_columns(sides[1].columns))
    shorter = matching.values(sides, "states").min(0)
    return max(
        (size for size in sizes if 2 * (shorter >= size).sum() >= len(shorter)), default=None
    )


def _judged(name: str, levels: Difference, evidence: Evidence | None) -> Difference:
    question = f"comparison.{name}"
    if evidence is None or np.isnan(levels.value):
        return replace(levels, verdict=too_little_data(question, "there are too few prompts"))
    rounding = _ROUNDING * max(abs(levels.first), 1)
    verdict = decide(question, replace(evidence, rounding=rounding))
    differs = verdict.found if verdict.tested else None
    return replace(levels, verdict=verdict, differs=differs, interval=verdict.effect)


def _worded(found: Difference, title: str) -> Difference:
    verdict = found.verdict
    assert verdict is not None
    if np.isnan(found.value):
        return replace(
            found, title=title, sentence=f"{title} is not measurable on one side or both."
        )
    said = f"{verdict.outcome} for a verdict"
    if verdict.outcome == Outcome.NOT_APPLICABLE:
        said = f"a test is {verdict.outcome}, since {verdict.reason}"
    elif verdict.tested:
        at = f" at n={found.half_n:,}" if found.half_n else ""
        said = f"{verdict.brief()}, {verdict.effect:+.3g}{at}"
        said = said if verdict.found else f"a difference was {said}"
    change = f"{title} goes from {found.first:.3g} to {found.second:.3g} (n={found.n:,})"
    return replace(found, title=title, sentence=f"{change}: {said}.")
