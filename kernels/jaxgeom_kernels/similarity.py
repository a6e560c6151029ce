"""Comparisons among trajectories, and between two representations of the same examples."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .arrays import (
    as_float,
    as_rows,
    centre,
    kernel,
    mask_rows,
    masked_mean,
    matmul,
    nan_unless,
    safe_divide,
    safe_norm,
    safe_sqrt,
    same_shape,
    unit,
    valid_rows,
)
from .blocks import row_sums
from .errors import JaxgeomError
from .gram import gram
from .neighbours import nearest_neighbours, search


@kernel()
def alignment(
    starts: ArrayLike, ends: ArrayLike, *, length: ArrayLike | None = None
) -> Float[Array, " n"]:
    """cos(Δ_i, mean Δ), where Δ_i = h_T − h_0 is the displacement of chain i.

    Args:
      starts, ends: the first and the last state of each chain, [n d].
      length: how many leading rows are valid; all by default.

    Returns:
      [n] cosines. NaN for padding and zero displacements; everywhere if the mean is zero or not
      finite.

    Example:
      >>> print(alignment(jnp.zeros((2, 2)), jnp.array([[1, 1], [1, -1]])).round(4))
      [0.7071 0.7071]
    """
    first, last = same_shape("n d", starts=starts, ends=ends)
    valid = valid_rows(len(first), length)
    total = mask_rows(last - first, valid).sum(0)
    # Subtracting twice is faster than storing the displacements, which the barrier prevents.
    first, last, total = jax.lax.optimization_barrier((first, last, total))
    moves = mask_rows(last - first, valid)
    along, squares = row_sums(moves * unit(total)[None], moves * moves)
    cosines = jnp.clip(safe_divide(along, safe_sqrt(squares)), -1, 1)
    return nan_unless((squares > 0) & (safe_norm(total) > 0), cosines)


@kernel("k")
def manifold_deviation(
    x: ArrayLike, correct: ArrayLike, k: int = 5, *, length: ArrayLike | None = None
) -> Float[Array, " n"]:
    """(1/k) Σ_j ‖x − c_j‖ over each point's `k` nearest correct ones (REMA, Li et al. 2025).

    A correct point is left out of its own search, so the correct points give the baseline.

    Args:
      x: points, [n d].
      correct: [n] booleans.
      k: how many correct neighbours to use.
      length: how many leading rows are valid; all by default.

    Returns:
      [n] mean distances; NaN where there are too few correct points.

    Example:
      >>> x = jnp.array([[0.0], [1.0], [5.0]])
      >>> manifold_deviation(x, jnp.array([True, True, False]), 1).tolist()
      [1.0, 1.0, 4.0]
    """
    (points, valid), flags = as_rows(x, length), jnp.asarray(correct)
    if flags.shape != points.shape[:1] or flags.dtype != bool:
        raise JaxgeomError(
            f"correct must be {len(points)} booleans, not {flags.dtype}{list(flags.shape)}."
        )
    return search(points, k, valid, valid & flags).distances.mean(1)


def _paired(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    first, second = as_float(x, "x", "n d"), as_float(y, "y", "n e")
    if len(first) != len(second):
        raise JaxgeomError(
            f"x and y must hold the same examples, not {len(first)} and {len(second)}."
        )
    dtype = jnp.promote_types(first.dtype, second.dtype)
    return first.astype(dtype), second.astype(dtype)


@kernel("unbiased")
def linear_cka(
    x: ArrayLike, y: ArrayLike, *, unbiased: bool = True, length: ArrayLike | None = None
) -> Float[Array, ""]:
    """Centred kernel alignment, HSIC(X, Y) / √(HSIC(X, X) HSIC(Y, Y)) (Kornblith et al. 2019).

    Args:
      x, y: two representations of the same examples, [n d] and [n e].
      unbiased: use the HSIC of Song et al. (2012), which is about 0 for unrelated points, can be
        negative and needs four rows. False gives ‖YᵀX‖² / (‖XᵀX‖ ‖YᵀY‖) of the centred points,
        which nears 1 for any two sets with far more columns than rows.
      length: how many leading rows are valid; all by default.

    Returns:
      The alignment, at most 1; NaN for constant points.

    Example:
      >>> x = jnp.array([[0.0, 1.0], [2.0, 0.0], [5.0, 5.0], [9.0, 4.0]])
      >>> round(float(linear_cka(x, 3 * x[:, ::-1] + 7)), 4)
      1.0
    """
    first, second = _paired(x, y)
    valid = valid_rows(len(first), length)
    # Scaled first, because the sums below hold fourth powers.
    first, second = (
        unit(centre(points, valid)[0].ravel()).reshape(points.shape) for points in (first, second)
    )
    by_rows = len(first) <= first.shape[1] + second.shape[1]
    own = [gram(points, 0 if by_rows else 1) for points in (first, second)]
    shared = own[0] * own[1] if by_rows else jnp.square(matmul(first.T, second))
    sums = jnp.stack([shared.sum(), *(jnp.square(matrix).sum() for matrix in own)])
    n = valid.sum().astype(sums.dtype)
    if unbiased:
        # Take out each point's product with itself. Centred, a row of the rest sums to minus that.
        a, b = (jnp.square(points).sum(1) for points in (first, second))
        diagonals = jnp.stack([(a * b).sum(), (a * a).sum(), (b * b).sum()])
        sums += safe_divide(a.sum() * b.sum() / jnp.maximum(n - 1, 1) - n * diagonals, n - 2)
    scale = safe_sqrt(sums[1]) * safe_sqrt(sums[2])
    return nan_unless((scale > 0) & (n > (3 if unbiased else 1)), safe_divide(sums[0], scale))


@kernel("k")
def neighbourhood_overlap(
    x: ArrayLike, y: ArrayLike, k: int = 10, *, length: ArrayLike | None = None
) -> Float[Array, ""]:
    """The mean of |N_x(i) ∩ N_y(i)| / k, where N(i) are the `k` nearest neighbours of example i.

    Args:
      x, y: two representations of the same examples, [n d] and [n e].
      k: how many neighbours to compare.
      length: how many leading rows are valid; all by default.

    Returns:
      A share from 0 to 1.

    Example:
      >>> x = jnp.array([[0], [1], [3], [7]])
      >>> float(neighbourhood_overlap(x, -2 * x, 1))
      1.0
    """
    pair = _paired(x, y)
    first, second = (nearest_neighbours(points, k, length=length) for points in pair)
    shared = (first.indices[:, :, None] == second.indices[:, None, :]).sum((1, 2))
    found = jnp.isfinite(first.distances[:, -1] + second.distances[:, -1])
    shares = nan_unless(found, shared.astype(pair[0].dtype) / k)
    return masked_mean(shares, valid_rows(len(shares), length))
