"""Scores on the test rows, each with its interval and the control it has to beat."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from jaxgeom import kernels
from jaxgeom.statistics.intervals import (
    Interval,
    OfWeights,
    difference_interval,
    mean_interval,
    ratios,
    weighted_interval,
)
from jaxgeom.training.endpoints import NO_TOKEN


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
        difference_interval(hits, majority, groups),
        None if inputs is None else difference_interval(hits, inputs, groups),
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


def _gain(errors: np.ndarray, baseline_errors: np.ndarray) -> OfWeights:
    return lambda weights: 1 - ratios(weights @ errors, weights @ baseline_errors)
