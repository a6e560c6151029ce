"""Choosing the next token."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

Logits = Float[Array, "vocab rows"]


def stream_keys(
    seed: Int[Array, ""], streams: Int[Array, "rows 2"], positions: Int[Array, " rows"]
) -> Key[Array, " rows"]:
    """Keys that depend on the seed, example, chain and position, and on nothing else."""

    def key(stream: Array, position: Array) -> Array:
        folded = jax.random.key(seed, impl="threefry2x32")
        for part in (stream[0], stream[1], position):
            folded = jax.random.fold_in(folded, part)
        return folded

    return jax.vmap(key)(streams, positions)


class Sampling(NamedTuple):
    """Applied in this order, as transformers does."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0


def choose(logits: Logits, sampling: Sampling, keys: Key[Array, " rows"]) -> Int[Array, " rows"]:
    """A token per row, greedy at temperature 0.

    It picks a block of the vocabulary, then a token in it. That is exact, and needs an argmax
    and random numbers for few entries, and those are what costs time on a CPU.
    """
    blocks, (heat, top_k, top_p) = _blocks(logits), sampling
    size, peaks = blocks.shape[1], blocks.max(axis=1)
    if not heat:
        block = peaks.argmax(axis=0)
        return block * size + _inside(blocks, block).argmax(axis=0)
    if top_k and top_k < len(logits):
        tokens, best = (part.T for part in likeliest(logits, top_k))
        shares = jax.nn.softmax(best / heat, axis=0)
        allowed = shares.cumsum(axis=0) - shares < top_p if top_p < 1 else True
        return _inside(tokens, _draw(keys, 0, jnp.where(allowed, shares, 0)))
    peak = peaks.max(axis=0)

    def weights_above(floor: Array, part: Array) -> Array:
        floor, top = (jnp.expand_dims(row, range(part.ndim - 1)) for row in (floor, peak))
        return jnp.where(part > floor, jnp.exp((part - top) / heat), 0)

    # A token outside the nucleus is drawn again from those likelier than it, which needs no sort.
    def draw(state: tuple[Any, ...]) -> tuple[Any, ...]:
        token, floor, total, turn, _ = state
        # Tied to the turn, or XLA would write out all the exponentials to share them among turns.
        anew, floor = jax.lax.optimization_barrier((blocks, floor))
        masses = _block_sums(anew, partial(weights_above, floor))
        total = jnp.maximum(total, masses.sum(axis=0))
        outside = masses.sum(axis=0) >= top_p * total
        block = _draw(keys, 2 * turn, masses)
        inside = _inside(blocks, block)
        place = _draw(keys, 2 * turn + 1, weights_above(floor, inside))
        again = block * size + place, _inside(inside, place)
        kept = map(partial(jnp.where, outside), again, (token, floor))
        return *kept, total, turn + 1, outside.any()

    none = jnp.zeros(len(keys))
    state = (none.astype(jnp.int32), none - jnp.inf, none, 0, True)
    return (draw(state) if top_p == 1 else jax.lax.while_loop(lambda s: s[-1], draw, state))[0]


def score(logits: Logits, tokens: Int[Array, " rows"]) -> tuple[Array, Array]:
    """The tokens' log-probabilities and each row's entropy, at temperature 1."""
    blocks = _blocks(logits)
    peaks = blocks.max(axis=1)
    peak = peaks.max(axis=0)

    def weighted(part: Array) -> Array:
        return (peak[None, None] - part) * jnp.exp(part - peak[None, None])

    # Not the same exponentials as those above, which XLA would write out in order to share them.
    masses = _block_sums(blocks, lambda part: jnp.exp(part - peaks[:, None]))
    total = (masses * jnp.exp(peaks - peak[None])).sum(axis=0)
    mean = _block_sums(blocks, weighted).sum(axis=0) / total
    return _inside(logits, tokens) - peak - jnp.log(total), jnp.log(total) + mean


def _block_sums(blocks: Array, term: Callable[[Array], Array]) -> Float[Array, "blocks rows"]:
    """Of terms of 0 or more. A CPU writes out what it reduces, so most are first added by hand."""
    parts = jnp.split(blocks, math.gcd(blocks.shape[1], 16), axis=1)
    sums = reduce(jnp.add, map(term, parts))
    return jnp.where(sums < 0, 0, sums).sum(axis=1)  # It cannot take a choice into the reduction.


def _draw(keys: Array, stage: Array | int, weights: Float[Array, "choices rows"]) -> Array:
    def draw(key: Array, row: Array) -> Array:
        return jax.random.categorical(jax.random.fold_in(key, stage), jnp.log(row))

    return jax.vmap(draw, in_axes=(0, 1))(keys, weights)


def _inside(parts: Float[Array, "parts ... rows"], part: Int[Array, " rows"]) -> Array:
    """Each row's own part. Gathered an entry at a time, since slices would be transposed first."""
    index = jnp.broadcast_to(part, (1, *parts.shape[1:]))
    return jnp.take_along_axis(parts, index, axis=0, mode="clip")[0]


def likeliest(
    logits: Logits, count: int
) -> tuple[Int[Array, "rows count"], Float[Array, "rows count"]]:
    """Each row's `count` likeliest tokens and their logits. They lie in its `count` best blocks."""
    blocks = _blocks(logits)
    size, rows = blocks.shape[1:]
    best = jax.lax.top_k(blocks.max(axis=1).T, min(count, len(blocks)))[1]
    inside = jnp.take_along_axis(blocks, best.T[:, None], axis=0).reshape(-1, rows)
    values, places = jax.lax.top_k(inside.T, count)
    return jnp.take_along_axis(best, places // size, axis=1) * size + places % size, values


def _blocks(logits: Logits) -> Float[Array, "blocks size rows"]:
    vocab, rows = logits.shape
    # A multiple of eight blocks, so that logits split over eight devices stay where they are.
    return logits.reshape(-1, math.gcd(vocab // math.gcd(vocab, 8), 256), rows)
