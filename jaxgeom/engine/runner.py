"""The device side of the engine: it owns the cache and runs steps on it."""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxgeom.engine import steps
from jaxgeom.engine.attention import AttentionPages
from jaxgeom.engine.fusion import for_prefill
from jaxgeom.engine.layout import NOWHERE, Steps, given_tokens, lay_out
from jaxgeom.engine.memory import Plan, abstract_cache
from jaxgeom.engine.requests import Step
from jaxgeom.engine.sampling import Sampling
from jaxgeom.engine.scheduler import Span
from jaxgeom.engine.tuning import StepShape, Tuning
from jaxgeom_models.attention.backend import Backend, LayerCache
from jaxgeom_models.attention.paged import Layout, per_replica
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.edits import Edit
from jaxgeom_models.overlap import Overlap
from jaxgeom_models.taps import Edits, Hidden, Taps

_MOVES_PER_CALL = 8
_STEPS_AHEAD = 2


class Runner:
    def __init__(
        self,
        decoder: Decoder,
        tuning: Tuning,
        plan: Plan,
        sampling: tuple[Sampling, int],
        taps: Taps,
        layers: Sequence[int],
        edits: Edit | None,
    ) -> None:
        self._decoder, self._mesh, self._plan = decoder, decoder.mesh, plan
        self._taps, self._captured, self._backend = taps, layers, tuning.attention
        self._sampling, self._seed = sampling[0], np.uint32(sampling[1])
        self._run_layers = steps.layers_program(bool(decoder.quantize))
        self.overlap = Overlap(tuning.overlap_on(decoder.mesh.size))
        self._prefilling: deque[Hidden] = deque()
        self.flops_per_token = 2 * sum(weight.size for weight in jax.tree.leaves(decoder))
        self.attention = [
            AttentionPages(plan.pages, plan.origin) if taps.attention else None
            for _ in range(decoder.mesh.shape["data"])
        ]
        self._by_replica, whole = per_replica(self._mesh), NamedSharding(self._mesh, P())
        self._edits = jax.tree.map(partial(place, whole), edits)
        self._outer = steps.Weights(*jax.tree.flatten(decoder.embedding_and_head))
        stack, size = list(decoder.layers), tuning.layers_per_call
        groups = {first: stack[first : first + size] for first in range(0, len(stack), size)}
        self._groups = [
            (steps.Weights(*jax.tree.flatten(group)), place(whole, np.array(first, np.int32)))
            for first, group in groups.items()
        ]
        self._pages = min(plan.first_pages, plan.pages)
        self._cleared = cache_maker(decoder, self._pages, self._backend)
        self._caches = [[self._cleared() for _ in group] for group in groups.values()]

    def rehearse(self, shape: StepShape) -> Callable[[], object]:
        """Compile a decoding step beside the prefill's, by an empty one on a cache of its own.

        The result waits for it.
        """
        # A cache of several layers is too large, and several devices must work in one order.
        if len(self._caches[0]) > 1 or self._mesh.size > 1:
            return lambda: None
        twin = copy.copy(self)
        twin._groups, twin._captured = self._groups[:1], ()
        twin._caches, twin.overlap = [[self._cleared()]], Overlap(1)
        return ThreadPoolExecutor(1).submit(list, twin.decode([[]], shape, 1)).result

    def prefill(self, replicas: Sequence[Sequence[Span]], shape: StepShape) -> None:
        backend = self._backend
        if not self._taps.attention:
            backend = for_prefill(backend, self._decoder, shape, self._plan.table_pages)
        ((tokens, layout, taps),) = self._steps(replicas, shape, 1)
        taps = replace(taps, inputs=False)
        x, attention, _ = self.overlap.call(self._forward, tokens, tokens, layout, taps, backend)
        self._prefilling.append(x)
        if len(self._prefilling) == self.overlap.depth:
            self._prefilling.popleft().block_until_ready()
        self._keep(replicas, 0, attention)

    def decode(
        self, replicas: Sequence[Sequence[Span]], shape: StepShape, count: int
    ) -> Iterator[list[Step]]:
        """Run `count` steps, each feeding the next on the device, and yield their rows.

        The device is kept a few steps ahead, so it works while the caller does. More spans than
        the shape has room for go in several parts, one after the other.
        """
        room = shape.tokens // shape.queries
        starts = range(0, max(1, *map(len, replicas)), room)
        parts = [[spans[start : start + room] for spans in replicas] for start in starts]
        dispatchers = [self._dispatch(part, shape, count) for part in parts]
        running: deque[tuple[int, list[Any]]] = deque()
        for step in range(count):
            running.append((step, [self.overlap.call(next, each) for each in dispatchers]))
            while len(running) > (_STEPS_AHEAD if step + 1 < count else 0):
                earlier, started = running.popleft()
                for part, (_, attention) in zip(parts, started, strict=True):
                    self._keep(part, earlier, attention)
                yield [row for output, _ in started for row in jax.device_get(output).steps()]

    def _dispatch(
        self, replicas: Sequence[Sequence[Span]], shape: StepShape, count: int
    ) -> Iterator[tuple[steps.Output, list[jax.Array]]]:
        """Start each step when it is asked for, and give its output and attention to come."""
        streams = np.zeros((len(replicas), shape.tokens, 2), np.int32)
        for rows, spans in zip(streams, replicas, strict=True):
            own = [chain.request.stream for chain, _, count in spans for _ in range(count)]
            rows[: len(own)] = np.reshape(own, (-1, 2))
        placed = place(self._by_replica, streams.reshape(-1, 2))
        given = given_tokens(replicas, shape, count)
        sampled, options = None, (self._sampling, self._plan.beams)
        for step, (tokens, layout, taps) in enumerate(self._steps(replicas, shape, count)):
            chosen = tokens if sampled is None else sampled
            x, attention, inputs = self._forward(tokens, chosen, layout, taps, self._backend)
            if step < len(given):
                following = place(self._by_replica, given[step])
            output, sampled = steps.read_out(
                self._outer, x, layout, taps, placed, following, self._seed, self._mesh, *options
            )
            if self._captured:
                inner = [inputs[layer] for layer in self._captured if layer < len(inputs)]
                final = [output.states] if len(inputs) in self._captured else []
                output = output._replace(layers=steps.stack_layers(inner, final, self._mesh))
            yield jax.copy_to_host_async(output), attention

    def copy_pages(self, replicas: Sequence[Sequence[tuple[int, int]]]) -> None:
        """Make each replica's moves (from, to). No page may be both read and written."""
        for moves, attention in zip(replicas, self.attention, strict=True):
            if attention:
                for move in moves:
                    attention.copy(*move)
        for table in tables_of_moves(replicas):
            self._hold(table[:, 1])
            placed = place(self._by_replica, table)
            self._caches = [steps.copy_pages(group, placed, self._mesh) for group in self._caches]

    def _hold(self, written: np.ndarray) -> None:
        """Double the cache until it has these pages. Schedulers give out the lowest first."""
        while written[written != NOWHERE].max(initial=0) >= self._pages:
            added = min(self._pages, self._plan.pages - self._pages)
            self._pages += added
            for index, group in enumerate(self._caches):  # so that one group at a time is doubled
                self._caches[index] = steps.add_pages(group, added, self._mesh)

    def _keep(
        self, replicas: Sequence[Sequence[Span]], step: int, attention: list[jax.Array]
    ) -> None:
        if not attention:
            return
        parts = np.split(np.stack(jax.device_get(attention), axis=1), len(replicas))
        for pages, spans, part in zip(self.attention, replicas, parts, strict=True):
            assert pages
            rows = iter(part)
            for chain, first, count in spans:
                for position in range(first + step, first + step + count):
                    pages.write(chain.pages, position, next(rows))

    def _steps(
        self, replicas: Sequence[Sequence[Span]], shape: StepShape, count: int
    ) -> Iterator[tuple[jax.Array, Layout, Taps]]:
        host = lay_out(replicas, shape, self._plan, count)
        self._hold(host.pages)
        return on_device(host, self._mesh, self._taps, self._edits)

    def _forward(
        self, tokens: jax.Array, sampled: jax.Array, layout: Layout, taps: Taps, backend: Backend
    ) -> tuple[Hidden, list[jax.Array], list[Hidden]]:
        x, rotation = steps.embed(self._outer, tokens, sampled, layout, self._mesh)
        attention, inputs = [], []
        for index, (weights, first) in enumerate(self._groups):
            x, self._caches[index], rows, given = self._run_layers(
                weights, self._caches[index], x, rotation, layout, taps, first, self._mesh, backend
            )
            attention += rows
            inputs += given
        return x, attention, inputs


def on_device(
    host: Steps, mesh: Mesh, taps: Taps, edits: Edit | None
) -> Iterator[tuple[jax.Array, Layout, Taps]]:
    """Each step's arguments. What they have in common is sent once."""
    send = partial(place, per_replica(mesh))
    layout = jax.tree.map(send, host.first)
    for step, (slots, pages) in enumerate(zip(host.slots, host.pages, strict=True)):
        if step:
            layout = layout._replace(slots=send(slots), pages=send(pages))
        if edits:
            positions = send(slots - host.first.origin[0])
            taps = replace(taps, edits=Edits(edits, send(host.edit_lists), positions))
        yield send(host.tokens[step]), layout, taps


def tables_of_moves(replicas: Sequence[Sequence[tuple[int, int]]]) -> Iterator[np.ndarray]:
    """The replicas' moves (from, to), as `steps.copy_pages` takes them."""
    for start in range(0, max(map(len, replicas)), _MOVES_PER_CALL):
        table = np.full((len(replicas), _MOVES_PER_CALL, 2), (0, NOWHERE), np.int32)
        for own, moves in zip(table, replicas, strict=True):
            due = np.reshape(moves[start : start + _MOVES_PER_CALL], (-1, 2))
            own[: len(due)] = due
        yield table.reshape(-1, 2)


def cache_maker(decoder: Decoder, pages: int, backend: Backend) -> Callable[[], LayerCache]:
    """Compiled, so that the memory is cleared while the first step is being compiled."""
    one = abstract_cache(decoder, pages, backend)
    return jax.jit(
        lambda: jax.tree.map(lambda part: jnp.zeros(part.shape, part.dtype), one),
        out_shardings=jax.tree.map(lambda part: part.sharding, one),
    )


def place(sharding: NamedSharding, array: np.ndarray) -> jax.Array:
    # Not device_put, which on several hosts would first compare their copies.
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
