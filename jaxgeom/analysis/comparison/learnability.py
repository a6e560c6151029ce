"""Does a condition's geometry say how well its chains' ends can be predicted from their starts?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.analysis.comparison.result import (
    LEARNABILITY_MEASURES,
    TITLES,
    Condition,
    Learnability,
    OperatorSummary,
    RankCorrelation,
)
from jaxgeom.analysis.operators.result import TargetResult
from jaxgeom.result import DataFrame
from jaxgeom.statistics.intervals import Interval, student
from jaxgeom.statistics.permutations import sign_flip_test
from jaxgeom.statistics.verdict import (
    FEWEST_PROMPTS,
    NO_VERDICT,
    Evidence,
    Verdict,
    decide,
    too_little_data,
)

Correlations = dict[str, RankCorrelation]
FEWEST_CONDITIONS = 4
_QUESTION = "comparison.learnability"
_PERMUTATIONS = 10_000


def operator_summary(
    target: TargetResult, tested: DataFrame, prompts: np.ndarray
) -> OperatorSummary:
    """`tested` has the target's test rows, and `prompts` the prompt of each chain of the run."""
    scores, best, trainings = target.scores, target.best, target.trainings
    predictor = min(trainings, key=lambda kind: fmean(t.validation_mse for t in trainings[kind]))
    cosines = tested.pivot(index="row", columns="predictor", values="cosine")
    cosine = cosine_verdict(cosines[best] - cosines["mean"], prompts[cosines.index])
    return OperatorSummary(
        train=target.rows["train"],
        predictor=predictor,
        gain=scores[predictor].gain["mean"],
        operator=best,
        cosine=scores[best].cosine,
        mean_cosine=scores["mean"].cosine,
        probes=scores[best].probes,
        sentences=target.findings(),
        verdicts=target.verdicts | {"cosine": cosine},
    )


def cosine_verdict(gains: ArrayLike, prompts: np.ndarray) -> Verdict:
    """On what an operator's cosine to each test row gains over the mean's."""
    question = "comparison.operator_cosine"
    if len(np.unique(prompts)) < FEWEST_PROMPTS:
        return too_little_data(question, f"it needs {FEWEST_PROMPTS} test prompts")
    return decide(question, replace(sign_flip_test(gains, prompts), rounding=1e-6))


def learnability(conditions: Sequence[Condition], seed: int) -> Learnability:
    ends = {place: each.learnt for place, each in enumerate(conditions)}
    trained = {place: end for place, end in ends.items() if end and np.isfinite(end.gain.low)}
    gains = np.array([end.gain.estimate for end in trained.values()])
    correlations = _correlations(gains, [conditions[place] for place in trained], seed)
    sentences = []
    if trained:
        verdicts = [end.verdicts.get("mean", NO_VERDICT) for end in trained.values()]
        untested = sum(not each.tested for each in verdicts)
        sentences.append(
            "The last state was found to be predicted better than by its mean in "
            f"{sum(each.direction > 0 for each in verdicts)} of the {len(trained)} conditions with "
            f"operators{f'; {untested} of them have no verdict' * bool(untested)}."
        )
    sentences.append(_sentence(correlations, len(trained), len(conditions)))
    sizes = [end.train for end in trained.values()]
    if correlations and max(sizes) > 1.1 * min(sizes):
        sentences.append(
            f"The operators had from {min(sizes):,} to {max(sizes):,} training chains, which moves "
            "their gain whatever the geometry; give the tasks one limit to rule that out."
        )
    return Learnability(list(trained), correlations, sentences)


def _correlations(gains: np.ndarray, trained: list[Condition], seed: int) -> Correlations:
    """Each is set against the largest of any measure in a shuffle (Westfall and Young 1993)."""
    cells = [(each.task, each.model) for each in trained]
    columns = {name: [each.level(name) for each in trained] for name in LEARNABILITY_MEASURES}
    varied = {name: x for name, x in columns.items() if len(x) and np.ptp(x) > 0}
    if len(gains) < FEWEST_CONDITIONS or not np.ptp(gains) or not varied:
        return {}
    from scipy.stats import rankdata, zscore

    ranks = zscore(rankdata(gains))
    measures = zscore(rankdata(np.column_stack([*varied.values()]), axis=0)) / len(gains)
    shuffled = ranks[_orders(cells, seed)]
    null = np.abs(shuffled @ measures)

    def share(draws: np.ndarray, observed: float) -> float:
        return float(1 + (draws >= abs(observed) - 1e-9).sum()) / (1 + len(draws))

    units = max(len(set(names)) for names in zip(*cells, strict=True))
    perfect = Evidence(Interval(1, 1, 1, len(gains)), share(abs(shuffled @ ranks), len(gains)))
    is_testable = decide(_QUESTION, perfect).found
    found = {}
    for name, rho, draws in zip(varied, (ranks @ measures).tolist(), null.T, strict=True):
        corrected = share(null.max(1), rho)
        verdict = too_little_data(_QUESTION, "even a perfect relation could be chance")
        if is_testable:
            verdict = decide(_QUESTION, Evidence(_interval(rho, units), corrected, limits=(-1, 1)))
        found[name] = RankCorrelation(rho, share(draws, rho), corrected, verdict)
    return found


def _orders(cells: Sequence[tuple[str, str]], seed: int) -> np.ndarray:
    """[draws conditions]: shuffles in which the conditions of a task, or of a model, stay together.

    Tasks trade places if they have the same models, and models if they have the same tasks.
    Conditions that share neither with another are independent, and trade as one task's models do.
    """
    rng = np.random.default_rng(seed)
    tasks, models = (Counter(names) for names in zip(*cells, strict=True))
    linked = [(task if tasks[task] + models[model] > 2 else "", model) for task, model in cells]
    rows, columns = (np.unique(names, return_inverse=True)[1] for names in np.transpose(linked))
    grid = np.full((rows.max() + 1, columns.max() + 1), -1)
    grid[rows, columns] = np.arange(len(cells))

    def traded(held: np.ndarray) -> np.ndarray:
        orders = np.tile(np.arange(len(held)), (_PERMUTATIONS, 1))
        for kind in np.unique(held, axis=0):
            alike = (held == kind).all(1)
            orders[:, alike] = rng.permuted(orders[:, alike], axis=1)
        return orders

    return grid[traded(grid >= 0)[:, rows], traded(grid.T >= 0)[:, columns]]


def _interval(rho: float, units: int) -> Interval:
    """Fisher's, counting the tasks or the models, whichever are more, as the independent units."""
    reach = student(np.inf) * np.sqrt(1.06 / max(units - 3, 1))
    centre = np.arctanh(np.clip(rho, -1 + 1e-9, 1 - 1e-9))
    return Interval(rho, float(np.tanh(centre - reach)), float(np.tanh(centre + reach)), units)


def _sentence(correlations: Correlations, trained: int, conditions: int) -> str:
    if not correlations:
        remedy = "; `jaxgeom train-operators` adds them to a run" if trained < conditions else ""
        return (
            "Whether geometry predicts learnability was not tested: that needs operators in "
            f"{FEWEST_CONDITIONS} different conditions, and they are in {trained}{remedy}."
        )
    name = max(correlations, key=lambda each: abs(correlations[each].spearman))
    best, verdict = f"{TITLES[name]}, with Spearman's ρ = ", correlations[name].verdict
    lead = f"Over {trained} conditions"
    if not verdict.tested:
        return (
            f"{lead} there is {verdict.outcome} to say whether the gain goes with geometry: with "
            f"so few tasks and models {verdict.reason}. The closest is {best}"
            f"{correlations[name].spearman:+.2f}."
        )
    best += (
        f"{verdict.effect:+.2f} (p = {verdict.p:.2g}, allowing for {len(correlations)} measures)"
    )
    if verdict.found:
        return f"{lead} the gain goes with geometry, most with {best}."
    bound = max(each.verdict.ruled_out for each in correlations.values())
    ruled_out = f"a ρ beyond ±{bound:.2f} is" if bound < 0.995 else "no size of ρ is"
    return (
        f"{lead} a relation of the gain to geometry was {verdict.outcome}, and {ruled_out} ruled "
        f"out; the closest is {best}."
    )
