"""Exact nearest neighbours in memory that grows with n, not n².

Matrix products shortlist the neighbours, but ‖a‖² + ‖b‖² - 2ab loses the digits of close pairs.
So it serves only as a lower bound: the shortlist is measured again by subtraction, and a point
whose k-th distance is not below the bound on everything off its list is searched directly.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxgeom_kernels.errors import JaxgeomError

from .arrays import (
    as_float,
    kernel,
    mask_rows,
    matmul,
    nan_unless,
    rough_mean,
    row_numbers,
    safe_sqrt,
    shift,
    valid_rows,
)
from .blocks import ACCELERATOR_SCALE, lower_tiles, map_rows, on_cpu, squared_differences, tiling
from .gram import gram as gram_matrix

SPARE_CANDIDATES = 4
TILE = 1024
# Up to this many subtractions, or this few columns, the direct search is the faster one.
SMALL_SEARCH = 2**23
NARROW = 4
ACCELERATOR_TILE = 2**26  # products held at once
RUN = 16


class Neighbours(NamedTuple):
    """Nearest first. Where there is no neighbour the distance is NaN and the index is n."""

    distances: Float[Array, "n k"]
    indices: Int[Array, "n k"]


@kernel("k")
def nearest_neighbours(x: ArrayLike, k: int, *, length: ArrayLike | None = None) -> Neighbours:
    """Each point's `k` nearest other points by Euclidean distance; a copy is a neighbour at 0.

    >>> nearest_neighbours(jnp.array([[0.0], [0.0], [1.0]]), 1).indices[:2, 0].tolist()
    [1, 0]
    """
    points = as_float(x, axes="n d")
    valid = valid_rows(len(points), length)
    return search(points, k, valid, valid)


def search(
    x: Float[Array, "n d"],
    k: int,
    asking: Bool[Array, " n"],
    eligible: Bool[Array, " n"],
    gram: Float[Array, "n n"] | None = None,
) -> Neighbours:
    """For each asking row, its nearest eligible rows. One non-finite row makes all of them NaN.

    `gram`, the Gram matrix of the centred rows, saves the matrix products if it is at hand.
    """
    if not 1 <= k < len(x):
        raise JaxgeomError(
            f"k={k} neighbours need k >= 1 and more than k points, but there are {len(x)}; "
            "choose another k or add points."
        )
    finite = (jnp.isfinite(x).all(1) | ~(asking | eligible)).all()
    squares, indices = _squared_distances(k, x, asking & finite, eligible & finite, gram)
    found = finite & asking[:, None] & jnp.isfinite(squares)
    distances = safe_sqrt(jnp.where(found, squares, 0))
    return Neighbours(nan_unless(found, distances), jnp.where(found, indices, len(x)))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _squared_distances(
    k: int, x: Array, asking: Array, eligible: Array, gram: Array | None
) -> tuple[Array, Array]:
    n, d = x.shape
    if n * n * d <= SMALL_SEARCH or d <= NARROW or k + SPARE_CANDIDATES >= n:
        return map_rows(partial(_search_directly, x, k, eligible), n, SMALL_SEARCH // (n * d))

    count = k + SPARE_CANDIDATES
    if gram is None and n <= TILE:
        gram = gram_matrix(shift(x, asking | eligible))
    if gram is None and not on_cpu():
        bounds, shortlist = _rough_shortlist(shift(x, asking | eligible), eligible, count)
    elif gram is None:
        bounds, shortlist = _shortlist(x, rough_mean(x, asking | eligible), eligible, count)
    else:
        rows, norms = row_numbers(n), _shrunk(jnp.diagonal(gram), d)
        bounds, shortlist = _smallest(_bounds(gram, rows, rows, norms, eligible), count)
    measured = jnp.where(jnp.isfinite(bounds), _measure(x, shortlist), jnp.inf)
    squares, order = _smallest(measured, k)
    indices = jnp.take_along_axis(shortlist, order, 1)
    doubtful = asking & (squares[:, -1] > jnp.maximum(bounds[:, -1], 0))

    def repair(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        squares, indices, doubtful = state
        rows = lax.top_k(doubtful.astype(jnp.float32), min(n, 16))[1]
        exact, nearest = _search_directly(x, k, eligible, rows)
        return (
            squares.at[rows].set(exact),
            indices.at[rows].set(nearest),
            doubtful.at[rows].set(False),
        )

    return lax.while_loop(lambda state: state[2].any(), repair, (squares, indices, doubtful))[:2]


@_squared_distances.defjvp
def _squared_distances_jvp(k: int, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    squares, indices = _squared_distances(k, *primals)
    # Who the neighbours are does not change under a small move; only their distances do.
    used = primals[1] | primals[2]
    change = jax.jvp(lambda x: _measure(mask_rows(x, used), indices), primals[:1], tangents[:1])[1]
    return (squares, indices), (change, jax.custom_derivatives.zero_from_primal(indices))


def _smallest(values: Array, k: int) -> tuple[Array, Array]:
    """Each row's k least values, ascending, and their columns."""
    n, width = values.shape
    if on_cpu() or width < 4 * k * RUN:
        negated, indices = lax.top_k(-values, k)
        return -negated, indices
    # A GPU's top_k is slow on long rows. The k least lie in the k runs with the least minima.
    runs = jnp.pad(values, ((0, 0), (0, -width % RUN)), constant_values=jnp.inf).reshape(n, -1, RUN)
    best = lax.top_k(-runs.min(2), k)[1]
    negated, places = lax.top_k(-jnp.take_along_axis(runs, best[..., None], 1).reshape(n, -1), k)
    columns = jnp.take_along_axis(best, places // RUN, 1) * RUN + places % RUN
    return -negated, jnp.minimum(columns, width - 1)


def _search_directly(x: Array, k: int, eligible: Array, rows: Array) -> tuple[Array, Array]:
    allowed = eligible[None] & (rows[:, None] != row_numbers(len(x))[None])
    return _smallest(jnp.where(allowed, squared_differences(x[rows], x), jnp.inf), k)


def _measure(x: Array, indices: Int[Array, "n k"]) -> Float[Array, "n k"]:
    """Squared distances to the given rows, by subtraction."""

    @jax.checkpoint
    def block(rows: Array) -> Array:
        return jnp.square(x[indices[rows]] - x[rows][:, None]).sum(-1)

    return map_rows(block, len(x), (2**18 if on_cpu() else 2**22) // indices[0].size // x.shape[1])


def _shrunk(norms: Array, d: int) -> Array:
    """Squared norms less six times the typical rounding error of a product of this length."""
    return norms * (1 - (8 + d**0.5) * float(jnp.finfo(norms.dtype).eps))


def _bounds(products: Array, rows: Array, columns: Array, norms: Array, eligible: Array) -> Array:
    """Lower bounds on squared distances; infinite where the column may not be chosen."""
    allowed = eligible[columns][None] & (rows[:, None] != columns[None])
    return jnp.where(allowed, norms[rows][:, None] + norms[columns][None] - 2 * products, jnp.inf)


def _has_bfloat16_units() -> bool:
    """NVIDIA's cards from Ampere on. Older ones refuse such products; a TPU's are unmeasured."""
    generation = str(getattr(jax.devices()[0], "compute_capability", "")).partition(".")[0]
    return generation.isdecimal() and int(generation) >= 8


def _rough_shortlist(x: Array, eligible: Array, count: int) -> tuple[Array, Array]:
    """`_shortlist` of centred rows on matrix units: three bfloat16 products, and a wider margin.

    Their sums are truncated, not rounded, so the error grows with d: on an H100 it is 4e-5 of the
    norm at d = 4,096, a seventh of the margin.
    """
    n, d = x.shape
    rough = x.dtype == jnp.float32 and _has_bfloat16_units()
    norms = jnp.square(x).sum(1)
    norms = norms * (1 - 2**-14 - d * 2**-24) if rough else _shrunk(norms, d)

    def block(rows: Array) -> tuple[Array, Array]:
        products = jnp.matmul(x[rows], x.T, precision="BF16_BF16_F32_X3" if rough else "highest")
        return _smallest(_bounds(products, rows, row_numbers(n), norms, eligible), count)

    return map_rows(block, n, ACCELERATOR_TILE // ACCELERATOR_SCALE // n)


def _shortlist(x: Array, origin: Array, eligible: Array, count: int) -> tuple[Array, Array]:
    """The `count` lowest bounds of each row. Each tile of products serves its mirror image too."""
    n, d = x.shape
    side, starts = tiling(n, TILE if n > 8 * TILE else min(640, n // 3))
    norms = _shrunk(jnp.square(x - origin[None]).sum(1), d)
    offsets = row_numbers(side)

    def merge(best: tuple, products: Array, row: Array, column: Array, new: Array) -> tuple:
        held, names = (lax.dynamic_slice_in_dim(part, row, side) for part in best)
        columns = column + offsets
        # The last tile overlaps the one before it; a pair must not enter a list twice.
        new = new & (columns >= -(-column // side) * side)[None]
        new &= (row + offsets >= -(-row // side) * side)[:, None]
        bounds = jnp.where(new, _bounds(products, row + offsets, columns, norms, eligible), jnp.inf)
        # With the best so far in front, top_k rejects most of the tile with one comparison.
        held, places = _smallest(jnp.concatenate([held, bounds], 1), count)
        kept = jnp.take_along_axis(names, places, 1, mode="clip")
        names = jnp.where(places < count, kept, column + places - count)
        return tuple(
            lax.dynamic_update_slice_in_dim(part, update, row, 0)
            for part, update in zip(best, (held, names), strict=True)
        )

    def visit(best: tuple, tile: Array) -> tuple[tuple, None]:
        rows, columns = (lax.dynamic_slice_in_dim(x, start, side) - origin[None] for start in tile)
        products = matmul(rows, columns.T)
        best = merge(best, products, tile[0], tile[1], jnp.bool(True))
        return merge(best, products.T, tile[1], tile[0], tile[0] != tile[1]), None

    empty = jnp.full((n, count), jnp.inf, x.dtype), jnp.zeros((n, count), jnp.int32)
    return lax.scan(visit, empty, lower_tiles(starts))[0]
