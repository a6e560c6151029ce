"""What the energy stage and the classifier find."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from jaxgeom.recipe import Recipe
from jaxgeom.result import Result
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import NO_VERDICT, Verdict


@dataclass(frozen=True)
class Setup:
    """Where the chains came from, and the `EnergyOptions` that were used. Vectors have few."""

    source: str = "arrays"
    model: str = ""
    revision: str = ""
    pooling: str = ""
    goal: str = "given"
    split: str = ""
    variant: str = "published"
    dtype: str = "float32"


@dataclass(frozen=True)
class TTest:
    """Student's t and Cohen's d of valid minus invalid; NaN if nothing varies within a class."""

    valid_mean: float
    invalid_mean: float
    t: float
    p: float
    cohens_d: float
    n: int


@dataclass(frozen=True)
class Classification:
    """Valid if the action changes by less than 0.5, on scikit-learn's 20% split with seed 42."""

    confusion: list[list[int]]
    """Rows are the truth and columns the prediction, invalid first."""
    report: dict[str, dict[str, float]]
    """The rows of scikit-learn's `classification_report`."""
    majority_rate: float

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / np.sum(self.confusion))


@dataclass(frozen=True)
class PaperProtocol:
    """Every chain is taken as independent."""

    t_tests: dict[str, TTest]
    correlations: dict[str, float]
    manova: dict[str, dict[str, dict[str, float]]] | None
    """By term, test and column. None if the means span under three PCs, or an effect is zero."""
    logistic_accuracy: float
    """On the three PCs, scored on the rows it was fitted to."""
    classification: Classification


@dataclass(frozen=True)
class PublishedValue:
    where: str
    quantity: str
    published: str
    """As printed, so that its last digit is known."""
    computed: int | float | None
    reproduced: bool
    """Within 1%, or within one unit of the last decimal; a count must be equal."""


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
    verdict: Verdict = NO_VERDICT

    def __post_init__(self) -> None:
        vars(self)["energy_gain"] = self.verdict.effect or self.energy_gain


@dataclass(frozen=True)
class SoundProtocol:
    """In every interval and test, a question is one draw."""

    majority_rate: float
    auroc: dict[str, Interval]
    """Of each measure, with higher taken as valid; for the energies, of −H."""
    cross_validation: CrossValidation | None
    """None unless each class occurs in five or more questions."""
    first_choice: dict[str, Interval]
    """Among questions with chains of both kinds: how often the best-scored chain is valid."""
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """On −H against "chance" and against "relevance", and on its "first_choice"."""


@dataclass(frozen=True)
class Conservation:
    """A quantity's mean change from first step to last, beside that to another chain's last."""

    within: float
    across: float
    difference: Interval
    verdict: Verdict = NO_VERDICT
    """The quantities are one family."""


@dataclass(frozen=True, repr=False)
class EnergyResult(Result):
    """The Hamiltonian analysis. `result["curvature"]` is a measure of every chain, in input order.

    Attributes:
      means: over the chains that have an energy, as all statistics here are. Each counts those
        that lack its measure as `excluded`.
      table: one row per chain. Its `status` says why a chain has no energy.
      paper, sound: the two protocols; None without two valid and two invalid chains.
      published: the paper's values beside ours, if they were asked for.
      as_published: whether those come from the paper's chains and encoder.
    """

    stage = "energy"
    options: Setup
    counts: dict[str, int]
    means: dict[str, Interval]
    variance_shares: list[float]
    conservation: dict[str, Conservation]
    paper: PaperProtocol | None
    sound: SoundProtocol | None
    published: list[PublishedValue] = field(default_factory=list)
    as_published: bool = False

    def __post_init__(self) -> None:
        """What was tested has one interval, that of its verdict."""
        if sound := self.sound:
            for key, scores, name in (
                ("chance", sound.auroc, self.energy_column),
                ("first_choice", sound.first_choice, "energy"),
            ):
                scores[name] = sound.verdicts.get(key, NO_VERDICT).effect or scores[name]

    @classmethod
    def upgraded(cls, saved: dict[str, Any]) -> dict[str, Any]:
        if saved["paper"]:
            saved["paper"]["classification"]["report"].pop("accuracy", None)
        return saved

    @property
    def summary(self) -> Self:
        """The statistics, which are this result's own fields."""
        return self

    @property
    def energy_column(self) -> str:
        """That of the chosen variant, which is also the column "energy"."""
        return f"energy_{self.options.variant}"

    def __getitem__(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()

    def headlines(self) -> list[str]:
        lines = [", ".join(f"{name} {count}" for name, count in self.counts.items() if count)]
        lines.append(f"mean H ({self.options.variant}): {self.means[self.energy_column]:.4g}")
        if self.sound:
            lines.append(f"AUROC of -H: {self.sound.auroc[self.energy_column]:.3f}")
            lines.append(f"AUROC of plain relevance: {self.sound.auroc['relevance']:.3f}")
        return lines


@dataclass(frozen=True, kw_only=True)
class FineTuning(Recipe):
    """A recipe, with the chains and the encoder that it was applied to."""

    source: str
    model: str
    revision: str
    seed: int
    split: str


@dataclass(frozen=True, repr=False)
class ClassifierResult(Result):
    """Scores on the test questions. `table` has each test chain's label and scores.

    Attributes:
      auroc: of the "classifier", and of the untuned encoder's "relevance" and "energy" (−H).
      verdict: on `gain_over_relevance`.
    """

    stage = "classifier"
    auroc: dict[str, Interval]
    gain_over_relevance: Interval
    accuracy: float
    majority_rate: float
    train_loss: list[float]
    validation_loss: list[float]
    best_epoch: int
    counts: dict[str, int]
    options: FineTuning
    verdict: Verdict = NO_VERDICT

    def headlines(self) -> list[str]:
        scores = (f"AUROC of {name}: {score:.3f}" for name, score in self.auroc.items())
        return [f"{self.counts['test']:,} test chains", *scores]
