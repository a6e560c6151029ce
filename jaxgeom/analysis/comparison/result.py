"""What `compare` returns."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jaxgeom.analysis.correctness import Correctness
from jaxgeom.analysis.geometry.result import Geometry, recentred
from jaxgeom.analysis.operators.result import ProbeScore
from jaxgeom.result import DataFrame, Result
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import NO_VERDICT, Verdict

TITLES = {
    "d_mle": "d_mle",
    "d95_global": "Global d95",
    "d95_local": "Local d95",
    "gl_ratio": "G/L ratio",
    "alignment": "Alignment",
    "coherence": "Coherence",
    "silhouette": "Silhouette",
    "clusters": "Best k",
    "compactness": "Compactness",
}
"""The paper's measures, which come first."""
FLAGS = {
    "P": "the prompts differ",
    "U": "a run is unfinished",
    "T": "the token limits differ",
    "C": "the shares of cut-off chains differ",
    "R": "the shares of chains in a repetition loop differ",
    "L": "the chains differ in length",
    "D": "the decoding differs",
    "W": "the widths differ",
    "Q": "the precisions differ",
    "S": "other settings differ",
}
LEARNABILITY_MEASURES = ("compactness", "alignment", "silhouette", "d_mle", "gl_ratio", "coherence")
_OUTDATED = (
    "This study is from a version whose tests gave too many false alarms. Its numbers stand; for "
    "verdicts, run `jaxgeom compare` again."
)


@dataclass(frozen=True)
class OperatorSummary:
    """A condition's test scores on one target. Every choice rests on validation rows."""

    train: int
    predictor: str
    """That of least validation error, ridge included. `gain` is its own, over the mean."""
    gain: Interval
    operator: str
    """The best of those that were asked for. The rest is about it."""
    cosine: Interval
    mean_cosine: Interval
    probes: dict[str, ProbeScore]
    sentences: list[str]
    verdicts: dict[str, Verdict] = field(default_factory=dict)


@dataclass(frozen=True)
class Condition:
    """One model on one task, with its own results."""

    name: str
    model: str
    task: str
    path: str | None
    """Of its folder, from the study's."""
    chains: int
    cut_share: float | None
    median_states: float
    accuracy: Interval | None
    geometry: Geometry = field(repr=False)
    at_common_n: Mapping[str, float] = field(default_factory=dict)
    """The start-state measures on as many prompts as every condition has."""
    common_intervals: Mapping[str, Interval] = field(default_factory=dict)
    """Their 95% intervals."""
    loop_share: float | None = None
    """Of the chains: those stuck in a repetition loop."""
    domain: str | None = None
    """The paper's domain that the task belongs to."""
    planned: int | None = None
    max_new_tokens: int | None = None
    decoding: str | None = None
    precision: str | None = None
    settings: Mapping[str, str] | None = None
    """Those of its run that move the states and have no flag of their own, as JSON."""
    forced_share: float | None = None
    """Of the graded chains: those that gave no answer until the delimiter was appended."""
    unanswered_share: float | None = None
    """And those from which none could be read even then, which count as wrong."""
    correctness: Correctness | None = field(default=None, repr=False)
    operators: Mapping[str, OperatorSummary] | None = field(default=None, repr=False)
    """By target."""

    @property
    def learnt(self) -> OperatorSummary | None:
        """How well the last state is predicted."""
        return (self.operators or {}).get(Learnability.target)

    def level(self, name: str) -> float:
        """A measure's value; for one of the start states, at the study's common n."""
        if name in self.at_common_n:
            return self.at_common_n[name]
        return self.geometry.measures[name].value

    def interval(self, name: str) -> Interval | None:
        """That of its `level`."""
        if name in self.at_common_n:
            return self.common_intervals.get(name)
        return self.geometry.measures[name].interval

    def _with_own_measures(self, common_n: int) -> "Condition":
        """Where the common n is all that it has, its geometry has these numbers already."""
        own = {
            name: each.interval
            for name, each in self.geometry.measures.items()
            if name in self.at_common_n and each.interval and each.n == common_n
        }
        levels = {**self.at_common_n, **{name: each.estimate for name, each in own.items()}}
        return replace(self, at_common_n=levels, common_intervals={**self.common_intervals, **own})


@dataclass(frozen=True)
class Difference:
    """One measure in two conditions at equal n. `value` is `second` − `first`."""

    first: float = math.nan
    second: float = math.nan
    value: float = math.nan
    n: int = 0
    """Chains, or distinct start states, on each side."""
    interval: Interval | None = None
    """95%, over prompts. Its estimate is `value`."""
    percent: Interval | None = None
    """The same as a percentage of `first`, for dimensions."""
    effect_size: float | None = None
    """`value` over the pooled standard deviation of the chains, for per-chain measures."""
    verdict: Verdict = NO_VERDICT
    differs: bool | None = None
    """Whether the verdict found a difference; None without a test. False is no proof of none."""
    marks: str = ""
    """Those of the flags that bear on this number."""
    title: str = ""
    sentence: str = ""


@dataclass(frozen=True)
class Flag:
    """Something else that differs between two conditions. `FLAGS` has the meaning of each mark."""

    mark: str
    sentence: str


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

    @property
    def everything(self) -> dict[str, Difference]:
        return self.differences | self.controls


def flagged(label: str, marks: str) -> str:
    return f"{label} [{marks}]" if marks else label


def marks_on(pairs: Iterable[Pair], *measures: str) -> str:
    """The flags that any of the pairs raises on the given measures, or else on any."""
    found = (d for p in pairs for name, d in p.everything.items() if name in (measures or [name]))
    present = "".join(each.marks for each in found)
    return "".join(mark for mark in FLAGS if mark in present)


@dataclass(frozen=True)
class RankCorrelation:
    spearman: float
    p: float
    """Two-sided, from moving the gains among whole tasks and whole models."""
    p_corrected: float = math.nan
    """The same, allowing for the number of measures."""
    verdict: Verdict = NO_VERDICT


@dataclass(frozen=True)
class Learnability:
    """Operator gain against geometry, over the `conditions` that have both."""

    conditions: list[int]
    correlations: dict[str, RankCorrelation]
    sentences: list[str]
    target: str = "end"


@dataclass(frozen=True, repr=False)
class Study(Result):
    """What `compare` found. `print` words it, a notebook shows its tables, `plot()` its figures.

    Attributes:
      conditions: each model on each task, with its `geometry`, `correctness` and `operators`.
      pairs: `study.pairs[0].differences["alignment"]` is the first two conditions' difference.
      common_n: the prompts behind every condition's measures of the start states.
      learnability: whether geometry goes with the operators' gain.
      published: the geometry paper's values, if the study is to be set beside them.

    Example:
        study = Study.read("runs/both")
        for name, difference in study.pairs[0].differences.items():
            print(difference.sentence)
    """

    stage = "study"

    options: Mapping[str, float]
    models: list[str]
    tasks: list[str]
    common_n: int
    notes: list[str]
    conditions: list[Condition]
    pairs: list[Pair]
    learnability: Learnability
    published: Mapping[str, Any]

    def __post_init__(self) -> None:
        vars(self)["conditions"] = [c._with_own_measures(self.common_n) for c in self.conditions]

    @classmethod
    def upgraded(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """One from before verdicts were calibrated keeps its numbers, and loses its conclusions."""
        if "half_n" in saved["conditions"][0]["geometry"]["d_mle"]:
            _part_halves_from_wholes(saved)
        if "loop_share" in saved["conditions"][0]:
            return saved
        saved["notes"], saved["learnability"]["sentences"] = [_OUTDATED], []
        for each in saved["conditions"]:
            for target in (each["operators"] or {}).values():
                target["sentences"] = []
        for pair in saved["pairs"]:
            for found in (pair["differences"] | pair["controls"]).values():
                found |= {"differs": None, "sentence": found["sentence"].partition(": ")[0]}
        return saved

    def to_frame(self) -> DataFrame:
        """The differences as a table.

        Returns:
          One row per pair and measure. `low` and `high` are the ends of the interval of `value`.

        Example:
            study.to_frame().query("outcome == 'found'")
        """
        import pandas as pd

        rows = [
            {
                **dict(zip(("first_condition", "second_condition"), self.names(pair), strict=True)),
                "kind": pair.kind,
                "measure": name,
                **{key: getattr(found, key) for key in ("first", "second", "value", "n")},
                **{key: getattr(found.interval, key, None) for key in ("low", "high")},
                **{key: vars(found)[key] for key in ("effect_size", "differs", "marks")},
                **{key: getattr(found.verdict, key) for key in ("outcome", "p", "ruled_out")},
            }
            for pair in self.pairs
            for name, found in pair.everything.items()
        ]
        return pd.DataFrame(rows)

    def names(self, pair: Pair) -> tuple[str, str]:
        """Those of its first and second condition."""
        return self.conditions[pair.first].name, self.conditions[pair.second].name

    def headlines(self) -> list[str]:
        return [f"{len(self.conditions)} condition(s), {len(self.pairs)} pair(s)", *self.notes[:1]]

    def __str__(self) -> str:
        lines = [f"Study: {self.headlines()[0]}"]
        for pair in self.pairs:
            lines.append(f"{' → '.join(self.names(pair))}, {pair.n:,} prompts each")
            lines += [f"  {flagged(d.sentence, d.marks)}" for d in pair.everything.values()]
            lines += [f"  [{flag.mark}] {flag.sentence}" for flag in pair.flags]
        return "\n".join([*lines, *self.learnability.sentences, *self.notes])


def _part_halves_from_wholes(saved: dict[str, Any]) -> None:
    """Earlier studies set the half-samples' interval beside the value of the whole.

    A level gets today's interval. That of a difference cannot be had from what was saved, so the
    half-samples' difference becomes a row of its own.
    """
    for each in saved["conditions"]:
        Geometry.upgraded(each["geometry"])
        for name, old in (intervals := each["common_intervals"]).items():
            intervals[name] = recentred(name, each["at_common_n"][name], old, saved["common_n"])
    for pair in saved["pairs"]:
        for name, old in list(pair["differences"].items()):
            if half := old["half_n"]:
                title = f"{old['title']}, on half of the prompts"
                of_halves = {"value": old["interval"]["estimate"], "n": half, "title": title}
                levels = {"first": None, "second": None, "sentence": title}
                pair["controls"][f"{name}_halves"] = old | of_halves | levels
                kept = {
                    key: old[key] for key in ("first", "second", "value", "n", "marks", "title")
                }
                pair["differences"][name] = kept | {"sentence": old["sentence"].partition(": ")[0]}
