"""Linear measures of dimension, from the spectrum of the centred points."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .arrays import as_rows, centre, kernel, nan_unless, safe_divide, trace
from .blocks import on_cpu
from .eigen import eigenvalues
from .errors import JaxgeomError
from .gram import centred_gram
from .variance_count import count_components


@kernel("variance")
def pca_dimension(
    x: ArrayLike, variance: float = 0.95, *, length: ArrayLike | None = None
) -> Float[Array, ""]:
    """d95: the least m with λ₁ + … + λ_m ≥ variance × Σλ, over the PCA variances. Never capped.

    Args:
      x: points, [n d].
      variance: the share to explain.
      length: how many leading rows are valid; all by default.

    Returns:
      The count as a float, so that it can be NaN: for constant or non-finite points, or fewer than
      two.

    Example:
      >>> float(pca_dimension(jnp.array([[0, 0, 0], [4, 0, 0], [0, 3, 0], [4, 3, 0.1]])))
      2.0
    """
    if not 0 < variance < 1:
        raise JaxgeomError(f"variance is a share between 0 and 1, such as 0.95, not {variance}.")
    points, valid = as_rows(x, length)
    matrix = _looped_on_cpu(centred_gram)(jax.lax.stop_gradient(points), valid)
    return _looped_on_cpu(partial(count_components, variance=variance))(matrix)


def _looped_on_cpu(function: Callable[..., Array]) -> Callable[..., Array]:
    """On one CPU, vmap is fastest as a loop: each item stays in cache and stops when it is done."""
    alone = on_cpu() and jax.device_count() == 1
    return jax.custom_batching.sequential_vmap(function) if alone else function


@kernel()
def spectrum(x: ArrayLike, *, length: ArrayLike | None = None) -> Float[Array, " min(n,d)"]:
    """The eigenvalues λ of the covariance, Σ(x − mean)(x − mean)ᵀ/(n − 1).

    Args:
      x: points, [n d].
      length: how many leading rows are valid; all by default.

    Returns:
      The min(n, d) variances along the principal axes, descending.

    Example:
      >>> spectrum(jnp.array([[10001.0, 10000.0], [10000.0, 10001.0]])).round(5).tolist()
      [1.0, 0.0]
    """
    points, valid = as_rows(x, length)
    divisor = valid.sum(dtype=points.dtype) - 1
    return nan_unless(divisor > 0, safe_divide(eigenvalues(centred_gram(points, valid)), divisor))


@kernel()
def participation_ratio(x: ArrayLike, *, length: ArrayLike | None = None) -> Float[Array, ""]:
    """(Σλ)² / Σλ² over the PCA variances: a smooth dimension that needs no eigenvalues.

    Args:
      x: points, [n d].
      length: how many leading rows are valid; all by default.

    Returns:
      The dimension; NaN for constant or non-finite points.

    Example:
      >>> float(participation_ratio(jnp.array([[1, 0], [-1, 0], [0, 1], [0, -1]])))
      2.0
    """
    return gram_participation_ratio(centred_gram(*as_rows(x, length)))


def gram_participation_ratio(matrix: Float[Array, "n n"]) -> Float[Array, ""]:
    total = trace(matrix)
    squares = jnp.square(safe_divide(matrix, total)).sum()
    return nan_unless(total > 0, safe_divide(jnp.ones_like(total), squares))


@kernel()
def effective_rank(x: ArrayLike, *, length: ArrayLike | None = None) -> Float[Array, ""]:
    """exp(−Σ s log s), where s = σ/Σσ over the singular values (Roy and Vetterli 2007).

    Args:
      x: points, [n d], which are centred first.
      length: how many leading rows are valid; all by default.

    Returns:
      The rank; NaN for constant or non-finite points.

    Example:
      >>> round(float(effective_rank(jnp.array([[1, 0], [-1, 0], [0, 1], [0, -1]]))), 4)
      2.0
    """
    centred = centre(*as_rows(x, length))[0]
    finite = jnp.isfinite(centred).all()
    # Square roots of a Gram matrix's eigenvalues would turn rounding at 1e-7 into rank at 3e-4.
    tall = centred.T if centred.shape[0] < centred.shape[1] else centred
    values = jnp.linalg.svd(jnp.where(finite, tall, 0), compute_uv=False)
    return nan_unless(values.sum() > 0, jnp.exp(_entropy(values, 1.0)))


@kernel("order")
def matrix_entropy(
    x: ArrayLike, *, order: float = 1.0, length: ArrayLike | None = None
) -> Float[Array, ""]:
    """The Rényi entropy log(Σ s^α)/(1 − α) of the shares of variance, s = λ/Σλ.

    Args:
      x: points, [n d].
      order: α. At 1 this is von Neumann's entropy, −Σ s log s.
      length: how many leading rows are valid; all by default.

    Returns:
      The entropy in nats; NaN for constant or non-finite points.

    Example:
      >>> round(float(matrix_entropy(jnp.array([[1, 0], [-1, 0], [0, 1], [0, -1]]))), 4)
      0.6931
    """
    if order <= 0:
        raise JaxgeomError(f"order must be positive, not {order}; the usual choices are 1 and 2.")
    values = spectrum(x, length=length)
    return nan_unless(values.sum() > 0, _entropy(values, order))


def _entropy(weights: Float[Array, " n"], order: float) -> Float[Array, ""]:
    shares = safe_divide(weights, weights.sum())
    present = shares > 0
    shares = jnp.where(present, shares, 1)
    if order == 1:
        return -(shares * jnp.log(shares)).sum()
    mass = jnp.where(present, shares**order, 0).sum()
    return jnp.log(jnp.where(mass > 0, mass, 1)) / (1 - order)
