"""Does guided decoding help? Every arm answers the same problems, so differences are paired."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxgeom.analysis.accuracy import accuracy_interval, why_not_measurable
from jaxgeom.analysis.topology.options import GuideOptions
from jaxgeom.result import Result
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.rates import rate_difference
from jaxgeom.statistics.verdict import NO_VERDICT, Evidence, Verdict, decide_family, too_little_data
from jaxgeom.store.run import About

IMPROVEMENT = "guided.improvement"


@dataclass(frozen=True)
class Attempt:
    """One arm's answer to one problem."""

    example: int
    id: str
    text: str
    stop_reason: str
    answer: str | None
    correct: bool | None
    mean_logprob: float | None
    length: int
    spent: int  # tokens generated, the discarded ones included
    gains: list[float]
    rewritten_at: list[int]
    changes: int  # the rewrites that gave other tokens
    samples: int = 1  # the chains that voted for the answer or against it


class Arm(NamedTuple):
    accuracy: Interval
    tokens: int
    chains_rewritten: int
    chains_changed: int
    rewrites: int
    non_finite: int
    samples_per_problem: float


class Improvement(NamedTuple):
    """Guided accuracy minus that of another arm. Copies of a prompt count as one problem."""

    mean: Interval
    sd: float
    p_paired_t: float  # the paper's test
    p_mcnemar: float  # exact, and so the one to trust when few answers differ
    gained: int
    lost: int


@dataclass(frozen=True, repr=False)
class GuidedEvaluation(Result):
    """Guided decoding against greedy decoding and its controls.

    Attributes:
      arms: the accuracy and the counts of "greedy", "guided", "random" and "voting".
      improvements: guided accuracy minus each other arm's.
      not_measurable: why too few answers are right or wrong for a test; or None.
      about: the model and the task. Its examples include the held-out ones.
      options: the choices of the algorithm, with the τ that was used.
      verdicts: on each improvement, as one family of tests.
      table: one row per arm and problem, with its text.
    """

    stage = "guided"

    arms: dict[str, Arm]
    improvements: dict[str, Improvement]
    not_measurable: str | None
    about: About
    options: GuideOptions
    verdicts: dict[str, Verdict] = field(default_factory=dict)

    @classmethod
    def upgraded(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """The first release kept the model and the task among the options."""
        return {"about": saved["options"]} | saved

    def headlines(self) -> list[str]:
        guided, verdict = self.arms["guided"], self.verdicts.get("greedy", NO_VERDICT)
        return [
            f"{guided.rewrites:,} rewrites in {guided.chains_rewritten:,} chains",
            verdict.sentence("guided accuracy", "that of greedy decoding", ".1%"),
        ]


def evaluate_arms(
    attempts: Mapping[str, list[Attempt]], prompts: list[str], about: About, options: GuideOptions
) -> GuidedEvaluation:
    """Each arm has one attempt at each of `prompts`, which are told apart by being unequal."""
    import pandas as pd

    grades = {arm: np.array([a.correct for a in each], float) for arm, each in attempts.items()}
    arms = {
        arm: Arm(
            accuracy_interval(grades[arm], prompts),
            sum(attempt.spent for attempt in each),
            sum(bool(attempt.rewritten_at) for attempt in each),
            sum(bool(attempt.changes) for attempt in each),
            sum(len(attempt.rewritten_at) for attempt in each),
            sum(attempt.stop_reason == "non_finite" for attempt in each),
            sum(attempt.samples for attempt in each) / len(each),
        )
        for arm, each in attempts.items()
    }
    others = [arm for arm in attempts if arm != "guided"]
    improvements = {arm: _improvement(grades["guided"] - grades[arm], prompts) for arm in others}
    reason = why_not_measurable(grades["guided"]) and why_not_measurable(grades["greedy"])
    tests = {
        arm: too_little_data(IMPROVEMENT, reason)
        if reason
        else Evidence(each.mean, float(np.nan_to_num(each.p_mcnemar, nan=1)), limits=(-1, 1))
        for arm, each in improvements.items()
    }
    verdicts = decide_family(IMPROVEMENT, tests)
    table = pd.DataFrame({"arm": arm, **vars(a)} for arm, each in attempts.items() for a in each)
    return GuidedEvaluation(arms, improvements, reason, about, options, verdicts, table=table)


def random_places(
    greedy: Sequence[Attempt], guided: Sequence[Attempt], options: GuideOptions, seed: int
) -> dict[int, list[int]]:
    """As many rewrites as guidance made, at checks of the greedy chains drawn evenly."""
    checks = [
        (attempt.example, options.interval * (index + 1))
        for attempt in greedy
        for index in range(len(attempt.gains))
    ]
    left = sum(len(attempt.rewritten_at) for attempt in guided)
    places = defaultdict[int, list[int]](list)
    for example, at in np.random.default_rng(seed).permutation(checks).tolist():
        if left and len(places[example]) < options.max_rewrites:
            places[example].append(at)
            left -= 1
    return dict(places)


def vote(samples: Sequence[Attempt]) -> Attempt:
    """The commonest answer; of equals, the likeliest chain. It is charged for all the samples."""
    votes = Counter(sample.answer for sample in samples if sample.answer is not None)

    def standing(sample: Attempt) -> tuple[int, float]:
        likelihood = -math.inf if sample.mean_logprob is None else sample.mean_logprob
        return 0 if sample.answer is None else votes[sample.answer], likelihood

    spent = sum(sample.spent for sample in samples)
    return replace(max(samples, key=standing), spent=spent, samples=len(samples))


def _improvement(changes: np.ndarray, prompts: Sequence[str]) -> Improvement:
    graded = np.isfinite(changes)
    problem = np.unique(np.asarray(prompts)[graded], return_inverse=True)[1]
    change = np.bincount(problem, changes[graded]) / np.bincount(problem)
    gained, lost = int((change > 0).sum()), int((change < 0).sum())
    sd = float(change.std(ddof=1)) if len(change) > 1 else math.nan
    mean = rate_difference(change, np.zeros(len(change)), None)
    t = abs(mean.estimate) / sd * math.sqrt(len(change)) if sd > 0 else math.nan
    rarer = special.bdtr(min(gained, lost), gained + lost, 0.5) if gained + lost else math.nan
    p_paired_t, p_mcnemar = np.minimum(2 * np.array([special.stdtr(len(change) - 1, -t), rarer]), 1)
    return Improvement(mean, sd, float(p_paired_t), float(p_mcnemar), gained, lost)
