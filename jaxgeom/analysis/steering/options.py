"""The options of steering. Importing this loads nothing heavy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jaxgeom.errors import JaxgeomError, option, require, require_positive


@dataclass(frozen=True)
class SteerOptions:
    """Which direction is added, where, and to which prompts.

    Attributes:
      layer: The layer whose states give the direction, and to which it is added.
      by: The column whose two groups of chains give the direction: correct, length or a label.
      group: The value to steer towards, against all others. By default the second of two values,
        or the numbers above the median.
      strengths: The multiples of the direction that are added.
      positions: Add it to the "generated" tokens, or to "all", the prompt's too.
      random: How many random directions it is compared with. A verdict needs 20.
      limit: Steer at most this many prompts.
      max_new_tokens: The longest steered chain; by default, as in the run.
      execute_code: Grade code by running it, with your rights and no sandbox.
      seed: Seeds the choice of prompts and the random directions.
    """

    layer: int
    by: str | None = None
    group: str | None = None
    strengths: Sequence[float] = (-2.0, -1.0, 1.0, 2.0)
    positions: str = "generated"
    random: int = 20
    limit: int = 64
    max_new_tokens: int | None = None
    execute_code: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(self, "limit", "max_new_tokens")
        require(self.random >= 2, "random", self.random, "give at least 2, or 20 for a verdict")
        require(self.seed >= 0, "seed", self.seed, "give 0 or more")
        where = self.positions
        require(where in ("generated", "all"), "positions", where, "choose generated or all")
        if self.group is not None and self.by is None:
            raise JaxgeomError(f"{option('group')} is a value of a column; add {option('by')}.")
        object.__setattr__(self, "strengths", _strengths(self.strengths))


def _strengths(given: Sequence[float] | float | str) -> tuple[float, ...]:
    """In order, and without 0, which is always decoded."""
    listed = [given] if isinstance(given, int | float) else given
    try:
        values = set(map(float, listed.split(",") if isinstance(listed, str) else listed)) - {0}
    except (TypeError, ValueError):
        values = set()
    usable = values and all(map(math.isfinite, values))
    require(usable, "strengths", given, "give finite numbers other than 0, such as -2,-1,1,2")
    return tuple(sorted(values))
