"""Continuous batching: finished chains make room for waiting ones at once."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller
from typing import Any

from jaxgeom.engine.guesses import advance_through_guess, guess
from jaxgeom.engine.memory import Plan
from jaxgeom.engine.requests import Completion, LiveChain, Step
from jaxgeom.engine.runner import Runner
from jaxgeom.engine.scheduler import Scheduler, Span
from jaxgeom.engine.tuning import Pieces, Sizes, StepShape, Tuning
from jaxgeom.store.chain import StopReason
from jaxgeom.threads import thread_map

# Told after each step how many prompt tokens it read and how many tokens it generated.
OnStep = Callable[[int, int], None]
_STEPS_WORTH_GUESSING = 60  # fewer would not repay the compilation of one more shape


class Batcher:
    """Takes chains through prefill and decoding steps, on every replica at once."""

    def __init__(
        self,
        runner: Runner,
        tuning: Tuning,
        plan: Plan,
        stop_tokens: frozenset[int],
        on_step: OnStep,
    ) -> None:
        self._runner, self._tuning, self._plan = runner, tuning, plan
        self._stop_tokens, self._on_step = stop_tokens, on_step
        self._schedulers = [
            Scheduler(plan.rows + plan.ahead, plan.pages, plan.origin, tuning.overrun, attention)
            for attention in runner.attention
        ]
        compile_tokens = tuning.compile_flops / runner.flops_per_token
        self._chunk_sizes = Sizes(tuning.chunks, tuning.chunks[-1], compile_tokens)
        self._batch_sizes = Sizes((*tuning.rows, self._part(plan.rows)), plan.lanes, compile_tokens)
        self._pieces = Pieces(tuning, plan.table_pages, compile_tokens)
        self._guessing = False

    def run(self, count: int, begin: Callable[[int], LiveChain]) -> Iterator[Completion]:
        """`begin(index)` makes each of the `count` chains when its turn comes."""
        schedulers = self._schedulers
        waiting: deque[LiveChain | int] = deque(range(count))  # suspended, or not begun
        plan = self._plan
        rows = self._batch_sizes.fit(self._part(plan.rows), math.inf)
        first = self._tuning.decode_shape(rows, plan.table_pages, 1, int(plan.typical_prompt))
        rehearsed = self._runner.rehearse(first)
        while waiting or any(schedulers):
            for scheduler in schedulers:
                waiting.extendleft(scheduler.make_room())
            admit_waiting(waiting, schedulers, begin)
            self._runner.copy_pages([scheduler.take_copies() for scheduler in schedulers])
            if self._time_to_prefill(more_to_come=bool(waiting)):
                self._prefill(len(waiting))
            else:
                rehearsed()
                yield from self._decode()

    def _time_to_prefill(self, more_to_come: bool) -> bool:
        """Prompts wait until they fill a chunk, unless that would leave too many rows idle."""
        filling = sum(len(scheduler.filling) for scheduler in self._schedulers)
        decoding = sum(len(scheduler.decoding) for scheduler in self._schedulers)
        if self._plan.ahead:
            idle = any(x.filling and len(x.decoding) < self._plan.rows for x in self._schedulers)
            return idle or (filling > 0 and not more_to_come)
        full = all(each.unfilled() >= self._tuning.chunks[-1] for each in self._schedulers)
        return filling > 0 and (full or not more_to_come or 8 * filling > decoding)

    def _prefill(self, waiting: int) -> None:
        tuning, chunk = self._tuning, self._tuning.chunks[-1]
        spans = [each.take_prefill(chunk, tuning.chains_per_chunk) for each in self._schedulers]
        counts = [sum(count for *_, count in replica) for replica in spans]
        size = self._chunk_sizes.fit(max(counts), 1 + waiting / 8)
        self._runner.prefill(spans, tuning.prefill_shape(size, self._plan.typical_prompt))
        self._on_step(sum(counts), 0)

    def _decode(self) -> Iterator[Completion]:
        batches = [scheduler.take_decode(self._plan.lanes) for scheduler in self._schedulers]
        chains = [chain for batch in batches for chain in batch]
        spans, shape = self._arrange(batches, chains)
        known = sum(chain.generated for chain in chains)
        ended = self._run_burst(chains, spans, shape)
        self._on_step(0, sum(chain.generated for chain in chains) - known)
        moves = [[move for chain in batch for move in chain.take_moves()] for batch in batches]
        self._runner.copy_pages(moves)
        for scheduler, batch in zip(self._schedulers, batches, strict=True):
            for chain in batch:
                if chain in ended and (completion := chain.finish(ended[chain])):
                    scheduler.release(chain, len(completion.tokens))
                    yield completion

    def _arrange(
        self, batches: list[list[LiveChain]], chains: list[LiveChain]
    ) -> tuple[list[list[Span]], StepShape]:
        """Choose the step's shape, and give each lane its guess and its row."""
        # Rows of like length go through their pages together.
        lanes = [
            sorted((lane for chain in batch for lane in chain.lanes), key=lambda c: -c.cached)
            for batch in batches
        ]
        repeats = statistics.median(chain.steps_expected for chain in chains)
        size, queries = self._batch_sizes.fit(self._part(max(map(len, lanes))), repeats), 1
        self._guessing |= not self._plan.beams and repeats >= _STEPS_WORTH_GUESSING
        if self._guessing and (most := self._tuning.guesses(size)):
            for chain in chains:
                chain.guess = guess(chain, most)
            queries += most * any(chain.guess for chain in chains)
        longest = max(chain.cached for chain in chains)
        shape = self._tuning.decode_shape(size, self._plan.table_pages, queries, longest)
        if self._runner.attention[0] is None:  # A record of attention needs every block.
            ahead = self._plan.origin + self._tuning.burst - 1
            slots = [[lane.cached + ahead for lane in each] for each in lanes]
            shape = self._pieces.fit(shape, slots, repeats)
        spans = [[(lane, lane.cached, 1 + len(lane.guess)) for lane in each] for each in lanes]
        for index, replica in enumerate(spans):
            for part, start in enumerate(range(0, len(replica), size)):
                row = (part * len(spans) + index) * shape.tokens
                for lane, _, count in replica[start : start + size]:
                    lane.row, row = row, row + count
        return spans, shape

    def _part(self, lanes: int) -> int:
        """The rows that are decoded together. The parts of a large batch overlap."""
        parts = self._runner.overlap.depth if lanes >= self._tuning.fewest_to_part else 1
        return -(-lanes // parts)

    def _run_burst(
        self, chains: list[LiveChain], spans: list[list[Span]], shape: StepShape
    ) -> dict[LiveChain, StopReason]:
        """The chains that ended, and why."""
        beams, guessed = self._plan.beams, shape.queries > 1
        # The host chooses what follows a beam or a guess, so those allow no steps in between.
        alone = guessed or (beams and any(chain.lanes != [chain] for chain in chains))
        count = 1 if alone else min(self._tuning.burst, max(1, *(c.steps_left for c in chains)))
        ended: dict[LiveChain, StopReason] = {}
        for rows in self._runner.decode(spans, shape, count):
            reasons = self._advance(chains, rows, guessed)
            if beams or any(reasons):
                ended |= {c: reason for c, reason in zip(chains, reasons, strict=True) if reason}
                chains = [c for c in chains if c not in ended and c.lanes == [c]]
        return ended

    def _advance(
        self, chains: list[LiveChain], steps: Sequence[Step], guessed: bool
    ) -> list[StopReason | None]:
        if guessed:
            return [advance_through_guess(chain, steps, self._stop_tokens) for chain in chains]
        # Guides take time, and run side by side.
        consulting = self._plan.beams and any(chain.consults_guide() for chain in chains)
        each = thread_map if consulting else map
        return list(each(methodcaller("advance", steps, self._stop_tokens), chains))


def admit_waiting(
    waiting: deque[Any], schedulers: Sequence[Scheduler], begin: Callable[[int], LiveChain]
) -> list[LiveChain]:
    """Admit chains in order until one finds no room. A number is a chain not yet begun."""
    admitted = []
    while waiting:
        if isinstance(chain := waiting[0], int):
            waiting[0] = chain = begin(chain)
        if not any(scheduler.admit(chain) for scheduler in sorted(schedulers, key=len)):
            break
        admitted.append(waiting.popleft())
    return admitted
