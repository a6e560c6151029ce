"""A direction from two groups of chains, and the random ones that it has to beat."""

from collections import defaultdict
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.result import DataFrame
from jaxgeom.statistics.permutations import permuted_labels
from jaxgeom.statistics.standing_out import above_its_shuffles
from jaxgeom.statistics.verdict import Verdict, decide

GROUPS = "steering.groups"
FEWEST_IN_GROUP = 2  # prompts; one alone has no spread for the random directions to imitate


class Groups(NamedTuple):
    """`sides` is 1 for a chain of the group to steer towards, 0 for the other, NaN for neither."""

    sides: np.ndarray
    towards: str
    away: str


def two_groups(chains: DataFrame, by: str, group: str | None = None) -> Groups:
    import pandas as pd

    if by not in chains:
        usable = [name for name in chains if chains[name].astype(str).nunique() > 1]
        listed = ", ".join(get_close_matches(by, usable, 1) or usable)
        raise JaxgeomError(f"The run has no column {by!r}; give {option('by')} one of: {listed}.")
    column = chains[by].dropna().convert_dtypes()
    is_number = pd.api.types.is_numeric_dtype(column)
    column = column if is_number else column.astype(str)
    values = sorted(column.unique().tolist())
    if len(values) < 2:
        held = f"only the value {values[0]!r}" if values else "no values"
        raise JaxgeomError(
            f"The column {by!r} has {held}, and a direction needs two groups; choose another "
            f"with {option('by')}, or collect more chains."
        )
    shown = ", ".join(" ".join(f"{each!s:.30}".split()) for each in values[:8]) + ", …" * (
        len(values) > 8
    )
    if group is None and len(values) > 2:
        if not is_number:
            raise JaxgeomError(
                f"The column {by!r} has {len(values):,} values ({shown}); name the one to steer "
                f"towards with {option('group')}."
            )
        # Where most chains share the highest value, as at a token limit, they are the upper group.
        bar = min(column.median(), values[-2])
        chosen, names = column > bar, (f"{by} > {bar:g}", f"{by} ≤ {bar:g}")
    else:
        named = (
            values[1:]
            if group is None
            else [v for v in values if f"{v}".lower() == f"{group}".lower()]
        )
        if not named:
            raise JaxgeomError(
                f"No chain has {by} = {group}; give {option('group')} one of: {shown}."
            )
        value = group if group in named else named[0]
        rest = [each for each in values if each != value]
        away = f"{by} = {rest[0]}" if len(rest) == 1 else f"{by} ≠ {value}"
        chosen, names = column == value, (f"{by} = {value}", away)
    return Groups(chosen.astype(float).reindex(chains.index).to_numpy(), *names)


def held_out_prompts(prompts: np.ndarray, sides: np.ndarray, limit: int, seed: int) -> set[str]:
    """Up to half of the prompts of each kind. All chains of a prompt go together."""
    kinds = defaultdict(set)
    for prompt, side in zip(prompts, sides.astype(str), strict=True):
        kinds[prompt].add(side)
    rng = np.random.default_rng([seed, 0])
    shuffled = rng.permutation(sorted(kinds)).tolist()
    by_kind = sorted(shuffled, key=lambda prompt: sorted(kinds[prompt]))
    return set(rng.permutation(by_kind[1::2])[:limit].tolist())


def require_both(groups: Groups, prompts: np.ndarray, finding: np.ndarray) -> None:
    for side, name in enumerate((groups.away, groups.towards)):
        if len(set(prompts[finding[groups.sides[finding] == side]])) < FEWEST_IN_GROUP:
            raise JaxgeomError(
                f"Only {len(set(prompts[groups.sides == side]))} prompt(s) have a chain with {name}"
                f", which leaves fewer than {FEWEST_IN_GROUP} to find a direction on; collect more "
                f"chains, or choose another column with {option('by')}."
            )


def group_directions(
    states: np.ndarray, sides: np.ndarray, prompts: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """[1+count d]: the difference of the groups' means, then those of groups drawn at random.

    States vary along a few axes far more than along the rest, and a model responds more to those,
    so directions drawn evenly from the sphere would be too easy to beat. The real direction is
    projected out of the random ones, or they would be copies of it where the groups differ most.
    """
    sides = np.asarray(sides, bool)
    labels = np.array([sides, *permuted_labels(sides, prompts, draws=4 * count, seed=seed)])
    direction, *others = _differences(labels, np.asarray(states, float))
    if not direction.any():
        raise JaxgeomError(
            f"Both groups have the same mean state; choose another {option('by')} or "
            f"{option('layer')}."
        )
    square = direction @ direction
    others = [each - each @ direction / square * direction for each in others]
    usable = [each for each in others if each @ each > 1e-12 * square][:count]
    # Groups without any spread leave nothing to imitate.
    even = even_directions(direction, count, seed)[1 + len(usable) :]
    return _of_one_norm(np.array([direction, *usable, *even]))


def judge_groups(states: np.ndarray, sides: np.ndarray, prompts: np.ndarray, seed: int) -> Verdict:
    """The distance between the groups' means, as a multiple of that between shuffled groups'."""
    sides, spread = np.asarray(sides, bool), states.std(0)
    labels = np.array([sides, *permuted_labels(sides, prompts, seed=seed)])
    # Scaled, or the few very large coordinates that models have would be all that counts.
    scaled = (states - states.mean(0)) / np.where(spread > 0, spread, 1)
    distances = np.linalg.norm(_differences(labels, scaled), axis=1)
    return decide(GROUPS, above_its_shuffles(distances, len(states)))


def _differences(labels: np.ndarray, states: np.ndarray) -> np.ndarray:
    shares = [each / each.sum(1, keepdims=True) for each in (labels, ~labels)]
    return (shares[0] - shares[1]) @ (states - states[0])


def even_directions(vector: np.ndarray, count: int, seed: int) -> np.ndarray:
    """[1+count d]: the vector, then directions drawn evenly from the sphere."""
    # A stream of its own: a user's vector may well be the first draw of `default_rng(0)`.
    drawn = np.random.default_rng([seed, 3]).normal(size=(count, len(vector)))
    return _of_one_norm(np.concatenate([[vector], drawn]))


def _of_one_norm(directions: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(directions, axis=1, keepdims=True)
    return (directions * (norms[0] / norms)).astype(np.float32)
