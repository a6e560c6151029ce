"""Guided decoding of a task's problems, beside greedy decoding and two controls."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxgeom.analysis.topology.evaluation import (
    Attempt,
    GuidedEvaluation,
    evaluate_arms,
    random_places,
    vote,
)
from jaxgeom.analysis.topology.options import HELD_OUT, GuideOptions
from jaxgeom.engine import Completion, Request
from jaxgeom.engine.placement import load_best_placed
from jaxgeom.errors import JaxgeomError, notices, option
from jaxgeom.pipeline.collection.job import Job, prepare
from jaxgeom.pipeline.collection.progress import CollectionProgress
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.collection.workload import prompt_hash
from jaxgeom.pipeline.topology.guidance import calibrate, steer
from jaxgeom.pipeline.topology.recording import check_job_length
from jaxgeom.store.journal import Journal, journal_identity
from jaxgeom.store.origin import Origin
from jaxgeom.store.provenance import claim
from jaxgeom.store.records import plain
from jaxgeom.store.results import write_result
from jaxgeom_models.decoder import Decoder

VOTING_TEMPERATURE = 0.7


def evaluate_guidance(
    model: str | Path,
    out: str | Path,
    *,
    held_out: int = HELD_OUT,
    controls: bool = True,
    **options: Any,
) -> GuidedEvaluation:
    """Decode a task with and without guidance and save results/guided.json; the same call resumes.

    `options` are the fields of `GuideOptions` and of `Collection`. Unless `tau` is among them, it
    is calibrated on `held_out` further problems, which take no part in the evaluation.
    """
    names = {field.name for field in fields(GuideOptions)} & set(options)
    guiding = GuideOptions(**{name: options.pop(name) for name in names})
    return guided_study(Collection(model, **options), Path(out), guiding, held_out, controls)


def guided_study(
    settings: Collection,
    out: Path,
    guiding: GuideOptions,
    held_out: int = HELD_OUT,
    controls: bool = True,
) -> GuidedEvaluation:
    if settings.temperature:
        raise JaxgeomError(
            f"Guided decoding is greedy; leave {option('temperature')} and {option('samples')} out."
        )
    if settings.coordinator or settings.layers is not None:
        raise JaxgeomError(
            f"Guided decoding runs on one host and stores no states; leave {option('coordinator')} "
            f"and {option('layers')} out."
        )
    if guiding.tau is not None:
        held_out = 0
    elif held_out < 2:
        raise JaxgeomError(
            f"{option('held_out')} is {held_out}; give at least 2 problems, or give "
            f"{option('tau')}."
        )
    settings = replace(settings, limit=settings.limit and settings.limit + held_out)
    job = prepare(settings, journal_identity(out / "guided"))
    check_job_length(job, guiding.max_tokens)
    count = len(job.requests) - held_out
    if count < 1:
        raise JaxgeomError(
            f"All {len(job.requests)} problems would go to calibrating τ; give more, lower "
            f"{option('held_out')}, or give {option('tau')}."
        )
    choices = plain(guiding) | {"held_out": held_out}
    del choices["max_tokens"]

    with claim(out, ["guided"]):
        arms = _Arms(job, Journal(out / "guided", job.identity | choices))
        watched = arms.decode("greedy", job.requests, replace(guiding, tau=0))
        greedy, tau = watched[:count], guiding.tau
        if tau is None:
            tau = calibrate((attempt.gains for attempt in watched[count:]), guiding)
        # Up to its first rewrite a guided chain is the greedy one, so only these can differ.
        firing = [i for i, each in enumerate(greedy) if min(each.gains, default=tau) < tau]
        attempts = {"greedy": greedy}
        attempts["guided"] = arms.redo("guided", greedy, firing, replace(guiding, tau=tau))
        if controls and any(attempt.correct is not None for attempt in greedy):
            places = random_places(greedy, attempts["guided"], guiding, settings.seed)
            attempts["random"] = arms.redo("random", greedy, sorted(places), guiding, places)
            attempts["voting"] = arms.vote(greedy, sum(each.spent for each in attempts["guided"]))
        data = job.workload.data
        about = job.identity | choices | {"tau": tau, "task_title": data.task.title}
        about |= {"data_source": data.source, "rows_skipped": data.skipped}
        prompts = [prompt.text for prompt in job.workload.prompts[:count]]
        result = evaluate_arms(attempts, list(map(prompt_hash, prompts)), about)
        write_result(out, "guided", result.summary(), result.to_frame(), Origin(options=about))
    return result


class _Arms:
    """Decodes what the journal lacks. The weights are loaded once, and only if they are needed."""

    def __init__(self, job: Job, journal: Journal) -> None:
        self._job, self._journal = job, journal

    @cached_property
    def _decoder(self) -> Decoder:
        return load_best_placed(self._job.checkpoint, self._job.candidates, self._job.requests)

    def decode(
        self,
        arm: str,
        requests: Sequence[Request],
        guiding: GuideOptions | None,
        places: Mapping[int, Container[int]] | None = None,
    ) -> list[Attempt]:
        saved = {request.stream: self._journal.read(arm, request.stream) for request in requests}
        if missing := [request for request in requests if saved[request.stream] is None]:
            notices.info(f"{arm}: {len(missing):,} chains to decode")
            with CollectionProgress(missing, len(requests) - len(missing)) as progress:
                for completion, gains in self._generate(missing, guiding, places, progress):
                    request = missing[completion.index]
                    saved[request.stream] = record = self._record(request, completion, gains)
                    self._journal.write(arm, request.stream, record)
                    progress.on_completion(completion)
        return [Attempt(**record) for record in saved.values() if record]

    def redo(
        self,
        arm: str,
        greedy: list[Attempt],
        examples: Sequence[int],
        guiding: GuideOptions,
        places: Mapping[int, Container[int]] | None = None,
    ) -> list[Attempt]:
        """The greedy chains, with those of `examples` decoded again under guidance."""
        requests = [self._job.requests[example] for example in examples]
        redone = {each.example: each for each in self.decode(arm, requests, guiding, places)}
        return [redone.get(attempt.example, attempt) for attempt in greedy]

    def vote(self, greedy: list[Attempt], budget: int) -> list[Attempt]:
        """Self-consistency: sample the problems in turn until `budget` tokens are generated."""
        count, sampled = len(greedy), list[Attempt]()
        while (left := budget - sum(each.spent for each in sampled)) > 0 or not sampled:
            typical = max(float(np.mean([attempt.spent for attempt in sampled or greedy])), 1)
            # A little too much at once costs less than a second, nearly empty batch.
            turns = range(len(sampled), max(len(sampled) + math.ceil(1.1 * left / typical), count))
            requests = [
                replace(self._job.requests[turn % count], stream=(turn % count, turn // count))
                for turn in turns
            ]
            sampled += (more := self.decode("voting", requests, None))
            if not any(attempt.spent for attempt in more):
                break
        enough = np.searchsorted(np.cumsum([attempt.spent for attempt in sampled]), budget) + 1
        return [vote(sampled[first : max(int(enough), count) : count]) for first in range(count)]

    def _generate(
        self,
        requests: list[Request],
        guiding: GuideOptions | None,
        places: Mapping[int, Container[int]] | None,
        progress: CollectionProgress,
    ) -> Iterator[tuple[Completion, list[float]]]:
        if guiding:
            engine = self._job.engine(self._decoder, attention=True, heads=guiding.heads)
            return steer(engine, requests, guiding, places, progress.on_step)
        engine = self._job.engine(self._decoder, temperature=VOTING_TEMPERATURE)
        return ((completion, []) for completion in engine.generate(requests, progress.on_step))

    def _record(
        self, request: Request, completion: Completion, gains: list[float]
    ) -> dict[str, Any]:
        record = asdict(self._job.workload.chain(request, completion).record)
        shared = {
            field.name: record[field.name] for field in fields(Attempt) if field.name in record
        }
        discarded = sum(rewrite.discarded for rewrite in completion.rewrites)
        return shared | {
            "length": len(completion.tokens),
            "spent": len(completion.tokens) + discarded,
            "gains": gains,
            "rewritten_at": [rewrite.end for rewrite in completion.rewrites],
            "changes": sum(rewrite.changed for rewrite in completion.rewrites),
        }
