"""Causal attention over a paged key-value cache, for prefill and decoding alike.

The tokens of a step come from many sequences. They are grouped in tiles, each a run of tokens of
one sequence, and tiles in groups that go through their pages together.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from jaxgeom_models.attention.backend import PAGE, Backend, LayerCache, Tiles
from jaxgeom_models.attention.pieces import attend_to_pieces
from jaxgeom_models.precision import FP8
from jaxgeom_models.sharding import sharding_for
from jaxgeom_models.taps import HeadMix

CACHE_AXES = ("pages", "heads", None, None)
_FP8_MOST = float(jnp.finfo(FP8).max)

Rows = Float[Array, "tokens columns"]  # attention weights, averaged over heads


class Layout(NamedTuple):
    """Where a step's tokens belong. Each array is the replicas' arrays end to end.

    A sequence's slot s is row s % PAGE of its page s // PAGE, and holds position s - origin.
    """

    slots: Int[Array, " tokens"]  # -1 for padding
    pages: Int[Array, " tokens"]  # the page each token is written to; out of range for padding
    tiles: Int[Array, "groups tiles queries"]  # token indices; out of range for padding
    tables: Int[Array, "groups tiles blocks pages_per_block"]  # each tile's pages
    used_groups: Int[Array, " 1"] | None  # None: read all groups and blocks, in fixed loops
    origin: Int[Array, " 1"]
    pieces: Int[Array, "turns pieces"] | None = None  # the blocks to read, if there is a list

    @property
    def positions(self) -> Int[Array, " tokens"]:
        return self.slots - self.origin[0]


def paged_attention(
    q: Float[Array, "heads dim tokens"],
    k: Float[Array, "kv_heads dim tokens"],
    v: Float[Array, "kv_heads dim tokens"],
    *,
    backend: Backend,
    cache: LayerCache,
    layout: Layout,
    mesh: Mesh,
    window: int | None,
    mix: HeadMix | None,
) -> tuple[Float[Array, "heads dim tokens"], tuple[LayerCache, Rows | None]]:
    """Write the keys and values to the cache, then attend. No device reads another's cache."""
    if (copies := cache.keys.shape[1] // len(k)) > 1:  # A mesh wider than the key-value heads.
        k, v = (jnp.repeat(x, copies, axis=0) for x in (k, v))
    heads = sharding_for(mesh, k.shape, ("heads", None, "batch")).spec
    pages = sharding_for(mesh, cache.keys.shape, CACHE_AXES).spec
    tokens = per_replica(mesh).spec
    return jax.shard_map(
        partial(_on_one_device, backend=backend, window=window, mix=mix, head_axis=heads[0]),
        mesh=mesh,
        in_specs=(heads, heads, heads, pages, tokens),
        out_specs=(heads, (pages, tokens)),
        check_vma=False,
    )(q, k, v, cache, layout)


def per_replica(mesh: Mesh) -> NamedSharding:
    """The sharding of arrays whose first axis is the replicas' parts end to end."""
    spec = sharding_for(mesh, (mesh.shape["data"],), ("batch",)).spec
    return NamedSharding(mesh, PartitionSpec(*spec))


def _on_one_device(
    q: Array,
    k: Array,
    v: Array,
    cache: LayerCache,
    layout: Layout,
    backend: Backend,
    window: int | None,
    mix: HeadMix | None,
    head_axis: str | None,
) -> tuple[Array, tuple[LayerCache, Rows | None]]:
    kv_heads, dim, tokens = k.shape
    q, k, v = map(backend.by_token, (q, k, v))
    # A NaN value would pass a zero weight, into earlier tokens and into the page's next owner.
    # Moved to the key, it reaches exactly the tokens that attend to it.
    sound = jnp.isfinite(v).all(axis=-1, keepdims=True)
    k, v = jnp.where(sound, k, jnp.nan), jnp.where(sound, v, 0)
    if cache.keys.dtype.itemsize == 1:  # fp8 would turn what is past its range into NaN.
        k, v = (x.clip(-_FP8_MOST, _FP8_MOST) for x in (k, v))
    cache = backend.write(cache, layout.pages, layout.slots % PAGE, k, v)
    q = q.reshape(tokens, kv_heads, -1, dim)
    shares = rows = None
    if mix:
        shares = jnp.array(mix.shares, jnp.float32).reshape(-1, *q.shape[1:3])
        shares = shares[jax.lax.axis_index(head_axis) if head_axis else 0]
        rows = jnp.zeros((tokens, mix.columns), jnp.float32)

    fixed = layout.used_groups is None
    groups = len(layout.tiles) if layout.used_groups is None else layout.used_groups[0]

    def attend_group(group: Array, results: tuple[Array, Any]) -> tuple[Array, Any]:
        mixed, rows = results
        places = layout.tiles[group]
        slots = layout.slots.at[places].get(mode="fill", fill_value=-1)
        queries = q.at[places].get(mode="clip")
        tiles = Tiles(queries, slots, layout.tables[group], layout.origin[0], window, fixed)
        if layout.pieces is not None:
            result = attend_to_pieces(backend, tiles, cache, layout.pieces)
            return mixed.at[places].set(result, mode="drop"), None
        if shares is None:
            return mixed.at[places].set(backend.attend(tiles, cache), mode="drop"), None
        result, weights = backend.attend_and_record(tiles, cache, shares)
        assert weights is not None
        rows = rows.at[places].set(weights[..., : rows.shape[1]], mode="drop")
        return mixed.at[places].set(result, mode="drop"), rows

    mixed = jnp.zeros(q.shape, jnp.float32)
    mixed, rows = jax.lax.fori_loop(0, groups, attend_group, (mixed, rows))
    if mix and head_axis:
        rows = jax.lax.psum(rows, head_axis)
    return jnp.moveaxis(mixed.reshape(tokens, -1, dim), 0, -1), (cache, rows)
