"""The options of forking. Importing this loads nothing heavy."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from jaxgeom.errors import require, require_positive

StepUnit = Literal["line", "sentence"]
UNITS = get_args(StepUnit)
SAMPLING_TEMPERATURE = 0.7  # for a run that was decoded greedily


@dataclass(frozen=True)
class ForkOptions:
    """Where chains are forked, and what is decoded there.

    Attributes:
      unit: The steps after which a chain is forked: line or sentence.
      samples: Also continue the chain this many times from each fork.
      resampled_chains: Continue only the first so many chains; answers are forced in all.
      temperature: Of those continuations. By default the run's own, or 0.7 if that is 0.
      limit: Fork only the first so many chains.
      delimiter: The text that forces an answer, in place of the run's own.
      answer_tokens: The longest forced reply, in place of the task's own limit.
    """

    unit: StepUnit = "line"
    samples: int = 0
    resampled_chains: int | None = None
    temperature: float | None = None
    limit: int | None = None
    delimiter: str | None = None
    answer_tokens: int | None = None

    def __post_init__(self) -> None:
        require(self.unit in UNITS, "unit", self.unit, f"give {' or '.join(UNITS)}")
        require(self.samples >= 0, "samples", self.samples, "give a count such as 8")
        require_positive(self, "resampled_chains", "limit", "answer_tokens")
        heat = self.temperature
        require(heat is None or 0 < heat < math.inf, "temperature", heat, "give more than 0")
        for name in ("resampled_chains", "temperature"):
            given = getattr(self, name)
            require(given is None or self.samples > 0, name, given, "ask for samples too")
