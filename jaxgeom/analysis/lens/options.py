"""The options of the logit lens. Importing this loads nothing heavy."""

from dataclasses import dataclass
from pathlib import Path

from jaxgeom.analysis.forks.options import UNITS, StepUnit
from jaxgeom.errors import require


@dataclass(frozen=True)
class LensOptions:
    """What the lens reads.

    Attributes:
      unit: The steps whose mean states are read: line or sentence.
      model: Where the run's model is now, if it has moved. Any other model is refused.
    """

    unit: StepUnit = "line"
    model: str | Path | None = None

    def __post_init__(self) -> None:
        require(self.unit in UNITS, "unit", self.unit, f"give {' or '.join(UNITS)}")
