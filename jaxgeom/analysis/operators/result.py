"""What the operators stage finds, and the sentences that say it."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from jaxgeom.analysis.operators.options import KINDS, Options
from jaxgeom.result import DataFrame, Result
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import NO_VERDICT, Verdict
from jaxgeom.store.records import plain, typed
from jaxgeom.store.results import read_result

NAMES = KINDS | {
    "identity": "Identity",
    "mean": "Mean",
    "majority": "Majority",
    "start": "Raw h0",
    "start_and_second": "Raw h0,h1",
    "true_target": "True target",
}
GIVEN = "given"
"""The target of an operator that was fitted on arrays."""
TARGET_TITLES = {
    "end": "last state",
    "before_answer": "state before the answer",
    GIVEN: "given state",
}
ANSWER_TITLES = {"own": "model's own answer", "gold": "gold answer"}


@dataclass(frozen=True)
class Training:
    """One seed of one operator. The curves give MSE by epoch, and are empty for ridge."""

    train_curve: list[float]
    validation_curve: list[float]
    validation_mse: float
    validation_accuracy: dict[str, float]
    test_mse: float


@dataclass(frozen=True)
class ProbeScore:
    """Lifts are paired differences of accuracy."""

    accuracy: Interval
    lift_over_majority: Interval
    lift_over_inputs: Interval | None  # over the same probe on what the operator was given


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class TargetResult:
    """Test scores on one target, averaged over seeds; intervals resample the test prompts.

    Attributes:
      rows: chains in "train", "validation" and "test", and "excluded" for a missing state.
      scores: of "identity", "mean", the ridges and each operator.
      controls: for each probe, the "majority" guess and the same probe on the raw "start", on
        "start_and_second" and on the "true_target".
      frozen_on_true_target: the most that the frozen head could be expected to read.
      best: the requested operator of least validation error.
      notes: what could not be measured, and why.
      verdicts: on `best` against the "mean" and "ridge", and on its probes against their controls,
        such as "own.majority" and "gold.inputs". The first release saved none.
    """

    rows: dict[str, int]
    scores: dict[str, Score]
    parameters: dict[str, int]
    trainings: dict[str, list[Training]]
    controls: dict[str, dict[str, ProbeScore]]
    frozen_on_true_target: Interval | None
    best: str
    notes: list[str]
    verdicts: dict[str, Verdict] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """What was tested has one interval, that of its verdict."""
        tested = {key: each.effect for key, each in self.verdicts.items() if each.effect}
        score = self.scores[self.best]
        probes = {
            label: ProbeScore(
                probe.accuracy,
                tested.get(f"{label}.majority", probe.lift_over_majority),
                tested.get(f"{label}.inputs", probe.lift_over_inputs),
            )
            for label, probe in score.probes.items()
        }
        gain = {name: tested.get(name, each) for name, each in score.gain.items()}
        self.scores[self.best] = replace(score, gain=gain, probes=probes)

    def probes(self, label: str) -> dict[str, ProbeScore]:
        """The controls for the "own" or "gold" answer, then the probe on each prediction."""
        return self.controls[label] | {k: self.scores[k].probes[label] for k in self.trainings}

    def findings(self) -> list[str]:
        """Sentences on one operator, chosen on validation rows so that its intervals hold."""
        score, lines = self.scores[self.best], []
        cosine, ignoring = score.cosine.estimate, self.scores["mean"].cosine.estimate
        if cosine > 0 and reproduces_nearly_all(ignoring, cosine):
            lines.append(
                "Ignoring the prompt reproduces all or nearly all of the cosine to the true state: "
                f"{ignoring:.3f} against {cosine:.3f}."
            )
        return [*lines, self.on_the_fit(), *map(self._on_a_probe, score.probes), *self.notes]

    def on_the_fit(self) -> str:
        line = f"{NAMES[self.best]} has the least validation error."
        if not math.isnan(gain := self.scores[self.best].gain["mean"].estimate):
            change = f"removes {gain:.1%} of" if gain >= 0 else f"adds {-gain:.1%} to"
            line += f" On the test rows it {change} the mean's error."
        if not self.verdicts:
            outdated = NO_VERDICT.sentence("these scores", "their controls")
            return f"{line} {outdated} `jaxgeom train-operators --replace` does that."
        return line + self._judged("its fit", {"mean": "the mean's", "ridge": "ridge's"})

    def _on_a_probe(self, label: str) -> str:
        probe = self.scores[self.best].probes[label]
        accuracy = probe.accuracy.estimate
        controls = {
            f"{label}.majority": "the majority token's",
            f"{label}.inputs": "that of a probe on its raw inputs",
        }
        line = (
            f"The probe reads the first token of the {ANSWER_TITLES[label]} in {accuracy:.1%} of "
            f"the rows.{self._judged('its accuracy', controls)}"
        )
        for control, lift in (
            ("The majority token", probe.lift_over_majority),
            ("A probe on the raw inputs", probe.lift_over_inputs),
        ):
            if lift and reproduces_nearly_all(theirs := accuracy - lift.estimate, accuracy):
                share = "all or nearly all of the accuracy"
                return f"{control}, at {theirs:.1%}, reproduces {share}. {line}"
        return line

    def _judged(self, subject: str, controls: dict[str, str]) -> str:
        tested = (key for key in controls if key in self.verdicts)
        return "".join(f" {self.verdicts[k].sentence(subject, controls[k], '.1%')}" for k in tested)


@dataclass(frozen=True, repr=False)
class OperatorResults(Result):
    """The scores of a run's operators. `table` has a row for each target, predictor and test chain.

    Attributes:
      data: a fingerprint of the states and answers that they were trained on.
      notes: what could not be measured, and why.
      targets: those that could be measured.
    """

    stage = "operators"
    options: Options
    data: str
    notes: list[str]
    targets: dict[str, TargetResult]

    @classmethod
    def read_without_table(cls, folder: str | Path) -> Self:
        return typed(read_result(folder, cls.stage), cls)

    def headlines(self) -> list[str]:
        return [f"{name}: {each.on_the_fit()}" for name, each in self.targets.items()] + self.notes

    def to_frame(self) -> DataFrame:
        """Every score, with one row for each target and predictor."""
        import pandas as pd

        rows = [
            {"target": target, "predictor": name, **plain(score)}
            for target, each in self.targets.items()
            for name, score in each.scores.items()
        ]
        frame = pd.json_normalize(rows)
        return frame.set_index(["target", "predictor"]) if rows else frame
