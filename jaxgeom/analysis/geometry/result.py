"""What `analyze` finds: the geometry, the layers' profiles and the browser's paths."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxgeom.analysis.geometry.table import RESERVED, ChainMeasure, all_rows
from jaxgeom.errors import JaxgeomError
from jaxgeom.result import DataFrame, Result
from jaxgeom.statistics.halves import around
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import NO_VERDICT, Verdict
from jaxgeom.store.records import plain, typed, unsaved

# Share of its upper bound at which d95 says more about the sample size than about the model.
NEAR_BOUND = 0.5
_OF_ALL_CHAINS = {
    "d_mle": "Intrinsic dimension (d_mle)",
    "d95_global": "Global d95",
    "gl_ratio": "G/L ratio",
    "silhouette": "Best silhouette",
}
COUNTS = ("d95_global", "clusters")
"""The measures of the start states that are whole numbers."""


def recentred(name: str, value: float | None, saved: dict[str, Any], n: int) -> dict[str, Any]:
    """Today's interval of a saved value, from that of its half-samples, which 0.1.0 saved."""
    value = math.nan if value is None else value
    return plain(around(value, typed(saved, Interval), n, is_count=name in COUNTS))


def is_near_bound(d95: float, bound: float, width: int) -> bool:
    return bool(bound < width and d95 >= NEAR_BOUND * bound)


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
    """95%, over prompts. Its estimate is `value`."""

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if self.reason:
            return f"not measurable: {self.reason}"
        text = f"{self.value:.4g} (n={self.n:,})"
        if self.interval is None:
            return text
        return f"{text}; 95% interval [{self.interval.low:.3g}, {self.interval.high:.3g}]"


@dataclass(frozen=True)
class Control:
    """A result beside the value it would have if it meant nothing."""

    sentence: str
    verdict: Verdict = NO_VERDICT
    value: float = math.nan
    control: float = math.nan
    lead: str = ""
    """The sentence that is shown first, if the control reproduces nearly all of the value."""
    differs: bool | None = None
    """None when there was no test."""
    difference: Interval | None = None

    def __post_init__(self) -> None:
        verdict, fields = self.verdict, vars(self)
        fields["differs"] = verdict.found if verdict.tested else None
        fields["difference"] = verdict.effect or self.difference
        if verdict.outdated:
            fields["sentence"] = verdict.sentence("each measure", "its control")


@dataclass(frozen=True, repr=False)
class Geometry(Result):
    """The measures of a set of chains, with their intervals and controls.

    `print` gives all of it as text, a notebook shows its tables, and `plot()` draws its figures.
    Each of the paper's seven measures is a `Measure`, with `value`, `interval`, `n` and `excluded`.

    Attributes:
      clusters: the k with the best silhouette.
      phase: crystalline, liquid or lattice: a description, not a test.
      controls: each result beside the value that it would have if it meant nothing.
      prompts: the independent draws. The chains of one prompt, and exact copies, count once.
      more_measures: the other per-chain measures, the user's among them, by name.
      user_measures: the names of the user's.
      source: the name of the run or file.
      endpoints: each chain's first and last state about a common origin, for `compare`.
      endpoints_crc32: their checksum, if they are saved beside the result.

    Example:
      geometry = jaxgeom.Geometry.read("runs/demo")
      print(geometry.coherence.interval, geometry.measures["directness"].value)
    """

    stage = "geometry"

    d_mle: Measure
    d95_global: Measure
    d95_local: Measure
    gl_ratio: Measure
    alignment: Measure
    coherence: Measure
    silhouette: Measure
    alignment_sd: float
    clusters: int | None
    compactness: float
    phase: str | None
    controls: Mapping[str, Control]
    curves: Mapping[str, Mapping[str, list[float]]]
    chains: int
    prompts: int
    width: int
    notes: tuple[str, ...]
    options: Options
    more_measures: Mapping[str, Measure] = field(default_factory=dict)
    user_measures: tuple[str, ...] = ()
    source: str = "arrays"
    endpoints: tuple[np.ndarray, np.ndarray] = unsaved()
    endpoints_crc32: int | None = None

    @classmethod
    def upgraded(cls, saved: dict[str, Any]) -> dict[str, Any]:
        for name in _OF_ALL_CHAINS:
            if (old := saved[name]).pop("half_n", None):
                old["interval"] = recentred(name, old["value"], old["interval"], old["n"])
        return saved

    @property
    def measures(self) -> dict[str, Measure]:
        """Every measure by name: the paper's, the other per-chain ones, and the user's."""
        papers = {name: each for name, each in vars(self).items() if isinstance(each, Measure)}
        return papers | dict(self.more_measures)

    @property
    def rows(self) -> dict[str, ChainMeasure]:
        """The table's rows for those of `measures` that have a value for each chain."""
        return {k: row for k, row in all_rows(self.user_measures).items() if k in self.measures}

    @property
    def labels(self) -> list[str]:
        """The columns of the user's labels, apart from those that a run has too."""
        return [name for name in self.table if name not in {*RESERVED, *self.user_measures}]

    def title(self, name: str, *, summary: bool = True) -> str:
        if row := self.rows.get(name):
            return f"{row.title}, {row.summary}" if summary else row.title
        return _OF_ALL_CHAINS[name]

    def to_frame(self) -> DataFrame:
        """The values of each chain, as they are saved in results/geometry.parquet.

        Returns:
          One row per chain, in input order; NaN where a chain was left out of a measure.

        Example:
          geometry.to_frame().groupby("correct")["directness"].mean()
        """
        return self.table.copy()

    def headlines(self) -> list[str]:
        values = [f"{name} {each.value:.3g}" for name, each in self.measures.items()]
        leads = [control.lead for control in self.controls.values() if control.lead]
        return [f"{self.chains:,} chains on {self.prompts:,} prompts", ", ".join(values), *leads]

    def __str__(self) -> str:
        lines = [f"Geometry (chains: {self.chains:,}, prompts: {self.prompts:,})"]
        lines += self.headlines()[2:]
        for name, measure in self.measures.items():
            left_out = "".join(f"; {n:,} left out: {why}" for why, n in measure.excluded.items())
            lines.append(f"  {self.title(name):<28} {measure}{left_out}")
        lines.append(f"  {'Phase (descriptive)':<29}{self.phase or 'not measurable'}")
        return "\n".join([*lines, *(c.sentence for c in self.controls.values()), *self.notes])


@dataclass(frozen=True)
class LayerProfile:
    """One layer. Dimensions are of the chains' mean states, one chain per prompt."""

    layer: int
    d_mle: float
    d_mle_shuffled: float  # with each coordinate shuffled over the chains: no joint structure
    d95: float
    turning: Interval  # mean angle between successive steps of a chain, in radians
    turning_shuffled: Interval  # with the chain's states in random order
    move: Interval  # from the layer before, relative to the move from the first layer to the last
    turn: Interval  # likewise, the angle


@dataclass(frozen=True, repr=False)
class Layers(Result):
    """A profile of each captured layer. The table has each chain's Chain-of-Embedding scores."""

    stage = "layers"

    profiles: list[LayerProfile]
    prompts: int
    chains: int
    excluded: int  # non-finite chains
    per_token: bool

    def headlines(self) -> list[str]:
        return [f"{len(self.profiles)} layers of {self.chains:,} chains"]


@dataclass(frozen=True, repr=False)
class Paths(Result):
    """The chains in the browser.

    The table has a row for each, with the arrays `pc1`..`pc3` and `to_end` of h_0..h_T, and `step`
    and `turn` of v_0..v_{T-1}.
    """

    stage = "paths"

    chains: int
    without_path: int
    shown: int
    asked_for: list[str]
    variance_shares: np.ndarray

    def headlines(self) -> list[str]:
        return [f"{self.shown:,} of {self.chains:,} chains"]
