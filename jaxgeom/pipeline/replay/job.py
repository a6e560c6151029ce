"""Texts and the model that is to read them, checked before any weight is loaded."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxgeom.engine import Request
from jaxgeom.engine.engine import check_request
from jaxgeom.errors import JaxgeomError, notices, option
from jaxgeom.pipeline.collection.job import Job, prepare
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.replay.settings import Replay
from jaxgeom.pipeline.replay.source_run import prepare_run
from jaxgeom.store.run import Run
from jaxgeom.tasks import load_examples


def source_run(data: Any) -> Run | None:
    if isinstance(data, Run):
        return data
    if not isinstance(data, str | PathLike):
        return None
    if not (path := Path(data)).exists():
        raise JaxgeomError(f"{path} does not exist; give a run folder or a file of rows.")
    return Run(path) if path.is_dir() else None


def prepare_replay(settings: Collection, texts: Replay, earlier: Mapping[str, Any]) -> Job:
    job: Job
    if (run := source_run(texts.data)) is not None:
        job = prepare_run(settings, run, earlier)
    else:
        options = {name: getattr(settings, name) for name in ("limit", "seed", "delimiter")}
        rows = load_examples(settings.task, texts.data, replies=True, **options)
        job = prepare(settings, earlier, rows)
    requests = _within_context(job, texts.skip_long)
    tokens = hashlib.sha256()
    for request in requests:
        head = [*request.stream, len(request.prompt), len(request.reply)]
        tokens.update(np.concatenate([head, request.prompt, request.reply], dtype=np.int64).data)
    longest = max(job.identity["max_new_tokens"], *(len(each.reply) for each in requests))
    identity = job.identity | {
        "replayed": "rows" if run is None else "run",
        "replayed_hash": tokens.hexdigest()[:16],
        "max_new_tokens": longest,
        "too_long": len(job.requests) - len(requests),
    }
    return replace(job, requests=_by_prompt(requests), identity=identity)


def _within_context(job: Job, skip_long: bool) -> list[Request]:
    config, examples = job.candidates[0].config, job.workload.data.examples
    requests = [request for request in job.requests if request.positions <= config.context]
    if too_long := [request for request in job.requests if request.positions > config.context]:
        first, others = too_long[0], len(too_long) - 1
        problem = (
            f"The row with id {examples[first.stream[0]].id} has {len(first.prompt):,} tokens of "
            f"prompt and {len(first.reply):,} of reply, which is past the model's context of "
            f"{config.context:,}" + f", as are {others:,} more" * bool(others)
        )
        if not requests:
            raise JaxgeomError(f"{problem}; shorten the texts, or use a model with more context.")
        if not skip_long:
            raise JaxgeomError(
                f"{problem}; shorten such texts, or leave them out by {option('skip_long', True)}."
            )
        notices.warning(f"{problem}. Such texts are left out.")
    for request in requests:
        check_request(config, request, f"The row with id {examples[request.stream[0]].id}")
    return requests


def _by_prompt(requests: Sequence[Request]) -> list[Request]:
    """Each beside the first that has its prompt, which is then computed once."""
    groups = defaultdict[bytes, list[Request]](list)
    for request in requests:
        groups[np.asarray(request.prompt).tobytes()].append(request)
    return [request for group in groups.values() for request in group]
