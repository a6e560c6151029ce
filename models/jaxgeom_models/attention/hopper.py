"""Attention straight from the cache's pages, as one Pallas kernel for H100 and H200 cards.

XLA's own operations must copy the pages out before they can multiply them, which triples the
traffic of a decoding step. Here a thread block takes one tile and one key-value head, and streams
the tile's live pages through shared memory under a running softmax.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float, Int

from jaxgeom_models.attention.backend import MASKED, Backend, LayerCache, Queries, Tiles

TILE_ROWS = 128  # queries times heads in a group; the most whose sums fit a block's registers
_PRODUCT_ROWS = 64  # the tensor cores multiply this many rows, however few are wanted
_COPY_ROWS = 8
_STAGES = 2  # pages on their way at once; more leave room for fewer blocks, and were slower


def suits(device: Any, dim: int, group: int) -> bool:
    hopper = getattr(device, "compute_capability", None) == "9.0"
    return hopper and dim in (64, 128) and group <= _PRODUCT_ROWS


@dataclass(frozen=True)
class Hopper(Backend):
    name: ClassVar[str] = "Hopper's"
    takes_whole_steps: ClassVar[bool] = True

    def by_token(self, x: Array) -> Array:
        # Left to itself, XLA keeps the tokens innermost and then gathers them a number at a time.
        return with_layout_constraint(super().by_token(x), Layout((0, 1, 2)))

    def attend(self, tiles: Tiles, cache: LayerCache) -> Queries:
        table = tiles.table.reshape(len(tiles.table), -1)
        mixed = _attend_tiles(tiles.q, tiles.slots, table, *cache, tiles.origin, tiles.window)
        return mixed.astype(jnp.float32)


@partial(jax.jit, static_argnames="window")  # so that the layers share one lowering
def _attend_tiles(
    q: Queries,
    slots: Int[Array, "tiles queries"],
    table: Int[Array, "tiles table_pages"],
    keys: Float[Array, "pages kv_heads page dim"],
    values: Float[Array, "pages kv_heads page dim"],
    origin: Array,
    window: int | None,
) -> Queries:
    """A tile's slots must be consecutive. The results for its padding mean nothing."""
    import jax.experimental.pallas.mosaic_gpu as plgpu

    tiles, queries, kv_heads, group, dim = q.shape
    page, rows = keys.shape[-2], queries * group
    q = jnp.moveaxis(q, 1, 2).reshape(tiles, kv_heads, rows, dim)
    q = jnp.pad(q, ((0, 0), (0, 0), (0, -rows % _COPY_ROWS), (0, 0)))
    oldest = jnp.maximum(origin, slots[:, 0] - window + 1 if window else 0 * slots[:, 0])
    pages = jnp.maximum((slots.max(axis=1) + page) // page - oldest // page, 0)
    bounds = jnp.stack([slots[:, 0], oldest, oldest // page, pages], axis=1)
    height = rows + -rows % _PRODUCT_ROWS

    def shared(*shape: int) -> Any:
        arrangement = (plgpu.TilingTransform((_COPY_ROWS, 64)), plgpu.SwizzleTransform(128))
        return plgpu.SMEM(shape, q.dtype, transforms=arrangement)

    mixed = plgpu.kernel(
        partial(_block, group=group, window=window),
        out_type=jax.ShapeDtypeStruct(q.shape, q.dtype),
        scratch_types=(
            shared(height, dim),
            shared(_STAGES, page, dim),
            shared(_STAGES, page, dim),
            plgpu.Barrier(),
            plgpu.Barrier(num_barriers=_STAGES),
            plgpu.Barrier(num_barriers=_STAGES),
        ),
        grid=(tiles, kv_heads),
        grid_names=("tile", "head"),
        kernel_name="paged_attention",
        compiler_params=plgpu.CompilerParams(approx_math=True),
    )(q, bounds, table, keys, values)
    return jnp.moveaxis(mixed[:, :, :rows].reshape(tiles, kv_heads, queries, group, dim), 2, 1)


def _block(*refs: Any, group: int, window: int | None) -> None:
    import jax.experimental.pallas as pl
    import jax.experimental.pallas.mosaic_gpu as plgpu

    q, bounds, table, keys, values, out, rows, own_keys, own_values = refs[:9]
    rows_ready, keys_ready, values_ready = refs[9:]
    tile, head = lax.axis_index("tile"), lax.axis_index("head")
    start, oldest, first_page, pages = (bounds[tile, column] for column in range(4))
    (height, dim), (stages, page, _) = rows.shape, own_values.shape
    # Rows past these hold whatever was there. No row's result depends on another's.
    wanted = rows.at[pl.ds(0, q.shape[2])]

    def fetch(step: Any, source: Any, target: Any, ready: Any) -> None:
        @pl.when(step < pages)
        def _copy() -> None:
            stage, number = lax.rem(step, stages), table[tile, first_page + step]
            plgpu.copy_gmem_to_smem(source.at[number, head], target.at[stage], ready.at[stage])

    def product(start: Array | Any, left: Any, right: Any) -> Array:
        return pl.run_state(lambda total: plgpu.wgmma(total, left, right))(plgpu.ACC.init(start))

    def by_row(column: Array, width: int) -> Array:
        return lax.broadcast_in_dim(column, (height, width), [0])

    def filled(value: float, *shape: int) -> Array:
        layout = plgpu.Layout.WGMMA if len(shape) == 2 else plgpu.Layout.WGMMA.reduce(1)
        return plgpu.layout_cast(jnp.full(shape, value, jnp.float32), layout)

    def masked(scores: Array, slot: Array) -> Array:
        row, column = (
            plgpu.broadcasted_iota(jnp.int32, scores.shape, axis, layout=plgpu.Layout.WGMMA)
            for axis in (0, 1)
        )
        # Row r is the query at slot start + r // group; multiplied out, to spare the division.
        ahead = (column + (slot - start)) * group
        seen = (ahead <= row) & (column >= oldest - slot)
        if window:
            seen &= row < ahead + window * group
        return jnp.where(seen, scores, -jnp.inf)

    def add_page(step: Array, running: tuple[Array, ...], edge: bool) -> tuple[Array, ...]:
        peak, total, mixed = running
        stage, slot = lax.rem(step, stages), (first_page + step) * page
        plgpu.barrier_wait(keys_ready.at[stage])
        scores = product(filled(0, height, page), rows, own_keys.at[stage].transpose((1, 0)))
        fetch(step + stages, keys, own_keys, keys_ready)
        if edge:
            scores = masked(scores, slot)
        new_peak = jnp.maximum(peak, scores.max(axis=1) * math.log2(math.e))
        weights = jnp.exp2(scores * math.log2(math.e) - by_row(new_peak, page))
        decay = jnp.exp2(peak - new_peak)
        total, mixed = decay * total + weights.sum(axis=1), mixed * by_row(decay, dim)
        plgpu.barrier_wait(values_ready.at[stage])
        mixed = product(mixed, weights.astype(rows.dtype), own_values.at[stage])
        fetch(step + stages, values, own_values, values_ready)
        return new_peak, total, mixed

    @pl.when(pages > 0)
    def _attend() -> None:
        plgpu.copy_gmem_to_smem(q.at[tile, head], wanted, rows_ready)
        for step in range(stages):
            fetch(jnp.int32(step), keys, own_keys, keys_ready)
            fetch(jnp.int32(step), values, own_values, values_ready)
        plgpu.barrier_wait(rows_ready)
        running: tuple[Array, ...]
        running = filled(MASKED, height), filled(0, height), filled(0, height, dim)
        if not window:  # Only the first page and those of the tile's own tokens need a mask.
            inner = jnp.maximum(lax.div(start, page) - first_page, 1)
            running = add_page(jnp.int32(0), running, True)
            running = lax.fori_loop(1, inner, partial(add_page, edge=False), running)
            running = lax.fori_loop(inner, pages, partial(add_page, edge=True), running)
        else:
            running = lax.fori_loop(0, pages, partial(add_page, edge=True), running)
        _, total, mixed = running
        rows[...] = (mixed * by_row(1 / total, dim)).astype(rows.dtype)
        plgpu.commit_smem()
        plgpu.copy_smem_to_gmem(wanted, out.at[tile, head])
        plgpu.wait_smem_to_gmem(0)
