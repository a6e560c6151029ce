"""What `drift` finds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from jaxgeom.result import Result
from jaxgeom.statistics.intervals import Interval


@dataclass(frozen=True)
class Shift:
    """One measure of the sampled chains, with the exact weights and with the run's.

    Attributes:
      moved: the run's value less the exact one. A per-chain measure has a paired 95% interval.
      of_run: the measure on the whole run, with its 95% interval; None if it has none.
    """

    title: str
    exact: float
    moved: Interval
    of_run: Interval | None

    @property
    def margin(self) -> float:
        """Half the width of the run's interval."""
        return (self.of_run.high - self.of_run.low) / 2 if self.of_run else math.nan

    @property
    def share(self) -> float:
        """The size of the move, in margins."""
        size = abs(self.moved.estimate)
        if self.margin == 0:
            return math.inf if size else 0.0
        return size / self.margin


@dataclass(frozen=True, repr=False)
class Drift(Result):
    """How far a run's states and measures lie from those that the exact weights give its texts.

    It describes, and tests nothing: in pairs, even a move too small to matter would be found.
    Its `table` has each sampled chain's `state_error`, and its measures as NAME and NAME_exact.

    Attributes:
      quantize, dtype: the run's. The exact weights are read in the same `dtype`.
      chains: how many were replayed, each of another prompt.
      of_chains: how many the run has.
      state_error: the mean over chains of the mean |h − exact h| / |exact h|.
      shifts: by the measure's name.

    Example:
      drift = jaxgeom.Drift.read("runs/int8")
      print(drift.state_error, drift.shifts["coherence"].moved)
    """

    stage = "drift"

    quantize: str | None
    dtype: str
    chains: int
    of_chains: int
    state_error: Interval
    shifts: Mapping[str, Shift]

    @property
    def by_share(self) -> list[Shift]:
        """Those whose measure has an interval in the run, the furthest moved first."""
        judged = [shift for shift in self.shifts.values() if not math.isnan(shift.share)]
        return sorted(judged, key=lambda shift: -shift.share)

    def headlines(self) -> list[str]:
        return [
            f"{self.quantize or self.dtype} against exact weights, on {self.chains:,} chains",
            f"states moved by {self.state_error:.2%}",
            *(f"{each.title} moved by {each.moved:+.2g}" for each in self.by_share[:3]),
        ]
