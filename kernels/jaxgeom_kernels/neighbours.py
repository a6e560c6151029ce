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

from .arrays import as_rows, centre, kernel, mask_rows, matmul, nan_unless, row_numbers, safe_sqrt
from .blocks import ACCELERATOR_SCALE, map_rows, on_cpu, squared_differences
from .errors import JaxgeomError
from .gram import gram as gram_matrix
from .gram import lower_tiles

SPARE_CANDIDATES = 4
# A CPU makes all products at once, at half the cost, while they are at most 8 times the points.
LARGEST_GRAM = 2**14
# Up to this many subtractions, or this few columns, the direct search is the faster one.
SMALL_SEARCH = 2**23
NARROW = 4
BLOCK_ROWS, TILE = 512, 1024
ACCELERATOR_BLOCK = 2**26 // ACCELERATOR_SCALE  # products held at once
RUN = 16


class Neighbours(NamedTuple):
    """Nearest first. Where there is no neighbour the distance is NaN and the index is n."""

    distances: Float[Array, "n k"]
    indices: Int[Array, "n k"]


@kernel("k")
def nearest_neighbours(x: ArrayLike, k: int, *, length: ArrayLike | None = None) -> Neighbours:
    """Each point's `k` nearest other points by ‖a − b‖, exactly; a copy is a neighbour at 0.

    Args:
      x: points, [n d].
      k: how many neighbours to find, fewer than n.
      length: how many leading rows are valid; all by default.

    Returns:
      `distances` and `indices`, each [n k], nearest first.

    Example:
      >>> nearest_neighbours(jnp.array([[0.0], [0.0], [1.0]]), 1).indices[:2, 0].tolist()
      [1, 0]
    """
    points, valid = as_rows(x, length)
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

    centred = centre(x, asking | eligible)[0]
    if gram is None and on_cpu() and n <= min(8 * d, LARGEST_GRAM):
        gram = gram_matrix(centred)
    bounds, shortlist = _shortlist(centred, eligible, k + SPARE_CANDIDATES, gram)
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


def _only_others(squares: Float[Array, "m n"], rows: Int[Array, " m"], eligible: Array) -> Array:
    """Infinite where the column is the row itself or may not be chosen."""
    allowed = eligible[None] & (rows[:, None] != row_numbers(len(eligible))[None])
    return jnp.where(allowed, squares, jnp.inf)


def _search_directly(x: Array, k: int, eligible: Array, rows: Array) -> tuple[Array, Array]:
    return _smallest(_only_others(squared_differences(x[rows], x), rows, eligible), k)


def _measure(x: Array, indices: Int[Array, "n k"]) -> Float[Array, "n k"]:
    """Squared distances to the given rows, by subtraction."""

    @jax.checkpoint
    def block(rows: Array) -> Array:
        return jnp.square(x[indices[rows]] - x[rows][:, None]).sum(-1)

    return map_rows(block, len(x), (2**18 if on_cpu() else 2**22) // indices[0].size // x.shape[1])


def _has_bfloat16_units() -> bool:
    """NVIDIA's cards from Ampere on. Older ones refuse such products; a TPU's are unmeasured."""
    generation = str(getattr(jax.devices()[0], "compute_capability", "")).partition(".")[0]
    return generation.isdecimal() and int(generation) >= 8


def _shortlist(x: Array, eligible: Array, count: int, gram: Array | None) -> tuple[Array, Array]:
    """For each centred row, the `count` lowest bounds on its squared distances, and their columns.

    The norms are cut by six times the typical rounding error of a product. Matrix units take three
    bfloat16 products and truncate their sums, so they get a wider margin: on an H100 their error
    is 4e-5 of the norm at d = 4,096, a seventh of it.
    """
    n, d = x.shape
    rough = gram is None and n > 1024 and x.dtype == jnp.float32 and _has_bfloat16_units()
    precision = "BF16_BF16_F32_X3" if rough else "highest"
    margin = 2**-14 + d * 2**-24 if rough else (8 + d**0.5) * float(jnp.finfo(x.dtype).eps)
    norms = (1 - margin) * (jnp.square(x).sum(1) if gram is None else jnp.diagonal(gram))
    if gram is None and on_cpu() and n > TILE:
        return _shortlist_by_tiles(x, eligible, count, norms)

    def block(rows: Array) -> tuple[Array, Array]:
        products = jnp.matmul(x[rows], x.T, precision=precision) if gram is None else gram[rows]
        bounds = norms[rows][:, None] + norms[None] - 2 * products
        return _smallest(_only_others(bounds, rows, eligible), count)

    return map_rows(block, n, BLOCK_ROWS if on_cpu() else ACCELERATOR_BLOCK // n)


def _shortlist_by_tiles(x: Array, eligible: Array, count: int, norms: Array) -> tuple[Array, Array]:
    """`_shortlist` at half the products: each tile of them serves its mirror image too."""
    side, tiles = lower_tiles(len(x), TILE)
    offsets = row_numbers(side)

    def merge(best: tuple, products: Array, row: Array, column: Array, wanted: Array) -> tuple:
        held, names = (lax.dynamic_slice_in_dim(part, row, side) for part in best)
        rows, columns = row + offsets, column + offsets
        # The last tile overlaps the one before it; a pair must not enter a list twice.
        new_rows, new_columns = (at >= -(-at[0] // side) * side for at in (rows, columns))
        allowed = (wanted & new_rows)[:, None] & (new_columns & eligible[columns])[None]
        allowed &= rows[:, None] != columns[None]
        bounds = jnp.where(
            allowed, norms[rows][:, None] + norms[columns][None] - 2 * products, jnp.inf
        )
        # With the best so far in front, top_k rejects most of the tile with one comparison.
        held, places = _smallest(jnp.concatenate([held, bounds], 1), count)
        kept = jnp.take_along_axis(names, places, 1, mode="clip")
        merged = held, jnp.where(places < count, kept, column + places - count)
        return jax.tree.map(
            partial(lax.dynamic_update_slice_in_dim, start_index=row, axis=0), best, merged
        )

    def visit(best: tuple, tile: Array) -> tuple[tuple, None]:
        rows, columns = (lax.dynamic_slice_in_dim(x, start, side) for start in tile)
        products = matmul(rows, columns.T)
        best = merge(best, products, tile[0], tile[1], jnp.bool(True))
        return merge(best, products.T, tile[1], tile[0], tile[0] != tile[1]), None

    empty = jnp.full((len(x), count), jnp.inf, x.dtype), jnp.zeros((len(x), count), jnp.int32)
    return lax.scan(visit, empty, tiles)[0]
