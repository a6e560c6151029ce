"""What steering finds."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import jaxgeom
from jaxgeom.analysis.geometry.table import MEASURES
from jaxgeom.analysis.steering.options import SteerOptions
from jaxgeom.result import Result
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.store.run import About

if TYPE_CHECKING:
    from jaxgeom_models.edits import Edit


class Shown(NamedTuple):
    title: str
    spec: str


GEOMETRY = ("coherence", "directness", "mean_step_length")
TESTED = {
    "correct": Shown("Accuracy", ".1%"),
    "length": Shown("Length", ".1f"),
    **{name: Shown(MEASURES[name].title, MEASURES[name].spec) for name in GEOMETRY},
}
"""The columns on which the direction is tested."""
COLUMNS = TESTED | {"fluency": Shown("Fluency", ".2f"), "looping": Shown("Loops", ".0%")}
"""With those that show what steering costs."""


@dataclass(frozen=True)
class Direction:
    """The vector that is added at strength 1.

    Attributes:
      name: what it is, as in mid-sentence.
      chains: how many chains of each group it was found on; empty for a given vector.
      state_norm: the median norm of those chains' mean states, to set its own norm against.
      groups: on the distance between their means, as a multiple of that between shuffled groups.
    """

    name: str
    vector: np.ndarray
    chains: dict[str, int]
    state_norm: float | None = None
    groups: Verdict | None = None


def added(vector: np.ndarray, options: SteerOptions) -> "list[Edit]":
    everywhere = options.positions == "all"
    return [jaxgeom.edits.Add(options.layer, vector, None if everywhere else "generated")]


@dataclass(frozen=True)
class Change:
    """A measure's mean change from the plain chains of the same prompts, at one strength.

    Attributes:
      steered: under the direction.
      random: under each random direction.
    """

    strength: float
    steered: Interval
    random: list[float]


@dataclass(frozen=True)
class Effect:
    """What steering does to one measure.

    Attributes:
      plain: its mean without steering.
      changes: at each strength.
      slope: its change for each unit of strength, by least squares.
      random_slopes: the same for each random direction.
    """

    plain: float
    changes: list[Change]
    slope: float
    random_slopes: list[float]


@dataclass(frozen=True, repr=False)
class Steering(Result):
    """A sweep of one direction. `table` has every chain with its text and measures.

    There, `direction` is 0 for the one under test and counts the random ones from 1, and the plain
    chains have `strength` 0.

    Attributes:
      prompts: how many were steered. None of them had a part in a direction found with `by`.
      effects: on "correct", "length", the geometry, "fluency" and "looping".
      verdicts: on each slope against those of the random directions. They share one 5% level.
    """

    stage = "steering"
    about: About
    options: SteerOptions
    direction: Direction
    prompts: int
    effects: dict[str, Effect]
    verdicts: dict[str, Verdict]

    def edits(self, strength: float = 1.0) -> "list[Edit]":
        """The direction as edits.

        Args:
          strength: the multiple of it to add.

        Returns:
          A list for `collect` or a `Request`.

        Example:
          jaxgeom.collect(model, "runs/pushed", data="prompts.csv", edits=result.edits(2))
        """
        return added(strength * self.direction.vector, self.options)

    def headlines(self) -> list[str]:
        opening = f"{self.direction.name} at layer {self.options.layer}, {self.prompts:,} prompts"
        return [opening] + [
            f"{title} against random directions: {self.verdicts[name].brief(spec)}"
            for name, (title, spec) in TESTED.items()
        ]
