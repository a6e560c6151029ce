"""From conditions to a study: which pairs are compared, and what holds for all of them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from jaxgeom.analysis.comparison import published
from jaxgeom.analysis.comparison.chains import ConditionChains
from jaxgeom.analysis.comparison.differences import of_like_paths, of_paths, of_starts
from jaxgeom.analysis.comparison.flags import flags
from jaxgeom.analysis.comparison.learnability import learnability
from jaxgeom.analysis.comparison.matching import match
from jaxgeom.analysis.comparison.result import TITLES, Condition, Difference, Pair, Study
from jaxgeom.analysis.geometry import phases
from jaxgeom.analysis.geometry.result import COUNTS
from jaxgeom.statistics.halves import around
from jaxgeom.statistics.intervals import spread_interval
from jaxgeom.statistics.verdict import ALPHA


def compare_conditions(sides: Sequence[ConditionChains], *, beside_paper: bool = False) -> Study:
    options = sides[0].options
    pairs = [_pair(sides, *places) for places in _pairings([side.condition for side in sides])]
    # A run that has barely begun would leave the others nothing to be measured on.
    sizes = [len(side.start_rows) for side in sides]
    common_n = min((size for size in sizes if size > options.most_clusters), default=max(sizes))
    conditions = [_at_common_n(side, common_n) for side in sides]
    return Study(
        options={name: getattr(options, name) for name in ("k", "variance", "seed")},
        models=list(dict.fromkeys(each.model for each in conditions)),
        tasks=list(dict.fromkeys(each.task for each in conditions)),
        common_n=common_n,
        notes=_notes(sides, pairs, common_n),
        conditions=conditions,
        pairs=pairs,
        learnability=learnability(conditions, options.seed),
        published=published.RECORD if beside_paper else {},
    )


def _pairings(conditions: Sequence[Condition]) -> list[tuple[int, int, str]]:
    """Those that share a task, then a model; one that shares neither is set against the first."""
    models, tasks = ([getattr(each, key) for each in conditions] for key in ("model", "task"))
    found = []
    for kind, same, varied in ("scale", tasks, models), ("domain", models, tasks):
        # One direction throughout, whatever the order in which the conditions came.
        order = sorted(range(len(conditions)), key=lambda i: varied.index(varied[i]))
        alike = [(a, b, kind) for a, b in combinations(order, 2) if same[a] == same[b]]
        found += sorted(alike, key=lambda pair: same.index(same[pair[0]]))
    for place in range(len(conditions)) if len(conditions) > 1 else ():
        if not any(place in pair[:2] for pair in found):
            found.append((0, place or 1, "other"))
    return found


def _pair(everyone: Sequence[ConditionChains], first: int, second: int, kind: str) -> Pair:
    matching = match((everyone[first], everyone[second]))
    raised = list(flags(matching))

    def marked(found: dict[str, Difference]) -> dict[str, Difference]:
        return {
            name: replace(each, marks="".join(f.mark for f in raised if f.mark in each.marks))
            for name, each in found.items()
        }

    measured = of_starts(matching) | of_paths(matching)
    ordered = {name: measured[name] for name in TITLES if name in measured} | measured
    found, controls = marked(ordered), marked(of_like_paths(matching))
    return Pair(first, second, kind, matching.prompts, matching.shared, raised, found, controls)


def _at_common_n(side: ConditionChains, n: int) -> Condition:
    rows = side.start_rows[: n if len(side.start_rows) >= n else 0]
    found = side.start_values(rows)
    intervals = {
        name: around(found.whole[name], spread_interval(x), n, is_count=name in COUNTS)
        for name, x in found.halves.items()
        if len(x) and np.isfinite([found.whole[name], *x]).all()
    }
    return replace(
        side.condition,
        at_common_n=found.whole | {"compactness": phases.compactness(found.whole["d95_global"])},
        common_intervals=intervals,
    )


def _notes(sides: Sequence[ConditionChains], pairs: Sequence[Pair], common_n: int) -> list[str]:
    if not pairs:
        return ["There is one condition, so nothing to take a difference of; give two or more."]
    notes = []
    verdicts = [d.differs for p in pairs for d in p.differences.values() if d.differs is not None]
    if verdicts:
        notes.append(
            f"A difference was found in {sum(verdicts)} of the {len(verdicts)} tests, controls "
            "aside. They are not corrected for their number: chance could give about "
            f"{ALPHA * len(verdicts):.1f}."
        )
    if small := [side.condition.name for side in sides if len(side.start_rows) < common_n]:
        notes.append(
            f"Too few distinct start states to stand beside the others' {common_n:,}: "
            f"{', '.join(small)}."
        )
    compared = {name for pair in pairs for name in pair.differences}
    rows = (row for side in sides for row in side.measures.values())
    if alone := dict.fromkeys(row.title for row in rows if row.name not in compared):
        notes.append(f"Not compared, since no pair has them on both sides: {', '.join(alone)}.")
    unpaired = (sides[place] for p in pairs if p.shared < p.n for place in (p.first, p.second))
    if not all(side.has_prompts for side in unpaired):
        notes.append(
            "Chains without `prompts` were compared unpaired, since their start states do not show "
            "that they answer the same prompts."
        )
    return notes
