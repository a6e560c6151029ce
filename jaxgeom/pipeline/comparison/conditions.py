"""Whatever can be compared, read into one form. Nothing is written, so runs may be read-only."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxgeom.analysis.accuracy import accuracy_interval
from jaxgeom.analysis.comparison.learnability import operator_summary
from jaxgeom.analysis.comparison.result import Condition
from jaxgeom.analysis.comparison.sides import Side
from jaxgeom.analysis.geometry.measure import measure_geometry
from jaxgeom.analysis.geometry.result import Geometry, Options
from jaxgeom.analysis.operators.result import TargetResult
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.errors import DamagedFile, JaxgeomError
from jaxgeom.pipeline.correctness.columns import correctness_of
from jaxgeom.pipeline.geometry.analyze import geometry_origin
from jaxgeom.report.geometry.published import DOMAINS
from jaxgeom.store.chain_tables import saved_tables
from jaxgeom.store.endpoints import read_endpoints
from jaxgeom.store.manifest import MANIFEST
from jaxgeom.store.provenance import Standing, saved_origin
from jaxgeom.store.records import plain, typed
from jaxgeom.store.results import has_result, read_per_example, read_result
from jaxgeom.store.run import Run

if TYPE_CHECKING:
    import pandas as pd

Source = str | Path | Run | Trajectories | Geometry
Opened = Path | Run | Trajectories | Geometry
"""A path is a folder of results without a run."""


class Measured(NamedTuple):
    summary: dict[str, Any]
    table: "pd.DataFrame"
    endpoints: tuple[np.ndarray, np.ndarray]


def open_source(source: Source) -> Opened:
    """Everything that can be refused is, before anything is measured."""
    if isinstance(source, str | Path):
        path = Path(source)
        if not path.is_dir():
            return Trajectories.open(path)
        if not (path / MANIFEST).exists() and has_result(path, "geometry"):
            return path
        source = Run.open(path)
    if not isinstance(source, Run | Trajectories | Geometry):
        raise JaxgeomError(
            f"Cannot compare a {type(source).__name__}; give run folders or array files, or wrap "
            "arrays with Trajectories.from_arrays."
        )
    if isinstance(source, Run) and not len(source):
        raise JaxgeomError(f"{source.path} holds no chains yet; collect some, or leave it out.")
    return source


def read_side(name: str, source: Opened, options: Options, out: Path | None) -> Side:
    summary, table, endpoints = _measured(name, source, options)
    columns = {str(column): values.to_numpy() for column, values in table.items()}
    folder = (
        source.path if isinstance(source, Run) else source if isinstance(source, Path) else None
    )
    graded = "correct" in table and table["correct"].notna().any()
    prompts = columns.get("draw", columns["prompt_key"])
    condition = Condition(
        name=name,
        model=name,
        task="states",
        path=os.path.relpath(folder.resolve(), (out or Path()).resolve()) if folder else None,
        chains=len(table),
        cut_share=(table["stop_reason"] == "length").mean() if "stop_reason" in table else None,
        median_states=float(table["states"].median()),
        accuracy=accuracy_interval(columns["correct"], prompts) if graded else None,
        geometry=summary,
        loop_share=table["looping"].mean() if "looping" in table else None,
    )
    if isinstance(source, Run):
        condition = _of_run(condition, source, table)
        columns["prompt"] = np.array([record.prompt for record in source.records], object)
    numbered = (columns["prompt_key"].astype(str) == np.arange(len(table)).astype(str)).all()
    has_prompts = "example" in table or not numbered
    if isinstance(source, Trajectories):
        has_prompts = source.prompts_given
    return Side(condition, columns, *endpoints, has_prompts, options)


def distinct_names(names: Sequence[str | Path]) -> list[str]:
    """The last part of each path, with as many parents as it takes to tell them apart."""
    paths = [Path(name).parts for name in names]
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(set(paths)):
        depth += 1
    short, seen = [], Counter[str]()
    for parts in paths:
        seen[name := Path(*parts[-depth:]).as_posix()] += 1
        short.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return short


def labelled(sides: Sequence[Side]) -> list[Side]:
    """Runs go by their model's short name; by their own where that and the task are not enough."""
    models = list(dict.fromkeys(side.condition.model for side in sides))
    short = dict(zip(models, distinct_names(models), strict=True))
    cells = Counter((side.condition.model, side.condition.task) for side in sides)

    def label(each: Condition) -> str:
        by_name = each.model == each.name or cells[each.model, each.task] > 1
        return each.name if by_name else short[each.model]

    return [replace(s, condition=replace(s.condition, model=label(s.condition))) for s in sides]


def saved_geometry(run: Run, options: Options) -> Measured | None:
    """None unless this version measured the run, as it is now, with these options."""
    if saved_origin(run.path, "geometry", run) != geometry_origin(run, options):
        return None
    try:
        summary, table = read_result(run.path, "geometry"), read_per_example(run.path, "geometry")
    except DamagedFile:
        return None
    return Measured(summary, table, (run.anchors("start"), run.anchors("end")))


def _measured(name: str, source: Opened, options: Options) -> Measured:
    if isinstance(source, Run) and (saved := saved_geometry(source, options)):
        return saved
    if isinstance(source, Run | Trajectories):
        source = measure_geometry(source, k=options.k, variance=options.variance, seed=options.seed)
    if isinstance(source, Geometry):
        summary = plain(source) | {"source": name}
        found = Measured(summary, source.to_frame(), source.endpoints)
    else:
        summary = read_result(source, "geometry")
        endpoints = read_endpoints(source, summary.get("endpoints_crc32"))
        found = Measured(summary, read_per_example(source, "geometry"), endpoints)
    k, variance = (summary["options"][key] for key in ("k", "variance"))
    if (k, variance) != (options.k, options.variance):
        raise JaxgeomError(
            f"{name} was measured with k = {k} and variance {variance}; compare with those, or "
            f"measure it again with {options.k} and {options.variance}."
        )
    return found


def _of_run(condition: Condition, run: Run, geometry: "pd.DataFrame") -> Condition:
    identity, task = run.manifest["identity"], run.manifest["task_title"]
    if identity["task"] == "prompts":
        task = Path(run.manifest["data_source"]).name.partition(".")[0] or task
    decoding = "greedy"
    if identity["temperature"]:
        decoding = f"{identity['samples']} sample(s) at temperature {identity['temperature']:g}"
    tables = saved_tables(run, skip="geometry") | {"geometry": geometry}
    graded = [record for record in run.records if record.correct is not None]
    return replace(
        condition,
        model=identity["model"],
        task=task,
        domain=DOMAINS.get(identity["task"]),
        planned=identity["examples"] * identity["samples"],
        max_new_tokens=identity["max_new_tokens"],
        decoding=decoding,
        forced_share=fmean(record.answer_forced for record in graded) if graded else None,
        unanswered_share=fmean(record.answer is None for record in graded) if graded else None,
        correctness=plain(correctness_of(run, tables)),
        operators=_operators(run),
    )


def _operators(run: Run) -> Mapping[str, Any] | None:
    if not has_result(run.path, "operators") or "operators" in Standing(run.path, run).stale:
        return None
    prompts, found = np.array([record.prompt_hash for record in run.records]), {}
    for target, comparison in read_result(run.path, "operators")["targets"].items():
        tested = read_per_example(run.path, "operators")
        summary = operator_summary(comparison, tested[tested["target"] == target], prompts)
        found[target] = plain(summary) | {"sentences": typed(comparison, TargetResult).findings()}
    return found or None
