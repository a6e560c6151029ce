"""Collecting trajectories into a run folder. All that can be checked precedes the weights."""

import gc
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jax.sharding import Mesh

from jaxgeom.compilation import use_compilation_cache
from jaxgeom.engine import Engine, Request, hosts
from jaxgeom.engine.memory import free_beside_weights
from jaxgeom.engine.placement import best_placement
from jaxgeom.errors import JaxgeomError, notices, option
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.job import Job, prepare
from jaxgeom.pipeline.collection.progress import CollectionProgress
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.store.files import require_space
from jaxgeom.store.manifest import begun_with
from jaxgeom.store.records import plain
from jaxgeom.store.run import Run, shard_paths
from jaxgeom.store.writer import RunWriter, sole_writer
from jaxgeom_models.decoder import Decoder

if TYPE_CHECKING:
    from jaxgeom.pipeline.topology.recording import DiagramRecorder

_LIBRARIES = ("jaxgeom", "jax", "jaxlib", "flax", "transformers", "tokenizers", "numpy")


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
    """On several hosts all decode, and the first alone holds the folder and writes.

    The `watcher` sees each chain's attention as it is collected. The run itself stores none.
    """
    use_compilation_cache()
    if watcher and settings.coordinator:
        raise JaxgeomError(
            f"Attention is collected on one host; leave {option('coordinator')} out."
        )
    joined = hosts.joined(settings.coordinator, settings.hosts, settings.host_index)
    with joined, ExitStack() as held:
        hosts.require_shared(out)
        with hosts.all_or_none():
            stored = begun_with(out) if shard_paths(out) else {}
            job = prepare(settings, stored)
            if watcher:
                watcher.check(job)
            writer, missing = None, job.requests
            if hosts.is_first():
                held.enter_context(sole_writer(out))
                writer = RunWriter(out, job.identity)
                missing = [request for request in missing if request.stream not in writer.done]
                engine = job.engine(job.candidates[0])
                # Chains under a high limit are judged as they are written.
                bounded = [request for request in missing if not request.open_ended]
                require_space(out, stored_bytes(engine, bounded), "The run")
        hosts.require_same([job.identity | {"model": None}, settings.mesh, settings.batch_size])
        wanted = {request.stream for request in missing}
        to_do = hosts.from_each([request.stream in wanted for request in job.requests])[0]
        if requests := list(compress(job.requests, to_do)):
            _decode(job, requests, writer, watcher)
            gc.collect()  # later stages need the memory of the weights and the cache
    return Run.open(out)


def stored_bytes(engine: Engine, requests: Sequence[Request]) -> int:
    """The disk that these chains take if none stops early. Inner layers may need float32."""
    values, config, capture = 0, engine.decoder.config, engine.capture
    for request in requests:
        values += 2 * (request.max_new_tokens + 5) * config.width + 12 * request.positions
        if capture:
            values += 4 * capture.rows(request.max_new_tokens) * len(capture.layers) * config.width
    return values


def _decode(
    job: Job, requests: list[Request], writer: RunWriter | None, watcher: "DiagramRecorder | None"
) -> None:
    heads, scratch = watcher and watcher.heads, writer and writer.folder
    new_engine = partial(job.engine, attention=bool(watcher), heads=heads, scratch=scratch)
    free = partial(free_beside_weights, cap_gb=job.workload.settings.device_memory)
    placed = best_placement(job.candidates, requests, free, new_engine)
    with hosts.all_or_none():
        rows = new_engine(placed).plan(requests, free(placed)).rows
        invocation = _invocation(job, placed.mesh, rows)
        if writer:
            notices.info(
                f"{job.checkpoint.name} ({placed.dtype}, mesh {invocation['mesh']}) on "
                f"{job.workload.task.title}: {len(requests):,} chains to collect, "
                f"{len(writer.done):,} already in {writer.folder}"
            )
        engine = new_engine(Decoder.load(job.checkpoint, mesh=placed.mesh, dtype=placed.dtype))
        if writer:
            job.edits.save(writer.folder)
            writer.begin(job.description, invocation)
    if not writer:
        for _ in engine.generate(requests):
            pass
        return
    make_chain = partial(job.workload.chain, layer_count=len(job.identity.get("layers", ())))
    with writer.committing() as add, CollectionProgress(requests, len(writer.done)) as progress:
        for completion in engine.generate(requests, progress.on_step):
            request = requests[completion.index]
            if watcher:
                watcher.add(request, completion)
            add(partial(make_chain, request, completion.without_attention()))
            progress.on_completion(completion)


def _invocation(job: Job, mesh: Mesh, rows: int) -> dict[str, Any]:
    settings = job.workload.settings
    source = None if settings.data is None else job.workload.data.source  # not the rows themselves
    edits = settings.edits if isinstance(settings.edits, str | Path) else None
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": plain(vars(settings) | {"data": source, "edits": edits}),
        "mesh": "{data}x{model}".format(**mesh.shape),
        "devices": [device.device_kind for device in mesh.devices.flat],
        "batch_size": rows * mesh.shape["data"],
        "libraries": {library: version(library) for library in _LIBRARIES},
    }
