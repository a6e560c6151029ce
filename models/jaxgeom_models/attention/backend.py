"""How a device keeps the cache's pages, and how tiles of queries attend to them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

PAGE = 64
MASKED = -1e30  # finite, so that a row with no keys gives zeros and not NaN

Queries = Float[Array, "tiles queries kv_heads group dim"]
_product = partial(jnp.matmul, precision="highest", preferred_element_type=jnp.float32)


class LayerCache(NamedTuple):
    """Each is [pages kv_heads PAGE dim], unless the backend arranges a page otherwise."""

    keys: Array
    values: Array


class Tiles(NamedTuple):
    """Runs of tokens that attend together. Each run belongs to one sequence."""

    q: Queries
    slots: Int[Array, "tiles queries"]  # -1 for padding
    table: Int[Array, "tiles blocks pages_per_block"]
    origin: Int[Array, ""]  # the slot of position 0
    window: int | None
    fixed: bool = False  # whether to go through all blocks, live or not

    @property
    def oldest(self) -> Int[Array, "tiles queries"]:
        """The first slot that each query attends to."""
        reach = self.slots - self.window + 1 if self.window else jnp.zeros_like(self.slots)
        return jnp.maximum(self.origin, reach)


@dataclass(frozen=True)
class Backend:
    """XLA's own products, which run on any device. A faster backend overrides what it can."""

    name: ClassVar[str] = "plain"
    takes_whole_steps: ClassVar[bool] = False  # whether it wants all of a step's tiles in one call
    starts_at_slot_zero: ClassVar[bool] = False  # whether it is slower with any other origin

    def new_cache(self, make: Callable[..., Any], dim: int, dtype: DTypeLike) -> LayerCache:
        """`make(sizes, dtype)` gives an array of pages whose last two axes have those sizes."""
        return LayerCache(make((PAGE, dim), dtype), make((PAGE, dim), dtype))

    def by_token(self, x: Float[Array, "heads dim tokens"]) -> Float[Array, "tokens heads dim"]:
        return jnp.moveaxis(x, -1, 0)

    def write(self, cache: LayerCache, page: Array, row: Array, k: Array, v: Array) -> LayerCache:
        """`k` and `v` are [tokens kv_heads dim]; a token whose page is out of range is dropped."""
        at = (page[:, None], jnp.arange(k.shape[1])[None], row[:, None])
        keys, values = (x.astype(cache.keys.dtype) for x in (k, v))
        return LayerCache(
            cache.keys.at[at].set(keys, mode="drop"), cache.values.at[at].set(values, mode="drop")
        )

    def read_keys(self, cache: LayerCache, pages: Array) -> Float[Array, "... kv_heads dim PAGE"]:
        return cache.keys.at[pages].get(mode="promise_in_bounds").mT

    def read_values(self, cache: LayerCache, pages: Array) -> Float[Array, "... kv_heads PAGE dim"]:
        return cache.values.at[pages].get(mode="promise_in_bounds")

    def score(
        self, q: Float[Array, "tiles kv_heads rows dim"], cache: LayerCache, pages: Array
    ) -> Float[Array, "tiles kv_heads rows slots"]:
        keys = jnp.moveaxis(self.read_keys(cache, pages), 1, 3).astype(q.dtype)
        return _product(q, keys.reshape(*keys.shape[:3], -1))

    def mix(
        self,
        weights: Float[Array, "tiles kv_heads rows slots"],
        cache: LayerCache,
        pages: Array,
        dtype: DTypeLike,
    ) -> Float[Array, "tiles kv_heads rows dim"]:
        values = jnp.moveaxis(self.read_values(cache, pages), 1, 2).astype(dtype)
        return _product(
            weights.astype(dtype), values.reshape(*weights.shape[:2], -1, values.shape[-1])
        )

    def attend(self, tiles: Tiles, cache: LayerCache) -> Queries:
        return self.attend_and_record(tiles, cache, None)[0]

    def attend_and_record(
        self, tiles: Tiles, cache: LayerCache, shares: Float[Array, "kv_heads group"] | None
    ) -> tuple[Queries, Float[Array, "tiles queries slots"] | None]:
        """A block of pages at a time, under a running softmax, so temporaries stay small.

        With each head's share, the second result is the attention averaged over the heads.
        """
        count, queries, kv_heads, group, dim = tiles.q.shape
        table, block = tiles.table, tiles.table.shape[-1] * PAGE
        q = jnp.moveaxis(tiles.q, 1, 2).reshape(count, kv_heads, queries * group, dim)
        first, last = (
            jnp.repeat(end, group, axis=1)[:, None, :, None] for end in (tiles.oldest, tiles.slots)
        )

        def add_block(index: Array, running: tuple[Any, ...]) -> tuple[Any, ...]:
            peak, total, mixed, kept = running
            at, pages = (index * block + jnp.arange(block)).reshape(1, 1, 1, block), table[:, index]
            scores = jnp.where((at >= first) & (at <= last), self.score(q, cache, pages), -jnp.inf)
            if kept is not None:
                kept = kept.at[index].set(scores)
            new_peak = jnp.maximum(peak, scores.max(axis=-1, keepdims=True))
            weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
            total = decay * total + weights.sum(axis=-1, keepdims=True)
            mixed = decay * mixed + self.mix(weights, cache, pages, q.dtype)
            return new_peak, total, mixed, kept

        column = jnp.zeros((*q.shape[:-1], 1), jnp.float32)
        # A block's weights are known only once the last block has given the softmax its total.
        kept = None
        if shares is not None:
            kept = jnp.full((table.shape[1], *q.shape[:-1], block), -jnp.inf, jnp.float32)
        start = (column + MASKED, column, jnp.zeros(q.shape, jnp.float32), kept)
        blocks = table.shape[1] if tiles.fixed else tiles.slots.max() // block + 1
        peak, total, mixed, kept = jax.lax.fori_loop(0, blocks, add_block, start)
        total = jnp.where(last < 0, 1, total)
        mixed = jnp.moveaxis((mixed / total).reshape(count, kv_heads, queries, group, dim), 2, 1)
        if shares is None:
            return mixed, None
        scale = jnp.tile(shares, (1, queries))[None, :, :, None] / total
        weights = (jnp.exp(kept - peak[None]) * scale[None]).reshape(
            -1, count, kv_heads, queries, group, block
        )
        # Added head by head, this fuses into one pass; a reduction over two axes takes several.
        mean = reduce(jnp.add, (weights[:, :, h, :, g] for h, g in np.ndindex(kv_heads, group)))
        return mixed, jnp.moveaxis(mean, 0, 2).reshape(count, queries, -1)
