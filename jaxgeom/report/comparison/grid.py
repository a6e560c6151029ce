"""A study and the paper's own in one form, models by tasks, so that one panel draws either."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle
from os.path import commonprefix
from typing import NamedTuple

from jaxgeom.analysis.comparison import published
from jaxgeom.analysis.comparison.result import (
    FLAGS,
    TITLES,
    Condition,
    Difference,
    Pair,
    Study,
    flagged,
    marks_on,
)
from jaxgeom.analysis.geometry import phases
from jaxgeom.report.blocks import PALETTE, shortened
from jaxgeom.report.wording import ends
from jaxgeom.statistics.verdict import NO_VERDICT, Verdict

LEVELS = tuple(name for name in TITLES if name not in ("clusters", "compactness"))
_CONTROLS = {
    "coherence": "coherence_shuffled",
    "alignment": "alignment_random_pairs",
    "silhouette": "silhouette_gaussian",
}
_DERIVED = {
    "compactness": ("d95_global", phases.compactness),
    "inverse_gl": ("gl_ratio", lambda ratio: 1 / ratio if ratio > 0 else math.nan),
}


class Cell(NamedTuple):
    """A number with its interval."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    marks: str = ""
    """The flags on it; for a level, those between its task's models."""
    n: int | None = None
    control: float = math.nan
    verdict: Verdict = NO_VERDICT
    """On its difference from `control`."""


class Task(NamedTuple):
    name: str
    colour: str
    marker: str


_LOOKS = {"Law": (3, "o"), "Science": (0, "s"), "Code": (2, "^"), "Math": (1, "v")}
_DOMAINS = {name: Task(name, PALETTE[colour], marker) for name, (colour, marker) in _LOOKS.items()}


class Change(NamedTuple):
    """From one condition to another, by measure. d95 changes in percent."""

    task: int
    label: str
    cells: Mapping[str, Cell]


@dataclass(frozen=True)
class Grid:
    title: str
    models: Sequence[str]
    tasks: Sequence[Task]
    cells: Mapping[tuple[int, int], Mapping[str, Cell]]
    """By task and model, then by measure. The grid may have holes."""
    changes: Sequence[Change]
    conditions: Mapping[tuple[int, int], Condition] = field(default_factory=dict)
    """By task and model, in that order. The published grid has none."""

    def row(self, task: int, measure: str) -> dict[int, Cell]:
        """By model."""
        held = (model for model in range(len(self.models)) if (task, model) in self.cells)
        return {model: self.cells[task, model].get(measure, Cell()) for model in held}

    def marks(self, task: int, *measures: str) -> str:
        present = "".join(c.marks for name in measures for c in self.row(task, name).values())
        return "".join(mark for mark in FLAGS if mark in present)

    def name(self, task: int, *measures: str) -> str:
        return flagged(self.tasks[task].name, self.marks(task, *measures))


def flag_notes(study: Study, *measures: str) -> list[str]:
    sources = [_DERIVED[name][0] if name in _DERIVED else name for name in measures]
    within = marks_on((p for p in study.pairs if p.kind == "scale"), *sources)
    # That two tasks have different prompts needs no saying.
    between = marks_on((p for p in study.pairs if p.kind != "scale"), *sources).replace("P", "")
    across = [f"Comparing tasks is flagged [{between}]."] if between else []
    return flag_legend(within + between) + across


def flag_legend(marks: str) -> list[str]:
    meanings = "; ".join(f"[{mark}] {meaning}" for mark, meaning in FLAGS.items() if mark in marks)
    return [f"Flags: {meanings}."] if meanings else []


def scale_pairs(study: Study, task: str) -> list[Pair]:
    return [p for p in study.pairs if p.kind == "scale" and study.conditions[p.first].task == task]


def measured_grid(study: Study) -> Grid:
    family, models = short_names(study.models)
    models = [shortened(model, 26) for model in models]
    places = [(study.tasks.index(c.task), study.models.index(c.model)) for c in study.conditions]
    conditions = dict(sorted(zip(places, study.conditions, strict=True)))
    domains = {each.task: each.domain if study.published else None for each in study.conditions}
    tasks = list(_tasks(domains, study.tasks))
    cells = {
        place: _with_derived({name: _level(study, each, name) for name in LEVELS})
        for place, each in conditions.items()
    }

    def change(pair: Pair) -> Change:
        (task, model), (other_task, other) = places[pair.first], places[pair.second]
        label = " → ".join(shortened(models[each], 15) for each in (model, other))
        if task != other_task:
            label = f"from {shortened(study.tasks[task], 16)}"
        found = {name: _change(d, name == "d95_global") for name, d in pair.everything.items()}
        return Change(other_task, label, found)

    title = f"Measured: {shortened(family, 30)}" if family else "Measured"
    return Grid(title, models, tasks, cells, [*map(change, drawn_pairs(study))], conditions)


def published_grid(study: Study) -> Grid:
    """With its domains in the order of the study's tasks."""
    ours = {each.task: each.domain for each in study.conditions}
    domains = list(dict.fromkeys([*filter(None, map(ours.get, study.tasks)), *_DOMAINS]))
    values, cells, changes = published.PUBLISHED, {}, []
    for task, domain in enumerate(domains):
        for model in range(len(published.MODELS)):
            printed = {name: Cell(v[domain][model]) for name, v in values.items() if domain in v}
            cells[task, model] = _with_derived(printed)
        small, large = values["d95_global"][domain]
        alignment = published.ALIGNMENT_CHANGE[domain]
        found = {
            "d95_global": Cell(100 * (large / small - 1)),
            "alignment": Cell(*alignment),
        }
        changes.append(Change(task, " → ".join(published.MODELS), found))
    tasks = [_DOMAINS[name] for name in domains]
    return Grid("Published: Llama 3", published.MODELS, tasks, cells, changes)


def labels(study: Study) -> dict[str, Condition]:
    """The conditions by short names, without the model or the task that all have."""
    models = dict(zip(study.models, short_names(study.models)[1], strict=True))

    def label(each: Condition) -> str:
        model, task = models[each.model] * (len(models) > 1), each.task * (len(study.tasks) > 1)
        return f"{model} {task}".strip() or each.model

    short = {label(each): each for each in study.conditions}
    return short if len(short) == len(study.conditions) else {x.name: x for x in study.conditions}


def short_names(models: Sequence[str]) -> tuple[str, Sequence[str]]:
    """What the names share, and what tells them apart: SmolLM2 Instruct; 135M and 360M."""
    words = [model.split("-") for model in models]
    head, tail = (len(commonprefix([w[::step] for w in words])) for step in (1, -1))  # noqa: RUF071
    middles = ["-".join(each[head : len(each) - tail]) for each in words]
    if min(map(len, middles)) < 2 or len(set(middles)) < len(middles):
        return "", models
    return " ".join(words[0][:head] + words[0][len(words[0]) - tail :]), middles


def _tasks(domains: Mapping[str, str | None], names: Sequence[str]) -> Iterator[Task]:
    """The first task of a domain looks as that domain does in the published panel."""
    unused = [each.colour for each in _DOMAINS.values() if each.name not in domains.values()]
    colours = cycle(chain(PALETTE[4:], unused))
    markers, seen = cycle("PX*hp<>"), set()
    for name in names:
        domain = domains[name]
        label = shortened(name, 24) + (f" ({domain})" if domain else "")
        if domain and domain not in seen:
            yield _DOMAINS[domain]._replace(name=label)
        else:
            yield Task(label, next(colours), next(markers))
        seen.add(domain)


def _level(study: Study, condition: Condition, name: str) -> Cell:
    marks = marks_on(scale_pairs(study, condition.task), name)
    cell = Cell(condition.level(name), *ends(condition.interval(name))[1:], marks)
    control = condition.geometry.controls.get(_CONTROLS.get(name, ""))
    return cell._replace(control=control.control, verdict=control.verdict) if control else cell


def _with_derived(cells: dict[str, Cell]) -> dict[str, Cell]:
    for name, (source, derive) in _DERIVED.items():
        value, high, low = map(derive, cells[source][:3])
        cells[name] = cells[source]._replace(value=value, low=low, high=high)
    return cells


def _change(found: Difference, in_percent: bool) -> Cell:
    value = 100 * found.value / (found.first or math.nan) if in_percent else found.value
    interval = found.percent if in_percent else found.interval
    return Cell(value, *ends(interval)[1:], found.marks, found.n)


def drawn_pairs(study: Study) -> list[Pair]:
    """Each model against the one before; with one model a task, each task against the first."""
    steps: dict[int, Pair] = {}
    for pair in study.pairs:  # A condition is paired with the next model before any later one.
        if pair.kind == "scale":
            steps.setdefault(pair.first, pair)
    return list(steps.values()) or [pair for pair in study.pairs if pair.first == 0]
