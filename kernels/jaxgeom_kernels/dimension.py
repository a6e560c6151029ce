"""Intrinsic dimension from nearest-neighbour distances. Exact copies of a point count once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from .arrays import as_rows, kernel, masked_mean, nan_unless
from .errors import JaxgeomError
from .hashing import distinct_rows
from .neighbours import search


class DimensionEstimate(NamedTuple):
    """An intrinsic dimension, with its error and the scale at which it holds."""

    dimension: Float[Array, ""]
    error: Float[Array, ""]
    """Standard error from the Fisher information, taking the points as independent."""
    scale: Float[Array, ""]
    """Mean distance to the two neighbours used."""


def _distances(x: ArrayLike, k: int, length: ArrayLike | None) -> tuple[Array, Array]:
    """Distances to the k nearest distinct points, and which rows are distinct."""
    if k < 2:
        raise JaxgeomError(f"A ratio of distances needs k >= 2 neighbours, not {k}.")
    points, valid = as_rows(x, length)
    distinct = distinct_rows(lax.stop_gradient(points), valid)
    return search(points, k, distinct, distinct).distances, distinct


def _log_ratios(distances: Float[Array, "n k"]) -> tuple[Float[Array, "n k-1"], Bool[Array, " n"]]:
    """log(r_k / r_j), with a harmless stand-in where distances are missing, and where not."""
    known = (distances > 0).all(1)
    stand_in = jnp.arange(1, distances.shape[1] + 1, dtype=distances.dtype)
    distances = jnp.where(known[:, None], distances, stand_in[None])
    return jnp.log(distances[:, -1:] / distances[:, :-1]), known


def levina_bickel(distances: Float[Array, "n k"]) -> Float[Array, " n"]:
    """The pointwise estimate from sorted distances; infinite where all k are equal."""
    ratios, known = _log_ratios(distances)
    mean = ratios.mean(1)
    return nan_unless(known, jnp.where(mean > 0, 1 / jnp.where(mean > 0, mean, 1), jnp.inf))


@kernel("k")
def pointwise_mle_dimension(
    x: ArrayLike, k: int = 10, *, length: ArrayLike | None = None
) -> Float[Array, " n"]:
    """(k − 1) / Σ_j log(r_k / r_j) at each point (Levina and Bickel 2004, equation 8).

    r_j is the distance to its j-th nearest neighbour.

    Args:
      x: points, [n d].
      k: how many neighbours to use, at least 2.
      length: how many leading rows are valid; all by default.

    Returns:
      [n] estimates; NaN for padding and for the second and later copies of a point.

    Example:
      >>> x = jnp.array([[0], [1], [3], [7]])
      >>> [round(d, 3) for d in pointwise_mle_dimension(x, 3).tolist()]
      [0.716, 0.692, 2.039, 2.802]
    """
    return levina_bickel(_distances(x, k, length)[0])


@kernel("k")
def mle_dimension(
    x: ArrayLike, k: int = 10, *, length: ArrayLike | None = None
) -> Float[Array, ""]:
    """d_mle: the median over the points of (k − 1) / Σ_j log(r_k / r_j).

    r_j is the distance to a point's j-th nearest neighbour (Levina and Bickel 2004).

    Args:
      x: points, [n d].
      k: how many neighbours to use, at least 2.
      length: how many leading rows are valid; all by default.

    Returns:
      The dimension; NaN if a point is not finite or there are no more than `k` distinct ones.

    Example:
      >>> round(float(mle_dimension(jnp.array([[0], [1], [3], [7]]), 3)), 3)
      1.378
    """
    distances, distinct = _distances(x, k, length)
    estimates = levina_bickel(distances)
    return nan_unless((jnp.isnan(estimates) != distinct).all(), jnp.nanmedian(estimates))


@kernel("discard")
def twonn_dimension(
    x: ArrayLike, *, discard: float = 0.1, length: ArrayLike | None = None
) -> Float[Array, ""]:
    """Slope through the origin of −log(1 − i/n) on the sorted log(r₂/r₁) (Facco et al. 2017).

    `gride_dimension(x, 2)` is the maximum-likelihood form, with an error.

    Args:
      x: points, [n d].
      discard: the share of the largest ratios that is left out.
      length: how many leading rows are valid; all by default.

    Returns:
      The dimension; NaN if a point is not finite or fewer than three are distinct.

    Example:
      >>> plane = jax.random.uniform(jax.random.key(0), (300, 2)) @ jnp.eye(2, 5)
      >>> round(float(twonn_dimension(plane)))
      2
    """
    if not 0 < discard < 1:
        raise JaxgeomError(f"discard is a share between 0 and 1, such as 0.1, not {discard}.")
    distances, distinct = _distances(x, 2, length)
    ratios, known = _log_ratios(distances)
    ordered = jnp.sort(jnp.where(known, ratios[:, 0], jnp.inf))
    shares = jnp.arange(1, len(ordered) + 1, dtype=ordered.dtype) / known.sum(dtype=ordered.dtype)
    used = shares <= 1 - discard + 1e-7
    ordered, heights = jnp.where(used, ordered, 0), -jnp.log1p(-jnp.where(used, shares, 0))
    spread = jnp.square(ordered).sum()
    slope = (ordered * heights).sum() / jnp.where(spread > 0, spread, 1)
    return nan_unless((known == distinct).all() & (spread > 0), slope)


@kernel("k")
def gride_dimension(
    x: ArrayLike, k: int = 16, *, length: ArrayLike | None = None
) -> DimensionEstimate:
    """Maximum likelihood from μ = r_k / r_{k/2} (Denti et al. 2022); a larger k sees past noise.

    With j = k // 2, the density of μ is proportional to d (μ^d - 1)^(k-j-1) / μ^((k-1)d + 1).
    As in DADApy, n - 1 factors of d enter the likelihood, which removes the bias at k = 2.

    Args:
      x: points, [n d].
      k: how many neighbours to use, at least 2.
      length: how many leading rows are valid; all by default.

    Returns:
      The `dimension`, its standard `error` and the `scale` of distance at which it holds.

    Example:
      >>> plane = jax.random.uniform(jax.random.key(0), (300, 2)) @ jnp.eye(2, 5)
      >>> round(float(gride_dimension(plane).dimension))
      2
    """
    distances, distinct = _distances(x, k, length)
    near = k // 2
    ratios, known = _log_ratios(distances)
    # Tied distances give log μ = 0, where the terms below have limits but no values.
    log_ratio = jnp.maximum(ratios[:, near - 1], float(jnp.finfo(ratios.dtype).eps))

    count = known.sum().astype(log_ratio.dtype)

    def score(d: Array) -> Array:
        terms = (k - near - 1) * log_ratio / -jnp.expm1(-d * log_ratio) - (k - 1) * log_ratio
        return masked_mean((1 - 1 / count) / d + terms, known)

    def solve(function: Callable[[Array], Array], d: Array) -> Array:
        # The score is convex and falling, so Newton's method climbs to its root from below.
        return lax.fori_loop(0, 24, lambda _, d: d - function(d) / jax.grad(function)(d), d)

    below = lax.stop_gradient(0.5 / ((k - 1) * masked_mean(log_ratio, known)))
    dimension = lax.custom_root(score, below, solve, lambda slope, y: y / slope(jnp.ones_like(y)))
    information = -jax.grad(score)(dimension) * count
    scale = masked_mean((distances[:, near - 1] + distances[:, -1]) / 2, known)
    defined = (known == distinct).all()
    parts = dimension, lax.rsqrt(information), scale
    return DimensionEstimate(*(nan_unless(defined, part) for part in parts))
