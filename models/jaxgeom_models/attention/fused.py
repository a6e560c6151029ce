"""A prefill tile's attention in one fused kernel."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp

from jaxgeom_models.attention.backend import Backend, LayerCache, Queries, Tiles


@dataclass(frozen=True)
class Fused(Backend):
    """cuDNN's kernel for prefill, or XLA's stand-in for it; decoding stays on the plain path."""

    name: ClassVar[str] = "fused"
    kernel: Literal["cudnn", "xla"] = "cudnn"

    def attend(self, tiles: Tiles, cache: LayerCache) -> Queries:
        """The mask is spelled out, since the kernel's causal option has the queries start at key 0.

        With a fixed tile, it and the gathered pages grow linearly with the context.
        """
        q, first = tiles.q, tiles.oldest
        count, queries, kv_heads, _, dim = q.shape
        if queries == 1:
            return super().attend(tiles, cache)
        pages = tiles.table.reshape(count, -1)
        keys, values = (
            part.transpose(0, 1, 3, 2, 4).reshape(count, -1, kv_heads, dim).astype(q.dtype)
            for part in (self.read_keys(cache, pages).mT, self.read_values(cache, pages))
        )
        at = jnp.arange(keys.shape[1])[None, None]
        last = jnp.maximum(tiles.slots, first)  # Padding gets one key, so no row is wholly masked.
        mask = (at >= first[..., None]) & (at <= last[..., None])
        # The kernel masks by adding, which would let a NaN key through. Such keys are cleared, and
        # the queries that attend to one are made NaN afterwards.
        sound = jnp.isfinite(keys).all(axis=(2, 3))
        mixed = jax.nn.dot_product_attention(
            q.reshape(count, queries, -1, dim),
            jnp.where(sound[..., None, None], keys, 0),
            values,
            mask=mask[:, None],
            scale=1.0,
            key_value_seq_lengths=last.max(axis=1) + 1,
            implementation=self.kernel,
        )
        spoiled = (mask & ~sound[:, None]).any(axis=-1)[..., None, None, None]
        return jnp.where(spoiled, jnp.nan, mixed.reshape(q.shape)).astype(jnp.float32)
