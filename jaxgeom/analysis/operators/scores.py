"""Scores on the test rows, each with its interval and the control it has to beat."""

from collections.abc import Mapping

import numpy as np

from jaxgeom import kernels
from jaxgeom.analysis.operators.result import ProbeScore, Score
from jaxgeom.statistics.intervals import OfWeights, mean_interval, ratios, weighted_interval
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

GAIN, LIFT = "operators.gain", "operators.lift"
_ROUNDING = 1e-5  # of a gain, from predictions in float32
_TOO_FEW = f"it needs {FEWEST_PROMPTS} test prompts"

Outcomes = dict[str, np.ndarray]
"""How one predictor did on each test row: the columns of `state_outcomes`, and "own_hit",
"gold_hit" and "frozen_hit" where there is such a probe or head. A row without a token is NaN."""


def state_outcomes(predicted: np.ndarray, true: np.ndarray, mean: np.ndarray) -> Outcomes:
    """`mean` is the training mean, which makes up most of a raw cosine."""
    return {
        "squared_error": np.square(predicted - true, dtype=float).mean(axis=1),
        "cosine": np.asarray(kernels.cosine(predicted, true)),
        "centred_cosine": np.asarray(kernels.cosine(predicted - mean, true - mean)),
    }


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
    baselines: Mapping[str, np.ndarray],
    probes: dict[str, ProbeScore],
    groups: np.ndarray,
) -> Score:
    """`baselines` are squared errors."""
    errors, frozen = outcomes["squared_error"], outcomes.get("frozen_hit")
    return Score(
        mean_interval(errors, groups),
        {name: weighted_interval(_gain, errors, x, groups=groups) for name, x in baselines.items()},
        mean_interval(outcomes["cosine"], groups),
        mean_interval(outcomes["centred_cosine"], groups),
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
        if len(set(groups)) < FEWEST_PROMPTS:
            return too_little_data(GAIN, _TOO_FEW)
        gain = weighted_interval(_gain, errors, baseline, groups=groups)
        p = sign_flip_test(baseline - errors, groups).p
        return Evidence(gain, p, limits=(-np.inf, 1), rounding=_ROUNDING)

    return decide_family(GAIN, {name: test(each) for name, each in baselines.items()})


def judge_lifts(
    pairs: Mapping[str, tuple[np.ndarray, np.ndarray]], groups: np.ndarray
) -> dict[str, Verdict]:
    """One family of verdicts, each on a probe's hits against a control's."""

    def test(hits: np.ndarray, control: np.ndarray) -> Evidence | Verdict:
        if len(set(groups[np.isfinite(hits)])) < FEWEST_PROMPTS:
            return too_little_data(LIFT, _TOO_FEW)
        p = sign_flip_test(hits - control, groups).p
        return Evidence(rate_difference(hits, control, groups), p, limits=(-1, 1))

    return decide_family(LIFT, {name: test(*pair) for name, pair in pairs.items()})


def _gain(errors: np.ndarray, baseline_errors: np.ndarray) -> OfWeights:
    return lambda weights: 1 - ratios(weights @ errors, weights @ baseline_errors)
