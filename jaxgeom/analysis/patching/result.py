"""How often an answer survives when the state before it is replaced."""

from dataclasses import dataclass

import numpy as np

from jaxgeom.analysis.accuracy import accuracy_interval
from jaxgeom.analysis.operators.options import KINDS
from jaxgeom.result import DataFrame, Result
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.permutations import sign_flip_test
from jaxgeom.statistics.rates import rate_difference
from jaxgeom.statistics.verdict import (
    FEWEST_PROMPTS,
    Evidence,
    Verdict,
    decide_family,
    too_little_data,
)

SURVIVAL = "patching.survival"
CONTROLS = {
    "mean": "The mean state",
    "other": "Another prompt's state",
    "other_predicted": "Another prompt's prediction",
}
STATES = {"predicted": "The operator's prediction", **CONTROLS, "true": "The true state"}
"""What is put in place of the state before the answer."""


@dataclass(frozen=True)
class Survival:
    """The shares of chains that end with their own answer, with its first token, with the gold."""

    answer: Interval
    first_token: Interval
    accuracy: Interval


@dataclass(frozen=True, repr=False)
class Patching(Result):
    """An operator's predictions, put into the model. `table` has a row for each chain and state.

    Attributes:
      kind: the operator.
      layer: where its predictions went in.
      chains: how many were tested, all of prompts that the operator was not fitted on.
      forced: how many of those had their answer forced.
      commonest: the share of them that give the most frequent answer.
      survival: under the "predicted" state, each control, and the "true" state as a check.
      verdicts: on the prediction against each control. They share one 5% level.
    """

    stage = "patching"
    kind: str
    layer: int
    chains: int
    forced: int
    commonest: float
    survival: dict[str, Survival]
    verdicts: dict[str, Verdict]

    def headlines(self) -> list[str]:
        return [f"{KINDS[self.kind]}, on {self.chains:,} held-out chains"] + [
            f"{title} keeps the answer in {self.survival[name].answer:.1%}"
            for name, title in STATES.items()
        ]


def summarise_patching(table: DataFrame, kind: str, layer: int) -> Patching:
    rows = {name: table[table.state == name] for name in STATES}
    chains, columns = rows["true"], ("survives", "first_token_survives", "correct")
    prompts = chains.prompt_hash.to_numpy()
    survival = {
        name: Survival(*(accuracy_interval(each[c].astype(float), prompts) for c in columns))
        for name, each in rows.items()
    }
    verdicts = judge_survival(
        {n: each.survives.to_numpy(float) for n, each in rows.items()}, prompts
    )
    commonest = float(chains.own_answer.value_counts(normalize=True).max())
    counts = len(chains), int(chains.answer_forced.sum())
    return Patching(kind, layer, *counts, commonest, survival, verdicts, table=table)


def judge_survival(survives: dict[str, np.ndarray], prompts: np.ndarray) -> dict[str, Verdict]:
    """One family of verdicts, on the "predicted" state against each of the `CONTROLS`."""

    def test(control: np.ndarray) -> Evidence | Verdict:
        if len(set(prompts)) < FEWEST_PROMPTS:
            return too_little_data(SURVIVAL, f"it needs {FEWEST_PROMPTS} held-out prompts")
        ours = survives["predicted"]
        p = sign_flip_test(ours - control, prompts).p
        return Evidence(rate_difference(ours, control, prompts), p, limits=(-1, 1))

    return decide_family(SURVIVAL, {name: test(survives[name]) for name in CONTROLS})


def donors(prompts: np.ndarray) -> np.ndarray:
    """For each chain, one of another prompt. Each prompt gives to one other and takes from one."""
    names, members = np.unique(prompts, return_inverse=True)
    order = np.random.default_rng(0).permutation(len(names))
    given = np.empty(len(prompts), int)
    for taker, giver in zip(order, np.roll(order, 1), strict=True):
        taking = members == taker
        given[taking] = np.resize(np.flatnonzero(members == giver), taking.sum())
    return given
