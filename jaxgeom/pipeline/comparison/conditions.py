"""Whatever can be compared, read into one form. Nothing is written, so runs may be read-only."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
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
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.errors import DamagedFile, JaxgeomError, option
from jaxgeom.pipeline.comparison.groups import groups_of
from jaxgeom.pipeline.correctness.columns import correctness_of, stage_columns
from jaxgeom.pipeline.correctness.measure import is_apart
from jaxgeom.pipeline.geometry.analyze import geometry_origin, opened
from jaxgeom.result import DataFrame
from jaxgeom.store.chain_tables import in_run_order, saved_tables
from jaxgeom.store.endpoints import read_endpoints
from jaxgeom.store.provenance import Standing, saved_origin
from jaxgeom.store.results import has_result
from jaxgeom.store.run import Run
from jaxgeom.store.view import DEFAULT, View, refuse_a_view
from jaxgeom_models.precision import precision_name

Source = str | Path | Run | Trajectories | Geometry
# A difference in any other key of two runs' identities is flagged, so no new setting is missed.
_NOT_SETTINGS = {
    *("model", "revision", "model_digest", "first_rows_digest"),  # what is compared
    *("replayed", "replayed_hash", "written_by", "seed"),
    *("task", "examples", "data_hash", "prompt_hash", "max_prompt_tokens", "too_long"),  # flag P
    *("max_new_tokens", "samples", "temperature", "top_k", "top_p", "dtype", "quantize"),  # T, D, Q
    *(
        "delimiter",
        "execute_code",
        "labels_hash",
        "layers",
        "pool_layers",
        "pool_by",
    ),  # move no state
}


@dataclass(frozen=True)
class Opened:
    """One condition, before it is measured.

    Attributes:
      content: its chains in their view, or a result without states.
      run: the whole run that they are of, if any.
      rows: which of the source's chains they are, if they are one group of them.
      group: the name of that group.
    """

    content: Trajectories | Geometry
    run: Run | None = None
    rows: np.ndarray | None = None
    group: str | None = None

    @property
    def view(self) -> View:
        return self.content.view or DEFAULT

    def grouped(self, name: str, by: str) -> list["Opened"]:
        if isinstance(self.content, Geometry):
            raise JaxgeomError(
                f"{name} is a result without states; give {option('by')} its source."
            )
        groups = groups_of(name, self.content, by).items()
        return [Opened(self.content.select(rows), self.run, rows, key) for key, rows in groups]


def open_source(
    name: str, source: Source, options: Options, measures: Functions, view: View
) -> Opened:
    """Everything that can be refused is, before anything is measured."""
    if isinstance(source, str | Path) and is_apart(source):
        saved = Geometry.read(source)
        source = replace(saved, endpoints=read_endpoints(Path(source), saved.endpoints_crc32))
    if not isinstance(source, Geometry):
        whole, chains = opened(source, view=view)
        return Opened(chains, whole if isinstance(whole, Run) else None)
    refuse_a_view(name, view, source.view)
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
    return Opened(source)


def read_condition(
    name: str, source: Opened, folder: str | None, options: Options, measures: Functions
) -> ConditionChains:
    geometry = replace(_geometry(source, options, measures), source=name)
    (run, others), table = _with_other_stages(source), geometry.table
    tables = others | {"geometry": table}
    correctness = correctness_of(run, tables, geometry.user_measures, source.view)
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
        condition = _of_run(condition, run, source.view)
        columns["prompt"] = np.array([record.prompt for record in run.records], object)
    numbered = (columns["prompt_key"].astype(str) == np.arange(len(table)).astype(str)).all()
    has_prompts = "example" in table or not numbered
    if isinstance(source.content, Trajectories):
        has_prompts = source.content.prompts_given
    return ConditionChains(condition, columns, rows, *geometry.endpoints, has_prompts, options)


def _with_other_stages(source: Opened) -> tuple[Run | None, dict[str, DataFrame]]:
    """The condition's chains as a run, and the tables that other stages saved of their view."""
    if not (run := source.run):
        return None, {}
    tables = saved_tables(run, source.view.folder(run.path), skip="geometry")
    if source.rows is None:
        return run, tables
    return run.select(source.rows), {
        stage: in_run_order(run, table).iloc[source.rows].reset_index()
        for stage, table in tables.items()
    }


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


def saved_geometry(
    run: Run, options: Options | None = None, view: View = DEFAULT
) -> Geometry | None:
    """That of the run as it is now; given `options`, only if this version measured it with them."""
    folder = view.folder(run.path)
    with suppress(DamagedFile):
        origin = saved_origin(folder, "geometry", run)  # which refuses a newer format
        if "geometry" in Standing(folder, run).current:
            saved = Geometry.read(folder)
            has_every_row = MEASURES.keys() <= set(saved.table)
            if not options or (
                has_every_row and origin == geometry_origin(run, options, view=view)
            ):
                return saved
    return None


def _geometry(source: Opened, options: Options, measures: Functions) -> Geometry:
    """A function that is given is run again, since a saved measure of its name may be another."""
    chains, run, view = source.content, source.run, source.view
    if isinstance(chains, Geometry):
        return chains
    columns = user_columns(chains, measures)
    if run and source.rows is None and (saved := saved_geometry(run, options, view)):
        with suppress(DamagedFile):
            return with_columns(replace(saved, endpoints=_ends(saved, run, view)), columns)
    if run and (saved := saved_geometry(run, view=view)):
        table = saved.table if source.rows is None else saved.table.iloc[source.rows]
        columns = {name: table[name].to_numpy() for name in saved.user_measures} | columns
    found = measure_geometry(chains, k=options.k, variance=options.variance, seed=options.seed)
    return with_columns(found, columns)


def _ends(saved: Geometry, run: Run, view: View) -> tuple[np.ndarray, np.ndarray]:
    if view.is_default:
        return run.anchors("start"), run.anchors("end")
    return read_endpoints(view.folder(run.path), saved.endpoints_crc32)


def _of_run(condition: Condition, run: Run, view: View) -> Condition:
    about, task = run.about, run.about.task_title
    if about.task == "prompts":
        task = Path(about.data_source).name.partition(".")[0] or task
    decoded = about.written_by or not about.replayed  # Rows do not say how they were written.
    sampled = f"{about.samples} sample(s) at temperature {about.temperature:g}"
    identity = run.manifest["identity"]
    sampled += "".join(f", top-{x} {identity[f'top_{x}']}" for x in "kp" if f"top_{x}" in identity)
    graded = [record for record in run.records if record.correct is not None]
    return replace(
        condition,
        model=about.model,
        task=task,
        domain=DOMAINS.get(about.task) if view.is_default and not run.is_slice else None,
        planned=None if run.is_slice else about.examples * about.samples,
        max_new_tokens=about.max_new_tokens if decoded else None,
        decoding=(sampled if about.temperature else "greedy") if decoded else None,
        precision=precision_name(about.dtype, about.quantize),
        settings={
            name: json.dumps(x, ensure_ascii=False, sort_keys=True)
            for name, x in identity.items()
            if name not in _NOT_SETTINGS
        },
        forced_share=fmean(record.answer_forced for record in graded) if graded else None,
        unanswered_share=fmean(record.answer is None for record in graded) if graded else None,
        operators=None if run.is_slice else _operators(run, view.folder(run.path)) or None,
    )


def _operators(run: Run, folder: Path) -> dict[str, OperatorSummary]:
    if not has_result(folder, "operators") or "operators" in Standing(folder, run).stale:
        return {}
    saved, prompts = OperatorResults.read(folder), np.array([r.prompt_hash for r in run.records])
    return {
        name: operator_summary(target, saved.table[saved.table["target"] == name], prompts)
        for name, target in saved.targets.items()
    }
