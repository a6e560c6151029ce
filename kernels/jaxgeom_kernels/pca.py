"""Principal components, converged rather than sketched."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from . import krylov
from .arrays import as_float, as_rows, centre, kernel, matmul, nan_unless, safe_divide, trace, unit
from .errors import JaxgeomError
from .gram import gram

# Up to this size, iterating saves ten milliseconds at best and takes most of a second to compile.
SOLVED_WHOLE = 1024


class PCA(NamedTuple):
    """Principal axes as rows, each with its largest loading positive, as in scikit-learn."""

    mean: Float[Array, " d"]
    components: Float[Array, "k d"]
    variances: Float[Array, " k"]
    total_variance: Float[Array, ""]

    def project(self, x: ArrayLike) -> Float[Array, "*batch k"]:
        """Coordinates along the components: (x − mean) · component.

        Args:
          x: points, [... d].

        Returns:
          The coordinates, [... k].

        Example:
          >>> pca(jnp.array([[0, 5], [2, 5], [4, 5]]), 1).project(jnp.array([3, 9])).tolist()
          [1.0]
        """
        points = as_float(x)
        return matmul(points - jnp.broadcast_to(self.mean, points.shape), self.components.T)


@kernel("components")
def pca(x: ArrayLike, components: int, *, length: ArrayLike | None = None) -> PCA:
    """The leading eigenvectors and eigenvalues of the covariance, Σ(x − mean)(x − mean)ᵀ/(n − 1).

    Args:
      x: points, [n d].
      components: how many axes to find.
      length: how many leading rows are valid; all by default.

    Returns:
      A `PCA`. Axes with no variance left to explain are zero.

    Example:
      >>> fit = pca(jnp.array([[0.0, 5.0], [2.0, 5.0], [4.0, 5.0]]), 1)
      >>> fit.variances.tolist(), fit.project(jnp.array([3.0, 9.0])).tolist()
      ([4.0], [1.0])
    """
    points, valid = as_rows(x, length)
    _check_components(components, min(points.shape))
    centred, mean = centre(points, valid)
    wide = points.shape[0] < points.shape[1]
    values, vectors = _singular_pairs(centred, 0 if wide else 1, components)
    axes = unit(matmul(vectors.T, centred)) if wide else vectors.T
    count = valid.sum().astype(points.dtype)
    scale = nan_unless(count > 1, 1 / jnp.maximum(count - 1, 1))
    return _oriented(mean, axes, values * scale, jnp.square(centred).sum() * scale)


@kernel("components")
def pca_from_covariance(mean: ArrayLike, covariance: ArrayLike, components: int) -> PCA:
    """`pca` from moments, for points that were streamed in blocks. Not differentiable.

    Args:
      mean: the mean of the points, [d].
      covariance: Σ(x − mean)(x − mean)ᵀ/(n − 1), [d d].
      components: how many axes to find.

    Returns:
      A `PCA`.

    Example:
      >>> pca_from_covariance(jnp.zeros(2), jnp.array([[1, 0], [0, 4]]), 1).variances.tolist()
      [4.0]
    """
    matrix = as_float(covariance, "covariance", "d d")
    _check_components(components, len(matrix))
    values, vectors = top_eigenpairs(jax.lax.stop_gradient(matrix), components)
    return _oriented(as_float(mean, "mean", "d"), vectors.T, values, trace(matrix))


def _check_components(components: int, most: int) -> None:
    if not 1 <= components <= most:
        raise JaxgeomError(f"components must be from 1 to {most} for this shape, not {components}.")


def _oriented(mean: Array, axes: Array, variances: Array, total: Array) -> PCA:
    signs = jnp.where(axes.max(1) >= -axes.min(1), 1, -1).astype(axes.dtype)
    empty = variances <= float(jnp.finfo(axes.dtype).eps) * variances[0]
    axes = nan_unless(jnp.isfinite(total), jnp.where(empty[:, None], 0, signs[:, None] * axes))
    return PCA(mean, axes, jnp.where(empty, 0, variances), total)


def _is_small(size: int, count: int) -> bool:
    return size <= max(SOLVED_WHOLE, 2 * krylov.BLOCKS_PER_CYCLE * krylov.block_size(count))


def _all_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    return values[::-1], vectors[:, ::-1]


def _iterate(operator: krylov.Operator, total: Array, size: int, count: int) -> tuple[Array, Array]:
    values, vectors = krylov.leading_eigenpairs(
        lambda block: safe_divide(operator(block), total), size, count, total.dtype
    )
    return values * total, vectors.T


def top_eigenpairs(
    matrix: Float[Array, "n n"], count: int
) -> tuple[Float[Array, " count"], Float[Array, "n count"]]:
    """The largest eigenvalues of a positive semi-definite matrix, and their vectors as columns."""
    if _is_small(len(matrix), count):
        values, vectors = _all_eigenpairs(matrix)
        return values[:count], vectors[:, :count]
    return _iterate(partial(krylov.apply, matrix), trace(matrix), len(matrix), count)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _singular_pairs(x: Float[Array, "n d"], axis: int, count: int) -> tuple[Array, Array]:
    """`top_eigenpairs(gram(x, axis), count)`, without the Gram matrix where it would dominate."""
    size = x.shape[axis]
    if _is_small(size, count) or size <= 32 * krylov.block_size(count):
        return top_eigenpairs(gram(x, axis), count)
    # A product is fastest with its large operand on the left and stored by rows.
    rows, columns = jax.lax.optimization_barrier((x, x.T) if axis == 0 else (x.T, x))
    total = jnp.square(x).sum()
    return _iterate(lambda v: krylov.apply(rows, krylov.apply(columns, v)), total, size, count)


@_singular_pairs.defjvp
def _singular_pairs_jvp(
    axis: int, count: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    matrix, change = jax.jvp(lambda x: gram(x, axis), primals, tangents)
    values, vectors = _all_eigenpairs(matrix)
    mixing = matmul(vectors.T, matmul(change, vectors[:, :count]))
    # Equal eigenvalues leave their vectors free to turn; hold them still instead of dividing by 0.
    gaps = values[None, :count] - values[:, None]
    gaps = jnp.where(jnp.abs(gaps) > 8 * float(jnp.finfo(gaps.dtype).eps) * values[0], gaps, 0)
    turn = matmul(vectors, safe_divide(jnp.ones_like(gaps), gaps) * mixing)
    return (values[:count], vectors[:, :count]), (jnp.diagonal(mixing), turn)
