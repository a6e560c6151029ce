"""Answers that were predicted without their chains, and how they are shown."""

from dataclasses import dataclass

from jaxgeom.report.blocks import PALETTE, Plot, Text, new_figure
from jaxgeom.report.dots import draw_dots
from jaxgeom.report.section import Figures, Section
from jaxgeom.result import DataFrame
from jaxgeom.statistics.intervals import Interval


@dataclass(frozen=True)
class Answer:
    """A probe gives an answer's first token, so that is what is compared and graded."""

    id: str
    answer: str
    token: int
    fitted_on: bool  # the operator saw this prompt, so it counts in no score
    correct: bool | None
    chain_answer: str | None = None
    chain_correct: bool | None = None
    agrees: bool | None = None
    chain_grade: bool | None = None  # the task's own grade of the chain's whole answer


@dataclass(frozen=True, repr=False)
class Predictions:
    """Answers in input order. Scores and seconds are over the prompts new to the operator.

    Attributes:
      majority_accuracy, majority_agreement: of always giving the commonest training answer.
      seconds, chain_seconds: with `compare`, of a second pass, which compiles nothing.
    """

    operator: str
    answers: list[Answer]
    seconds: float
    accuracy: Interval
    majority_accuracy: Interval
    chain_seconds: float | None = None
    chain_accuracy: Interval | None = None
    agreement: Interval | None = None
    majority_agreement: Interval | None = None
    chain_grade: Interval | None = None

    @property
    def speed_up(self) -> float | None:
        return None if self.chain_seconds is None else self.chain_seconds / self.seconds

    def to_frame(self) -> DataFrame:
        """One row per answer."""
        import pandas as pd

        return pd.DataFrame(self.answers)

    def scores(self) -> dict[str, Interval]:
        """Those that could be measured, by their titles."""
        scores = {
            "First-token accuracy": self.accuracy,
            "  of the majority answer": self.majority_accuracy,
            "  of the full chain": self.chain_accuracy,
            "First-token agreement with the full chain": self.agreement,
            "  of the majority answer with it": self.majority_agreement,
            "Whole-answer accuracy of the full chain": self.chain_grade,
        }
        return {name: score for name, score in scores.items() if score and score.n}

    def plot(self) -> Figures:
        """The scores with their intervals, as a list of matplotlib figures."""
        return _SECTION.figures(self)

    def __repr__(self) -> str:
        seen = sum(answer.fitted_on for answer in self.answers)
        new = len(self.answers) - seen
        lines = [f"{self.operator}: {new:,} new prompts in {self.seconds:.3g} s"]
        if seen:
            lines.append(f"{seen:,} more were answered but not scored: it was fitted on them")
        lines += [f"{name}: {score:.1%}" for name, score in self.scores().items()]
        if self.speed_up:
            lines.append(f"Full chains: {self.chain_seconds:.3g} s; speed-up {self.speed_up:.2f}x")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return _SECTION.html(self)


def _plots(predictions: Predictions) -> list[Plot]:
    figure = new_figure(7.0, 2.4)
    rows = [(name, score, PALETTE[0]) for name, score in predictions.scores().items()]
    draw_dots(figure.add_subplot(xlabel="%"), rows, predictions.majority_accuracy.estimate, 100)
    caption = "Scores on new prompts, with 95% intervals. The dashed line is the majority answer's."
    return [Plot("scores", caption, figure)] if rows else []


_SECTION = Section(Predictions, "Answers", lambda x: [*map(Text, repr(x).splitlines())], _plots)
