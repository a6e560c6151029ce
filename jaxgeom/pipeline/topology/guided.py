"""Guided decoding of a task's problems, beside greedy decoding and two controls."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from jaxgeom.analysis.topology import evaluation
from jaxgeom.analysis.topology.evaluation import Attempt, GuidedEvaluation
from jaxgeom.analysis.topology.options import NOT_GUIDED, GuideOptions
from jaxgeom.analysis.topology.requirement import require_gudhi
from jaxgeom.engine import Completion, Request
from jaxgeom.engine.placement import load_best_placed
from jaxgeom.errors import JaxgeomError, notices, option
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.job import Job, prepare
from jaxgeom.pipeline.collection.progress import CollectionProgress
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.topology.guidance import calibrate, generate_monitored
from jaxgeom.pipeline.topology.recording import check_job_length
from jaxgeom.store.journal import Journal, journal_identity
from jaxgeom.store.origin import Origin
from jaxgeom.store.provenance import claim
from jaxgeom.store.records import plain, typed
from jaxgeom.store.run import About
from jaxgeom_models.decoder import Decoder

VOTING_TEMPERATURE = 0.7


@takes(GuideOptions)
@takes(Collection, without=NOT_GUIDED)
def evaluate_guidance(
    settings: Collection, out: str | Path, guiding: GuideOptions
) -> GuidedEvaluation:
    """Decode a task with and without guidance and save results/guided.json. The same call resumes.

    It is the command `jaxgeom guide`, and `jaxgeom.guide` is another name for it. Unless `tau` is
    given, it is calibrated on `held_out` further problems, which take no part in the evaluation.

    Args:
      model: A hub id or a model folder.
      out: The folder for the texts and the result.
      {Collection}
      {GuideOptions}

    Returns:
      Each arm's accuracy and cost, the verdicts on guidance, and every text in its `table`.

    Example:
      model = "HuggingFaceTB/SmolLM2-135M-Instruct"
      result = jaxgeom.evaluate_guidance(model, "runs/guided", task="synthetic", limit=50)
      print(result.arms["guided"].accuracy, result.options.tau)
    """
    return guided_study(settings, Path(out), guiding)


guide = evaluate_guidance


def guided_study(settings: Collection, out: Path, guiding: GuideOptions) -> GuidedEvaluation:
    require_gudhi()
    if settings.temperature:
        raise JaxgeomError(
            f"Guided decoding is greedy; leave {option('temperature')} and {option('samples')} out."
        )
    if settings.coordinator or settings.layers is not None:
        raise JaxgeomError(
            f"Guided decoding runs on one host and stores no states; leave {option('coordinator')} "
            f"and {option('layers')} out."
        )
    if settings.edits is not None:
        raise JaxgeomError(f"Guided decoding edits no states; leave {option('edits')} out.")
    held_out = guiding.held_out if guiding.tau is None else 0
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
    del choices["max_tokens"], choices["controls"]  # They change no chain.

    with claim(out, ["guided"]):
        arms = _Arms(job, Journal(out / "guided", job.identity | choices))
        watched = arms.decode("greedy", job.requests, replace(guiding, tau=0))
        greedy, tau = watched[:count], guiding.tau
        if tau is None:
            tau = calibrate((attempt.gains for attempt in watched[count:]), guiding)
        # Up to its first rewrite a guided chain is the greedy one, so only these can differ.
        firing = [i for i, each in enumerate(greedy) if min(each.gains, default=tau) < tau]
        guiding = replace(guiding, tau=tau, held_out=held_out)
        attempts = {"greedy": greedy, "guided": arms.redo("guided", greedy, firing, guiding)}
        if guiding.controls and any(attempt.correct is not None for attempt in greedy):
            places = evaluation.random_places(greedy, attempts["guided"], guiding, settings.seed)
            attempts["random"] = arms.redo("random", greedy, sorted(places), guiding, places)
            attempts["voting"] = arms.vote(greedy, sum(each.spent for each in attempts["guided"]))
        ran = typed(job.identity | job.description, About)
        prompts = job.workload.prompt_hashes[:count]
        result = evaluation.evaluate_arms(attempts, prompts, ran, guiding)
        result.save(out, Origin(options=job.identity | choices))
    return result


class _Arms:
    """Decodes what the journal lacks. The weights are loaded once, and only if they are needed."""

    def __init__(self, job: Job, journal: Journal) -> None:
        self._job, self._journal = job, journal

    @cached_property
    def _decoder(self) -> Decoder:
        job, cap = self._job, self._job.workload.settings.device_memory
        return load_best_placed(job.checkpoint, job.candidates, job.requests, cap)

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
                if guiding:
                    engine = self._job.engine(self._decoder, attention=True, heads=guiding.heads)
                    chains = generate_monitored(engine, missing, guiding, places, progress.on_step)
                else:
                    engine = self._job.engine(self._decoder, temperature=VOTING_TEMPERATURE)
                    chains = ((done, []) for done in engine.generate(missing, progress.on_step))
                for completion, gains in chains:
                    request = missing[completion.index]
                    record = plain(self._attempt(request, completion, gains))
                    saved[request.stream] = record
                    self._journal.write(arm, request.stream, record)
                    progress.on_completion(completion)
        return typed(saved.values(), list[Attempt])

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
        used = sampled[: max(int(enough), count)]
        return [evaluation.vote(used[first::count]) for first in range(count)]

    def _attempt(self, request: Request, done: Completion, gains: list[float]) -> Attempt:
        record = plain(self._job.workload.chain(request, done).record) | {
            "length": len(done.tokens),
            "spent": len(done.tokens) + sum(rewrite.discarded for rewrite in done.rewrites),
            "gains": gains,
            "rewritten_at": [rewrite.end for rewrite in done.rewrites],
            "changes": sum(rewrite.changed for rewrite in done.rewrites),
        }
        return typed(record, Attempt)
