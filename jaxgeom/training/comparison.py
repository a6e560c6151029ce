"""Operators, baselines and controls on one split of one target."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.sharding import Mesh

from jaxgeom.errors import JaxgeomError
from jaxgeom.statistics.intervals import Interval, mean_interval
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.training import fitting
from jaxgeom.training.endpoints import NO_TOKEN, Endpoints
from jaxgeom.training.head import Head
from jaxgeom.training.loop import Fit
from jaxgeom.training.recipe import Recipe
from jaxgeom.training.scores import (
    Outcomes,
    ProbeScore,
    Score,
    hits_of,
    judge_gains,
    judge_lifts,
    score,
    score_probe,
)
from jaxgeom.training.splits import split_of_usable
from jaxgeom.training.trained import TrainedOperator
from jaxgeom_models.operators import OPERATORS, RIDGES, Architecture, Operator
from jaxgeom_models.probe import Probe

if TYPE_CHECKING:
    import pandas as pd

FEW_TEST_PROMPTS = 30
ANSWER_NAMES = {"own": "the model's own answer", "gold": "the gold answer"}


@dataclasses.dataclass(frozen=True)
class Options:
    """What to train. Seeds 0 to `seeds` − 1 decide the starting weights and the batches."""

    kinds: tuple[str, ...] = OPERATORS
    seeds: int = 3
    recipe: Recipe = dataclasses.field(default_factory=Recipe)
    equal_parameters: bool = False
    split_seed: int = 42

    def __post_init__(self) -> None:
        if not self.kinds or not set(self.kinds) <= {*OPERATORS, *RIDGES}:
            raise JaxgeomError(
                f"Cannot train {list(self.kinds)}; choose from {', '.join(OPERATORS + RIDGES)}."
            )
        if self.seeds < 1:
            raise JaxgeomError(f"seeds is {self.seeds}; ask for at least 1.")


@dataclasses.dataclass(frozen=True)
class Training:
    """One seed of one operator. The curves give MSE by epoch, and are empty for ridge."""

    train_curve: list[float]
    validation_curve: list[float]
    validation_mse: float
    validation_accuracy: dict[str, float]
    test_mse: float


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Test scores, averaged over seeds; intervals resample the test prompts.

    Attributes:
      rows: chains in "train", "validation" and "test", and "excluded" for a missing state.
      scores: of "identity", "mean", the ridges and each operator.
      controls: for each probe, the "majority" guess and the same probe on the raw "start", on
        "start_and_second" and on the "true_target".
      frozen_on_true_target: the most that the frozen head could be expected to read.
      best: the requested operator of least validation error.
      verdicts: on `best` against the "mean" and "ridge", and on its probes against their controls,
        such as "own.majority" and "gold.inputs".
      notes: what could not be measured, and why.
    """

    rows: dict[str, int]
    scores: dict[str, Score]
    parameters: dict[str, int]
    trainings: dict[str, list[Training]]
    controls: dict[str, dict[str, ProbeScore]]
    frozen_on_true_target: Interval | None
    best: str
    verdicts: dict[str, Verdict]
    notes: list[str]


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
        self.excluded = len(data) - len(self.data)
        self.split = split_of_usable(data.groups, self.data.groups, seed=options.split_seed)
        self.train, self.validation, self.test = (self.data[rows] for rows in self.split)
        fitted_on = np.union1d(self.train.groups, self.validation.groups)
        self.source = {**source, "fitted_prompts": fitted_on.astype(str).tolist()}
        self.notes: list[str] = []
        if (prompts := len(set(self.test.groups))) < FEW_TEST_PROMPTS:
            self.notes.append(f"Only {prompts} test prompts: read these scores as a trial run.")
        self.labels = [label for label in data.tokens if self._can_probe(label)]

        self.mean = self.train.targets.mean(axis=0)
        self.controls = {label: self._control_hits(label) for label in self.labels}
        self.trainings: dict[str, list[Training]] = {}
        self.outcomes = {
            "identity": self._outcomes(self.test.starts, {}),
            "mean": self._outcomes(np.broadcast_to(self.mean, self.test.targets.shape), {}),
        }

    def kinds(self) -> list[str]:
        """The requested operators, after the ridge baselines that they are compared with."""
        ridges = [_ridge_for(self._architecture(kind)) for kind in self.options.kinds]
        return list(dict.fromkeys([*sorted(ridges), *self.options.kinds]))

    def fit(self, kind: str) -> TrainedOperator:
        """Train and score every seed; return the one of least validation error."""
        fits = fitting.fit_operators(
            self._architecture(kind),
            self.train,
            self.validation,
            self.options.recipe,
            seeds=range(self.options.seeds),
            mesh=self.mesh,
            folder=self.folder,
        )
        outcomes, trainings = [], []
        for seed, fitted in enumerate(fits):
            trained, outcome, training = self._evaluate(fitted, seed)
            outcomes.append(outcome)
            trainings.append(training)
            if training.validation_mse <= min(each.validation_mse for each in trainings):
                best = trained
        self.outcomes[kind], self.trainings[kind] = Outcomes.average(outcomes), trainings
        return best

    def comparison(self) -> Comparison:
        """The scores of all that has been fitted."""
        groups, frozen = self.test.groups, self._frozen_hits(self.test.targets).get("frozen")
        best = min(
            self.options.kinds,
            key=lambda kind: np.mean([t.validation_mse for t in self.trainings[kind]]),
        )
        return Comparison(
            {name: len(rows) for name, rows in self.split._asdict().items()}
            | {"excluded": self.excluded},
            {name: self._score(name) for name in self.outcomes},
            {kind: self._architecture(kind).parameters for kind in self.trainings},
            self.trainings,
            {
                label: {
                    name: score_probe(hits, controls["majority"], None, groups)
                    for name, hits in controls.items()
                }
                for label, controls in self.controls.items()
            },
            None if frozen is None else mean_interval(frozen, groups),
            best,
            self._verdicts(best),
            self.notes + self._undertrained(),
        )

    def per_example(self) -> "pd.DataFrame":
        """One row per predictor and test chain; `row` is the chain's place in the input."""
        import pandas as pd

        def table(name: str, outcomes: Outcomes) -> pd.DataFrame:
            columns = dataclasses.asdict(outcomes)
            hits = {f"{label}_hit": values for label, values in columns.pop("hits").items()}
            return pd.DataFrame(
                {"predictor": name, "row": self.test.rows, **columns, **hits}
            ).sort_values("row")

        return pd.concat([table(*item) for item in self.outcomes.items()], ignore_index=True)

    def _architecture(self, kind: str) -> Architecture:
        width = self.data.starts.shape[1]
        return Architecture.sized(kind, width, equal_parameters=self.options.equal_parameters)

    def _can_probe(self, label: str) -> bool:
        obstacle = fitting.probe_obstacle(self.train.tokens[label], self.validation.tokens[label])
        if not obstacle and np.all(self.test.tokens[label] == NO_TOKEN):
            obstacle = "no test chain has such an answer token"
        if obstacle:
            self.notes.append(f"No probe for {ANSWER_NAMES[label]}: {obstacle}.")
        elif missing := np.sum(self.data.tokens[label] == NO_TOKEN):
            self.notes.append(
                f"{missing} chain(s) have no token for {ANSWER_NAMES[label]}; "
                "its probe leaves them out."
            )
        return not obstacle

    def _undertrained(self) -> list[str]:
        def stopped_short(kind: str, training: Training) -> bool:
            ridge = self.trainings[_ridge_for(self._architecture(kind))][0]
            curve = training.validation_curve
            improving = bool(curve) and np.argmin(curve) + 1 > 0.9 * len(curve)
            return bool(improving and training.validation_mse > 1.01 * ridge.validation_mse)

        kinds = [kind for kind, seeds in self.trainings.items() if stopped_short(kind, seeds[0])]
        note = (
            f"Behind ridge and still improving when training ended: {', '.join(kinds)}. "
            "More epochs or a higher learning rate may help."
        )
        return [note] if kinds else []

    def _probe(self, states: np.ndarray, label: str, seed: int) -> tuple[Probe, np.ndarray]:
        """A probe on `states`, one per row of the data, and its hit on each row."""
        tokens = self.data.tokens[label]
        train, validation = ((states[rows], tokens[rows]) for rows in self.split[:2])
        probe = fitting.fit_probe(train, validation, self.options.recipe, seed=seed, mesh=self.mesh)
        return probe, hits_of(fitting.apply(probe, states), tokens)

    def _control_hits(self, label: str) -> dict[str, np.ndarray]:
        known = self.train.tokens[label][self.train.tokens[label] != NO_TOKEN]
        tokens, counts = np.unique(known, return_counts=True)
        controls = {"majority": hits_of(tokens[counts.argmax()], self.test.tokens[label])}
        inputs = {"start": self.data.starts}
        if self.data.seconds is not None:
            inputs["start_and_second"] = np.hstack([self.data.starts, self.data.seconds])
        for name, states in (inputs | {"true_target": self.data.targets}).items():
            hits = [self._probe(states, label, seed)[1] for seed in range(self.options.seeds)]
            controls[name] = np.mean(hits, axis=0)[self.split.test]
        return controls

    def _frozen_hits(self, states: np.ndarray) -> dict[str, np.ndarray]:
        return {"frozen": hits_of(self.head(states), self.test.tokens["own"])} if self.head else {}

    def _outcomes(self, predicted: np.ndarray, hits: dict[str, np.ndarray]) -> Outcomes:
        hits = hits | self._frozen_hits(predicted)
        return Outcomes.of(predicted, self.test.targets, self.mean, hits)

    def _evaluate(
        self, fitted: Fit[Operator], seed: int
    ) -> tuple[TrainedOperator, Outcomes, Training]:
        _, validation, test = self.split
        predicted = fitting.apply(fitted.model, self.data.starts, self.data.seconds)
        probes, hits = {}, {}
        for label in self.labels:
            probes[label], hits[label] = self._probe(predicted, label, seed)
        outcomes = self._outcomes(predicted[test], {label: hits[label][test] for label in hits})
        training = Training(
            fitted.train_loss,
            fitted.validation_loss,
            float(np.mean(np.square(predicted[validation] - self.validation.targets))),
            {label: float(np.nanmean(hits[label][validation])) for label in hits},
            float(outcomes.squared_error.mean()),
        )
        return TrainedOperator(fitted.model, probes, self.source), outcomes, training

    def _score(self, name: str) -> Score:
        outcomes, groups = self.outcomes[name], self.test.groups
        baselines = {baseline: self.outcomes[baseline] for baseline in ("identity", "mean")}
        if name in baselines:
            return score(outcomes, baselines, {}, groups)
        size = self._architecture(name)
        inputs = _inputs_of(size)
        probes = {
            label: score_probe(outcomes.hits[label], hits["majority"], hits[inputs], groups)
            for label, hits in self.controls.items()
        }
        baselines["ridge"] = self.outcomes[_ridge_for(size)]
        return score(outcomes, baselines, probes, groups)

    def _verdicts(self, name: str) -> dict[str, Verdict]:
        """For an operator that was chosen without the test rows, or they would not hold."""
        outcomes, size, groups = self.outcomes[name], self._architecture(name), self.test.groups
        baselines = {
            key: self.outcomes[baseline].squared_error
            for key, baseline in (("mean", "mean"), ("ridge", _ridge_for(size)))
            if baseline != name
        }
        probes = {
            f"{label}.{key}": (outcomes.hits[label], hits[control])
            for label, hits in self.controls.items()
            for key, control in (("majority", "majority"), ("inputs", _inputs_of(size)))
        }
        return judge_gains(outcomes.squared_error, baselines, groups) | judge_lifts(probes, groups)


def _inputs_of(architecture: Architecture) -> str:
    return "start_and_second" if architecture.uses_velocity else "start"


def _ridge_for(architecture: Architecture) -> str:
    return "ridge_velocity" if architecture.uses_velocity else "ridge"
