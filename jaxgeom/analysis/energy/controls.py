"""The sound protocol: questions as the unit, held-out scores, and a baseline for each claim."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxgeom.analysis.energy.measures import CONSERVED, ENERGIES
from jaxgeom.analysis.energy.statistics import COMPONENT_MEANS, Columns, majority_rate
from jaxgeom.statistics.auroc import auroc_difference, auroc_interval, resamples_for
from jaxgeom.statistics.intervals import Interval, mean_interval

FOLDS = 5


@dataclass(frozen=True)
class HeldOut:
    """A logistic regression's scores on questions that it was not fitted to."""

    auroc: Interval
    accuracy: float


@dataclass(frozen=True)
class CrossValidation:
    models: dict[str, HeldOut]
    energy_gain: Interval
    """The AUROC with relevance and energy, minus that with relevance alone."""


@dataclass(frozen=True)
class SoundProtocol:
    """Every interval resamples questions."""

    majority_rate: float
    auroc: dict[str, Interval]
    """Of each measure, with higher taken as valid; for the energies, of −H."""
    energy_minus_relevance: Interval
    """The difference between those two AUROCs."""
    cross_validation: CrossValidation | None
    """None unless each class occurs in five or more questions."""
    first_choice: dict[str, Interval]
    """Among questions with chains of both kinds: how often the best-scored chain is valid."""


@dataclass(frozen=True)
class Conservation:
    """A quantity's mean change from first step to last, beside that to another chain's last."""

    within: float
    across: float
    difference: Interval


def sound_protocol(
    values: Columns, valid: np.ndarray, groups: np.ndarray, energy: str
) -> SoundProtocol:
    """`energy` names the column whose claims are tested against plain cosine relevance."""
    scores = {name: -x if name in ENERGIES else x for name, x in values.items()}
    return SoundProtocol(
        majority_rate(valid),
        {name: auroc_interval(score, valid, groups) for name, score in scores.items()},
        auroc_difference(scores[energy], scores["relevance"], valid, groups),
        cross_validate(values, valid, groups, energy),
        {
            "energy": first_choice(scores[energy], valid, groups),
            "relevance": first_choice(scores["relevance"], valid, groups),
            "chance": first_choice(np.zeros(len(valid)), valid, groups),
        },
    )


def cross_validate(
    values: Columns, valid: np.ndarray, groups: np.ndarray, energy: str
) -> CrossValidation | None:
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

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
    folds = list(
        StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0).split(valid, valid, groups)
    )
    model = make_pipeline(
        SimpleImputer(keep_empty_features=True), StandardScaler(), LogisticRegression(max_iter=1000)
    )
    chances = {
        name: cross_val_predict(
            model,
            np.column_stack([values[c] for c in columns]),
            valid,
            cv=folds,
            method="predict_proba",
        )[:, 1]
        for name, columns in features.items()
    }
    return CrossValidation(
        {
            name: HeldOut(auroc_interval(p, valid, groups), float(np.mean((p > 0.5) == valid)))
            for name, p in chances.items()
        },
        auroc_difference(chances["relevance and energy"], chances["relevance"], valid, groups),
    )


def first_choice(scores: np.ndarray, valid: np.ndarray, groups: np.ndarray) -> Interval:
    """Ties for first place share the credit, so equal scores give the rate of chance."""
    group = np.unique(groups, return_inverse=True)[1]
    scores = np.nan_to_num(scores, nan=-np.inf)
    best = np.full(group.max() + 1, scores.min())
    np.maximum.at(best, group, scores)
    chosen = scores == best[group]
    hits = np.bincount(group, chosen & valid) / np.bincount(group, chosen)
    mixed = (np.bincount(group, valid) > 0) & (np.bincount(group, ~valid) > 0)
    return mean_interval(hits[mixed], resamples=resamples_for(int(mixed.sum())))


def conservation(
    first: np.ndarray, last: np.ndarray, groups: np.ndarray
) -> dict[str, Conservation]:
    """From the first and last step of each chain in PCs, [n 3]. Empty for a single chain."""
    if len(first) < 2:
        return {}
    order = np.random.default_rng(0).permutation(len(first))
    other = np.empty_like(order)
    other[order] = np.roll(order, 1)
    found = {}
    for name, quantity in CONSERVED.items():
        start, end = (np.asarray(quantity(x[:, 0], x[:, 1])) for x in (first, last))
        within, across = np.abs(end - start), np.abs(end[other] - start)
        difference = mean_interval(within - across, groups, resamples=resamples_for(len(first)))
        found[name] = Conservation(float(within.mean()), float(across.mean()), difference)
    return found
