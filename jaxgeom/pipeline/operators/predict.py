"""Amortised inference: answers from the prefill and at most one decoding step."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxgeom.analysis.operators.options import PredictOptions
from jaxgeom.analysis.operators.result import OperatorResults
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.engine import Engine, Request
from jaxgeom.engine.capture import Capture
from jaxgeom.engine.placement import load_best_placed
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.job import prepare
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.collection.setup import recorded_settings
from jaxgeom.pipeline.collection.workload import Workload
from jaxgeom.report.operators.predictions import Answer, Predictions
from jaxgeom.statistics.intervals import Interval, mean_interval
from jaxgeom.store.chain import ChainRecord
from jaxgeom.store.manifest import MANIFEST, read_manifest
from jaxgeom.store.results import has_result
from jaxgeom.store.run import Run
from jaxgeom.store.view import Part, Unit, View, chosen_view
from jaxgeom.tasks import gold_token
from jaxgeom.tasks.rows import Data
from jaxgeom.training.trained import TrainedOperator, checkpoint_folder, load_operator
from jaxgeom_models.operators import WITH_VELOCITY

Value = TypeVar("Value")


@takes(PredictOptions)
def predict_answers(
    folder: str | Path | Run,
    data: Data | None = None,
    *,
    kind: str | None = None,
    layer: int | None = None,
    unit: Unit | None = None,
    part: Part | None = None,
    options: PredictOptions,
) -> Predictions:
    """Answer prompts with a saved operator and probe, without decoding their chains.

    `predict` is the same function.

    Args:
      folder: a run, or one saved operator. Of a run's operators that match `kind` and `target`,
        the one whose probe did best on the validation rows is used.
      data: rows of the task that the operator was trained on, as a file, a list, a DataFrame or
        a `datasets.Dataset`. By default, the task's own.
      kind: an operator's name, such as "turbo".
      layer, unit, part: the view of the run whose operators are used. An operator always reads
        the view that it was trained on.
      {PredictOptions}

    Returns:
      The answers in input order, and their accuracy beside that of the majority answer.

    Example:
      predictions = jaxgeom.predict("runs/casehold", "held_out.jsonl", compare=True)
      predictions.answers[0].answer, predictions.accuracy, predictions.speed_up
    """
    use_compilation_cache()
    probe, compare = options.probe, options.compare
    place, view = Path(folder), chosen_view(layer, unit, part)
    trained = load_operator(choose_operator(place, kind, options.target, probe, view))
    _require_amortisable(trained, view, place)
    trained.require_probe(probe)
    source = trained.source
    if "task" not in source:
        raise JaxgeomError(
            "This operator was fitted on arrays, so its prompts are unknown; "
            "call its `predict` on states, or train it on a run."
        )
    if "edits" in source:
        raise JaxgeomError(
            "This operator was fitted on a run with edits, which new prompts do not have; collect "
            "them with the same edits, and call its `predict` on their states."
        )
    recorded: dict[str, Any] = recorded_settings(source) | {"samples": 1, "execute_code": False}
    model = options.model or source["model"]
    settings = Collection(model, data=data, limit=options.limit, mesh=options.mesh, **recorded)
    job = prepare(settings, source)
    trained.require_model(job.identity)
    workload, requests = job.workload, job.requests
    hashes = np.array(workload.prompt_hashes)
    seen = np.isin(hashes, source["fitted_prompts"])
    if compare and seen.all():
        raise JaxgeomError("The operator was fitted on all of these prompts; compare on new ones.")

    new, old = ([requests[i] for i in np.flatnonzero(rows)] for rows in (~seen, seen))
    capture = None if trained.view.layer is None else Capture([trained.view.layer])
    engine = job.engine(load_best_placed(job.checkpoint, job.candidates, requests), layers=capture)
    tokens = np.empty(len(requests), int)
    tokens[~seen], seconds = _timed(lambda: _amortised(engine, trained, probe, new), compare)
    tokens[seen] = _amortised(engine, trained, probe, old)

    def full_chains() -> dict[int, ChainRecord]:
        records = (workload.chain(new[done.index], done).record for done in engine.generate(new))
        return {record.example: record for record in records}

    chains, chain_seconds = _timed(full_chains, True) if compare else ({}, None)
    answers, controls = (
        [_answer(workload, i, int(t), bool(seen[i]), chains.get(i)) for i, t in enumerate(read)]
        for read in (tokens, np.full_like(tokens, trained.probes[probe].majority_token))
    )

    def rate(rows: list[Answer], field: str) -> Interval:
        values = np.array([getattr(row, field) for row in rows], float)
        return mean_interval(values[~seen], hashes[~seen])

    return Predictions(
        f"{trained.operator.architecture.kind} for '{source['target']}', probe '{probe}'",
        answers,
        seconds,
        rate(answers, "correct"),
        rate(controls, "correct"),
        chain_seconds,
        rate(answers, "chain_correct") if compare else None,
        rate(answers, "agrees") if compare else None,
        rate(controls, "agrees") if compare else None,
        rate(answers, "chain_grade") if compare else None,
    )


predict = predict_answers


def choose_operator(
    folder: Path, kind: str | None, target: str | None, probe: str, view: View | None = None
) -> Path:
    if view and (folder / MANIFEST).exists():
        run, folder = folder, view.of(read_manifest(folder)).folder(folder)
        if not has_result(folder, "operators"):
            raise JaxgeomError(
                f"{run} has no operators of that view; run `jaxgeom train-operators{view.flags}`."
            )
    if not (folder / MANIFEST).exists() and not has_result(folder, "operators"):
        if kind or target:
            raise JaxgeomError(
                f"{folder} is not a run, so there is no operator or target to choose; "
                "leave those out, or give a run folder."
            )
        return folder
    saved = OperatorResults.read_without_table(folder)
    by_step = saved.view and saved.view.unit != "token"
    accuracies = {
        (name, each): min(seeds, key=lambda seed: seed.validation_mse).validation_accuracy
        for name, result in saved.targets.items()
        for each, seeds in result.trainings.items()
        if kind in (None, each) and target in (None, name)
        if kind or not (by_step and each in WITH_VELOCITY)
    }
    if not (usable := [key for key in accuracies if probe in accuracies[key]]):
        raise JaxgeomError(
            f"{folder} has no such operator with a probe {probe!r}; "
            "`jaxgeom report` shows what was trained, and why the rest was not."
        )
    return checkpoint_folder(folder, *max(usable, key=lambda key: accuracies[key][probe]))


def _require_amortisable(trained: TrainedOperator, asked: View | None, folder: Path) -> None:
    """The operator's inputs must be what the prefill and one decoding step give."""
    view, size = trained.view, trained.operator.architecture
    if asked not in (None, view) and not (folder / MANIFEST).exists():
        raise JaxgeomError(
            f"This operator was trained on another view ({view}); leave out {option('layer')}, "
            f"{option('unit')} and {option('part')}."
        )
    if view.part == "answer" or (size.uses_velocity and view.unit != "token"):
        needed = "thinking" if view.part == "answer" else f"first {view.unit}"
        raise JaxgeomError(
            f"This {size.kind} operator ({view}) needs each chain's whole {needed}; choose "
            "another, or collect the prompts and call its `predict` on that run."
        )


def _amortised(
    engine: Engine, trained: TrainedOperator, probe: str, requests: Sequence[Request]
) -> np.ndarray:
    if not requests:
        return np.empty(0, int)
    size = trained.operator.architecture
    steps = int(size.uses_velocity)
    states = np.full((len(requests), steps + 1, size.width), np.nan, np.float32)
    for done in engine.generate([Request(r.prompt, steps, r.stream) for r in requests]):
        read = done.states if done.layers is None else done.layers[:, 0]
        states[done.index, : len(read)] = read
    return trained.answer_tokens(trained.predict(states[:, 0], states[:, -1]), probe)


def _timed(work: Callable[[], Value], warm_up: bool) -> tuple[Value, Any]:
    if warm_up:
        work()
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _answer(
    workload: Workload, index: int, token: int, seen: bool, chain: ChainRecord | None
) -> Answer:
    example, tokenizer = workload.data.examples[index], workload.tokenizer
    gold = gold_token(tokenizer, workload.task, example)

    def is_gold(given: int | None) -> bool | None:
        return None if gold is None else given == gold

    answer = example.id, tokenizer.decode([token]).strip(), token, seen, is_gold(token)
    if chain is None:
        return Answer(*answer)
    own = chain.answer_token
    return Answer(*answer, chain.answer, is_gold(own), token == own, chain.correct)
