"""Does a condition's geometry say how well its chains' ends can be predicted from their starts?"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgeom.analysis.comparison.result import TITLES, Condition, Learnability, RankCorrelation
from jaxgeom.statistics.intervals import LEVEL, difference_interval

if TYPE_CHECKING:
    import pandas as pd

TARGET = "end"
MEASURES = {
    "compactness": "Compactness",
    **{
        name: TITLES[name] for name in ("alignment", "silhouette", "d_mle", "gl_ratio", "coherence")
    },
}
FEWEST_CONDITIONS = 4
# Up to eight conditions, this is every order.
_PERMUTATIONS = 40_320


def operator_summary(
    comparison: Mapping[str, Any], tested: "pd.DataFrame", prompts: np.ndarray
) -> dict[str, Any]:
    """What a study shows of a saved target and its test rows. Choices rest on validation rows."""
    scores, trainings = comparison["scores"], comparison["trainings"]
    errors = {
        kind: np.mean([t["validation_mse"] for t in seeds]) for kind, seeds in trainings.items()
    }
    predictor, operator = min(errors, key=errors.__getitem__), comparison["best"]
    ridge = min((kind for kind in errors if kind.startswith("ridge")), key=errors.__getitem__)
    cosines = tested.pivot(index="row", columns="predictor", values="cosine")
    return {
        **{rows: comparison["rows"][rows] for rows in ("train", "test")},
        "predictor": predictor,
        "gain": scores[predictor]["gain"]["mean"],
        "operator": operator,
        "operator_gain": scores[operator]["gain"]["mean"],
        "ridge_gain": scores[ridge]["gain"]["mean"],
        "cosine": scores[operator]["cosine"],
        "mean_cosine": scores["mean"]["cosine"],
        "cosine_gain": difference_interval(
            cosines[operator], cosines["mean"], prompts[cosines.index]
        ),
        "probes": scores[operator]["probes"],
    }


def learnability(conditions: Sequence[Condition], seed: int) -> Learnability:
    ends = {place: (each.operators or {}).get(TARGET) for place, each in enumerate(conditions)}
    trained = {place: end for place, end in ends.items() if end and end["gain"]["low"] is not None}
    gains = np.array([end["gain"]["estimate"] for end in trained.values()])
    columns = {
        name: np.array([_geometry(conditions[place], name) for place in trained], float)
        for name in MEASURES
    }
    correlations = _correlations(gains, columns, seed)
    sentences = []
    if trained:
        better = sum(end["gain"]["low"] > 0 for end in trained.values())
        sentences.append(
            f"The last state is predicted better than by its mean in {better} of the "
            f"{len(trained)} conditions with operators."
        )
    sentences.append(_verdict(correlations, len(trained), len(conditions)))
    sizes = [end["train"] for end in trained.values()]
    if correlations and max(sizes) > 1.1 * min(sizes):
        sentences.append(
            f"The operators had from {min(sizes):,} to {max(sizes):,} training chains, which moves "
            "their gain whatever the geometry; give the tasks one limit to rule that out."
        )
    return Learnability(TARGET, list(trained), correlations, sentences)


def _geometry(condition: Condition, name: str) -> float | None:
    if name in condition.at_common_n:
        return condition.at_common_n[name]
    return condition.geometry[name]["value"]


def _correlations(
    gains: np.ndarray, columns: Mapping[str, np.ndarray], seed: int
) -> dict[str, RankCorrelation]:
    if len(gains) < FEWEST_CONDITIONS or not np.ptp(gains):
        return {}
    from scipy import stats
    from statsmodels.stats.multitest import multipletests

    method = stats.PermutationMethod(_PERMUTATIONS, random_state=np.random.default_rng(seed))
    tests = {
        name: stats.pearsonr(stats.rankdata(values), stats.rankdata(gains), method=method)
        for name, values in columns.items()
        if np.ptp(values) > 0
    }
    corrected = multipletests([t.pvalue for t in tests.values()], method="holm")[1] if tests else ()
    return {
        name: RankCorrelation(float(test.statistic), float(test.pvalue), float(holm))
        for (name, test), holm in zip(tests.items(), corrected, strict=True)
    }


def _verdict(correlations: Mapping[str, RankCorrelation], trained: int, conditions: int) -> str:
    if not correlations:
        remedy = "; `jaxgeom train-operators` adds them to a run" if trained < conditions else ""
        return (
            "Whether geometry predicts learnability was not tested: that needs operators in "
            f"{FEWEST_CONDITIONS} different conditions, and they are in {trained}{remedy}."
        )
    name = min(correlations, key=lambda each: correlations[each].p)
    best = correlations[name]
    evidence = (
        f"{MEASURES[name]}, with Spearman's ρ = {best.spearman:+.2f} (p = {best.p:.2g}; "
        f"{best.p_holm:.2g} corrected for {len(correlations)} measures)"
    )
    if best.p_holm < 1 - LEVEL:
        return (
            f"Over {trained} conditions the gain goes with geometry, most with {evidence}; "
            "conditions that share a task or a model are not independent, so read p as a floor."
        )
    return (
        f"Over {trained} conditions no measure of geometry predicts the gain better than chance; "
        f"the closest is {evidence}."
    )
