"""Scores on the test rows, each with its interval and the control it has to beat."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from jaxgeom import kernels
from jaxgeom.statistics.intervals import (
    Interval,
    OfWeights,
    mean_interval,
    ratios,
    weighted_interval,
)
from jaxgeom.statistics.permutations import sign_flip_test
from jaxgeom.statistics.rates import rate_difference
from jaxgeom.statistics.verdict import (
    FEWEST_PROMPTS,
    Evidence,
    Verdict,
    decide_family,
    not_applicable,
    too_little_data,
)
from jaxgeom.training.endpoints import NO_TOKEN

GAIN, LIFT = "operators.gain", "operators.lift"
_ROUNDING = 1e-5  # of a gain, from predictions in float32


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """How one predictor did on each test row. A hit is 1, a miss 0, a row without a token NaN."""

    squared_error: np.ndarray
    cosine: np.ndarray
    centred_cosine: np.ndarray
    hits: dict[str, np.ndarray]  # of the "own" and "gold" probes, and of the "frozen" head

    @classmethod
    def of(
        cls, predicted: np.ndarray, true: np.ndarray, mean: np.ndarray, hits: dict[str, np.ndarray]
    ) -> Self:
        """`mean` is the training mean, which makes up most of a raw cosine."""
        return cls(
            np.square(predicted - true, dtype=float).mean(axis=1),
            np.asarray(kernels.cosine(predicted, true)),
            np.asarray(kernels.cosine(predicted - mean, true - mean)),
            hits,
        )

    @classmethod
    def average(cls, seeds: Sequence["Outcomes"]) -> Self:
        """The mean of the seeds' outcomes, which is not the outcome of their mean prediction."""
        return cls(
            np.mean([seed.squared_error for seed in seeds], axis=0),
            np.mean([seed.cosine for seed in seeds], axis=0),
            np.mean([seed.centred_cosine for seed in seeds], axis=0),
            {name: np.mean([seed.hits[name] for seed in seeds], axis=0) for name in seeds[0].hits},
        )


@dataclasses.dataclass(frozen=True)
class ProbeScore:
    """Lifts are paired differences of accuracy."""

    accuracy: Interval
    lift_over_majority: Interval
    lift_over_inputs: Interval | None  # over the same probe on what the operator was given


@dataclasses.dataclass(frozen=True)
class Score:
    """One predictor on the test rows.

    Attributes:
      gain: 1 − MSE / the MSE of "identity", of "mean", and of "ridge" on the same inputs.
      probes: for the model's "own" answer and the "gold" one.
      frozen_accuracy: how often the model's own head reads its answer from the prediction.
    """

    mse: Interval
    gain: dict[str, Interval]
    cosine: Interval
    centred_cosine: Interval
    probes: dict[str, ProbeScore]
    frozen_accuracy: Interval | None


def hits_of(read: np.ndarray | int, tokens: np.ndarray) -> np.ndarray:
    return np.where(tokens == NO_TOKEN, np.nan, read == tokens)


def score_probe(
    hits: np.ndarray, majority: np.ndarray, inputs: np.ndarray | None, groups: np.ndarray
) -> ProbeScore:
    return ProbeScore(
        mean_interval(hits, groups),
        rate_difference(hits, majority, groups),
        None if inputs is None else rate_difference(hits, inputs, groups),
    )


def score(
    outcomes: Outcomes,
    baselines: Mapping[str, Outcomes],
    probes: dict[str, ProbeScore],
    groups: np.ndarray,
) -> Score:
    errors, frozen = outcomes.squared_error, outcomes.hits.get("frozen")
    return Score(
        mean_interval(errors, groups),
        {
            name: weighted_interval(_gain, errors, baseline.squared_error, groups=groups)
            for name, baseline in baselines.items()
        },
        mean_interval(outcomes.cosine, groups),
        mean_interval(outcomes.centred_cosine, groups),
        probes,
        None if frozen is None else mean_interval(frozen, groups),
    )


def judge_gains(
    errors: np.ndarray, baselines: Mapping[str, np.ndarray], groups: np.ndarray
) -> dict[str, Verdict]:
    """One family of verdicts on a predictor's squared errors against each baseline's."""

    def test(baseline: np.ndarray) -> Evidence | Verdict:
        if not baseline.any():
            return not_applicable(GAIN, "the baseline makes no error")
        if reason := _why_too_few(groups):
            return too_little_data(GAIN, reason)
        gain = weighted_interval(_gain, errors, baseline, groups=groups)
        p = sign_flip_test(baseline - errors, groups).p
        return Evidence(gain, p, limits=(-np.inf, 1), rounding=_ROUNDING)

    return decide_family(GAIN, {name: test(each) for name, each in baselines.items()})


def judge_lifts(
    pairs: Mapping[str, tuple[np.ndarray, np.ndarray]], groups: np.ndarray
) -> dict[str, Verdict]:
    """One family of verdicts, each on a probe's hits against a control's."""

    def test(hits: np.ndarray, control: np.ndarray) -> Evidence | Verdict:
        if reason := _why_too_few(groups[np.isfinite(hits)]):
            return too_little_data(LIFT, reason)
        p = sign_flip_test(hits - control, groups).p
        return Evidence(rate_difference(hits, control, groups), p, limits=(-1, 1))

    return decide_family(LIFT, {name: test(*pair) for name, pair in pairs.items()})


def _why_too_few(groups: np.ndarray) -> str | None:
    enough = len(np.unique(groups)) >= FEWEST_PROMPTS
    return None if enough else f"it needs {FEWEST_PROMPTS} test prompts"


def _gain(errors: np.ndarray, baseline_errors: np.ndarray) -> OfWeights:
    return lambda weights: 1 - ratios(weights @ errors, weights @ baseline_errors)
