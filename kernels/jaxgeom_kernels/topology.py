"""From attention to filtrations of a graph on the tokens, and their connected components.

A filtration is a symmetric matrix of the times at which edges enter: 0 on the diagonal, and
infinite for an edge that never does.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .arrays import as_float, kernel, safe_divide, valid_rows
from .errors import JaxgeomError


@kernel()
def attention_distance(
    attention: ArrayLike, length: ArrayLike | None = None
) -> Float[Array, "n n"]:
    """d = 1 − max(A, Aᵀ), the Rips filtration of one layer.

    Args:
      attention: A, [n n].
      length: how many leading tokens are valid; all by default.

    Returns:
      Distances, [n n]. Padding is infinitely far away.

    Example:
      >>> attention_distance(jnp.array([[1, 0], [0.75, 0.25]])).tolist()
      [[0.0, 0.25], [0.25, 0.0]]
    """
    weights = _square(attention, "attention", "n n")
    return _filtration(jnp.maximum(1 - weights, 0), length)


@kernel()
def first_layer(weights: ArrayLike, threshold: ArrayLike = 0.05) -> Float[Array, "*shape"]:
    """For weights [layers ...], the first layer, from 1, that reaches `threshold`; or infinity."""
    weights = as_float(weights)
    layers = jnp.arange(1, len(weights) + 1, dtype=weights.dtype)
    layers = layers.reshape(-1, *[1] * (weights.ndim - 1))
    unreached = jnp.where(jnp.isnan(weights), jnp.nan, jnp.inf)
    return jnp.where(weights >= threshold, layers, unreached).min(axis=0)


@kernel()
def entry_layers(
    attention: ArrayLike, threshold: ArrayLike = 0.05, length: ArrayLike | None = None
) -> Float[Array, "n n"]:
    """The layer filtration: an edge enters at the first layer where max(A, Aᵀ) ≥ threshold.

    Args:
      attention: A of each layer, [layers n n].
      threshold: the weight that makes an edge.
      length: how many leading tokens are valid; all by default.

    Returns:
      Layers counted from 1, [n n]; infinite for an edge that never enters.

    Example:
      >>> entry_layers(jnp.array([[[1, 0], [0.01, 0.99]], [[1, 0], [0.5, 0.5]]])).tolist()
      [[0.0, 2.0], [2.0, 0.0]]
    """
    weights = _square(attention, "attention", "layers n n")
    return _filtration(first_layer(weights, threshold), length)


@kernel()
def without_first_token(attention: ArrayLike) -> Float[Array, "*layers m m"]:
    """A_ij / Σ_{j>0} A_ij: the attention among the tokens after the first.

    Args:
      attention: A, [... n n].

    Returns:
      [... n−1 n−1], each row summing to 1 again, or to 0 if nothing is left.

    Example:
      >>> without_first_token(jnp.array([[1, 0, 0], [0.5, 0.5, 0], [0.5, 0.25, 0.25]])).tolist()
      [[1.0, 0.0], [0.5, 0.5]]
    """
    rest = as_float(attention)[..., 1:, 1:]
    return safe_divide(rest, rest.sum(axis=-1, keepdims=True))


@kernel()
def component_deaths(filtration: ArrayLike) -> Float[Array, " n"]:
    """When each of the n H0 bars dies: the edges of a minimum spanning forest.

    Args:
      filtration: the time at which each edge enters, [n n] and symmetric.

    Returns:
      [n] times, in no order. The bars that never die, one per component, get infinity.

    Example:
      >>> sorted(component_deaths(jnp.array([[0, 2, 3], [2, 0, 1], [3, 1, 0]])).tolist())
      [1.0, 2.0, inf]
    """
    times = _square(filtration, "filtration", "n n")
    vertices = jnp.arange(len(times), dtype=jnp.int32)

    def join_nearest(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        reach, outside = state
        death = jnp.where(outside, reach, jnp.inf).min()
        nearest = jnp.where(outside & (reach == death), vertices, len(times) - 1).min()
        return (jnp.minimum(reach, times[nearest]), outside & (vertices != nearest)), death

    start = jnp.full(len(times), jnp.inf, times.dtype), jnp.ones(len(times), bool)
    return jax.lax.scan(join_nearest, start, length=len(times))[1]


def _square(x: ArrayLike, name: str, axes: str) -> Array:
    array = as_float(x, name, axes)
    if array.shape[-1] != array.shape[-2]:
        raise JaxgeomError(f"{name} must be square, [{axes}], not {list(array.shape)}.")
    return array


def _filtration(times: Float[Array, "n n"], length: ArrayLike | None) -> Float[Array, "n n"]:
    valid = valid_rows(len(times), length)
    times = jnp.where(valid[:, None] & valid[None], jnp.minimum(times, times.T), jnp.inf)
    return jnp.where(jnp.eye(len(times), dtype=bool), 0, times)
