"""Reading given replies. A wave of texts goes through one layer, and then through the next.

So only one layer's keys and values exist at a time, and its weights may be read from disk while
the layer before is at work.
"""

import math
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxgeom.chains.steps import mean_by_step
from jaxgeom.engine import hosts, steps
from jaxgeom.engine.batching import OnStep, admit_waiting
from jaxgeom.engine.capture import Capture
from jaxgeom.engine.edits import tabulate
from jaxgeom.engine.fusion import for_prefill
from jaxgeom.engine.layout import lay_out
from jaxgeom.engine.memory import (
    RECORDING_SHARE,
    Plan,
    bytes_per_device,
    free_beside_weights,
    free_host_bytes,
    page_bytes,
)
from jaxgeom.engine.requests import Completion, LiveChain, Request
from jaxgeom.engine.runner import cache_maker, on_device, place, tables_of_moves
from jaxgeom.engine.scheduler import Scheduler, pages_for
from jaxgeom.engine.state_log import Spool
from jaxgeom.engine.tuning import Sizes, Tuning
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.store.chain import StopReason
from jaxgeom_models.attention.backend import PAGE, Backend
from jaxgeom_models.attention.paged import Layout, per_replica
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.on_demand import fetched
from jaxgeom_models.overlap import Overlap
from jaxgeom_models.taps import Taps

_CHUNKS_PER_WAVE = 32  # Each wave reads the weights and a shared prefix again, and ends unfilled.


class _Text(LiveChain):
    """A prompt and its reply, all of which are prefilled."""

    def __init__(self, index: int, request: Request) -> None:
        super().__init__(index, request, Spool((0, 0), None))
        self.tokens += np.asarray(request.reply).tolist()
        self.rows: list[int] = []  # where its wave has h_0 to h_T

    @property
    def unfilled(self) -> int:
        return len(self.tokens) - self.cached


class _Chunk(NamedTuple):
    moves: list[jax.Array]  # pages to copy first
    tokens: jax.Array
    layout: Layout
    taps: Taps
    backend: Backend


class Replayer:
    def __init__(
        self,
        decoder: Decoder,
        tuning: Tuning,
        requests: Sequence[Request],
        origin: int,
        capture: Capture | None,
    ) -> None:
        self._decoder, self._mesh, self._tuning = decoder, decoder.mesh, tuning
        self._run_layers = steps.layers_program(bool(decoder.quantize))
        self._requests, self._capture = requests, capture
        self._captured = capture.numbers if capture else ()
        self._replicas, self._whole = self._mesh.shape["data"], NamedSharding(self._mesh, P())
        lengths, rows = [each.positions for each in requests], tuning.chains_per_chunk
        table, pages = _cache_size(tuning, origin + max(lengths))
        self._plan = Plan(rows, pages, 0, 0, table, origin, statistics.fmean(lengths), pages)
        edits, self._lists = tabulate(
            [r.edits for r in requests], [len(r.prompt) for r in requests]
        )
        self._edits = jax.tree.map(partial(place, self._whole), edits)
        self._streams = not isinstance(jax.tree.leaves(decoder)[0], jax.Array)
        self._group = 1 if self._streams else tuning.layers_per_call
        self._overlap = Overlap(_overlap(decoder, tuning, self._streams))
        flops = 2 * sum(math.prod(weight.shape) for weight in jax.tree.leaves(decoder))
        self._cleared = cache_maker(decoder, self._plan.pages, tuning.attention)
        self._chunk_sizes = Sizes(tuning.chunks, tuning.chunks[-1], tuning.compile_flops / flops)

    def run(
        self, cap_gb: float | None, stop_tokens: frozenset[int], on_step: OnStep
    ) -> Iterator[Completion]:
        most = self._tokens_per_wave(cap_gb)
        outer = _read(self._decoder.embedding_and_head)
        waiting = deque[Any](range(len(self._requests)))
        while waiting:
            yield from self._wave(*self._plan_wave(waiting, most), outer, stop_tokens, on_step)

    def _wave(
        self,
        texts: list[_Text],
        chunks: list[_Chunk],
        outer: steps.Weights,
        stop_tokens: frozenset[int],
        on_step: OnStep,
    ) -> Iterator[Completion]:
        """A function of its own, so that a wave's states are dropped before the next is read."""
        states, layers = self._read_wave(texts, chunks, outer, on_step)
        replies = np.concatenate([text.request.reply for text in texts]).astype(np.int32)
        scores = self._score(outer, np.concatenate([own[:-1] for own in states]), replies)
        parts = np.split(scores, np.cumsum([len(own) - 1 for own in states])[:-1], axis=1)
        yield from map(partial(_completion, stop_tokens), texts, states, parts, layers)

    def _tokens_per_wave(self, cap_gb: float | None) -> int:
        decoder, tuning, capture = self._decoder, self._tuning, self._capture
        longest = max(request.positions for request in self._requests)
        room = wave_room(decoder, tuning, longest, cap_gb, self._streams, capture)
        with hosts.all_or_none():
            room.require(longest)
        per_token = 4 * decoder.config.width * _copies_on_host(capture, self._group)
        on_host = int(free_host_bytes() * RECORDING_SHARE) // per_token
        each = min(_CHUNKS_PER_WAVE * tuning.chunks[-1], room.tokens)
        return int(hosts.from_each([min(each * self._replicas, on_host)]).min())

    def _begin(self, index: int) -> _Text:
        text = _Text(index, self._requests[index])
        text.edits = self._lists[index]
        return text

    def _plan_wave(self, waiting: deque[Any], most: int) -> tuple[list[_Text], list[_Chunk]]:
        """Texts of about `most` tokens in all, and the steps that take them through a layer."""
        plan, tuning = self._plan, self._tuning
        schedulers = [
            Scheduler(plan.rows, plan.pages, plan.origin, 0) for _ in range(self._replicas)
        ]
        wave, size = deque[Any](), 0
        while waiting and (not wave or size + self._requests[waiting[0]].positions <= most):
            size += self._requests[waiting[0]].positions
            wave.append(waiting.popleft())
        texts, chunks, row = list[Any](), list[_Chunk](), 0
        while wave or any(schedulers):
            texts += admit_waiting(wave, schedulers, self._begin)
            moves = tables_of_moves([each.take_copies() for each in schedulers])
            spans: list[list[Any]] = [
                each.take_prefill(tuning.chunks[-1], tuning.chains_per_chunk) for each in schedulers
            ]
            tokens = self._chunk_sizes.fit(max(sum(s[2] for s in own) for own in spans), 1)
            for own in spans:
                start, row = row, row + tokens
                for text, first, count in own:
                    unwanted = max(len(text.request.prompt) - 1 - first, 0)
                    text.rows += range(start + unwanted, start := start + count)
            shape = tuning.prefill_shape(tokens, plan.typical_prompt)
            (step,) = on_device(lay_out(spans, shape, plan), self._mesh, Taps(), self._edits)
            backend = for_prefill(tuning.attention, self._decoder, shape, plan.table_pages)
            placed = [place(per_replica(self._mesh), table) for table in moves]
            chunks.append(_Chunk(placed, *step, backend))
            for scheduler in schedulers:
                for text in scheduler.decoding[:]:
                    scheduler.release(text, 0)
        return texts, chunks

    def _read_wave(
        self, texts: list[_Text], chunks: list[_Chunk], outer: steps.Weights, on_step: OnStep
    ) -> tuple[list[np.ndarray], list[np.ndarray | None]]:
        """Each text's states, and its inner layers."""
        mesh, depth, overlap = self._mesh, self._decoder.config.layers, self._overlap
        embedded = [steps.embed(outer, c.tokens, c.tokens, c.layout, mesh) for c in chunks]
        xs, rotations = map(list, zip(*embedded, strict=True))
        spare = deque([self._cleared() for _ in range(self._group)] for _ in range(overlap.depth))
        kept = _Kept(texts, self._capture, self._decoder.config.width)

        def start(first: int, count: int, weights: steps.Weights) -> None:
            caches, number = spare.popleft()[:count], place(self._whole, np.array(first, np.int32))
            wanted = [layer for layer in range(first, first + count) if layer in self._captured]
            inputs = _Gathered(chunks)
            for index, (moves, _, layout, taps, backend) in enumerate(chunks):
                for table in moves:
                    caches = steps.copy_pages(caches, table, mesh)
                where = rotations[index], layout, replace(taps, inputs=bool(self._captured))
                xs[index], caches, _, given = self._run_layers(
                    weights, caches, xs[index], *where, number, mesh, backend
                )
                if wanted:
                    inputs.add(steps.stack_layers([given[n - first] for n in wanted], [], mesh))
            if wanted:
                kept.add(wanted, inputs.rows())
            spare.append(caches)

        read = np.array(
            [sum(len(t.request.prompt) for t in texts), sum(len(t.request.reply) for t in texts)]
        )
        for first, count, weights in self._groups():
            overlap.call(start, first, count, weights)
            jax.block_until_ready(spare[0])
            on_step(*(read * (first + count) // depth - read * first // depth).tolist())
        final = _Gathered(chunks)
        for x, chunk in zip(xs, chunks, strict=True):
            final.add(steps.final_states(outer, x, chunk.taps, mesh))
        states = final.rows()
        if depth in self._captured:
            kept.add([depth], states[:, None])
        return [states[text.rows] for text in texts], kept.layers

    def _groups(self) -> Iterator[tuple[int, int, steps.Weights]]:
        """Each group's first layer, its size and its weights. The next is read meanwhile."""
        stack, size = list(self._decoder.layers), self._group
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(_read, stack[:size])
            for first in range(0, len(stack), size):
                weights = coming.result()
                coming = reader.submit(_read, stack[first + size : first + 2 * size])
                yield first, min(size, len(stack) - first), weights

    def _score(self, outer: steps.Weights, states: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """[2 tokens]: log-probabilities and entropies. Logits exist for one batch at a time."""
        by_token = NamedSharding(self._mesh, P(None, *per_replica(self._mesh).spec))
        scores, size = [np.empty((2, 0), np.float32)], self._tuning.rows[-1] * self._replicas
        for start in range(0, len(tokens), size):
            rows = np.minimum(start + np.arange(size), len(tokens) - 1)
            following = place(per_replica(self._mesh), tokens[rows])
            x = place(by_token, states[rows].T)
            scores.append(self._overlap.call(steps.score_tokens, outer, x, following, self._mesh))
            # Several CPU devices deadlock when a long queue of programs must gather their results.
            jax.block_until_ready(scores[-1 - self._overlap.depth :][0])
        return np.concatenate(scores, axis=1)[:, : len(tokens)]


class Room(NamedTuple):
    """The bytes that a device has for a wave, and what each token takes of them."""

    free: int
    per_token: int

    @property
    def tokens(self) -> int:
        return self.free // self.per_token

    def require(self, longest: int) -> None:
        if self.tokens < longest:
            raise JaxgeomError(
                f"Replaying a text of {longest:,} tokens needs "
                f"{(longest * self.per_token - self.free) / 1e9:.3g} GB more on each device than "
                f"is free; shorten it, or use more devices or a higher {option('device_memory')}."
            )


def wave_room(
    decoder: Decoder,
    tuning: Tuning,
    longest: int,
    cap_gb: float | None,
    streams: bool,
    capture: Capture | None,
) -> Room:
    """Beside the weights and cache that are in use, and the temporaries of a step."""
    config, group = decoder.config, 1 if streams else tuning.layers_per_call
    loaded = isinstance(jax.tree.leaves(decoder)[0], jax.Array)
    free = free_beside_weights(decoder, cap_gb, loaded)
    if streams:  # One layer is at work, and one is being read.
        free += sum(map(bytes_per_device, list(decoder.layers)[2:]))
    cache = _cache_size(tuning, PAGE + longest)[1] * page_bytes(decoder) // config.layers
    # The second copy stands for a token's rotation and layout, and for the padding of a chunk.
    copies = 2
    if decoder.mesh.local_devices[0].platform == "cpu":  # Its memory is the host's.
        copies += _copies_on_host(capture, group)
    in_use = _overlap(decoder, tuning, streams) * (group * cache + _temporaries(decoder, tuning))
    return Room(free - in_use, 4 * config.width * copies)


def _overlap(decoder: Decoder, tuning: Tuning, streams: bool) -> int:
    """Streaming is for when memory is short, and each layer at work would take some."""
    return 1 if streams else tuning.overlap_on(decoder.mesh.size)


def _copies_on_host(capture: Capture | None, group: int) -> int:
    """Of each token's state: gathered, cut into texts and joined for scoring; and its layers."""
    if not capture:
        return 3
    kept = len(capture.numbers)
    # A group's arrive whole, even to be pooled.
    return 3 + (0 if capture.pools else kept) + min(group, kept)


def _temporaries(decoder: Decoder, tuning: Tuning) -> int:
    """A chunk's activations and a batch of logits. Twice, as memory is given back a step late."""
    config, split = decoder.config, decoder.mesh.shape["model"]
    activations = 2 * tuning.chunks[-1] * (config.mlp_width // split + config.width)
    return 2 * 4 * (activations + tuning.rows[-1] * config.vocab // split)


def _cache_size(tuning: Tuning, slots: int) -> tuple[int, int]:
    """The pages of a text's table, and of each replica's cache."""
    table = 4 * math.ceil(pages_for(slots) / 4)
    return table, 2 * table + 4 * tuning.chains_per_chunk


class _Gathered:
    """A wave's rows on the host. A chunk's leave the devices once the next is under way.

    Every device holds all replicas' rows, so a wave's would be many times what it was sized for.
    """

    def __init__(self, chunks: list[_Chunk]) -> None:
        self._count, self._filled = sum(len(chunk.tokens) for chunk in chunks), 0
        self._rows, self._coming = np.empty(0), list[jax.Array]()

    def add(self, part: jax.Array) -> None:
        jax.copy_to_host_async(part)
        self.rows()
        self._coming.append(part)

    def rows(self) -> np.ndarray:
        while self._coming:
            part, start = self._coming.pop(), self._filled
            if not start:
                self._rows = np.empty((self._count, *part.shape[1:]), np.float32)
            self._filled += len(part)
            self._rows[start : self._filled] = part
        return self._rows


class _Kept:
    """The inner layers of a wave's texts, pooled as they come."""

    def __init__(self, texts: list[_Text], capture: Capture | None, width: int) -> None:
        self._texts, self._numbers = texts, capture.numbers if capture else ()
        self._ends = [
            capture.ends(np.asarray(text.request.reply).tolist())
            if capture and capture.pools and len(text.request.reply)
            else None
            for text in texts
        ]
        counts = [
            len(t.rows) if e is None else 1 + len(e) for t, e in zip(texts, self._ends, strict=True)
        ]
        self.layers: list[Any] = [
            np.empty((count, len(self._numbers), width), np.float32) if capture else None
            for count in counts
        ]

    def add(self, numbers: list[int], wave: np.ndarray) -> None:
        columns = [self._numbers.index(number) for number in numbers]
        for text, ends, layers in zip(self._texts, self._ends, self.layers, strict=True):
            own = wave[text.rows]
            layers[:, columns] = own if ends is None else [own[0], *mean_by_step(own[1:], ends)]


def _read(module: Any) -> steps.Weights:
    return steps.Weights(*jax.tree.flatten(fetched(module)))


def _completion(
    stop_tokens: frozenset[int], text: _Text, states: np.ndarray, scores: np.ndarray, layers: Any
) -> Completion:
    tokens = np.asarray(text.request.reply, np.int32)
    reason: StopReason = "stop" if len(tokens) and tokens[-1] in stop_tokens else "length"
    sound = np.isfinite(states).all(axis=1) & np.append(np.isfinite(scores[0]), True)
    if not sound.all():
        reason, count = "non_finite", int(sound.argmin())
        tokens, states, scores, layers = tokens[:count], states[:count], scores[:, :count], None
    return Completion(
        text.index, tokens, states, scores[0], reason, layers=layers, entropies=scores[1]
    )
