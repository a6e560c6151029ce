"""The sound protocol: questions as the unit, held-out scores, and a baseline for each claim."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxgeom.analysis.accuracy import accuracy_interval
from jaxgeom.analysis.energy.chains import CONSERVED, ENERGIES
from jaxgeom.analysis.energy.paper import COMPONENT_MEANS, Columns, majority_rate
from jaxgeom.analysis.energy.result import Conservation, CrossValidation, HeldOut, SoundProtocol
from jaxgeom.statistics.association import permutations, product_p, resamples_for
from jaxgeom.statistics.auroc import auroc_difference, auroc_interval
from jaxgeom.statistics.intervals import Interval, mean_interval
from jaxgeom.statistics.permutations import permutation_p
from jaxgeom.statistics.verdict import (
    FEWEST_PROMPTS,
    Evidence,
    Verdict,
    decide,
    decide_family,
    too_little_data,
)

FOLDS = 5
CHANCE, RELEVANCE, ADDED = "energy.chance", "energy.relevance", "energy.added"
FIRST_CHOICE, CONSERVATION = "energy.first_choice", "energy.conservation"


def independent_draws(
    values: Columns, labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An order of the chains that follows from their content alone, and in it each one's draw.

    A draw is a question. Where there is only one, it is a chain with its exact copies.
    """
    energies = np.column_stack([values[name] for name in ("relevance", *ENERGIES)])
    content = np.unique(energies, axis=0, return_inverse=True)[1].ravel()
    order = np.lexsort((labels, content))
    _, firsts, question = np.unique(groups[order], return_index=True, return_inverse=True)
    return order, firsts[question] if len(firsts) > 1 else content[order]


def sound_protocol(
    values: Columns, valid: np.ndarray, groups: np.ndarray, energy: str
) -> SoundProtocol:
    """`energy` names the column whose claims are tested against plain cosine relevance."""
    scores = {name: -x if name in ENERGIES else x for name, x in values.items()}
    choosers = {"energy": scores[energy], "relevance": scores["relevance"], "chance": 0.0 * valid}
    return SoundProtocol(
        majority_rate(valid),
        {name: auroc_interval(score, valid, groups) for name, score in scores.items()},
        cross_validate(values, valid, groups, energy),
        {name: first_choice(score, valid, groups) for name, score in choosers.items()},
        judge_energy(scores[energy], scores["relevance"], valid, groups),
    )


def judge_energy(
    scores: np.ndarray, relevance: np.ndarray, valid: np.ndarray, groups: np.ndarray
) -> dict[str, Verdict]:
    """`scores` are −H."""
    from scipy.stats import rankdata

    p = product_p(rankdata(scores, nan_policy="omit"), valid, groups)
    against_chance = Evidence(auroc_interval(scores, valid, groups), p, 0.5, (0, 1))
    against_relevance = Evidence(auroc_difference(scores, relevance, valid, groups), limits=(-1, 1))
    return {
        "chance": decide(CHANCE, against_chance),
        "relevance": decide(RELEVANCE, against_relevance),
        "first_choice": _judge_first_choice(scores, valid, groups),
    }


def cross_validate(
    values: Columns, valid: np.ndarray, groups: np.ndarray, energy: str
) -> CrossValidation | None:
    if min(len(np.unique(groups[valid])), len(np.unique(groups[~valid]))) < FOLDS:
        return None
    features: dict[str, Sequence[str]] = {
        "three PCs": COMPONENT_MEANS,
        "energy": [energy],
        "relevance": ["relevance"],
        "relevance and energy": ["relevance", energy],
        "all measures": list(values),
    }
    if np.ptp(values["steps"]):
        features["number of steps"] = ["steps"]
    folds = question_folds(valid, groups)
    chances = {
        name: held_out_chances(np.column_stack([values[c] for c in columns]), valid, folds)
        for name, columns in features.items()
    }
    models = {
        name: HeldOut(
            _across_folds(auroc_interval(p, valid, groups, folds), lowest=0),
            float(np.mean((p > 0.5) == valid)),
        )
        for name, p in chances.items()
    }
    both, alone = chances["relevance and energy"], chances["relevance"]
    return CrossValidation(models, *judge_gain(both, alone, valid, groups, folds))


def question_folds(valid: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each chain's fold. Questions are dealt out in the order of their share of valid chains."""
    question = np.unique(groups, return_inverse=True)[1]
    shares = np.bincount(question, valid) / np.bincount(question)
    order = np.lexsort((np.random.default_rng(0).random(len(shares)), shares))
    return np.argsort(order)[question] % FOLDS


def held_out_chances(features: np.ndarray, valid: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each chain's chance of being valid, by a logistic regression on the other folds."""
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.preprocessing import scale

    # Neither step sees a label, so they need no folds.
    features = scale(SimpleImputer(keep_empty_features=True).fit_transform(features))
    model, splits = LogisticRegression(max_iter=1000), PredefinedSplit(folds)
    return cross_val_predict(model, features, valid, cv=splits, method="predict_proba")[:, 1]


def judge_gain(
    both: np.ndarray, alone: np.ndarray, valid: np.ndarray, groups: np.ndarray, folds: np.ndarray
) -> tuple[Interval, Verdict]:
    """The gain in AUROC from one model's held-out chances to another's, within folds."""
    gain = _across_folds(auroc_difference(both, alone, valid, groups, folds), lowest=-1)
    return gain, decide(ADDED, Evidence(gain, limits=(-1, 1)))


def judge_classifier(
    chance: np.ndarray, relevance: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[Interval, Verdict]:
    """The classifier's gain in AUROC over relevance on the test chains, and the verdict on it."""
    gain = auroc_difference(chance, relevance, labels, groups)
    return gain, decide("classifier.relevance", Evidence(gain, limits=(-1, 1)))


def _across_folds(interval: Interval, lowest: float) -> Interval:
    """On noise, two folds' chance agreement is scored in both, which doubles the variance."""
    ends = np.array([interval.low, interval.high])
    low, high = np.clip(interval.estimate + math.sqrt(2) * (ends - interval.estimate), lowest, 1)
    return replace(interval, low=float(low), high=float(high))


def first_choice(scores: np.ndarray, valid: np.ndarray, groups: np.ndarray) -> Interval:
    """Ties for first place share the credit, so equal scores give the rate of chance."""
    group = np.unique(groups, return_inverse=True)[1]
    scores = np.nan_to_num(scores, nan=-np.inf)
    best = np.full(group.max() + 1, scores.min())
    np.maximum.at(best, group, scores)
    chosen = scores == best[group]
    hits = np.bincount(group, chosen & valid) / np.bincount(group, chosen)
    mixed = (np.bincount(group, valid) > 0) & (np.bincount(group, ~valid) > 0)
    return accuracy_interval(hits[mixed], np.flatnonzero(mixed))


def _judge_first_choice(scores: np.ndarray, valid: np.ndarray, groups: np.ndarray) -> Verdict:
    """By the binomial test, which errs on the safe side where the questions' chances differ."""
    from scipy.stats import binomtest

    hits, chance = (first_choice(each, valid, groups) for each in (scores, 0.0 * valid))
    if hits.n < FEWEST_PROMPTS:
        reason = f"it needs {FEWEST_PROMPTS} questions with chains of both kinds"
        return too_little_data(FIRST_CHOICE, reason)
    p = binomtest(round(hits.estimate * hits.n), hits.n, chance.estimate).pvalue
    return decide(FIRST_CHOICE, Evidence(hits, float(p), chance.estimate, (0, 1)))


def conservation(
    first: np.ndarray, last: np.ndarray, groups: np.ndarray
) -> dict[str, Conservation]:
    """From the first and last step of each chain in PCs, [n 3]. Empty for a single chain.

    The test hands the last steps of whole questions to other questions.
    """
    if len(first) < 2:
        return {}
    starts, ends = (
        np.array([quantity(x[:, 0], x[:, 1]) for quantity in CONSERVED.values()], float)
        for x in (first, last)
    )
    # Exact copies have one last step, and so can trade it with questions of any size.
    _, kept, lasts = np.unique(ends, axis=1, return_index=True, return_inverse=True)
    moved = (ends[:, kept][:, each] for each in permutations(lasts.ravel(), groups))
    nulls = np.hstack([np.abs(others - starts[:, None]).mean(2) for others in moved])
    changes, tests = {}, dict[str, Evidence | Verdict]()
    for name, start, end, null in zip(CONSERVED, starts, ends, nulls, strict=True):
        within, across = np.abs(end - start), _to_others(start, end)
        # A chain moves `across` by its last step as well as by its first.
        parts = within - across - (_to_others(end, start) - across.mean())
        difference = mean_interval(parts, groups, resamples=resamples_for(len(first)))
        changes[name] = float(within.mean()), float(across.mean()), difference
        p = permutation_p(within.mean(), null)
        tests[name] = Evidence(difference, p, rounding=1e-5 * float(across.mean()))
        if len(np.unique(groups)) < FEWEST_PROMPTS:
            tests[name] = too_little_data(CONSERVATION, f"it needs {FEWEST_PROMPTS} questions")
    verdicts = decide_family(CONSERVATION, tests)
    return {name: Conservation(*changes[name], verdicts[name]) for name in CONSERVED}


def _to_others(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """The mean distance from each of `these` to all of `those` but its own, by running sums."""
    ordered = np.sort(those)
    sums, below = np.append(0, ordered.cumsum()), np.searchsorted(ordered, these)
    total = these * (2 * below - len(those)) + sums[-1] - 2 * sums[below]
    return (total - np.abs(those - these)) / (len(those) - 1)
