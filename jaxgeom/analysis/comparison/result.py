"""What `compare` returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd

TITLES = {
    "d_mle": "d_mle",
    "d95_global": "Global d95",
    "d95_local": "Local d95",
    "gl_ratio": "G/L ratio",
    "alignment": "Alignment",
    "coherence": "Coherence",
    "silhouette": "Silhouette",
    "clusters": "Best k",
    "alignment_finished": "Alignment, both finished",
    "alignment_cut": "Alignment, both cut off",
    "alignment_no_loop": "Alignment, neither loops",
    "coherence_no_loop": "Coherence, neither loops",
    "d95_local_equal_length": "Local d95 at equal length",
}


@dataclass(frozen=True)
class Condition:
    """One model on one task. Its stages' results are in their JSON form."""

    name: str
    model: str
    task: str
    path: str | None
    """Of its folder, from the study's."""
    chains: int
    cut_share: float | None
    median_states: float
    accuracy: Interval | None
    geometry: Mapping[str, Any] = field(repr=False)
    at_common_n: Mapping[str, float] = field(default_factory=dict)
    """The start-state measures on as many prompts as every condition has."""
    common_intervals: Mapping[str, Interval] = field(default_factory=dict)
    """Their intervals, each with its own estimate at half as many."""
    loop_share: float | None = None
    """Of the chains: those stuck in a repetition loop."""
    domain: str | None = None
    """The paper's domain that the task belongs to."""
    planned: int | None = None
    max_new_tokens: int | None = None
    decoding: str | None = None
    forced_share: float | None = None
    """Of the graded chains: those that gave no answer until the delimiter was appended."""
    unanswered_share: float | None = None
    """And those from which none could be read even then, which count as wrong."""
    correctness: Mapping[str, Any] | None = field(default=None, repr=False)
    operators: Mapping[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Difference:
    """One measure in two conditions at equal n. `value` is `second` − `first`."""

    first: float = math.nan
    second: float = math.nan
    value: float = math.nan
    n: int = 0
    """Chains, or distinct start states, on each side."""
    interval: Interval | None = None
    """95%, over prompts. If `half_n` is set, it and its estimate are for that many."""
    half_n: int | None = None
    percent: Interval | None = None
    """The same as a percentage of `first`, for dimensions."""
    effect_size: float | None = None
    """`value` over the pooled standard deviation of the chains, for per-chain measures."""
    verdict: Verdict | None = None
    differs: bool | None = None
    """Whether the verdict found a difference; None without a test. False is no proof of none."""
    marks: str = ""
    """Those of the flags that bear on this number."""
    title: str = ""
    sentence: str = ""


@dataclass(frozen=True)
class Flag:
    """Something else that differs between two conditions, and the measures that it can move."""

    mark: str
    sentence: str
    measures: tuple[str, ...]


@dataclass(frozen=True)
class Pair:
    """Two conditions, by their places in `Study.conditions`."""

    first: int
    second: int
    kind: str
    """Two models on one task are "scale", two tasks of one model "domain", others "other"."""
    n: int
    """Prompts on each side."""
    shared: int
    """How many of them are paired with the same problem."""
    flags: list[Flag]
    differences: dict[str, Difference]
    controls: dict[str, Difference]


@dataclass(frozen=True)
class RankCorrelation:
    spearman: float
    p: float
    """Two-sided, from moving the gains among whole tasks and whole models."""
    p_corrected: float
    """The same, allowing for the number of measures."""
    verdict: Verdict


@dataclass(frozen=True)
class Learnability:
    """Operator gain against geometry, over the `conditions` that have both."""

    target: str
    conditions: list[int]
    correlations: dict[str, RankCorrelation]
    sentences: list[str]


@dataclass(frozen=True, repr=False)
class Study:
    """`study.pairs[0].differences["alignment"]` is the first two conditions' difference."""

    options: Mapping[str, Any]
    models: list[str]
    tasks: list[str]
    common_n: int
    notes: list[str]
    conditions: list[Condition]
    pairs: list[Pair]
    learnability: Learnability

    def to_frame(self) -> "pd.DataFrame":
        """One row per pair and measure. `estimate`, `low` and `high` are at `half_n`, if any."""
        import pandas as pd

        rows = [
            {
                "first_condition": self.conditions[pair.first].name,
                "second_condition": self.conditions[pair.second].name,
                "kind": pair.kind,
                "measure": name,
                **{key: getattr(found, key) for key in ("first", "second", "value", "n")},
                **{key: getattr(found.interval, key, None) for key in ("estimate", "low", "high")},
                **{
                    key: getattr(found, key)
                    for key in ("half_n", "effect_size", "differs", "marks")
                },
                **{key: getattr(found.verdict, key, None) for key in ("outcome", "p", "ruled_out")},
            }
            for pair in self.pairs
            for name, found in (pair.differences | pair.controls).items()
        ]
        return pd.DataFrame(rows)

    def __repr__(self) -> str:
        lines = [f"Study (conditions: {len(self.conditions)}, pairs: {len(self.pairs)})"]
        for pair in self.pairs:
            first, second = (self.conditions[place].name for place in (pair.first, pair.second))
            lines.append(f"{first} → {second}, {pair.n:,} prompts each")
            for found in (pair.differences | pair.controls).values():
                lines.append(f"  {found.sentence}" + (f" [{found.marks}]" if found.marks else ""))
            lines += [f"  [{flag.mark}] {flag.sentence}" for flag in pair.flags]
        return "\n".join([*lines, *self.learnability.sentences, *self.notes])
