"""Operators, baselines and controls on one split of one target."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxgeom.analysis.operators.options import Options
from jaxgeom.analysis.operators.result import ANSWER_TITLES, Score, TargetResult, Training
from jaxgeom.analysis.operators.scores import (
    Outcomes,
    judge_gains,
    judge_lifts,
    score,
    score_probe,
    state_outcomes,
)
from jaxgeom.result import DataFrame
from jaxgeom.statistics.intervals import mean_interval
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.training import fitting
from jaxgeom.training.endpoints import NO_TOKEN, Endpoints
from jaxgeom.training.head import Head
from jaxgeom.training.loop import Fit
from jaxgeom.training.splits import split_of_usable
from jaxgeom.training.trained import TrainedOperator
from jaxgeom_models.operators import WITH_VELOCITY, Architecture, Operator
from jaxgeom_models.probe import Probe

FEW_TEST_PROMPTS = 30


class Bench:
    """One split, on which predictors are fitted and scored one after another.

    Args:
      source: what the saved operators should remember about their states.
      head: the model's unembedding, if it is at hand.
      folder: where training keeps the checkpoints from which it resumes.
    """

    def __init__(
        self,
        data: Endpoints,
        options: Options,
        mesh: Mesh,
        *,
        source: dict[str, Any],
        head: Head | None = None,
        folder: Path | None = None,
    ) -> None:
        self.options, self.mesh, self.head, self.folder = options, mesh, head, folder
        self.data = data.complete()
        self.split = split_of_usable(data.groups, self.data.groups)
        self.train, self.validation, self.test = (self.data[rows] for rows in self.split)
        self.rows = self.split.sizes() | {"excluded": len(data) - len(self.data)}
        fitted_on = np.union1d(self.train.groups, self.validation.groups)
        self.source = {**source, "fitted_prompts": fitted_on.astype(str).tolist()}
        self.notes: list[str] = []
        if (prompts := len(set(self.test.groups))) < FEW_TEST_PROMPTS:
            self.notes.append(f"Only {prompts} test prompts: read these scores as a trial run.")

        self.mean = self.train.targets.mean(axis=0)
        labels = filter(self._can_probe, data.tokens)
        self.controls = {label: self._control_hits(label) for label in labels}
        self.trainings: dict[str, list[Training]] = {}
        self.parameters: dict[str, int] = {}
        self.outcomes = {
            "identity": self._outcomes(self.test.starts),
            "mean": self._outcomes(np.broadcast_to(self.mean, self.test.targets.shape)),
        }

    def kinds(self) -> list[str]:
        """The requested operators, after the ridge baselines that they are compared with."""
        ridges = sorted(map(_ridge_for, self.options.kinds))
        return list(dict.fromkeys([*ridges, *self.options.kinds]))

    def fit(self, kind: str) -> TrainedOperator:
        """Train and score every seed; return the one of least validation error."""
        options, width = self.options, self.data.starts.shape[1]
        size = Architecture.sized(kind, width, equal_parameters=options.equal_parameters)
        fits = fitting.fit_operators(
            size, self.train, self.validation, options.recipe, options.seeds, self.mesh, self.folder
        )
        outcomes, trainings = [], []
        for seed, fitted in enumerate(fits):
            trained, outcome, training = self._evaluate(fitted, seed)
            outcomes.append(outcome)
            trainings.append(training)
            if training.validation_mse <= min(each.validation_mse for each in trainings):
                best = trained
        # The mean of the seeds' outcomes, which is not the outcome of their mean prediction.
        self.outcomes[kind] = jax.tree.map(lambda *seeds: np.mean(seeds, axis=0), *outcomes)
        self.trainings[kind], self.parameters[kind] = trainings, size.parameters
        return best

    def result(self) -> TargetResult:
        """The scores of all that has been fitted."""
        groups, frozen = self.test.groups, self._outcomes(self.test.targets).get("frozen_hit")
        best = min(
            self.options.kinds,
            key=lambda kind: np.mean([t.validation_mse for t in self.trainings[kind]]),
        )
        controls = {
            label: {name: score_probe(hits[name], hits["majority"], None, groups) for name in hits}
            for label, hits in self.controls.items()
        }
        return TargetResult(
            self.rows,
            {name: self._score(name) for name in self.outcomes},
            self.parameters,
            self.trainings,
            controls,
            None if frozen is None else mean_interval(frozen, groups),
            best,
            self.notes + self._undertrained(),
            self._verdicts(best),
        )

    def table(self) -> DataFrame:
        """One row per predictor and test chain; `row` is the chain's place in the input."""
        import pandas as pd

        tables = (
            pd.DataFrame({"predictor": name, "row": self.test.rows, **outcomes}).sort_values("row")
            for name, outcomes in self.outcomes.items()
        )
        return pd.concat(tables, ignore_index=True)

    def _can_probe(self, label: str) -> bool:
        train, validation, test = (self.data.tokens[label][rows] for rows in self.split)
        classes, answer = np.setdiff1d(train, [NO_TOKEN]), ANSWER_TITLES[label]
        for obstacle, holds in {
            "no training chain has such an answer token": len(classes) == 0,
            "the training chains have a single answer class": len(classes) == 1,
            "no validation chain has an answer that also occurs in training": (
                not np.isin(validation, classes).any()
            ),
            "no test chain has such an answer token": np.all(test == NO_TOKEN),
        }.items():
            if holds:
                self.notes.append(f"No probe for the {answer}: {obstacle}.")
                return False
        if missing := np.sum(self.data.tokens[label] == NO_TOKEN):
            note = f"{missing} chain(s) have no token for the {answer}; its probe leaves them out."
            self.notes.append(note)
        return True

    def _undertrained(self) -> list[str]:
        def stopped_short(kind: str) -> bool:
            training, ridge = self.trainings[kind][0], self.trainings[_ridge_for(kind)][0]
            curve = training.validation_curve
            improving = bool(curve) and np.argmin(curve) + 1 > 0.9 * len(curve)
            return bool(improving and training.validation_mse > 1.01 * ridge.validation_mse)

        kinds = ", ".join(filter(stopped_short, self.trainings))
        advice = "More epochs or a higher learning rate may help."
        note = f"Behind ridge and still improving when training ended: {kinds}. {advice}"
        return [note] if kinds else []

    def _probe(self, states: np.ndarray, label: str, seed: int) -> tuple[Probe, np.ndarray]:
        """A probe on `states`, one per row of the data, and its hit on each row."""
        tokens = self.data.tokens[label]
        train, validation = ((states[rows], tokens[rows]) for rows in self.split[:2])
        probe = fitting.fit_probe(train, validation, self.options.recipe, seed=seed, mesh=self.mesh)
        return probe, _hits(fitting.apply(probe, states), tokens)

    def _control_hits(self, label: str) -> dict[str, np.ndarray]:
        known = self.train.tokens[label][self.train.tokens[label] != NO_TOKEN]
        tokens, counts = np.unique(known, return_counts=True)
        controls = {"majority": _hits(tokens[counts.argmax()], self.test.tokens[label])}
        inputs = {"start": self.data.starts}
        if self.data.seconds is not None:
            inputs["start_and_second"] = np.hstack([self.data.starts, self.data.seconds])
        for name, states in (inputs | {"true_target": self.data.targets}).items():
            hits = [self._probe(states, label, seed)[1] for seed in range(self.options.seeds)]
            controls[name] = np.mean(hits, axis=0)[self.split.test]
        return controls

    def _outcomes(self, predicted: np.ndarray) -> Outcomes:
        outcomes = state_outcomes(predicted, self.test.targets, self.mean)
        if self.head:
            outcomes["frozen_hit"] = _hits(self.head(predicted), self.test.tokens["own"])
        return outcomes

    def _evaluate(
        self, fitted: Fit[Operator], seed: int
    ) -> tuple[TrainedOperator, Outcomes, Training]:
        _, validation, test = self.split
        predicted = fitting.apply(fitted.model, self.data.starts, self.data.seconds)
        outcomes, probes, accuracies = self._outcomes(predicted[test]), {}, {}
        for label in self.controls:
            probes[label], hits = self._probe(predicted, label, seed)
            outcomes[f"{label}_hit"] = hits[test]
            accuracies[label] = float(np.nanmean(hits[validation]))
        training = Training(
            fitted.train_loss,
            fitted.validation_loss,
            float(np.mean(np.square(predicted[validation] - self.validation.targets))),
            accuracies,
            float(outcomes["squared_error"].mean()),
        )
        return TrainedOperator(fitted.model, probes, self.source), outcomes, training

    def _score(self, name: str) -> Score:
        outcomes, groups = self.outcomes[name], self.test.groups
        baselines = {baseline: self._errors(baseline) for baseline in ("identity", "mean")}
        if name in baselines:
            return score(outcomes, baselines, {}, groups)
        probes = {
            label: score_probe(outcomes[f"{label}_hit"], x["majority"], x[_inputs_of(name)], groups)
            for label, x in self.controls.items()
        }
        baselines["ridge"] = self._errors(_ridge_for(name))
        return score(outcomes, baselines, probes, groups)

    def _verdicts(self, kind: str) -> dict[str, Verdict]:
        """For an operator that was chosen without the test rows, or they would not hold."""
        rivals = {"mean": "mean", "ridge": _ridge_for(kind)}
        baselines = {key: self._errors(name) for key, name in rivals.items() if name != kind}
        probes = {
            f"{label}.{key}": (self.outcomes[kind][f"{label}_hit"], hits[control])
            for label, hits in self.controls.items()
            for key, control in (("majority", "majority"), ("inputs", _inputs_of(kind)))
        }
        gains = judge_gains(self._errors(kind), baselines, self.test.groups)
        return gains | judge_lifts(probes, self.test.groups)

    def _errors(self, name: str) -> np.ndarray:
        return self.outcomes[name]["squared_error"]


def _hits(read: np.ndarray | int, tokens: np.ndarray) -> np.ndarray:
    return np.where(tokens == NO_TOKEN, np.nan, read == tokens)


def _inputs_of(kind: str) -> str:
    return "start_and_second" if kind in WITH_VELOCITY else "start"


def _ridge_for(kind: str) -> str:
    return "ridge_velocity" if kind in WITH_VELOCITY else "ridge"
