"""Which chains of two conditions are set against each other."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxgeom.analysis.comparison.chains import ConditionChains

Sides = tuple[ConditionChains, ConditionChains]
Pairs = list[tuple[int, int]]
"""Places in the two sides' `by_prompt`."""

# Start states this close, as a share of their spread, differ only by how they were computed.
ROUNDING = 0.01
_MOST_EXAMINED = 512


class Matching(NamedTuple):
    sides: Sides
    rows: np.ndarray
    """[2 chains]: a chain of each side. A prompt's first chain comes first."""
    problems: np.ndarray
    """The pair of prompts that each pair of chains belongs to, which is what gets resampled."""
    shared: int

    @property
    def prompts(self) -> int:
        return len(np.unique(self.problems))

    def each(self) -> "zip[tuple[ConditionChains, np.ndarray]]":
        return zip(self.sides, self.rows, strict=True)

    def where(self, keep: np.ndarray) -> "Matching":
        return self._replace(rows=self.rows[:, keep], problems=self.problems[keep])

    def has(self, column: str) -> bool:
        return all(column in side.columns for side in self.sides)

    def values(self, column: str) -> np.ndarray:
        return np.stack([side.columns[column][rows] for side, rows in self.each()])


def match(sides: Sides) -> Matching:
    """Every problem that both have, then others at random, until the smaller side has no more.

    Pairing unrelated problems does no harm: resampled pairs then vary as two samples would.
    """
    first, second = sides
    shared: dict[int, int] = {}
    if first.has_prompts and second.has_prompts:
        ways = _joined(*(side.of_prompts("prompt_key") for side in sides)), _by_id(sides)
    else:
        ways = _by_id(sides), _by_start(sides)
    for pairs in ways:
        taken = set(shared.values())
        shared |= {a: b for a, b in pairs if a not in shared and b not in taken}
    only_first = [a for a in range(len(first.by_prompt)) if a not in shared]
    only_second = sorted(set(range(len(second.by_prompt))) - set(shared.values()))
    problems = [*sorted(shared.items()), *zip(only_first, only_second, strict=False)]
    columns = [
        (a, b, problem)
        for problem, (this, that) in enumerate(problems)
        for a, b in zip(first.by_prompt[this], second.by_prompt[that], strict=False)
    ]
    table = np.array(columns, int).reshape(-1, 3).T
    return Matching(sides, table[:2], table[2], len(shared))


def are_same_states(first: np.ndarray, second: np.ndarray) -> bool:
    """Row by row, but for rounding and the origin."""
    if first.shape != second.shape or len(first) < 2:
        return False
    first, second = first - first.mean(0), second - second.mean(0)
    return bool(np.linalg.norm(first - second) < ROUNDING * np.linalg.norm(first))


def _by_id(sides: Sides) -> Pairs:
    """Unrelated files number their rows alike, so numbers pair only if the data bear them out."""
    ids = [side.of_prompts("id" if "id" in side.columns else "prompt_key") for side in sides]
    pairs = _joined(*ids)
    if len({re.sub(r"\d+", "", ids[0][a]) for a, _ in pairs}) > 1:
        return pairs
    places = np.array(pairs[:_MOST_EXAMINED], int).reshape(-1, 2).T
    rows = [side.first_rows[chosen] for side, chosen in zip(sides, places, strict=True)]
    if all("prompt" in side.columns for side in sides):
        are_alike = _read_alike(*(s.columns["prompt"][r] for s, r in zip(sides, rows, strict=True)))
    else:
        are_alike = _lie_alike(*(s.starts[r] for s, r in zip(sides, rows, strict=True)))
    return pairs if are_alike else []


def _by_start(sides: Sides) -> Pairs:
    """Chains without prompts that have the same start states, in whatever order."""
    first, second = (side.starts[side.first_rows] for side in sides)
    a, b = (np.argsort(x @ np.cos(np.arange(x.shape[1]))) for x in (first, second))
    return list(zip(a, b, strict=True)) if are_same_states(first[a], second[b]) else []


def _joined(first: Sequence[str], second: Sequence[str]) -> Pairs:
    """The places of the keys that each has once."""
    counts, places = Counter([*first, *second]), {key: b for b, key in enumerate(second)}
    return [(a, places[key]) for a, key in enumerate(first) if key in places and counts[key] == 2]


def _read_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether nine prompts in ten share more phrases with their partner than with the next one."""
    these, those = (
        [set(pairwise(re.findall(r"\w+|\S", text))) for text in texts] for texts in (first, second)
    )

    def overlap(a: set[tuple[str, str]], b: set[tuple[str, str]]) -> float:
        return len(a & b) / max(len(a | b), 1)

    closer = [
        overlap(this, that) > overlap(this, other)
        for this, that, other in zip(these, those, those[1:] + those[:1], strict=True)
    ]
    return sum(closer) > 0.9 * len(closer)


def _lie_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether start states that are close in one set are so in the other, of whatever width."""
    if (n := len(first)) < 2:
        return False
    centred = (x - x.mean(0, dtype=float) for x in (first, second))
    a, b = ((x @ x.T)[np.triu_indices(n, 1)] for x in centred)
    a, b = a - a.mean(), b - b.mean()
    # Between unrelated sets the correlation is of the order of 1/n.
    return bool(a @ b > max(0.3, 6 / n) * np.linalg.norm(a) * np.linalg.norm(b))
