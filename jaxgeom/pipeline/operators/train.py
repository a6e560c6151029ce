"""The operators stage of a run: every kind of operator, for both targets."""

import dataclasses
from pathlib import Path

import numpy as np
from jax.sharding import Mesh

from jaxgeom.analysis.operators.options import Options
from jaxgeom.analysis.operators.result import OperatorResults
from jaxgeom.chains.views import RunView
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import DamagedFile, JaxgeomError, notices, option
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.settings import mesh_shape
from jaxgeom.pipeline.operators.bench import Bench
from jaxgeom.store.earlier import keep_earlier
from jaxgeom.store.files import remove
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim, saved_origin
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_per_example, result_path
from jaxgeom.store.run import Run
from jaxgeom.store.view import Part, Unit, View
from jaxgeom.training.checkpoints import fingerprint, is_intact
from jaxgeom.training.endpoints import Endpoints
from jaxgeom.training.head import load_head
from jaxgeom.training.splits import MIN_GROUPS, TooFewExamples
from jaxgeom.training.trained import checkpoint_folder
from jaxgeom_models.errors import ModelError
from jaxgeom_models.sharding import make_mesh

STAGE, TARGETS = "operators", Options.targets
SCRATCH = Path(STAGE, "training")


@takes(Options)
def train_operators(
    run: Run | str | Path,
    *,
    options: Options,
    layer: int | None = None,
    unit: Unit = "token",
    part: Part = "all",
    mesh: Mesh | str | None = None,
    replace: bool = False,
) -> OperatorResults:
    """Train and score operators on a run; save results/operators.json and operators/TARGET/KIND.

    The same call resumes an interrupted training and reuses a finished one; a run that has grown
    is trained again. What cannot be measured becomes a note, not an error.

    Args:
      run: a run or its folder.
      {Options}
      layer, unit, part: the view of the states, as in `Trajectories.from_run`. Each view's
        operators and results are kept in its own folder.
      mesh: the devices, as a mesh or as "DATAxMODEL". By default the weights span all of them.
      replace: replace operators that were trained on the same chains with other options. Without
        it, a call with the default options returns them, and any other is refused.

    Returns:
      The test scores of each operator, beside those of its baselines and controls.

    Example:
      results = jaxgeom.train_operators("runs/demo", kinds=["mlp"], seeds=1)
      results.targets["end"].scores["mlp"].gain["ridge"]
      operator = jaxgeom.load_operator("runs/demo/operators/end/mlp")
    """
    use_compilation_cache()
    targets = tuple(dict.fromkeys(options.targets))
    if not targets or not set(targets) <= set(TARGETS):
        raise JaxgeomError(f"Cannot predict {list(targets)}; choose from {', '.join(TARGETS)}.")
    options = dataclasses.replace(options, kinds=tuple(options.kinds), targets=targets)
    mesh = mesh if isinstance(mesh, Mesh) else make_mesh(*mesh_shape(mesh) or ())
    run = Run(run)
    seen = RunView(run, View(layer, unit, part))
    folder = seen.view.folder(run.path)
    origin = Origin((Input.of(run),), plain(options), view=seen.view)
    endpoints = {target: Endpoints.from_run(seen, target) for target in TARGETS}
    data = fingerprint([vars(each) for each in endpoints.values()])
    with claim(folder, [STAGE]):
        if _needs_training(folder, options, data, replace):
            _train(run, seen.view, endpoints, options, data, mesh).save(folder, origin)
            remove(folder / SCRATCH)
    return OperatorResults.read(folder)


def _needs_training(folder: Path, options: Options, data: str, replace: bool) -> bool:
    """Operators of other chains are put aside, and those with other options are defended."""
    try:
        saved = OperatorResults.read_without_table(folder)
    except DamagedFile:
        saved = None
    if saved is None or saved.data != data:
        if not replace and saved_origin(folder, STAGE):
            keep_earlier(folder, STAGE)
        return True
    judged = all(each.verdicts for each in saved.targets.values())
    if replace and not (judged and saved.options == options):
        return True
    if saved.options == options:
        return not _is_whole(folder, saved)
    found = f"{folder} already has operators trained with other options"
    if not _is_whole(folder, saved):
        raise JaxgeomError(
            f"{found}, and part of them is damaged; train again with those options, which "
            f"results/operators.json lists, or add {option('replace', True)}."
        )
    if options != Options():
        raise JaxgeomError(f"{found}; add {option('replace', True)} to train in their place.")
    notices.warning(f"{found}; keeping them. {option('replace', True)} trains anew.")
    return False


def _is_whole(folder: Path, saved: OperatorResults) -> bool:
    try:
        if saved.targets:
            read_per_example(folder, STAGE)
    except DamagedFile:
        return False
    return all(
        is_intact(checkpoint_folder(folder, target, kind))
        for target, each in saved.targets.items()
        for kind in each.trainings
    )


def _train(
    run: Run, view: View, endpoints: dict[str, Endpoints], options: Options, data: str, mesh: Mesh
) -> OperatorResults:
    import pandas as pd

    identity, notes = run.manifest["identity"], _delimiter_notes(run) + _token_notes(run)
    folder, notes = view.folder(run.path), notes + _view_notes(run, view)
    scratch, ids = folder / SCRATCH, np.array([record.id for record in run.records])
    remove(scratch / STAGE)
    answered = any(record.answer_token is not None for record in run.records)
    head, targets, tables = None, {}, []
    try:
        if answered and view.is_default and len(run) >= MIN_GROUPS:
            head = load_head(identity, mesh)
    except ModelError as error:
        notes.append(f"Frozen-unembedding accuracy is not measurable. {error}")
    for target in options.targets:
        if target == "before_answer" and not answered:
            continue
        # Labels that no chain has need no note of their own after the one on the delimiter.
        rows = endpoints[target] if answered else dataclasses.replace(endpoints[target], tokens={})
        source = {**identity, "target": target, "view": plain(view)}
        try:
            bench = Bench(rows, options, mesh, source=source, head=head, folder=scratch / target)
        except TooFewExamples as error:
            notes.append(f"Operators for the target '{target}' are not measurable. {error}")
            continue
        for kind in bench.kinds():
            notices.info(f"Training {kind} for the target '{target}'")
            bench.fit(kind).save(checkpoint_folder(scratch, target, kind))
        targets[target] = bench.result()
        tables.append(bench.table().assign(target=target, id=lambda table: ids[table["row"]]))

    # Earlier operators give way only now, so a training that fails or is stopped costs none.
    remove(result_path(folder, STAGE))
    for target in TARGETS:
        remove(folder / STAGE / target)
        if target in targets:
            (scratch / STAGE / target).rename(folder / STAGE / target)
    table = pd.concat(tables) if tables else None
    return OperatorResults(options, data, notes, targets, table=table, view=view)


def _delimiter_notes(run: Run) -> list[str]:
    delimiter = run.manifest["identity"]["delimiter"]
    forced = [record.answer_forced for record in run.records if record.answer_token is not None]
    if not forced:
        cause = f"No chain has an answer after the delimiter {delimiter!r}"
        return [
            f"{cause if delimiter else 'This run has no answer delimiter'}, so the probes and "
            "the target 'before_answer' are not measurable."
        ]
    if any(forced):
        return [
            f"No delimiter {delimiter!r} was found in {sum(forced):,} of {len(forced):,} chains; "
            "their answers were forced by appending it."
        ]
    return []


def _view_notes(run: Run, view: View) -> list[str]:
    if view.is_default or all(record.answer_token is None for record in run.records):
        return []
    return [
        "In this view, 'before_answer' is the last row before the chain's own answer, so a forced "
        "answer has none. The frozen unembedding reads only the default view."
    ]


def _token_notes(run: Run) -> list[str]:
    golds = {r.gold: r.gold_token for r in run.records if r.gold_token is not None}
    tokens = set(golds.values())
    note = (
        f"The {len(golds):,} different gold answers begin with only {len(tokens):,} different "
        "tokens, so first-token accuracy overstates how often the whole answer is right."
    )
    return [note] if len(tokens) < len(golds) else []
