"""What `screen` returns."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxgeom.result import Result
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Verdict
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
    """

    candidate: Candidate
    tried: int
    when_chosen: float
    alone: Interval
    beyond: Verdict
    combined: Interval
    gain: Verdict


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
      print(found.candidate, found.beyond.effect, found.beyond.brief())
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
                f"{each.candidate}: {each.beyond.effect or each.alone:.2f}, {each.beyond.outcome}"
                for each in self.choices.values()
            ),
        ]
