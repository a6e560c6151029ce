"""The operators' test: a predicted state goes into the model, and the model answers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final

import numpy as np

from jaxgeom.analysis.operators.result import OperatorResults
from jaxgeom.analysis.patching.result import STATES, Patching, donors, summarise_patching
from jaxgeom.chains.views import RunView
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError, option, require
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.model_options import ModelOptions
from jaxgeom.pipeline.passes import Passes
from jaxgeom.pipeline.patching.answers import answer_again
from jaxgeom.store.journal import Journal
from jaxgeom.store.origin import Input, Origin, checksum_of
from jaxgeom.store.provenance import Standing, claim
from jaxgeom.store.results import has_result, result_checksum
from jaxgeom.store.run import Run
from jaxgeom.store.view import View
from jaxgeom.training.trained import checkpoint_folder, load_operator

TARGET: Final = "before_answer"


@takes(ModelOptions)
def patch(
    run: str | Path | Run,
    running: ModelOptions,
    *,
    kind: str | None = None,
    layer: int | None = None,
) -> Patching:
    """Replace the state before each held-out answer by an operator's prediction of it.

    It saves results/patching.json beside the operators' results. The same call resumes.

    Args:
      run: A run whose operators are trained, or its folder.
      kind: An operator's name, such as "turbo". By default, the one of least validation error.
      layer: Use the operators that were trained on this inner layer, and replace its state.
      {ModelOptions}

    Returns:
      How often the answer survives the prediction, the controls, and the true state.

    Example:
      jaxgeom.train_operators("runs/casehold", targets=["before_answer"])
      result = jaxgeom.patch("runs/casehold")
      print(result.survival["predicted"].answer, result.survival["mean"].answer)
    """
    use_compilation_cache()
    run = Run(run)
    seen = RunView(run, View(layer))
    folder, kind = seen.view.folder(run.path), _chosen(run, seen.view, kind)
    setup = Setup.of(run, **running.given())
    operator = load_operator(checkpoint_folder(folder, TARGET, kind))
    starts, seconds, true = seen.anchors("start"), seen.anchors("second"), seen.anchors(TARGET)
    prompts = np.array([record.prompt_hash for record in run.records])
    whole = np.isfinite([starts, seconds, true]).all((0, 2))
    fitted = whole & np.isin(prompts, operator.source["fitted_prompts"])
    answered = np.array([record.answer is not None for record in run.records])
    tested = np.flatnonzero(whole & answered & ~fitted)
    _require_prompts(run, prompts[tested].tolist())

    predicted, others = operator.predict(starts[tested], seconds[tested]), donors(prompts[tested])
    states = {
        "predicted": predicted,
        "mean": np.broadcast_to(true[fitted].mean(0), predicted.shape),
        "other": true[tested][others],
        "other_predicted": predicted[others],
        "true": true[tested],
    }
    operators = {"operators": result_checksum(folder, "operators")}
    options = {"kind": kind, "dtype": setup.settings.dtype}
    origin = Origin((Input.of(run),), options, operators, view=seen.view)
    layer = setup.config.layers if seen.view.layer is None else seen.view.layer
    with claim(folder, [Patching.stage], origin):
        # Other operators or options get a journal of their own, so none is refused or mixed in.
        made_of = [origin.options, operators, origin.inputs[0].grades_crc32, origin.version]
        journal = folder / Patching.stage / f"{checksum_of(made_of):08x}"
        passes = Passes(setup, Journal(journal))
        table = answer_again(setup, passes, tested, layer, {name: states[name] for name in STATES})
        _require_prompts(run, table["prompt_hash"].tolist() if len(table) else [])
        result = replace(summarise_patching(table, kind, layer), view=seen.view)
        result.save(folder, origin)
    return result


def _chosen(run: Run, view: View, kind: str | None) -> str:
    if not run.manifest["identity"]["delimiter"]:
        raise JaxgeomError(
            f"{run.path} has no state before an answer, as it was made without a delimiter; "
            f"collect it with one, such as {option('delimiter', 'Answer:')}."
        )
    folder = view.folder(run.path)
    command = "jaxgeom train-operators" + ("" if view.is_default else view.flags)
    if not has_result(folder, "operators") or "operators" in Standing(folder, run).stale:
        raise JaxgeomError(f"{run.path} has no operators for its chains; run `{command}` first.")
    results = OperatorResults.read_without_table(folder)
    if TARGET not in results.targets:
        remedy = f"Train one with `{command}` and {option('replace', True)}."
        notes = results.notes if TARGET in results.options.targets else [remedy]
        raise JaxgeomError(
            f"{run.path} has no operator for the state before the answer. {' '.join(notes)}"
        )
    kinds = results.targets[TARGET].trainings
    require(kind in (None, *kinds), "operator", kind, f"the run has {', '.join(kinds)}")
    return kind or results.targets[TARGET].best


def _require_prompts(run: Run, prompts: Sequence[str]) -> None:
    if len(set(prompts)) < 2:
        raise JaxgeomError(
            f"Of the prompts that the operator was not fitted on, {len(set(prompts))} in "
            f"{run.path} gave a readable answer, and the test needs two; collect more chains."
        )
