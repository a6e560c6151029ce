"""Collecting trajectories into a run folder. All that can be checked precedes the weights."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxgeom.engine import Completion, Request, hosts
from jaxgeom.engine.memory import free_beside_weights
from jaxgeom.engine.placement import best_placement
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.filling import begin, fill_run, store_chains
from jaxgeom.pipeline.collection.job import Job, prepare
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.store.run import Run
from jaxgeom.store.writer import RunWriter

if TYPE_CHECKING:
    from jaxgeom.pipeline.topology.recording import DiagramRecorder


@takes(Collection)
def collect(settings: Collection, out: str | Path) -> Run:
    """Decode a task's prompts and store each chain's states. The same call resumes.

    Args:
      model: A hub id or a model folder.
      out: The run folder.
      {Collection}

    Returns:
      The run, with a chain for each prompt and sample, in the order of the rows.

    Example:
      rows = [{"prompt": "What is 17 + 25?", "answer": 42}, {"prompt": "Name a prime."}]
      run = jaxgeom.collect("HuggingFaceTB/SmolLM2-135M-Instruct", "runs/two", data=rows)
      print(run[0].record.text, run[0].states.shape)
    """
    return collect_run(settings, Path(out))


def collect_run(settings: Collection, out: Path, watcher: "DiagramRecorder | None" = None) -> Run:
    """The `watcher` sees each chain's attention as it is collected. The run itself stores none."""
    if watcher and settings.coordinator:
        raise JaxgeomError(
            f"Attention is collected on one host; leave {option('coordinator')} out."
        )

    def checked(earlier: Mapping[str, Any]) -> Job:
        job = prepare(settings, earlier)
        if watcher:
            watcher.check(job)
        return job

    return fill_run(settings, out, checked, partial(_decode, watcher=watcher))


def _decode(
    job: Job, requests: list[Request], writer: RunWriter | None, watcher: "DiagramRecorder | None"
) -> None:
    heads, scratch = watcher and watcher.heads, writer and writer.folder
    new_engine = partial(job.engine, attention=bool(watcher), heads=heads, scratch=scratch)
    free = partial(free_beside_weights, cap_gb=job.workload.settings.device_memory)
    placed = best_placement(job.candidates, requests, free, new_engine)
    with hosts.all_or_none():
        rows = new_engine(placed).plan(requests, free(placed)).rows * placed.mesh.shape["data"]
        engine = new_engine(begin(job, requests, writer, placed, batch_size=rows))

    def watched(*arguments: Any) -> Iterator[Completion]:
        for completion in engine.generate(*arguments):
            if watcher:
                watcher.add(requests[completion.index], completion)
            yield completion

    store_chains(job, requests, writer, watched)
