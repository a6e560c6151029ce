"""The paired changes under a direction, and whether they exceed those under random ones."""

import numpy as np

from jaxgeom.analysis.steering.result import COLUMNS, TESTED, Change, Effect
from jaxgeom.result import DataFrame
from jaxgeom.statistics.intervals import mean_interval, ratios
from jaxgeom.statistics.rates import rate_difference
from jaxgeom.statistics.standing_out import FEWEST_DRAWS, only_if, standing_out
from jaxgeom.statistics.verdict import (
    FEWEST_PROMPTS,
    Verdict,
    decide,
    not_applicable,
    too_little_data,
)

EFFECT = "steering.effect"
_RATES = ("correct", "looping")


def measure_effects(
    table: DataFrame, groups: Verdict | None = None
) -> tuple[dict[str, Effect], dict[str, Verdict]]:
    """From a row for each `example`, `direction` and `strength`, and the plain ones at 0."""
    table = table.sort_values(["direction", "example", "strength"])
    plain, steered = table[table.strength == 0], table[table.strength != 0]
    strengths = np.unique(steered.strength)
    before, after = (rows[list(COLUMNS)].astype(float).to_numpy() for rows in (plain, steered))
    changes = after.reshape(-1, len(plain), len(strengths), len(COLUMNS)) - before[:, None]
    slopes, effects = slopes_of(changes, strengths), {}
    for place, name in enumerate(COLUMNS):
        sweep = []
        for strength, each in zip(strengths.tolist(), changes[..., place].T, strict=True):
            ours = each[:, 0]
            paired = rate_difference(ours, 0, None) if name in _RATES else mean_interval(ours)
            sweep.append(Change(strength, paired, _mean(each[:, 1:]).tolist()))
        own, *others = _mean(slopes[..., place].T).tolist()
        effects[name] = Effect(float(_mean(before[:, place])), sweep, own, others)
    verdicts = judge_slopes(slopes[..., : len(TESTED)], groups)
    return effects, dict(zip(TESTED, verdicts, strict=True))


def slopes_of(changes: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """[directions prompts measures], from changes [directions prompts strengths measures].

    With strengths of both signs, the damage that any push does cancels, and what follows the
    direction's sign remains.
    """
    weights = np.isfinite(changes) * strengths[:, None]
    return ratios((weights * np.nan_to_num(changes)).sum(2), np.square(weights).sum(2))


def judge_slopes(slopes: np.ndarray, groups: Verdict | None = None) -> list[Verdict]:
    """One family of verdicts, one for each measure, on the first direction against the others.

    A direction between `groups` whose states do not differ is itself a random one.
    """
    verdicts = []
    for each, evidence in zip(slopes.T, standing_out(slopes), strict=True):
        if np.isnan(each).all():
            verdict = not_applicable(EFFECT, "no pair of chains has this measure")
        elif evidence.effect.n < FEWEST_PROMPTS:
            verdict = too_little_data(EFFECT, f"it needs {FEWEST_PROMPTS} steered prompts")
        elif len(slopes) <= FEWEST_DRAWS:
            verdict = too_little_data(EFFECT, f"it needs {FEWEST_DRAWS} random directions")
        elif not np.nan_to_num(each).any():
            verdict = not_applicable(EFFECT, "no direction moved it for any prompt")
        else:
            verdict = decide(EFFECT, only_if(evidence, groups) if groups else evidence)
        verdicts.append(verdict)
    return verdicts


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the first axis, of those that are known."""
    return ratios(np.nansum(values, 0), np.isfinite(values).sum(0))
