"""Attention on a CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxgeom_models.attention.backend import PAGE, Backend, LayerCache


@dataclass(frozen=True)
class Cpu(Backend):
    """A page of keys is [dim PAGE], which a CPU multiplies fastest."""

    name: ClassVar[str] = "CPU"

    def new_cache(self, make: Callable[..., Any], dim: int, dtype: DTypeLike) -> LayerCache:
        return LayerCache(make((dim, PAGE), dtype), make((PAGE, dim), dtype))

    def write(self, cache: LayerCache, page: Array, row: Array, k: Array, v: Array) -> LayerCache:
        page, row = page[:, None], row[:, None]
        head, feature = jnp.arange(k.shape[1])[None], jnp.arange(k.shape[2])[None, None]
        k, v = (x.astype(cache.keys.dtype) for x in (k, v))
        each_number = (page[..., None], head[..., None], feature, row[..., None])
        return LayerCache(
            cache.keys.at[each_number].set(k, mode="drop"),
            cache.values.at[page, head, row].set(v, mode="drop"),
        )

    def read_keys(self, cache: LayerCache, pages: Array) -> Array:
        return cache.keys.at[pages].get(mode="promise_in_bounds")
