"""What `screen` returns."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxgeom.result import Result
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import NO_VERDICT, Verdict
from jaxgeom.store.view import Unit, View

KINDS = {"geometry": "Geometry", "energy": "Energy", "probe": "Linear probe"}


class Candidate(NamedTuple):
    """One score for each chain. `layer` is None for the final states."""

    kind: str
    layer: int | None
    unit: Unit
    measure: str
    title: str

    def __str__(self) -> str:
        return f"{self.title} ({View(self.layer, self.unit)})"


@dataclass(frozen=True)
class Choice:
    """The candidate of one kind that did best on the first half, and its test on the second.

    An AUROC is the share of pairs, of a right and a wrong reply to one prompt, in which the right
    one scores higher. Verdicts allow for the number of kinds.

    Attributes:
      tried: the number of candidates that it was chosen from.
      when_chosen: its AUROC on the first half, with the controls held fixed. Choosing flatters it.
      alone: its AUROC on the second half, with nothing held fixed.
      beyond: the same with the controls held fixed, against 0.5.
      combined: the AUROC of it and the controls together, as fitted on the first half.
      gain: that minus the AUROC of the controls alone.
      beyond_form: `beyond`, with the form of a reply's last line held fixed too. A score that
        only reads whether the answer is well formed passes `beyond`, and fails here.
    """

    candidate: Candidate
    tried: int
    when_chosen: float
    alone: Interval
    beyond: Verdict
    combined: Interval
    gain: Verdict
    beyond_form: Verdict = NO_VERDICT

    @property
    def verdict(self) -> Verdict:
        """The one to go by: what `beyond` finds must also be found in `beyond_form`."""
        return self.beyond_form if self.beyond.found else self.beyond

    @property
    def reads_the_form(self) -> bool:
        """Whether it is found only until the form is held fixed, which takes most of its lead."""
        before, after = self.beyond.effect, self.beyond_form.effect
        if not (self.beyond.found and before and after) or self.beyond_form.found:
            return False
        return (after.estimate - 0.5) / (before.estimate - 0.5) < 0.5


@dataclass(frozen=True, repr=False)
class Screening(Result):
    """Whether any measure, layer or unit tells right from wrong replies to the same prompt.

    Its `table` has a row for every candidate, with its AUROC on each half.

    Attributes:
      graded: the run's chains that have a grade.
      prompts: in the first and the second half. Only those with both grades count.
      chains: of those prompts.
      controls: the AUROC on the second half of each thing that is held fixed.
      baseline: that of all of them together.
      choices: by kind: "geometry", "energy" and "probe".

    Example:
      found = jaxgeom.Screening.read("runs/marked").choices["geometry"]
      print(found.candidate, found.verdict.effect, found.verdict.brief())
    """

    stage = "screening"

    graded: int
    prompts: tuple[int, int]
    chains: int
    controls: dict[str, Interval]
    baseline: Interval
    choices: dict[str, Choice]

    def headlines(self) -> list[str]:
        first, second = self.prompts
        return [
            f"chosen on {first:,} prompts and tested on {second:,}, where the controls alone have "
            f"an AUROC of {self.baseline:.2f}",
            *(
                f"{each.candidate}: {each.verdict.effect or each.alone:.2f}, {each.verdict.outcome}"
                for each in self.choices.values()
            ),
        ]
