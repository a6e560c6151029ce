"""Gram matrices at little more than half the cost of a general product."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .arrays import centre, einsum, mask_rows, matmul, mean_weights, round_up, shift
from .blocks import on_cpu

# Below this side, copying tiles costs more than skipping the upper triangle saves.
SMALLEST_TILED = 240
LARGEST_TILE = 640
FEWEST_TILES = 3  # along a side


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def gram(x: Float[Array, "n d"], axis: int = 0) -> Float[Array, "m m"]:
    """Inner products of the rows (axis 0) or the columns (axis 1) of `x`."""
    size = x.shape[axis]
    if size < SMALLEST_TILED or not on_cpu():
        return _inner(x, x, axis)
    if size <= FEWEST_TILES * LARGEST_TILE:  # few enough to write out, which copies each part once
        parts, places = jnp.array_split(x, FEWEST_TILES, axis), range(FEWEST_TILES)
        lower = [[_inner(parts[i], other, axis) for other in parts[: i + 1]] for i in places]
        return jnp.block(
            [[lower[i][j] if j <= i else lower[j][i].T for j in places] for i in places]
        )
    side, tiles = lower_tiles(size, LARGEST_TILE)

    def fill(matrix: Array, tile: Array) -> tuple[Array, None]:
        rows, columns = (lax.dynamic_slice_in_dim(x, start, side, axis) for start in tile)
        block = _inner(rows, columns, axis)
        matrix = lax.dynamic_update_slice(matrix, block, (tile[0], tile[1]))
        return lax.dynamic_update_slice(matrix, block.T, (tile[1], tile[0])), None

    return lax.scan(fill, jnp.zeros((size, size), x.dtype), tiles)[0]


def lower_tiles(size: int, largest: int) -> tuple[int, Int[Array, "tiles 2"]]:
    """The side and corners of equal tiles on and below a diagonal. The last ones may overlap."""
    side = round_up(math.ceil(size / max(FEWEST_TILES, math.ceil(size / largest))), 16)
    starts = np.minimum(np.arange(0, size, side, dtype=np.int32), size - side)
    return side, jnp.asarray(starts[np.stack(np.tril_indices(len(starts)), axis=1)])


@gram.defjvp
def _gram_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    half = _inner(tangents[0], primals[0], axis)
    return gram(primals[0], axis), half + half.T


def _inner(a: Array, b: Array, axis: int) -> Array:
    return einsum("id,jd->ij" if axis == 0 else "ni,nj->ij", a, b)


def centred_gram(
    x: Float[Array, "n d"], valid: Bool[Array, " n"], axis: int | None = None
) -> Float[Array, "m m"]:
    """`gram` of the valid rows about their mean.

    XXᵀ and XᵀX have the same non-zero eigenvalues; without an `axis` it is the smaller one.
    """
    if axis == 0 or (axis is None and x.shape[0] <= x.shape[1]):
        return centre_gram(gram(shift(x, valid)[0]), valid)  # two passes over `x` fewer
    return gram(centre(x, valid)[0], 1)


def centre_gram(matrix: Float[Array, "n n"], valid: Bool[Array, " n"]) -> Float[Array, "n n"]:
    """The Gram matrix of the valid points about their own mean, from one about any origin."""
    weights = mean_weights(valid, matrix.dtype)
    means = matmul(matrix, weights)
    centred = matrix - means[:, None] - means[None, :] + matmul(means, weights)
    return jnp.where(valid[None, :], mask_rows(centred, valid), 0)
