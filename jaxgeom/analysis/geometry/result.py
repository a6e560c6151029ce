"""What `measure_geometry` returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jaxgeom.errors import JaxgeomError
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Verdict

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

TITLES = {
    "d_mle": "Intrinsic dimension (d_mle)",
    "d95_global": "Global d95",
    "d95_local": "Local d95, median",
    "gl_ratio": "G/L ratio",
    "alignment": "Alignment, mean",
    "coherence": "Coherence, mean",
    "silhouette": "Best silhouette",
}


@dataclass(frozen=True)
class Options:
    controls: bool = True
    k: int = 10
    variance: float = 0.95
    seed: int = 0
    components: int = 50
    most_clusters: int = 10
    half_samples: int = 20
    gaussian_clouds: int = 20  # the fewest that can give a p-value under 0.05
    fewest_local_states: int = 10

    def __post_init__(self) -> None:
        if self.k < 2 or not 0 < self.variance < 1 or self.seed < 0:
            raise JaxgeomError(
                "k must be at least 2, variance between 0 and 1 and seed not negative, "
                f"but they are {self.k}, {self.variance} and {self.seed}."
            )


@dataclass(frozen=True)
class Measure:
    """One number, or NaN and the reason it is not measurable."""

    value: float
    n: int
    """Chains, or distinct start states, behind the value."""
    excluded: Mapping[str, int] = field(default_factory=dict)
    """The chains left out, by cause."""
    reason: str | None = None
    interval: Interval | None = None
    """95%, over prompts. If `half_n` is set, it is for the estimate from that many."""
    half_n: int | None = None

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if self.reason:
            return f"not measurable: {self.reason}"
        text = f"{self.value:.4g} (n={self.n:,})"
        if self.interval is None:
            return text
        if self.half_n:
            return f"{text}; {self.interval} at n={self.half_n:,}"
        return f"{text}; 95% interval [{self.interval.low:.3g}, {self.interval.high:.3g}]"


@dataclass(frozen=True)
class Control:
    """A result beside the value it would have if it meant nothing."""

    sentence: str
    verdict: Verdict
    value: float = math.nan
    control: float = math.nan
    lead: str = ""
    """The sentence that is shown first, if the control reproduces nearly all of the value."""
    differs: bool | None = field(init=False)
    """None when there was no test."""
    difference: Interval | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "differs", self.verdict.found if self.verdict.tested else None)
        object.__setattr__(self, "difference", self.verdict.effect)


@dataclass(frozen=True, repr=False)
class Geometry:
    """The paper's measures, their controls, and `per_chain` values in input order."""

    d_mle: Measure
    d95_global: Measure
    d95_local: Measure
    gl_ratio: Measure
    alignment: Measure
    coherence: Measure
    silhouette: Measure
    alignment_sd: float
    clusters: int | None
    """The k with the best silhouette."""
    compactness: float
    phase: str | None
    """Crystalline, liquid or lattice: a description, not a test."""
    controls: Mapping[str, Control]
    curves: Mapping[str, Mapping[str, list[float]]]
    chains: int
    prompts: int
    """Independent draws: the chains of one prompt, and exact copies, count once."""
    width: int
    notes: tuple[str, ...]
    options: Options
    per_chain: Mapping[str, Any]
    endpoints: "tuple[np.ndarray, np.ndarray]"
    """Each chain's first and last state about a common origin, from which `compare` resamples."""

    def summary(self) -> dict[str, Any]:
        """Everything but the per-chain values: the content of results/geometry.json."""
        return {k: x for k, x in vars(self).items() if k not in ("per_chain", "endpoints")}

    def to_frame(self) -> "pd.DataFrame":
        """One row per chain; NaN where a chain was left out of a measure."""
        import pandas as pd

        return pd.DataFrame(self.per_chain)

    def __repr__(self) -> str:
        lines = [f"Geometry (chains: {self.chains:,}, prompts: {self.prompts:,})"]
        lines += [control.lead for control in self.controls.values() if control.lead]
        for name, title in TITLES.items():
            measure = getattr(self, name)
            left_out = "".join(f"; {n:,} left out: {why}" for why, n in measure.excluded.items())
            lines.append(f"  {title:<29}{measure}{left_out}")
        lines.append(f"  {'Phase (descriptive)':<29}{self.phase or 'not measurable'}")
        return "\n".join([*lines, *(c.sentence for c in self.controls.values()), *self.notes])
