"""Grades that follow the prompt, length, log-probability and writer; and measures that do too."""

from functools import cache, partial

import numpy as np
import pandas as pd

from jaxgeom.analysis.screening.choose import screen_scores
from jaxgeom.analysis.screening.design import Design
from jaxgeom.analysis.screening.probe import probe_scores
from jaxgeom.analysis.screening.result import Candidate
from tests.calibration import data
from tests.calibration.suite import Case

QUESTIONS = ("screening.beyond", "screening.gain", "screening.form")
WIDTH = 12


@cache
def real_means():
    return np.concatenate([states[::8] for states in data.real_chains()])[:, :WIDTH]


def drawn(rng, prompts, replies=4, shift=0.0, real=False):
    """The arguments of `screen_scores`. Nothing is linear in what the design is given."""
    keys, writer = np.divmod(np.arange(prompts * replies), replies)
    writer %= 4

    def trait():
        return rng.normal(size=prompts)[keys] + 0.7 * rng.normal(size=len(keys))

    difficulty = rng.normal(size=prompts)[keys]
    length = np.exp(4.7 + 0.2 * difficulty + 0.25 * trait() - 0.1 * writer).round()
    logprob = -np.exp(0.2 * trait() - 0.1 * (writer == 3)) - 10 / length
    size = np.log(length) - 4.6
    odds = 0.7 * writer - difficulty - 2 * size - 2 * size**2 + 2 * (logprob + 0.6)
    correct = (odds + rng.logistic(size=len(keys)) > 0) * 1.0
    controls = {
        "Length": pd.DataFrame({"tokens": length}),
        "Log-probability": pd.DataFrame({"mean": logprob, "total": logprob * length}),
        "writer": pd.DataFrame({"writer": writer.astype(str)}),
    }
    design = Design.of(correct, keys, controls)
    planted = shift * correct
    geometry = {
        "noise": trait() + planted,
        "nearly length": np.sqrt(length) + 0.2 * trait(),
        "length itself": 1 / length,
        "a middling length": np.abs(size) + 0.1 * trait(),
        "the writer's style": (writer == 3) - (writer == 0) * 1.0 + 0.2 * trait(),
        "only of long chains": np.where(length > 70, trait() + size, np.nan),
    }
    energy = {
        "skewed": np.exp(2 * (trait() + planted)),
        "length by writer": size * writer + 0.2 * trait(),
        "nearly log-probability": logprob + 0.05 * trait(),
        "the prompt's difficulty": difficulty / length + 0.001 * trait(),
        "few values": (size * 6 + 0.5 * trait()).round(),
    }
    states = data.noise(rng, len(keys), WIDTH, anisotropic=True)
    if real:
        states = real_means()[rng.choice(len(real_means()), len(keys), replace=False)]
    causes = np.column_stack([np.eye(4)[writer], size, size**2, logprob, difficulty, planted])
    states = states / states.std(0) + causes @ rng.normal(0, 0.5, (causes.shape[1], WIDTH))
    measures = {
        Candidate(kind, None, "token", name, name): values[design.rows]
        for kind, named in {"geometry": geometry, "energy": energy}.items()
        for name, values in named.items()
    }
    measures[Candidate("probe", None, "token", "", "")] = probe_scores(states[design.rows], design)
    return design, measures, len(keys)


def judged(rng, **setting):
    choices = screen_scores(*drawn(rng, **setting)).choices.values()
    return [verdict for each in choices for verdict in (each.beyond, each.gain, each.beyond_form)]


def by_form(rng, prompts, shift=0.0):
    """Wrong replies more often end in a fraction. A score reads that, and `shift` of the grade."""
    keys = np.arange(4 * prompts) // 4
    correct = (rng.random(len(keys)) < 0.5) * 1.0
    is_odd = rng.random(len(keys)) < np.where(correct, 0.02, 0.4)
    numbers = rng.integers(1, 300, len(keys))
    texts = [f"So.\nA: {n}{'.25' * odd}" for n, odd in zip(numbers, is_odd.tolist(), strict=True)]
    controls = {"length": pd.DataFrame({"tokens": rng.integers(20, 200, len(keys))})}
    design = Design.of(correct, keys, controls, texts=texts)
    score = rng.normal(size=len(keys)) - 3 * is_odd + shift * correct
    scores = {Candidate("energy", None, "line", "odd", "Odd"): score[design.rows]}
    return screen_scores(design, scores, len(keys))


def judged_by_form(rng, **setting):
    return [by_form(rng, **setting).choices["energy"].beyond_form]


CASES = [
    Case("90 prompts × 4 replies", partial(judged, prompts=90), QUESTIONS),
    Case("60 prompts × 16 replies", partial(judged, prompts=60, replies=16), QUESTIONS),
    Case("1,300 prompts × 4 replies", partial(judged, prompts=1300), QUESTIONS),
    Case(
        "90 prompts × 4 replies, real states",
        partial(judged, prompts=90, real=True),
        QUESTIONS,
        real=True,
    ),
    Case(
        "400 prompts × 4 replies, right ones higher by 1.4 SD within a prompt",
        partial(judged, prompts=400, shift=1.0),
        planted=dict.fromkeys(QUESTIONS, 1),
    ),
    Case(
        "400 prompts × 4 replies, a score that reads the last line's form",
        partial(judged_by_form, prompts=400),
        ("screening.form",),
    ),
    Case(
        "the same, and right replies higher by 0.6 SD",
        partial(judged_by_form, prompts=400, shift=0.6),
        planted={"screening.form": 1},
    ),
]
