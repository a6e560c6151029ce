"""Attention on a CPU, which decodes from the cache's pages where they lie.

XLA's products take only whole buffers, so pages would have to be copied out for them, which costs
several times the product when a chain has one query. Written as a sum over a page's rows, each
gathered by itself, the product becomes one vectorised loop that reads the pages in place.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from einops import rearrange
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxgeom_models.attention.backend import PAGE, Backend, LayerCache
from jaxgeom_models.precision import FP8

_LANES = 16  # float32 numbers in a vector register
_MOST_ROWS_IN_PLACE = 16  # queries times heads in a group; with more, a copy is worth its cost
_BITS_OF = {jnp.dtype(jnp.uint16): jnp.bfloat16, jnp.dtype(jnp.uint8): jnp.dtype(FP8)}


@dataclass(frozen=True)
class Cpu(Backend):
    """A page is a matrix, [dim PAGE] of keys or [PAGE dim] of values, cut into strips of columns.

    The strips lie one below the other, so that the loop reads memory in order. bfloat16 and fp8
    are stored as their bits, since XLA would otherwise widen the whole cache at every write.
    """

    name: ClassVar[str] = "CPU"

    def new_cache(self, make: Callable[..., Any], dim: int, dtype: DTypeLike) -> LayerCache:
        stored = next((bits for bits, of in _BITS_OF.items() if of == dtype), dtype)
        lanes = math.gcd(dim, _LANES)
        return LayerCache(*(make((PAGE * dim // lanes, lanes), stored) for _ in range(2)))

    def write(self, cache: LayerCache, page: Array, row: Array, k: Array, v: Array) -> LayerCache:
        (tokens, heads, dim), lanes = k.shape, cache.keys.shape[-1]
        if (bits := cache.keys.dtype) in _BITS_OF:
            k, v = (x.astype(_BITS_OF[bits]).view(bits) for x in (k, v))
        k, v = (x.astype(cache.keys.dtype) for x in (k, v.reshape(tokens, heads, -1, lanes)))
        page, head, row = page[:, None, None], jnp.arange(heads)[None, :, None], row[:, None, None]
        key_rows = row // lanes * dim + jnp.arange(dim)[None, None]
        value_rows = row + PAGE * jnp.arange(dim // lanes)[None, None]
        return LayerCache(
            cache.keys.at[page, head, key_rows, row % lanes].set(k, mode="drop"),
            cache.values.at[page, head, value_rows].set(v, mode="drop"),
        )

    def read_keys(self, cache: LayerCache, pages: Array) -> Array:
        return _read(cache.keys, pages, s=PAGE // cache.keys.shape[-1])

    def read_values(self, cache: LayerCache, pages: Array) -> Array:
        return _read(cache.values, pages, m=PAGE)

    def score(self, q: Array, cache: LayerCache, pages: Array) -> Array:
        if q.shape[2] > _MOST_ROWS_IN_PLACE:
            return super().score(q, cache, pages)
        scores = _times_pages(q[:, :, None], cache.keys, pages)
        return rearrange(scores, "t h block s r n -> t h r (block s n)")

    def mix(self, weights: Array, cache: LayerCache, pages: Array, dtype: DTypeLike) -> Array:
        if weights.shape[2] > _MOST_ROWS_IN_PLACE:
            weights = _rounded(weights) if dtype == jnp.bfloat16 else weights
            return super().mix(weights, cache, pages, dtype)
        by_page = rearrange(weights, "t h r (block m) -> t h block r m", m=PAGE)
        mixed = _times_pages(by_page, cache.values, pages).sum(axis=2)
        return rearrange(mixed, "t h s r n -> t h r (s n)")


def _times_pages(
    x: Float[Array, "tiles kv_heads #block rows m"], stored: Array, pages: Int[Array, "tiles block"]
) -> Float[Array, "tiles kv_heads block strips rows lanes"]:
    (tiles, heads, _, rows, height), lanes = x.shape, stored.shape[-1]
    outer, strips = (tiles, heads, pages.shape[1]), stored.shape[2] // height
    first = strips * (heads * pages[:, None] + jnp.arange(heads)[None, :, None]).reshape(-1, 1, 1)
    # XLA fuses a gather only if nothing reads it twice, so every row gets an index of its own.
    places = jnp.repeat(first + jnp.arange(strips)[None, :, None], rows, axis=2)
    vectors = jnp.broadcast_to(x, (*outer, rows, height)).reshape(-1, 1, rows, height)

    def product(places: Array, vectors: Array, stored: Array) -> Array:
        cut = stored.reshape(-1, height, lanes)
        terms = [
            vectors[..., m, None] * _widened(_gather(cut[:, m], places)) for m in range(height)
        ]
        return reduce(jnp.add, terms[::2]) + reduce(jnp.add, terms[1::2])

    def never(*_: Array) -> Array:
        return jnp.zeros((*places.shape, lanes), jnp.float32)

    # A branch is the one boundary that XLA does not fuse across, and that would spoil the loop.
    operands = places, vectors.astype(jnp.float32), stored
    return jax.lax.cond(pages[0, 0] >= 0, product, never, *operands).reshape(
        *outer, -1, rows, lanes
    )


def _gather(stored: Array, places: Array) -> Array:
    return stored.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _read(stored: Array, pages: Array, **sizes: int) -> Array:
    matrices = rearrange(_gather(stored, pages), "... (s m) n -> ... m (s n)", **sizes)
    return matrices.view(_BITS_OF.get(stored.dtype, stored.dtype))


def _widened(x: Array) -> Array:
    if x.dtype == jnp.uint8:
        return x.view(FP8).astype(jnp.float32)
    return (x.astype(jnp.uint32) << 16).view(jnp.float32) if x.dtype == jnp.uint16 else x


def _rounded(weights: Array) -> Array:
    """To bfloat16, in three operations; XLA's own conversion takes as long as the exponential."""
    return ((weights.view(jnp.uint32) + 2**15) >> 16).astype(jnp.uint16).view(jnp.bfloat16)
