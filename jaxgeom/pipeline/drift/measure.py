"""Replaying a sample of a run's chains with the exact weights, and saving what differs."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from jaxgeom.analysis.drift.result import Drift
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.engine import Completion, Request, hosts
from jaxgeom.engine.placement import load_placed, replay_placement
from jaxgeom.errors import JaxgeomError, notices, require
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.job import candidates_for
from jaxgeom.pipeline.collection.progress import ReplayProgress
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.model_options import ModelOptions
from jaxgeom.store.files import writing_to
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim, saved_origin
from jaxgeom.store.run import Run
from jaxgeom.store.shard import narrow


@takes(ModelOptions, without=("dtype", "batch_size"))
def drift(
    run: str | Path | Run, running: ModelOptions, *, chains: int = Collection.drift_chains
) -> Drift:
    """Say how far a run's quantisation moved each measure, and save that for its report.

    A quantised `collect` or `replay` does this by itself. On a run that is not quantised, it
    gives what rounding alone moves. Exact weights that do not fit are read a layer at a time.

    Args:
      run: A run, or its folder.
      chains: How many to replay with the exact weights, each of another prompt.
      {ModelOptions}

    Returns:
      The `Drift`.

    Example:
      print(jaxgeom.drift("runs/int8", chains=128))
    """
    is_count = isinstance(chains, Integral) and chains > 0
    require(is_count, "chains", repr(chains), "give a whole number above 0")
    use_compilation_cache()
    with ExitStack() as held:
        replay_sample(Run(run).path, int(chains), held, running)()
    return Drift.read(run)


def replay_sample(
    folder: Path, count: int, held: ExitStack, running: ModelOptions, at_least: bool = False
) -> Callable[[], None]:
    """The part that every host takes in. The result does the rest, within `held`, on the first.

    `at_least` keeps to the size of a larger sample that was asked for before.
    """
    with hosts.all_or_none():
        run = Run(folder)
        saved = saved_origin(folder, "drift", run)
        if at_least and saved:
            count = max(count, saved.options.get("chains", 0))
        origin = Origin((Input.of(run),), {"chains": count})
        sample = _sample(run, count)
        if hosts.is_first():
            held.enter_context(claim(folder, ["drift"], origin))
    hosts.require_same(origin.inputs[0].content_crc32)
    if hosts.from_each([saved == origin])[0, 0]:
        return lambda: None

    with hosts.all_or_none():
        setup = Setup.of(run, **running.given(), quantize=None)
        candidates = candidates_for(setup.settings, setup.config, run.about.dtype, streamed=True)
        requests = [_request(setup, index) for index in sample]
    tuning = setup.engine(candidates[0]).tuning
    placed, streams = replay_placement(candidates, requests, tuning, running.device_memory)
    with hosts.all_or_none():
        engine = setup.engine(load_placed(setup.checkpoint, placed, streams))
    if not hosts.is_first():
        with hosts.in_step():
            for _ in engine.replay(requests):
                pass
        return lambda: None

    how = ", which are read a layer at a time" * streams
    notices.info(f"Replaying {len(sample):,} chains with the exact weights{how}")
    with hosts.in_step(), writing_to(folder), ReplayProgress(requests, 0) as progress:
        file = held.enter_context(TemporaryFile(dir=folder))  # noqa: SIM115
        exact = _Exact(run, origin, file, {})
        for completion in engine.replay(requests, progress.on_step):
            exact.add(sample[completion.index], completion)
            progress.on_completion(completion)
    del engine
    gc.collect()  # the analysis needs the memory of the weights
    return exact.save_drift


@dataclass(frozen=True)
class _Exact:
    """The replayed states, in a file without a name: long chains would not fit in memory."""

    run: Run
    origin: Origin
    file: IO[bytes]
    chains: dict[int, tuple[int, float]]  # by index in the run: its offset and its logprob

    def add(self, index: int, completion: Completion) -> None:
        if completion.stop_reason != "non_finite":
            self.chains[index] = self.file.tell(), float(completion.logprobs.mean())
            np.save(self.file, narrow(completion.states))  # rounded as the run's own are

    def save_drift(self) -> None:
        from jaxgeom.analysis.drift.measure import drift_between
        from jaxgeom.analysis.trajectories import Trajectories

        if not (sample := list(self.chains)):
            raise JaxgeomError("The exact weights give no finite states; check the checkpoint.")

        def read(place: int) -> np.ndarray:
            self.file.seek(self.chains[sample[place]][0])
            return np.load(self.file)

        whole, identity = Trajectories.from_run(self.run), self.run.manifest["identity"]
        own, logprobs = whole.select(sample), [each for _, each in self.chains.values()]
        exact = replace(own, read=read, columns={**own.columns, "mean_logprob": logprobs})
        found = drift_between(whole, sample, exact, identity.get("quantize"), identity["dtype"])
        found.save(self.run.path, self.origin)


def _sample(run: Run, count: int) -> list[int]:
    """One chain of each of some prompts, drawn at random."""
    by_prompt: dict[str, int] = {}
    for index in np.random.default_rng(0).permutation(len(run)).tolist():
        record = run.records[index]
        if record.stop_reason != "non_finite" and run.lengths[index] > 1:
            by_prompt.setdefault(record.prompt_hash, index)
    if not by_prompt:
        raise JaxgeomError(f"{run.path} holds no finite chain to replay; collect some first.")
    return sorted(list(by_prompt.values())[:count])


def _request(setup: Setup, index: int) -> Request:
    record, (prompt, reply) = setup.run.records[index], setup.run.tokens(index)
    stream = record.example, record.sample
    return Request(prompt, len(reply), stream, edits=setup.edits(record.example), reply=reply)
