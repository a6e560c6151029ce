"""Continuous batching: finished chains make room for waiting ones at once."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxgeom.engine import hosts
from jaxgeom.engine.attention import head_shares, pages_in_host_memory
from jaxgeom.engine.beams import GuidedChain, beam_pages
from jaxgeom.engine.capture import Capture
from jaxgeom.engine.edits import tabulate
from jaxgeom.engine.fusion import with_best_kernel
from jaxgeom.engine.guesses import advance_through_guess, guess
from jaxgeom.engine.memory import (
    RECORDING_SHARE,
    Plan,
    free_beside_weights,
    free_host_bytes,
    plan_capacity,
)
from jaxgeom.engine.requests import Completion, LiveChain, Request, common_length
from jaxgeom.engine.runner import Runner
from jaxgeom.engine.scheduler import Scheduler
from jaxgeom.engine.state_log import PooledLog, Spool, StateLog
from jaxgeom.engine.tuning import Sizes, StepShape, Tuning, tuning_for
from jaxgeom.errors import JaxgeomError
from jaxgeom.store.chain import StopReason
from jaxgeom.threads import thread_map
from jaxgeom_models.attention.backend import PAGE
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.edits import REPLACE, check_edit
from jaxgeom_models.taps import HeadMix, Taps

# Told after each step how many prompt tokens it read and how many tokens it generated.
OnStep = Callable[[int, int], None]
_STEPS_WORTH_GUESSING = 60  # fewer would not repay the compilation of one more shape
_STATES_IN_MEMORY = 1025  # of each chain


class Engine:
    """Decodes many requests at once, and keeps every state.

    In float32 a chain's tokens do not depend on the order, the batch size or the mesh, unless
    two logits tie to within rounding.

    Args:
      decoder: from `Decoder.load`.
      stop_tokens: the ids that end a chain, such as `Checkpoint.stop_tokens()`.
      temperature: 0 is greedy.
      seed: of sampling.
      batch_size: the most chains at once; by default free memory sets it.
      tuning: the sizes of its steps; by default those that suit the device.
      attention: whether each completion carries its attention, averaged over the heads.
      heads: the heads of that average, if not all.
      layers: inner layers whose states each completion carries: numbers, "all" or a `Capture`.
      device_memory: the most GB that weights, cache and temporaries may take on each device.
      scratch: the folder where long chains' states wait; by default the system's temporary one.
    """

    def __init__(
        self,
        decoder: Decoder,
        stop_tokens: Iterable[int] = (),
        *,
        temperature: float = 0.0,
        seed: int = 0,
        batch_size: int | None = None,
        tuning: Tuning | None = None,
        attention: bool = False,
        heads: Sequence[int] | None = None,
        layers: Sequence[int] | str | Capture | None = None,
        device_memory: float | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.device_memory, self._scratch = device_memory, scratch
        wanted = (
            layers if isinstance(layers, Capture) else Capture(() if layers is None else layers)
        )
        capture = wanted.of(decoder.config)
        self.capture = capture if capture.layers else None
        self._shares = head_shares(decoder.config, heads) if attention or heads else None
        self.decoder, self.stop_tokens = decoder, frozenset(stop_tokens)
        self.temperature, self.seed = float(temperature), seed
        self.tuning = tuning or tuning_for(
            decoder.mesh.devices.flat[0].platform, str(decoder.activation_dtype)
        )
        self._replicas = decoder.mesh.shape["data"]
        self._most_rows = -(-batch_size // self._replicas) if batch_size else self.tuning.rows[-1]

    def plan(self, requests: Sequence[Request], free: int | None = None) -> Plan:
        """How many of these chains each replica runs at once, given `free` bytes per device."""
        config, origin = self.decoder.config, _origin(requests)
        if free is None:
            free = free_beside_weights(self.decoder, self.device_memory, loaded=True)

        def pages_for(positions: int) -> int:
            return -(-(origin + positions + self.tuning.overrun) // PAGE)

        longest = pages_for(max(request.positions for request in requests))
        most_pages = (
            pages_in_host_memory(config, longest) // self._replicas if self._shares else None
        )
        needs = [
            (pages_for(each.expected_positions()) + spare, pages_for(each.positions) + spare)
            for each in requests
            for spare in [beam_pages(each.guide)]
        ]
        rows, pages = plan_capacity(
            self.decoder, needs, self._most_rows, free, self.tuning, most_pages
        )
        typical_prompt = statistics.fmean(len(request.prompt) for request in requests)
        # Recording attention costs in proportion to the table, so then it is not rounded up.
        table_pages = longest if self._shares else 4 * math.ceil(longest / 4)
        return Plan(rows, pages, table_pages, origin, typical_prompt)

    def generate(
        self, requests: Sequence[Request], on_step: OnStep = lambda read, generated: None
    ) -> Iterator[Completion]:
        """Yield each request's completion when it finishes, which is not in input order."""
        if not requests:
            return
        for index, request in enumerate(requests):
            check_request(self.decoder.config, request, f"Prompt {index}")
        # A fused kernel gives no attention to record.
        tuning = self.tuning if self._shares else with_best_kernel(self.tuning, self.decoder)
        plan = self.plan(requests)
        rows, pages = hosts.from_each(plan[:2]).min(axis=0).tolist()
        plan, origin = plan._replace(rows=rows, pages=pages), plan.origin
        captured = self.decoder.config.layer_numbers(self.capture.layers if self.capture else ())
        mix = HeadMix(self._shares, plan.table_pages * PAGE) if self._shares else None
        edits, lists = tabulate([r.edits for r in requests], [len(r.prompt) for r in requests])
        runner = Runner(
            self.decoder, tuning, plan, Taps(None, bool(captured), mix), captured, edits
        )
        schedulers = [Scheduler(rows, pages, origin, tuning.overrun, a) for a in runner.attention]
        beams = max(request.guide.beam_width if request.guide else 0 for request in requests)
        lanes = max(min(rows * beams, self._most_rows), rows, beams)
        parameters = sum(weight.size for weight in jax.tree.leaves(self.decoder))
        compile_tokens = tuning.compile_flops / (2 * parameters)
        chunk = tuning.chunks[-1]
        chunk_sizes = Sizes(tuning.chunks, chunk, compile_tokens)
        batch_sizes = Sizes((*tuning.rows, rows), lanes, compile_tokens)

        guessing = False
        spools = self._spools(rows * self._replicas)
        waiting: deque[LiveChain | int] = deque(range(len(requests)))  # suspended, or not begun
        while waiting or any(schedulers):
            for scheduler in schedulers:
                waiting.extendleft(scheduler.make_room())
            while waiting:
                if isinstance(chain := waiting[0], int):
                    waiting[0] = chain = self._live(chain, requests[chain], origin, *spools)
                    chain.edits = lists[chain.index]
                if not any(scheduler.admit(chain) for scheduler in sorted(schedulers, key=len)):
                    break
                waiting.popleft()
            if self._time_to_prefill(schedulers, more_to_come=bool(waiting)):
                spans = [s.take_prefill(chunk, tuning.chains_per_chunk) for s in schedulers]
                counts = [sum(count for *_, count in replica) for replica in spans]
                size = chunk_sizes.fit(max(counts), 1 + len(waiting) / 8)
                runner.prefill(spans, tuning.prefill_shape(size, plan.typical_prompt))
                on_step(sum(counts), 0)
            else:
                repeats = statistics.median(
                    c.steps_expected for s in schedulers for c in s.decoding
                )
                batches = [scheduler.take_decode(lanes) for scheduler in schedulers]
                busy = max(sum(len(chain.lanes) for chain in batch) for batch in batches)
                size, queries = batch_sizes.fit(busy, repeats), 1
                guessing = guessing or (not beams and repeats >= _STEPS_WORTH_GUESSING)
                if guessing and (most := tuning.guesses(size)):
                    for chain in (chain for batch in batches for chain in batch):
                        chain.guess = guess(chain, most)
                        queries = 1 + most if chain.guess else queries
                longest = max(chain.cached for batch in batches for chain in batch)
                shape = tuning.decode_shape(size, plan.table_pages, queries, longest)
                yield from self._decode(runner, schedulers, batches, shape, beams, on_step)

    def _time_to_prefill(self, schedulers: list[Scheduler], more_to_come: bool) -> bool:
        """Prompts wait until they fill a chunk, unless that would leave too many rows idle."""
        filling = sum(len(scheduler.filling) for scheduler in schedulers)
        decoding = sum(len(scheduler.decoding) for scheduler in schedulers)
        full = all(scheduler.unfilled() >= self.tuning.chunks[-1] for scheduler in schedulers)
        return filling > 0 and (full or not more_to_come or 8 * filling > decoding)

    def _decode(
        self,
        runner: Runner,
        schedulers: list[Scheduler],
        batches: list[list[LiveChain]],
        shape: StepShape,
        top: int,
        on_step: OnStep,
    ) -> Iterator[Completion]:
        # Rows of like length go through their pages together.
        lanes = [
            sorted((lane for chain in batch for lane in chain.lanes), key=lambda c: -c.cached)
            for batch in batches
        ]
        spans = [[(lane, lane.cached, 1 + len(lane.guess)) for lane in each] for each in lanes]
        for index, replica in enumerate(spans):
            row = index * shape.tokens
            for lane, _, count in replica:
                lane.row, row = row, row + count
        chains = [chain for batch in batches for chain in batch]
        # The host chooses what follows a beam or a guess, so those allow no steps in between.
        searching, guessed = top and any(c.lanes != [c] for c in chains), shape.queries > 1
        burst = 1 if searching or guessed else self.tuning.burst
        burst = min(burst, max(1, *(chain.steps_left for chain in chains)))
        known = sum(chain.generated for chain in chains)

        ended: dict[LiveChain, StopReason] = {}
        going = chains
        for output in runner.decode(spans, shape, burst, self.temperature, self.seed, top):
            # Guides take time, and run side by side.
            each = thread_map if top and any(chain.consults_guide() for chain in going) else map
            given: dict[str, Any] = {"steps": output.steps(), "stop_tokens": self.stop_tokens}
            advance = (
                partial(advance_through_guess, **given)
                if guessed
                else methodcaller("advance", *given.values())
            )
            reasons = list(each(advance, going))
            if top or any(reasons):
                ended |= {c: reason for c, reason in zip(going, reasons, strict=True) if reason}
                going = [chain for chain in going if chain not in ended and chain.lanes == [chain]]
        on_step(0, sum(chain.generated for chain in chains) - known)
        runner.copy_pages([[move for c in batch for move in c.take_moves()] for batch in batches])
        for scheduler, batch in zip(schedulers, batches, strict=True):
            for chain in batch:
                if chain in ended and (completion := chain.finish(ended[chain])):
                    scheduler.release(chain, len(completion.tokens))
                    yield completion

    def _spools(self, chains: int) -> tuple[Spool, Spool]:
        """For states and for inner layers, in blocks that so many chains can hold in memory."""
        width, layers = self.decoder.config.width, len(self.capture.layers) if self.capture else 0
        affordable = int(free_host_bytes() * RECORDING_SHARE) // (4 * chains * (1 + layers) * width)
        rows = int(np.clip(affordable, 1, _STATES_IN_MEMORY))
        return Spool((rows, width), self._scratch), Spool((rows, layers, width), self._scratch)

    def _live(
        self, index: int, request: Request, origin: int, states: Spool, layers: Spool
    ) -> LiveChain:
        if request.guide and self.capture:
            raise JaxgeomError("Guided decoding keeps no inner layers; leave --layers out.")
        if request.guide:
            return GuidedChain(index, request, states, origin)
        if not self.capture:
            return LiveChain(index, request, states)
        log = PooledLog() if self.capture.pooled else StateLog(layers, request.max_new_tokens + 1)
        return LiveChain(index, request, states, log)


def check_request(config: DecoderConfig, request: Request, name: str) -> None:
    prompt = np.asarray(request.prompt)
    if not len(prompt) or prompt.min() < 0 or prompt.max() >= config.vocab:
        raise JaxgeomError(
            f"{name} is empty or has token ids outside the model's {config.vocab:,}; encode it "
            "with the model's own tokenizer."
        )
    for edit in request.edits:
        check_edit(edit, config)
        if edit.kind == REPLACE and edit.start >= request.positions:
            raise JaxgeomError(f"{name} never reaches position {edit.start}; edit an earlier one.")
    if request.guide and request.guide.beam_width > config.vocab:
        raise JaxgeomError(f"The beam is wider than the {config.vocab:,} tokens; narrow it.")
    if request.positions > config.context:
        raise JaxgeomError(
            f"{name} has {len(prompt):,} tokens, which with {request.positions - len(prompt):,} "
            f"more for the reply is past the model's context of {config.context:,}; shorten it, "
            "or lower --max-prompt-tokens or --max-new-tokens."
        )


def _origin(requests: Sequence[Request]) -> int:
    """The slot of position 0 that makes the prefix of all prompts end where a page does."""
    prefix = requests[0].prompt[:-1]
    for request in requests:
        prefix = prefix[: common_length(prefix, request.prompt[:-1])]
    return -len(prefix) % PAGE
