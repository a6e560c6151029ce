"""Each measure's difference between two conditions, with an interval that pairs their prompts."""

from dataclasses import replace

import numpy as np

from jaxgeom.analysis.comparison.result import TITLES, Difference
from jaxgeom.analysis.comparison.sides import START_MEASURES, Matching, Side
from jaxgeom.analysis.geometry.controls import FEWEST_PROMPTS, excludes_zero, prefix_columns
from jaxgeom.analysis.geometry.displacements import Displacements
from jaxgeom.statistics.intervals import bootstrap_interval, difference_interval, split_interval

Sides = tuple[Side, Side]
DIMENSIONS = ("d_mle", "d95_global", "gl_ratio")


def differences(sides: Sides, matching: Matching) -> tuple[dict[str, Difference], ...]:
    """The paper's measures; then, as controls, alignment and local d95 of like chains only."""
    moves = [Displacements(s.starts, s.ends, np.arange(len(s.starts))) for s in sides]
    found = _of_starts(sides, matching) | {
        "d95_local": _of_chains(sides, matching, "d95_local", median=True),
        "alignment": _of_chains(sides, matching, "alignment", moves=moves),
        "coherence": _of_chains(sides, matching, "coherence"),
    }
    controls, titles = {}, dict(TITLES)
    if all("stop_reason" in side.columns for side in sides):
        reasons = matching.values(sides, "stop_reason")
        for name, reason in ("alignment_finished", "stop"), ("alignment_cut", "length"):
            alike = matching.where((reasons == reason).all(0))
            controls[name] = _of_chains(sides, alike, "alignment", moves=moves)
    if states := _common_length(sides, matching):
        controls["d95_local_equal_length"] = _of_chains(sides, matching, f"d95_first_{states}")
        titles["d95_local_equal_length"] = f"Local d95, first {states} states"
    return tuple(
        {name: _judged(group[name], title) for name, title in titles.items() if name in group}
        for group in (found, controls)
    )


def _of_starts(sides: Sides, matching: Matching) -> dict[str, Difference]:
    distinct = [s.is_distinct_start[rows] for s, rows in zip(sides, matching.rows, strict=True)]
    rows = matching.where(distinct[0] & distinct[1]).rows
    first, second = (side.start_values(chosen) for side, chosen in zip(sides, rows, strict=True))
    n, found = rows.shape[1], {}
    for name in START_MEASURES:
        a, b = first.whole[name], second.whole[name]
        found[name] = Difference(a, b, b - a, n)
        if first.halves and np.isfinite(change := second.halves[name] - first.halves[name]).all():
            percent = 100 * change / first.halves[name]
            found[name] = replace(
                found[name],
                interval=split_interval(*change),
                half_n=n // 2,
                percent=split_interval(*percent) if name in DIMENSIONS else None,
            )
    return found


def _of_chains(
    sides: Sides,
    matching: Matching,
    column: str,
    *,
    median: bool = False,
    moves: list[Displacements] | None = None,
) -> Difference:
    """With `moves`, alignment to the mean direction of just these chains."""
    matching = matching.where(np.isfinite(matching.values(sides, column)).all(0))
    values, seed = matching.values(sides, column), sides[0].options.seed
    if values.shape[1] < (2 if moves else 1):
        return Difference()
    spread = np.sqrt(values.var(1).mean())
    if moves:
        values = np.stack([m.influence(r, r) for m, r in zip(moves, matching.rows, strict=True)])
    first, second = map(float, np.median(values, 1) if median else values.mean(1))
    interval = None
    if matching.prompts >= FEWEST_PROMPTS and median:
        interval = bootstrap_interval(_median_change, values.T, groups=matching.slots, seed=seed)
    elif matching.prompts >= FEWEST_PROMPTS:
        interval = difference_interval(values[1], values[0], matching.slots, seed=seed)
    effect = (second - first) / float(spread) if spread else None
    return Difference(first, second, second - first, values.shape[1], interval, effect_size=effect)


def _median_change(pairs: np.ndarray) -> float:
    first, second = np.median(pairs, 0)
    return second - first


def _common_length(sides: Sides, matching: Matching) -> int | None:
    """The longest measured prefix that both chains reach in at least half of the pairs."""
    sizes = set(prefix_columns(sides[0].columns)) & set(prefix_columns(sides[1].columns))
    shorter = matching.values(sides, "states").min(0)
    return max(
        (size for size in sizes if 2 * (shorter >= size).sum() >= len(shorter)), default=None
    )


def _judged(found: Difference, title: str) -> Difference:
    found = replace(found, title=title)
    if np.isnan(found.value):
        return replace(found, sentence=f"{title} is not measurable on one side or both.")
    change = f"{title} goes from {found.first:.3g} to {found.second:.3g} (n={found.n:,})"
    if found.interval is None or np.isnan(found.interval.low):
        return replace(found, interval=None, sentence=f"{change}, too few prompts for a verdict.")
    differs = excludes_zero(found.interval)
    verdict = ("higher" if found.interval.estimate > 0 else "lower") if differs else "no different"
    at = f" at n={found.half_n:,}" if found.half_n else ""
    return replace(
        found, differs=differs, sentence=f"{change}: {verdict}, {found.interval:+.3g}{at}."
    )
