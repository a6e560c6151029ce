"""Whatever can be compared, read into one form. Nothing is written, so runs may be read-only."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from jaxgeom.analysis.comparison.chains import ConditionChains
from jaxgeom.analysis.comparison.learnability import operator_summary
from jaxgeom.analysis.comparison.published import DOMAINS
from jaxgeom.analysis.comparison.result import Condition, OperatorSummary
from jaxgeom.analysis.geometry.measure import measure_geometry
from jaxgeom.analysis.geometry.result import Geometry, Options
from jaxgeom.analysis.geometry.table import MEASURES, all_rows
from jaxgeom.analysis.geometry.user import Functions, user_columns, with_columns
from jaxgeom.analysis.operators.result import OperatorResults
from jaxgeom.analysis.trajectories import Trajectories, as_trajectories
from jaxgeom.errors import DamagedFile, JaxgeomError
from jaxgeom.pipeline.correctness.columns import correctness_of, stage_columns
from jaxgeom.pipeline.correctness.measure import is_apart
from jaxgeom.pipeline.geometry.analyze import geometry_origin, opened
from jaxgeom.store.chain_tables import saved_tables
from jaxgeom.store.endpoints import read_endpoints
from jaxgeom.store.provenance import Standing, saved_origin
from jaxgeom.store.results import has_result
from jaxgeom.store.run import Run

Source = str | Path | Run | Trajectories | Geometry
Opened = Run | Trajectories | Geometry


def open_source(name: str, source: Source, options: Options, measures: Functions) -> Opened:
    """Everything that can be refused is, before anything is measured."""
    if isinstance(source, str | Path) and is_apart(source):
        saved = Geometry.read(source)
        source = replace(saved, endpoints=read_endpoints(Path(source), saved.endpoints_crc32))
    if not isinstance(source, Geometry):
        whole, chains = opened(source)
        return whole if isinstance(whole, Run) else chains
    # A result has no states from which to take what it lacks.
    k, variance = source.options.k, source.options.variance
    if (k, variance) != (options.k, options.variance):
        raise JaxgeomError(
            f"{name} was measured with k = {k} and variance {variance}; compare with those, or "
            f"measure it again with {options.k} and {options.variance}."
        )
    if source.endpoints is None:
        raise JaxgeomError(f"{name} was read without its chains' ends; give its folder instead.")
    if missing := [each for each in measures if each not in source.user_measures]:
        raise JaxgeomError(
            f"{name} is a result without {missing}; give its states, or add them in `analyze`."
        )
    return source


def read_condition(
    name: str, source: Opened, folder: str | None, options: Options, measures: Functions
) -> ConditionChains:
    geometry = replace(_geometry(source, options, measures), source=name)
    run, table = source if isinstance(source, Run) else None, geometry.table
    others = saved_tables(run, skip="geometry") if run else {}
    correctness = correctness_of(run, others | {"geometry": table}, geometry.user_measures)
    condition = Condition(
        name=name,
        model=name,
        task="states",
        path=folder,
        chains=len(table),
        cut_share=(table["stop_reason"] == "length").mean() if "stop_reason" in table else None,
        median_states=float(table["states"].median()),
        accuracy=correctness.accuracy if correctness else None,
        geometry=geometry,
        loop_share=table["looping"].mean() if "looping" in table else None,
        correctness=correctness,
    )
    # Older results know neither of copies nor of an order.
    columns = {"order": np.arange(len(table)), "draw": table["prompt_key"].factorize()[0]}
    columns |= {str(column): values.to_numpy() for column, values in table.items()}
    rows = geometry.rows
    for key, (stage, title, values) in stage_columns(run, others).items():
        columns[key], rows[key] = values, replace(all_rows([key])[key], title=f"{title} ({stage})")
    if run:
        condition = _of_run(condition, run)
        columns["prompt"] = np.array([record.prompt for record in run.records], object)
    numbered = (columns["prompt_key"].astype(str) == np.arange(len(table)).astype(str)).all()
    has_prompts = "example" in table or not numbered
    if isinstance(source, Trajectories):
        has_prompts = source.prompts_given
    return ConditionChains(condition, columns, rows, *geometry.endpoints, has_prompts, options)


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


def labelled(sides: Sequence[ConditionChains]) -> list[ConditionChains]:
    """Runs go by their model's short name; by their own where that and the task are not enough."""
    models = list(dict.fromkeys(side.condition.model for side in sides))
    short = dict(zip(models, distinct_names(models), strict=True))
    cells = Counter((side.condition.model, side.condition.task) for side in sides)

    def label(each: Condition) -> str:
        by_name = each.model == each.name or cells[each.model, each.task] > 1
        return each.name if by_name else short[each.model]

    return [replace(s, condition=replace(s.condition, model=label(s.condition))) for s in sides]


def saved_geometry(run: Run, options: Options | None = None) -> Geometry | None:
    """That of the run as it is now; given `options`, only if this version measured it with them."""
    with suppress(DamagedFile):
        origin = saved_origin(run.path, "geometry", run)  # which refuses a newer format
        if "geometry" in Standing(run.path, run).current:
            saved = Geometry.read(run.path)
            has_every_row = MEASURES.keys() <= set(saved.table)
            if not options or (has_every_row and origin == geometry_origin(run, options)):
                return saved
    return None


def _geometry(source: Opened, options: Options, measures: Functions) -> Geometry:
    """A function that is given is run again, since a saved measure of its name may be another."""
    if isinstance(source, Geometry):
        return source
    chains = as_trajectories(source)
    columns = user_columns(chains, measures)
    if isinstance(source, Run) and (saved := saved_geometry(source, options)):
        ends = source.anchors("start"), source.anchors("end")
        return with_columns(replace(saved, endpoints=ends), columns)
    if isinstance(source, Run) and (saved := saved_geometry(source)):
        columns = {name: saved.table[name].to_numpy() for name in saved.user_measures} | columns
    found = measure_geometry(chains, k=options.k, variance=options.variance, seed=options.seed)
    return with_columns(found, columns)


def _of_run(condition: Condition, run: Run) -> Condition:
    about, task = run.about, run.about.task_title
    if about.task == "prompts":
        task = Path(about.data_source).name.partition(".")[0] or task
    sampled = f"{about.samples} sample(s) at temperature {about.temperature:g}"
    graded = [record for record in run.records if record.correct is not None]
    return replace(
        condition,
        model=about.model,
        task=task,
        domain=DOMAINS.get(about.task),
        planned=about.examples * about.samples,
        max_new_tokens=about.max_new_tokens,
        decoding=sampled if about.temperature else "greedy",
        forced_share=fmean(record.answer_forced for record in graded) if graded else None,
        unanswered_share=fmean(record.answer is None for record in graded) if graded else None,
        operators=_operators(run) or None,
    )


def _operators(run: Run) -> dict[str, OperatorSummary]:
    if not has_result(run.path, "operators") or "operators" in Standing(run.path, run).stale:
        return {}
    saved, prompts = OperatorResults.read(run.path), np.array([r.prompt_hash for r in run.records])
    return {
        name: operator_summary(target, saved.table[saved.table["target"] == name], prompts)
        for name, target in saved.targets.items()
    }
