"""Whether a reading of a chain favours that chain's own answer over other chains' answers."""

import math
from dataclasses import replace

import numpy as np

from jaxgeom.statistics.association import permutations
from jaxgeom.statistics.intervals import mean_interval
from jaxgeom.statistics.permutations import permutation_p
from jaxgeom.statistics.verdict import FEWEST_PROMPTS, Evidence, Verdict, too_little_data


def others_answers(answers: np.ndarray, prompts: np.ndarray, kinds: int) -> np.ndarray:
    """[chains kinds]: the share of each answer among the chains of all other prompts."""
    members = np.unique(prompts, return_inverse=True)[1]
    counts = np.zeros((members.max(initial=-1) + 1, kinds))
    np.add.at(counts, (members, answers), 1)
    others = counts.sum(0) - counts
    with np.errstate(invalid="ignore"):
        return (others / others.sum(1, keepdims=True))[members]


def own_answer_test(
    question: str,
    scores: np.ndarray,
    answers: np.ndarray,
    prompts: np.ndarray,
    folds: np.ndarray | None = None,
) -> Evidence | Verdict:
    """A chain's score for its own answer less that for another's, with answers permuted.

    `scores` is [chains kinds], and `answers` numbers each chain's kind. With `folds`, each fold's
    scores were fitted on the other folds. Two chains then each take part in the other's score,
    which doubles the variance under chance.
    """
    if len(np.unique(prompts)) < FEWEST_PROMPTS or len(np.unique(answers)) < 2:
        return too_little_data(question, f"it needs {FEWEST_PROMPTS} prompts and two answers")
    rows, centred = np.arange(len(answers)), np.array(scores, float)
    for fold in [slice(None)] if folds is None else (folds == each for each in np.unique(folds)):
        centred[fold] -= centred[fold].mean(0)
    others = others_answers(answers, prompts, centred.shape[1])
    effect = mean_interval(centred[rows, answers] - (centred * others).sum(1), prompts)
    null = np.concatenate([centred[rows, each].mean(1) for each in permutations(answers, prompts)])
    wider = 1 if folds is None else math.sqrt(2)
    p = permutation_p(centred[rows, answers].mean(), null.mean() + wider * (null - null.mean()))
    low, high = (effect.estimate + wider * (x - effect.estimate) for x in (effect.low, effect.high))
    return Evidence(replace(effect, low=low, high=high), p, limits=(-1, 1), rounding=1e-9)
