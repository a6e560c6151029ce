"""Reading given texts through a model, into an ordinary run."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.filesize import decimal

from jaxgeom.engine import Request, hosts
from jaxgeom.engine.memory import bytes_per_device
from jaxgeom.engine.placement import replay_placement
from jaxgeom.errors import JaxgeomError, notices, option
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.filling import begin, fill_run, store_chains
from jaxgeom.pipeline.collection.job import Job
from jaxgeom.pipeline.collection.progress import ReplayProgress
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.replay.job import prepare_replay, source_run
from jaxgeom.pipeline.replay.settings import NOT_REPLAYED, Replay
from jaxgeom.store.run import Run
from jaxgeom.store.writer import RunWriter


@takes(Replay)
@takes(Collection, without=NOT_REPLAYED)
def replay(settings: Collection, out: str | Path, texts: Replay) -> Run:
    """Read prompts with their replies, and store the states of each. The same call resumes.

    A model that does not fit the device is read from disk a layer at a time.

    Args:
      model: A hub id or a model folder.
      out: The run folder.
      data: A run, or rows with `prompt` and `reply` or with `messages`, and perhaps `id`, `answer`,
        `correct` and labels: a file, a list of dicts, a DataFrame or a datasets.Dataset.
      {Replay}
      {Collection}

    Returns:
      The run, with a chain for each row, in the order of the rows.

    Example:
      rows = [{"prompt": "What is 17 + 25?", "reply": "It is 42.", "correct": True}]
      run = jaxgeom.replay("HuggingFaceTB/SmolLM2-135M-Instruct", "runs/read", data=rows)
      print(run[0].states.shape, run[0].logprobs.sum())
    """
    return replay_run(replace(settings, data=texts.data), Path(out), texts)


def replay_run(settings: Collection, out: Path, texts: Replay) -> Run:
    if (source := source_run(texts.data)) is not None:
        if source.path.resolve() == out.resolve():
            raise JaxgeomError(f"{out} is the run to replay; choose another {option('out')}.")
        texts = Replay(source, texts.skip_long)
    return fill_run(settings, out, partial(prepare_replay, settings, texts), _read)


def _read(job: Job, requests: list[Request], writer: RunWriter | None) -> None:
    engine, cap = job.engine(job.candidates[0]), job.workload.settings.device_memory
    placed, streams = replay_placement(job.candidates, requests, engine.tuning, cap, engine.capture)
    with hosts.all_or_none():
        if streams and writer:
            notices.info(
                f"The weights ({decimal(bytes_per_device(placed))} a device) leave no room to "
                "work, so each layer is read from disk as its turn comes. The states are the same."
            )
        decoder = begin(job, requests, writer, placed, on_demand=streams, streamed=streams)
    store_chains(job, requests, writer, job.engine(decoder).replay, ReplayProgress)
