"""A study and the paper's own in one form, models by tasks, so that one panel draws either."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle, pairwise, takewhile
from typing import NamedTuple

from matplotlib.colors import to_rgb

from jaxgeom.analysis.comparison.flags import MEANINGS
from jaxgeom.analysis.geometry import phases
from jaxgeom.report.blocks import PALETTE, shortened
from jaxgeom.report.geometry import published
from jaxgeom.report.wording import Saved, ends
from jaxgeom.statistics.verdict import Verdict

_DOMAIN_COLOURS = {"Law": PALETTE[3], "Science": PALETTE[0], "Code": PALETTE[2], "Math": PALETTE[1]}
_DOMAIN_MARKERS = {"Law": "o", "Science": "s", "Code": "^", "Math": "v"}
_CONTROLS = {
    "coherence": "coherence_shuffled",
    "alignment": "alignment_random_pairs",
    "silhouette": "silhouette_gaussian",
}
_MEASURES = ("d_mle", "d95_global", "gl_ratio", "alignment", "coherence", "silhouette")
_DERIVED = {
    "compactness": ("d95_global", phases.compactness),
    "inverse_gl": ("gl_ratio", lambda ratio: 1 / ratio if ratio > 0 else math.nan),
}


class Cell(NamedTuple):
    """A number. With `halved`, the interval and its `estimate` are of half as many prompts."""

    value: float = math.nan
    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    halved: bool = False
    control: float = math.nan
    side: int | None = None
    """1 above its control, -1 below, 0 if neither was detected; None if that was not tested."""


class Task(NamedTuple):
    name: str
    colour: str
    marker: str


class Change(NamedTuple):
    """From one condition to another. All is by measure; d95 changes in percent."""

    task: int
    label: str
    cells: Mapping[str, Cell]
    marks: Mapping[str, str]
    sizes: Mapping[str, int]
    paired_share: float = math.nan
    """Of the prompts: those that are set against the same problem."""


@dataclass(frozen=True)
class Grid:
    title: str
    models: Sequence[str]
    tasks: Sequence[Task]
    cells: Mapping[tuple[int, int], Mapping[str, Cell]]
    """By task and model, then by measure. The grid may have holes."""
    changes: Sequence[Change]
    flags: Mapping[tuple[int | None, str], str] = field(default_factory=dict)
    """The marks on a measure between a task's models; under None, between tasks."""
    is_published: bool = False

    def row(self, task: int, measure: str) -> dict[int, Cell]:
        """By model."""
        held = (model for model in range(len(self.models)) if (task, model) in self.cells)
        return {model: self.cells[task, model].get(measure, Cell()) for model in held}

    def marks(self, task: int | None, *measures: str) -> str:
        sources = (_DERIVED[name][0] if name in _DERIVED else name for name in measures)
        return _merged(self.flags.get((task, name), "") for name in sources)

    def shade(self, task: int, model: int) -> tuple[float, ...]:
        """The task's colour, paler for the earlier models."""
        strength = 0.35 + 0.65 * model / (len(self.models) - 1) if len(self.models) > 1 else 1
        return tuple(1 - strength * (1 - part) for part in to_rgb(self.tasks[task].colour))

    def flag_notes(self, *measures: str) -> list[str]:
        within = [self.marks(task, *measures) for task in range(len(self.tasks))]
        # That two tasks have different prompts needs no saying.
        between = self.marks(None, *measures).replace("P", "")
        across = [f"Comparing tasks is flagged [{between}]."] if between else []
        return flag_legend([*within, between]) + across


def flag_legend(marks: Iterable[str]) -> list[str]:
    meanings = "; ".join(f"[{mark}] {MEANINGS[mark]}" for mark in _merged(marks))
    return [f"Flags: {meanings}."] if meanings else []


def flagged(label: str, marks: str) -> str:
    return f"{label} [{marks}]" if marks else label


def place_of(study: Saved, condition: Saved) -> tuple[int, int]:
    return study["tasks"].index(condition["task"]), study["models"].index(condition["model"])


def measured_grid(study: Saved) -> Grid:
    family, models = _short_names(study["models"])
    conditions = study["conditions"]
    places = [place_of(study, each) for each in conditions]
    tasks = list(_tasks({each["task"]: each["domain"] for each in conditions}, study["tasks"]))
    cells = {
        place: _with_derived({name: _cell(each, name) for name in _MEASURES})
        for place, each in zip(places, conditions, strict=True)
    }
    flags: dict[tuple[int | None, str], str] = {}
    for pair in study["pairs"]:
        task = places[pair["first"]][0] if pair["kind"] == "scale" else None
        for name, difference in (pair["differences"] | pair["controls"]).items():
            flags[task, name] = _merged([flags.get((task, name), ""), difference["marks"]])

    def change(pair: Saved) -> Change:
        (task, model), (other_task, other) = places[pair["first"]], places[pair["second"]]
        label = " → ".join(shortened(models[each], 15) for each in (model, other))
        if task != other_task:
            label = f"from {shortened(study['tasks'][task], 16)}"
        found = pair["differences"] | pair["controls"]
        changes = {name: _difference(each) for name, each in found.items()}
        changes["d95_global"] = _percent(found["d95_global"])
        marks = {name: each["marks"] for name, each in found.items()}
        sizes = {name: each["n"] for name, each in found.items()}
        return Change(other_task, label, changes, marks, sizes, pair["shared"] / max(pair["n"], 1))

    title = f"Measured: {family}" if family else "Measured"
    return Grid(title, models, tasks, cells, [change(pair) for pair in _drawn_pairs(study)], flags)


def published_grid(study: Saved) -> Grid:
    """With its domains in the order of the study's tasks."""
    ours = {each["task"]: each["domain"] for each in study["conditions"]}
    domains = list(dict.fromkeys([*filter(None, map(ours.get, study["tasks"])), *_DOMAIN_COLOURS]))
    values, cells, changes = published.PUBLISHED, {}, []
    for task, domain in enumerate(domains):
        for model in range(len(published.MODELS)):
            printed = {name: Cell(v[domain][model]) for name, v in values.items() if domain in v}
            cells[task, model] = _with_derived(printed)
        small, large = values["d95_global"][domain]
        alignment = published.ALIGNMENT_CHANGE[domain]
        found = {
            "d95_global": Cell(100 * (large / small - 1)),
            "alignment": Cell(alignment[0], *alignment),
        }
        changes.append(Change(task, " → ".join(published.MODELS), found, {}, {}))
    tasks = [Task(name, _DOMAIN_COLOURS[name], _DOMAIN_MARKERS[name]) for name in domains]
    return Grid("Published: Llama 3", published.MODELS, tasks, cells, changes, is_published=True)


def _merged(marks: Iterable[str]) -> str:
    present = "".join(marks)
    return "".join(mark for mark in MEANINGS if mark in present)


def _short_names(models: Sequence[str]) -> tuple[str, list[str]]:
    """What the names share, and what tells them apart: SmolLM2 Instruct; 135M and 360M."""
    words = [model.split("-") for model in models]
    head, tail = (_shared([each[::step] for each in words]) for step in (1, -1))
    middles = ["-".join(each[head : len(each) - tail]) for each in words]
    if min(map(len, middles)) < 2 or len(set(middles)) < len(middles):
        return "", [shortened(model, 26) for model in models]
    family = " ".join(words[0][:head] + words[0][len(words[0]) - tail :])
    return shortened(family, 30), [shortened(middle, 26) for middle in middles]


def _shared(words: Sequence[Sequence[str]]) -> int:
    """How many first words all have in common."""
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))))


def _tasks(domains: Mapping[str, str | None], names: Sequence[str]) -> Iterator[Task]:
    """The first task of a domain looks as that domain does in the published panel."""
    unused = [c for name, c in _DOMAIN_COLOURS.items() if name not in domains.values()]
    colours = cycle(chain(PALETTE[4:], unused))
    markers, seen = cycle("PX*hp<>"), set()
    for name in names:
        domain = domains[name]
        label = shortened(name, 24) + (f" ({domain})" if domain else "")
        if domain and domain not in seen:
            yield Task(label, _DOMAIN_COLOURS[domain], _DOMAIN_MARKERS[domain])
        else:
            yield Task(label, next(colours), next(markers))
        seen.add(domain)


def _known(value: float | None) -> float:
    return math.nan if value is None else value


def _cell(condition: Saved, name: str) -> Cell:
    geometry, halved = condition["geometry"], name in condition["at_common_n"]
    value, interval = geometry[name]["value"], geometry[name]["interval"]
    if halved:
        value, interval = condition["at_common_n"][name], condition["common_intervals"].get(name)
    control = geometry["controls"].get(_CONTROLS.get(name), {})
    verdict = Verdict.read(control.get("verdict"))
    side = verdict.direction if verdict.tested else None
    return Cell(_known(value), *ends(interval), halved, _known(control.get("control")), side)


def _with_derived(cells: dict[str, Cell]) -> dict[str, Cell]:
    for name, (source, derive) in _DERIVED.items():
        value, estimate, high, low = map(derive, cells[source][:4])
        cells[name] = Cell(value, estimate, low, high, cells[source].halved)
    return cells


def _difference(saved: Saved) -> Cell:
    return Cell(_known(saved["value"]), *ends(saved["interval"]), bool(saved["half_n"]))


def _percent(saved: Saved) -> Cell:
    value = 100 * _known(saved["value"]) / (saved["first"] or math.nan)
    return Cell(value, *ends(saved["percent"]), True)


def _drawn_pairs(study: Saved) -> list[Saved]:
    """Each model against the one before; with one model a task, each task against the first."""
    by_places = {(pair["first"], pair["second"]): pair for pair in study["pairs"]}
    steps = []
    for task in study["tasks"]:
        held = {c["model"]: k for k, c in enumerate(study["conditions"]) if c["task"] == task}
        ordered = [held[model] for model in study["models"] if model in held]
        steps += [by_places[step] for step in pairwise(ordered)]
    return steps or [pair for pair in study["pairs"] if pair["first"] == 0]
