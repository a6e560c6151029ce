"""Decoding that reads each chain only as far as it goes, in a loop of fixed length.

A GPU asks the host at each turn of a loop whose length varies. So the host lists the pieces that
hold tokens, each one block of one chain's pages, and pads the list to one of a few sizes. Every
piece gets a softmax of its own, and a chain's are then joined.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxgeom_models.attention.backend import MASKED, PAGE, Backend, LayerCache, Queries, Tiles


def attend_to_pieces(
    backend: Backend, tiles: Tiles, cache: LayerCache, pieces: Int[Array, "turns pieces"]
) -> Queries:
    """Tiles have one query. A piece is tile * blocks + block, and out of range for padding."""
    count, blocks, pages = tiles.table.shape

    def attend(numbers: Array) -> tuple[Array, Array, Array]:
        tile, block = jnp.divmod(jnp.minimum(numbers, count * blocks - 1), blocks)
        q, own = tiles.q[tile, 0], tiles.table[tile, block]
        at = block[:, None] * pages * PAGE + jnp.arange(pages * PAGE)[None]
        seen = (at >= tiles.oldest[tile]) & (at <= tiles.slots[tile])
        scores = jnp.where(seen[:, None, None], backend.score(q, cache, own), -jnp.inf)
        peak = scores.max(axis=-1, keepdims=True, initial=MASKED)
        weights = jnp.exp(scores - peak)
        return peak, weights.sum(axis=-1, keepdims=True), backend.mix(weights, cache, own, q.dtype)

    # Gathered by chain, since a GPU would add scattered sums in an order that varies.
    places = jnp.full(count * blocks, pieces.size)
    places = places.at[pieces.ravel()].set(jnp.arange(pieces.size), mode="drop").reshape(count, -1)
    peak, total, mixed = (
        part.reshape(-1, *part.shape[2:]).at[places].get(mode="fill", fill_value=empty)
        for part, empty in zip(jax.lax.map(attend, pieces), (MASKED, 0, 0), strict=True)
    )
    share = jnp.exp(peak - peak.max(axis=1, keepdims=True))
    total, mixed = ((share * part).sum(axis=1, keepdims=True) for part in (total, mixed))
    return mixed / jnp.where(tiles.slots[..., None, None, None] < 0, 1, total)
