"""Adding a job's missing chains to its run folder, whether they are decoded or replayed.

On several hosts all compute, and the first alone holds the folder and has a writer.
"""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from itertools import compress
from pathlib import Path
from typing import Any

from jaxgeom.compilation import use_compilation_cache
from jaxgeom.engine import Completion, Engine, Request, hosts
from jaxgeom.engine.placement import load_placed
from jaxgeom.errors import JaxgeomError, notices
from jaxgeom.pipeline.collection.job import Job
from jaxgeom.pipeline.collection.progress import CollectionProgress
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.model_options import ModelOptions
from jaxgeom.store.files import require_folder_renames, require_space
from jaxgeom.store.manifest import begun_with
from jaxgeom.store.records import plain
from jaxgeom.store.run import Run, shard_paths
from jaxgeom.store.writer import RunWriter, sole_writer
from jaxgeom.termination import stopping_cleanly
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.hub import download_folder, same_disk

_LIBRARIES = ("jaxgeom", "jax", "jaxlib", "flax", "transformers", "tokenizers", "numpy")


def fill_run(
    settings: Collection,
    out: Path,
    prepare: Callable[[Mapping[str, Any]], Job],
    compute: Callable[[Job, list[Request], RunWriter | None], None],
) -> Run:
    """`prepare` is told what the run was begun with. `compute` is called if chains are missing."""
    use_compilation_cache()
    hosts.join(settings.coordinator, settings.hosts, settings.host_index)
    save_drift = None
    with stopping_cleanly(), ExitStack() as held:
        with hosts.together():
            hosts.require_shared(out)
            with hosts.all_or_none():
                job = prepare(begun_with(out) if shard_paths(out) else {})
                writer, missing = None, job.requests
                if hosts.is_first():
                    held.enter_context(sole_writer(out))
                    writer = RunWriter(out, job.identity)
                    require_folder_renames(out)
                    missing = [request for request in missing if request.stream not in writer.done]
                    engine = job.engine(job.candidates[0])
                    # Chains under a high limit are judged as they are written.
                    bounded = [request for request in missing if not request.open_ended]
                    needed = stored_bytes(engine, bounded)
                    require_space(out, needed, "The run")
                    if missing and same_disk(out, download_folder()):
                        require_space(
                            out,
                            needed + job.checkpoint.download_bytes(),
                            "The run and its model's download",
                        )
            sizes = settings.mesh, settings.batch_size, settings.drift_chains
            hosts.require_same([job.identity | {"model": None}, *sizes])
            wanted = {request.stream for request in missing}
            to_do = hosts.from_each([request.stream in wanted for request in job.requests])[0]
            if requests := list(compress(job.requests, to_do)):
                compute(job, requests, writer)
                gc.collect()  # later stages need the memory of the weights and the cache
            hosts.require_shared(out)  # The others now see every chain that the first committed.
            if job.identity.get("quantize") and settings.drift_chains:
                from jaxgeom.pipeline.drift.measure import replay_sample  # and so the analysis

                with _warning_only(out):
                    running = ModelOptions(
                        settings.model, mesh=settings.mesh, device_memory=settings.device_memory
                    )
                    save_drift = replay_sample(
                        out, settings.drift_chains, held, running, at_least=True
                    )
        if save_drift:  # No host waits for this.
            with _warning_only(out):
                save_drift()
    return Run.open(out)


@contextmanager
def _warning_only(out: Path) -> Iterator[None]:
    try:
        yield
    except hosts.OutOfStep:
        raise
    except JaxgeomError as error:
        notices.warning(
            "The chains are saved, but their drift from the exact weights is not measured. "
            f"{error} Then run `jaxgeom drift {out}`."
        )


def stored_bytes(engine: Engine, requests: Sequence[Request]) -> int:
    """The disk that these chains take if none stops early. Inner layers may need float32."""
    values, config, capture = 0, engine.decoder.config, engine.capture
    for request in requests:
        values += 2 * (request.max_new_tokens + 5) * config.width + 12 * request.positions
        if capture:
            values += 4 * capture.rows(request.max_new_tokens) * len(capture.numbers) * config.width
    return values


def begin(
    job: Job,
    requests: Sequence[Request],
    writer: RunWriter | None,
    placed: Decoder,
    *,
    on_demand: bool = False,
    **sizes: Any,
) -> Decoder:
    """Load the weights as `placed`, and only then record this start, with its `sizes`."""
    invocation = _invocation(job, placed) | sizes
    if writer:
        notices.info(
            f"{job.checkpoint.name} ({placed.precision}, mesh {invocation['mesh']}) on "
            f"{job.workload.task.title}: {len(requests):,} chains to "
            f"{'replay' if 'replayed' in job.identity else 'collect'}, "
            f"{len(writer.done):,} already in {writer.folder}"
        )
    decoder = load_placed(job.checkpoint, placed, on_demand)
    if writer:
        job.edits.save(writer.folder)
        writer.begin(job.description, invocation)
    return decoder


def store_chains(
    job: Job,
    requests: Sequence[Request],
    writer: RunWriter | None,
    completions: Callable[..., Iterator[Completion]],
    bar: type[CollectionProgress] = CollectionProgress,
) -> None:
    """`completions` is called like `Engine.generate`."""
    if not writer:
        for _ in completions(requests):
            pass
        return
    with writer.committing() as add, bar(requests, len(writer.done)) as progress:
        for completion in completions(requests, progress.on_step):
            add(partial(job.chain, requests[completion.index], completion.without_attention()))
            progress.on_completion(completion)


def _invocation(job: Job, placed: Decoder) -> dict[str, Any]:
    settings = job.workload.settings
    source = None if settings.data is None else job.workload.data.source  # not the rows themselves
    edits = settings.edits if isinstance(settings.edits, str | Path) else None
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": plain(vars(settings) | {"data": source, "edits": edits}),
        "mesh": "{data}x{model}".format(**placed.mesh.shape),
        "devices": [device.device_kind for device in placed.mesh.devices.flat],
        "libraries": {library: version(library) for library in _LIBRARIES},
    }
