"""Grades that owe nothing to the measures, or only through length; and grades that do."""

from functools import cache, partial

import numpy as np

import jaxgeom
from jaxgeom.analysis.correctness import Column, score_measures
from jaxgeom.analysis.geometry.table import MEASURES
from tests.calibration import data
from tests.calibration.suite import Case

QUESTIONS = ("correctness.measures", "correctness.unforced")


def judge(measures, correct, lengths, prompts, forced):
    columns = {name: Column("planted", name, values) for name, values in measures.items()}
    found = score_measures(columns, correct.astype(float), lengths, prompts, forced)
    results = filter(None, (found, found.unforced))
    return [each.verdict for result in results for each in result.measures.values()]


def synthetic(rng, prompts, solved, samples=1, by_length=False, shift=0.0, forced_share=0.15):
    """A prompt sets most of its chains' measures, length and chance of being right."""
    keys = np.repeat(np.arange(prompts), samples)

    def trait():
        return rng.normal(size=prompts)[keys] + 0.5 * rng.normal(size=len(keys))

    own = np.exp(5 + 0.5 * trait()).clip(max=256).round()
    lengths = np.column_stack([own, rng.integers(40, 80, prompts)[keys]])
    ease = trait() - by_length * 3 * np.log(own)
    correct = ease >= np.quantile(ease, 1 - solved)
    measures = {
        "Gaussian": trait() + shift * correct,
        "skewed": np.exp(2 * trait()),
        "few values": trait().round(),
        "rare": (trait() > 1.5) * 1.0,
        "partly missing": np.where(trait() > 1, np.nan, trait()),
        "nearly length": np.sqrt(lengths.sum(1)) + 0.3 * trait(),
        "spread by length": trait() / own,
    }
    return judge(measures, correct, lengths, keys, rng.random(len(keys)) < forced_share)


@cache
def real_measures():
    chains = jaxgeom.Trajectories.from_arrays(data.real_chains())
    table = jaxgeom.measure_geometry(chains).to_frame()
    lengths = np.column_stack([table["states"], np.zeros(len(table))])
    return {name: table[name].to_numpy(float) for name in MEASURES}, lengths


def real(rng, solved):
    measures, lengths = real_measures()
    n = len(lengths)
    correct, forced = data.marked(rng, n, max(solved * n, 14)), data.marked(rng, n, n // 10)
    return judge(measures, correct, lengths, np.arange(n), forced)


CASES = [
    Case(
        "24 chains, half correct",
        partial(synthetic, prompts=24, solved=0.5, forced_share=0),
        QUESTIONS[:1],
    ),
    Case("128 chains, 15 correct", partial(synthetic, prompts=128, solved=15 / 128), QUESTIONS),
    Case(
        "500 chains, grades follow length",
        partial(synthetic, prompts=500, solved=0.3, by_length=True),
        QUESTIONS,
    ),
    Case(
        "40 prompts × 4 chains, grades follow length",
        partial(synthetic, prompts=40, samples=4, solved=0.4, by_length=True),
        QUESTIONS,
    ),
    Case("real states, a tenth marked correct", partial(real, solved=0.1), QUESTIONS, real=True),
    Case(
        "128 chains, one measure 1.2 SD higher when correct",
        partial(synthetic, prompts=128, solved=0.4, shift=1.35),
        planted=dict.fromkeys(QUESTIONS, 1),
    ),
]
