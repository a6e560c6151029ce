"""The result of the lens stage."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxgeom.result import Result
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Verdict


class Paired(NamedTuple):
    """A mean for each chain's own answer, and for the answers of the other prompts' chains."""

    own: Interval
    others: Interval


class Profile(NamedTuple):
    """The same by layer, without intervals."""

    own: np.ndarray
    others: np.ndarray


@dataclass(frozen=True, repr=False)
class Lens(Result):
    """Where a chain's answer leads under the logit lens. `table` has a row for each chain.

    An answer stands for its first token, and leads where it has the highest logit of the rivals.

    Attributes:
      unit: of a step.
      layers: those that were read; the last is the final state.
      rivals: how many first tokens the run's answers and golds have.
      chains, excluded: how many were read, and how many had no answer or no finite states.
      leads: the share of layers in which the answer leads, at the "start" and over the "steps"
        before it is stated.
      verdicts: on each of those, against other chains' answers.
      first_lead: the share of the chain that is written before it first leads in any layer.
      profiles: by layer, how often it leads at the "start", over the "steps" and at the "last"
        of them; and how often it is the likeliest of all tokens where it is "written".
      written: how many chains have layers at the token that writes their answer.
      answer_layer: in those, the median layer from which on it is the likeliest of all tokens.
      pooled: whether the inner layers were pooled over whole chains, and so read at h_0 alone.

    Example:
      lens = jaxgeom.Lens.read("runs/deep")
      print(lens.leads["start"], lens.table[["id", "first_step", "first_layer"]])
    """

    stage = "lens"
    unit: str
    layers: list[int]
    rivals: int
    chains: int
    excluded: int
    leads: dict[str, Paired]
    verdicts: dict[str, Verdict]
    first_lead: Paired
    profiles: dict[str, Profile]
    written: int
    answer_layer: float
    pooled: bool = False

    def cases(self, where: str) -> str:
        """What a share of `leads` is a share of."""
        return (
            "cases" if len(self.layers) == 1 or (self.pooled and where != "start") else "the layers"
        )

    def headlines(self) -> list[str]:
        return [
            f"{self.chains:,} chains at {len(self.layers)} layer(s), by {self.unit}",
            *(
                f"{where}: the answer leads in {own.estimate:.0%} of {self.cases(where)}, and "
                f"another chain's in {others.estimate:.0%}"
                for where, (own, others) in self.leads.items()
                if others.n
            ),
        ]
