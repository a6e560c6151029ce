"""The forks stage of a run. All that can be checked precedes the weights."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxgeom.analysis.forks.options import SAMPLING_TEMPERATURE, ForkOptions
from jaxgeom.analysis.forks.result import Forks
from jaxgeom.analysis.forks.summary import summarise_forks
from jaxgeom.chains.views import run_step_ends
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.forks.chain import ForkedChain
from jaxgeom.pipeline.forks.decoding import decode_forks
from jaxgeom.pipeline.forks.rows import TYPES, add_samples, forced_rows
from jaxgeom.pipeline.forks.states import operator_tokens, states_at_forks
from jaxgeom.pipeline.model_options import ModelOptions
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim
from jaxgeom.store.records import plain
from jaxgeom.store.run import Run
from jaxgeom.tasks import TASKS


@takes(ModelOptions)
@takes(ForkOptions)
def fork(run: str | Path | Run, options: ForkOptions, running: ModelOptions) -> Forks:
    """Force the answer after every step of each chain, and save results/forks.parquet.

    The same call resumes, and one that adds `samples` keeps the answers that were forced before.

    Args:
      run: A collected or replayed run, or its folder.
      {ForkOptions}
      {ModelOptions}

    Returns:
      When answers are settled, what an early exit saves, and which steps matter. Its `table` has a
      row for each chain and step boundary.

    Example:
      forks = jaxgeom.fork("runs/demo", samples=8, resampled_chains=16)
      print(forks.exits.ways["rule"].saved, forks.table[["id", "kept", "answer", "probability"]])
    """
    import pandas as pd

    use_compilation_cache()
    run = Run(run)
    wanted = run.records[: options.limit]
    finite = [index for index, record in enumerate(wanted) if record.stop_reason != "non_finite"]
    _require_answers(run, options, finite)
    changes = {} if options.delimiter is None else {"delimiter": options.delimiter}
    setup = Setup.of(run, **running.given(), **changes)
    if most := options.answer_tokens:
        setup = replace(setup, task=replace(setup.task, max_answer_tokens=most))
    step_ends = run_step_ends(run, options.unit)
    chains = [ForkedChain(setup, index, step_ends(index)) for index in finite]
    temperature = options.temperature or run.about.temperature or SAMPLING_TEMPERATURE
    origin = Origin((Input.of(run),), plain(options) | {"dtype": running.dtype})
    with claim(run.path, [Forks.stage], origin):
        forced, sampled = decode_forks(setup, chains, options, temperature)
        gc.collect()  # The probe needs the memory of the weights and the cache.
        rows = []
        for chain in chains:
            own = forced_rows(chain, [draws[0] for draws in forced[chain.index]])
            add_samples(own, chain, sampled.get(chain.index, ()))
            rows += own
        at_forks = states_at_forks(run, chains, options.unit)
        table = pd.DataFrame(rows).assign(**at_forks.measures)
        operator, tokens = operator_tokens(run, table["prompt_hash"].to_numpy(), at_forks)
        if operator:
            table["operator_token"] = tokens
        result = summarise_forks(
            table.astype({name: kind for name, kind in TYPES.items() if name in table}),
            at_forks.states,
            options.samples,
            temperature,
            unit=options.unit,
            delimiter=setup.task.delimiter,
            dtype=setup.settings.dtype,
            excluded=len(wanted) - len(finite),
            operator=operator,
        )
        result.save(run.path, origin)
    return result


def _require_answers(run: Run, options: ForkOptions, finite: Sequence[int]) -> None:
    task = TASKS.get(run.about.task)
    if task and task.answer_kind == "code":
        raise JaxgeomError(
            f"{run.path} has no answers to force, as {task.title} is answered with code; fork a "
            "run of a task with short answers."
        )
    if options.delimiter is None and not run.manifest["identity"]["delimiter"]:
        raise JaxgeomError(
            f"{run.path} has no answers to force, as it was made without a delimiter; give the "
            f"text that precedes an answer, such as {option('delimiter', 'Answer:')}."
        )
    if not finite:
        raise JaxgeomError(f"{run.path} has no finite chain to fork; collect some first.")
