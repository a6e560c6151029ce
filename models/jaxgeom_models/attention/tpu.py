"""Decoding on a TPU with JAX's own paged kernel, which reads each chain's pages where they lie."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxgeom_models.attention.backend import PAGE, Backend, LayerCache, Queries, Tiles

_BLOCK = 4  # pages that the kernel multiplies at a time
_TABLE_ENTRIES = 2**15  # in one call; the table must fit a core's scalar memory, of 1 MiB
_LANES = 128


def suits(device: Any, dim: int) -> bool:
    """The two oldest generations have too little scalar memory."""
    return dim % _LANES == 0 and device.device_kind not in ("TPU v2", "TPU v3")


@dataclass(frozen=True)
class Tpu(Backend):
    """The kernel rounds keys and values to bfloat16, so it is not for float32."""

    name: ClassVar[str] = "the TPU's paged"
    starts_at_slot_zero: ClassVar[bool] = True

    def attend(self, tiles: Tiles, cache: LayerCache) -> Queries:
        """What the kernel cannot do goes the plain way. A TPU branches without asking the host.

        It cannot leave out a chain's first slots, as a window would once the chain outgrows it.
        And it masks by adding, so a NaN key that a page's last owner left would spoil the next.
        """
        if tiles.q.shape[1] > 1:
            return super().attend(tiles, cache)
        mixed = jax.lax.cond(
            (tiles.oldest == 0).all(),
            lambda: _by_kernel(tiles, cache),
            lambda: jnp.full(tiles.q.shape, jnp.nan, jnp.float32),
        )
        mixed = jnp.where(tiles.slots[..., None, None, None] < 0, 0, mixed)
        return jax.lax.cond(
            jnp.isfinite(mixed).all(), lambda: mixed, lambda: Backend.attend(self, tiles, cache)
        )


def _by_kernel(tiles: Tiles, cache: LayerCache) -> Queries:
    """The kernel wants the heads outermost, and we keep the pages so.

    In place of a transposition, each head of each chain is a sequence of a model with one head.
    """
    from jax.experimental.pallas.ops.tpu.paged_attention import paged_attention

    count, _, kv_heads, group, dim = tiles.q.shape
    keys, values = (part.reshape(1, -1, PAGE, dim) for part in cache)
    last = jnp.maximum(tiles.slots, 0)  # The kernel reads past its lengths if the last are zero.
    table = tiles.table.reshape(count, -1)
    table = jnp.pad(table, ((0, 0), (0, -table.shape[1] % _BLOCK)))
    # It reads whole blocks, which are filled up with a page of the chain's own.
    table = jnp.where(jnp.arange(table.shape[1])[None] <= last // PAGE, table, table[:, :1])
    table = table[:, None] * kv_heads + jnp.arange(kv_heads)[None, :, None]
    table = table.reshape(count * kv_heads, -1).astype(jnp.int32)
    lengths = jnp.repeat(last[:, 0] + 1, kv_heads).astype(jnp.int32)
    q = tiles.q.reshape(-1, group, dim).astype(jnp.float32)  # It keeps its sums in this dtype.
    most = max(_TABLE_ENTRIES // table.shape[1], 1)
    parts = [
        paged_attention(q[at], keys, values, lengths[at], table[at], pages_per_compute_block=_BLOCK)
        for at in (slice(first, first + most) for first in range(0, len(q), most))
    ]
    return jnp.concatenate(parts).reshape(tiles.q.shape)
