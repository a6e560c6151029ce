"""How a stage runs a stored run's model again. Importing this loads nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ModelOptions:
    """All else is as the run had it.

    Attributes:
      model: Where the run's model is now, if it has moved. Any other model is refused.
      dtype: Of the weights and the cache: float32 or bfloat16; by default, as in the run.
      mesh: The devices' layout, such as 1x8; by default, the one that holds most chains.
      batch_size: Decode at most this many chains at once; by default, as many as fit.
      device_memory: The most GB to use of each device, a CPU included.
    """

    model: str | Path | None = None
    dtype: str | None = None
    mesh: str | None = None
    batch_size: int | None = None
    device_memory: float | None = None

    def given(self) -> dict[str, Any]:
        """For `Setup.of`."""
        return {name: value for name, value in vars(self).items() if value is not None}
