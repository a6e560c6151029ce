"""From the token that leads at each step and layer to the lens's result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgeom.analysis.lens.result import Lens, Paired, Profile
from jaxgeom.statistics.intervals import mean_interval
from jaxgeom.statistics.own_answer import others_answers, own_answer_test
from jaxgeom.statistics.verdict import Verdict, decide_family

LEAD = "lens.lead"
UNREAD = -2  # in place of a leader, where the run stored no state for that step and layer


class Seen(NamedTuple):
    """One chain through the lens. Answers are places in the list of rivals."""

    answer: int
    prompt: str
    leaders: np.ndarray  # [rows layers]: h_0, and the steps that end before the answer is stated
    kept: np.ndarray  # [rows]: the tokens written by then
    tokens: int  # of the whole chain
    likeliest: np.ndarray | None = None  # [layers] where it is written; -1 for no rival


def summarise_lens(
    chains: Sequence[Seen], table: pd.DataFrame, layers: list[int], rivals: int, **facts: Any
) -> Lens:
    """`table` has a row for each of `chains`, and `facts` are the fields that they cannot tell."""
    answers, prompts = np.array([c.answer for c in chains]), np.array([c.prompt for c in chains])
    others = others_answers(answers, prompts, rivals)
    cells = {
        "start": [chain.leaders[:1] for chain in chains],
        "steps": [chain.leaders[1:] for chain in chains],
        "last": [chain.leaders[1:][-1:] for chain in chains],
        "written": [np.empty(0) if c.likeliest is None else c.likeliest[None] for c in chains],
    }

    leads, verdicts = judge_leads(chains, rivals)
    table = table.join(pd.DataFrame([_first_leads(chain, layers) for chain in chains]))
    whole_numbers = ["first_step", "first_kept", "first_layer", "answer_layer"]
    settled = table["answer_layer"].dropna().to_numpy(float)
    return Lens(
        layers=layers,
        rivals=rivals,
        chains=len(chains),
        leads=leads,
        verdicts=verdicts,
        first_lead=_paired(np.array([_first_shares(c, rivals) for c in chains]), answers, prompts),
        profiles={
            where: _profile(each, answers, others)
            for where, each in cells.items()
            if any(map(len, each))
        },
        written=sum(chain.likeliest is not None for chain in chains),
        answer_layer=float(np.median(settled)) if len(settled) else np.nan,
        table=table.astype(dict.fromkeys(whole_numbers, "Int64")),
        **facts,
    )


def judge_leads(
    chains: Sequence[Seen], rivals: int
) -> tuple[dict[str, Paired], dict[str, Verdict]]:
    """The share of the layers in which the answer leads, at the start and over the steps."""
    answers, prompts = np.array([c.answer for c in chains]), np.array([c.prompt for c in chains])
    leads, tests = {}, {}
    for where, rows in {"start": slice(1), "steps": slice(1, None)}.items():
        counts = np.array([_counts(chain.leaders[rows], rivals) for chain in chains])
        have = counts.any(1)
        read = counts[have] / counts[have].sum(1, keepdims=True), answers[have], prompts[have]
        leads[where], tests[where] = _paired(*read), own_answer_test(LEAD, *read)
    return leads, decide_family(LEAD, tests)


def _counts(leaders: np.ndarray, rivals: int) -> np.ndarray:
    return np.bincount(leaders[leaders != UNREAD], minlength=rivals)


def _paired(scores: np.ndarray, answers: np.ndarray, prompts: np.ndarray) -> Paired:
    others = others_answers(answers, prompts, scores.shape[1])
    both = scores[np.arange(len(scores)), answers], (scores * others).sum(1)
    return Paired(*(mean_interval(each, prompts) for each in both))


def _profile(cells: Sequence[np.ndarray], answers: np.ndarray, others: np.ndarray) -> Profile:
    rates = [
        np.where(
            leaders == UNREAD, np.nan, [leaders == answer, np.append(shares, 0)[leaders]]
        ).mean(1)
        for leaders, answer, shares in zip(cells, answers, others, strict=True)
        if len(leaders)
    ]
    return Profile(*np.mean(rates, axis=0))


def _first_shares(chain: Seen, rivals: int) -> np.ndarray:
    """For each rival, the share of the chain before it first leads; 1 if it never does."""
    shares, read = np.ones(rivals), np.nonzero(chain.leaders != UNREAD)
    np.minimum.at(shares, chain.leaders[read], chain.kept[read[0]] / max(chain.tokens, 1))
    return shares


def _first_leads(chain: Seen, layers: Sequence[int]) -> dict[str, Any]:
    leads = chain.leaders == chain.answer
    row: dict[str, Any] = dict.fromkeys(["first_step", "first_kept", "first_layer", "answer_layer"])
    if leads.any():
        step, place = np.argwhere(leads)[0]
        row |= {"first_step": step, "first_kept": chain.kept[step], "first_layer": layers[place]}
    if chain.likeliest is not None and chain.likeliest[-1] == chain.answer:
        behind = np.flatnonzero(chain.likeliest != chain.answer)
        row["answer_layer"] = layers[behind.max(initial=-1) + 1]
    return row | {"first_steps": np.where(leads.any(0), leads.argmax(0), -1)}
