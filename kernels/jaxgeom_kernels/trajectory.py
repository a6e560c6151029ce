"""How one trajectory moves, with v_t = h_{t+1} - h_t. `length` counts its valid states."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from .arrays import (
    as_float,
    as_rows,
    centre,
    kernel,
    mask_rows,
    masked_mean,
    nan_unless,
    safe_divide,
    safe_norm,
    safe_sqrt,
    unit,
)
from .blocks import row_sums
from .errors import JaxgeomError

FEWEST_FOR_COHERENCE = 4


class EmbeddingChain(NamedTuple):
    """Chain-of-Embedding scores; each layer's change is relative to that from first to last."""

    magnitude: Float[Array, ""]
    angle: Float[Array, ""]
    real: Float[Array, ""]
    """CoE-R: magnitude - angle."""
    complex: Float[Array, ""]
    """CoE-C: |mean of magnitude · exp(i · angle)|."""


def path_steps(
    states: ArrayLike, length: ArrayLike | None
) -> tuple[Float[Array, "t d"], Float[Array, "t-1 d"], Bool[Array, " t-1"]]:
    """The states and the steps between them, both zero in the padding; and which steps are real."""
    path, valid = as_rows(states, length, "states", "t d")
    path = mask_rows(path, valid)
    return path, mask_rows(path[1:] - path[:-1], valid[1:]), valid[1:]


@kernel()
def coherence(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean of cos(v_t, v_{t+1}): 1 on a line, 0 for a random walk, −0.5 for pure noise.

    v_t = h_{t+1} − h_t. A step of length zero has no direction, and its pairs are skipped.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      The mean cosine; NaN for fewer than four states, or no pair left.

    Example:
      >>> float(coherence(jnp.array([[0.0], [1.0], [0.0], [1.0], [jnp.nan]]), length=4))
      -1.0
    """
    path, _, valid = path_steps(states, length)
    if len(path) < FEWEST_FOR_COHERENCE:
        return jnp.full((), jnp.nan, path.dtype)
    before, after = path[1:-1] - path[:-2], path[2:] - path[1:-1]
    products, squares = row_sums(before * after, before * before)
    squares = jnp.concatenate([squares, jnp.square(path[-1] - path[-2]).sum(keepdims=True)])
    lengths = safe_sqrt(squares)
    scale = lengths[:-1] * lengths[1:]
    mean = masked_mean(jnp.clip(safe_divide(products, scale), -1, 1), valid[1:] & (scale != 0))
    return nan_unless(jnp.isfinite(squares).all() & (valid.sum() + 1 >= FEWEST_FOR_COHERENCE), mean)


@kernel("lag")
def autocorrelation(
    states: ArrayLike, length: ArrayLike | None = None, *, lag: int = 1
) -> Float[Array, ""]:
    """Mean of c_t·c_{t+lag} over the mean of ‖c_t‖², with c the states minus their mean.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.
      lag: how many steps apart the states are.

    Returns:
      The correlation; NaN for a trajectory that never moves or has no more than `lag` states.

    Example:
      >>> float(autocorrelation(jnp.array([[1], [-1], [1], [-1]])))
      -1.0
    """
    if lag < 1:
        raise JaxgeomError(f"lag must be at least 1, not {lag}.")
    path, valid = as_rows(states, length, "states", "t d")
    centred = centre(path, valid)[0]
    variance = masked_mean(jnp.square(centred).sum(1), valid)
    covariance = masked_mean((centred[:-lag] * centred[lag:]).sum(1), valid[lag:])
    return nan_unless(variance > 0, safe_divide(covariance, variance))


def implied_coherence(lag1: ArrayLike, lag2: ArrayLike) -> Array:
    """-(1 - 2ρ₁ + ρ₂) / (2 (1 - ρ₁)): the coherence of any stationary series with these ρ.

    Args:
      lag1, lag2: ρ₁ and ρ₂, the `autocorrelation` at lags 1 and 2.

    Returns:
      The coherence; NaN where ρ₁ is 1.

    Example:
      >>> float(implied_coherence(0.0, 0.0))
      -0.5
    """
    first, second = as_float(lag1), as_float(lag2)
    return nan_unless(first < 1, safe_divide(2 * first - 1 - second, 2 * (1 - first)))


def _half_angles(a: Array, b: Array) -> tuple[Array, Array]:
    """Sine and cosine of half the angle between vectors; arccos loses all digits near 0 and π."""
    a, b = unit(a), unit(b)
    return safe_norm(a - b) / 2, safe_norm(a + b) / 2


def _angles(a: Array, b: Array) -> Array:
    defined = (safe_norm(a) > 0) & (safe_norm(b) > 0)
    sine, cosine = _half_angles(a, b)
    return nan_unless(defined, 2 * jnp.arctan2(sine, jnp.where(defined, cosine, 1)))


@kernel()
def turning_angle(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, " t-2"]:
    """arccos(cos(v_t, v_{t+1})), the angle between successive steps (Hosseini and Fedorenko 2023).

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      [t−2] angles in radians; NaN at a step of length zero.

    Example:
      >>> print(f"{turning_angle(jnp.array([[0, 0], [1, 0], [1, 1]]))[0]:.3f}")
      1.571
    """
    _, steps, _ = path_steps(states, length)
    return _angles(steps[:-1], steps[1:])


@kernel()
def menger_curvature(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, " t-2"]:
    """2 sin θ / ‖h_{t+1} − h_{t−1}‖, with θ the turning angle at h_t.

    That is one over the radius of the circle through the three states.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      [t−2] curvatures; NaN where two of the states coincide.

    Example:
      >>> print(menger_curvature(jnp.array([[2, 0], [0, 2], [-2, 0]])).round(4))
      [0.5]
    """
    path, steps, _ = path_steps(states, length)
    moves, chords = safe_norm(steps) > 0, safe_norm(path[2:] - path[:-2])
    sine, cosine = _half_angles(steps[:-1], steps[1:])
    return nan_unless(moves[:-1] & moves[1:] & (chords > 0), safe_divide(4 * sine * cosine, chords))


@kernel()
def directness(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, ""]:
    """‖h_T − h_0‖ / Σ‖v_t‖: 1 on a line and 0 for a loop.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      The ratio; NaN for a trajectory that never moves.

    Example:
      >>> round(float(directness(jnp.array([[0, 0], [3, 0], [3, 4]]))), 4)
      0.7143
    """
    path, steps, valid = path_steps(states, length)
    travelled = safe_norm(steps).sum()
    chord = safe_norm(path[valid.sum()] - path[0])
    return nan_unless(travelled > 0, safe_divide(chord, travelled))


@kernel()
def chain_of_embedding(layers: ArrayLike, length: ArrayLike | None = None) -> EmbeddingChain:
    """The Chain-of-Embedding scores of one answer (Wang et al. 2025).

    The magnitude is the mean of ‖h_{l+1} − h_l‖ / ‖h_L − h_0‖, and the angle that of
    ∠(h_l, h_{l+1}) / ∠(h_0, h_L). Angles are between the states, so they depend on the origin.

    Args:
      layers: the answer's mean state in each layer, [layers d].
      length: how many leading layers are valid; all by default.

    Returns:
      `magnitude`, `angle`, `real` (CoE-R) and `complex` (CoE-C).

    Example:
      >>> scores = chain_of_embedding(jnp.array([[1, 0], [1, 1], [0, 1]]))
      >>> round(float(scores.magnitude), 3), round(float(scores.angle), 3)
      (0.707, 0.5)
    """
    path, steps, valid = path_steps(layers, length)
    first, last = path[0], path[valid.sum()]
    whole_move, whole_turn = safe_norm(last - first), _angles(first, last)
    moves = safe_divide(safe_norm(steps), whole_move)
    turns = safe_divide(jnp.where(valid, _angles(path[:-1], path[1:]), 0), whole_turn)
    magnitude, angle, across, up = (
        masked_mean(values, valid)
        for values in (moves, turns, moves * jnp.cos(turns), moves * jnp.sin(turns))
    )
    scores = magnitude, angle, magnitude - angle, safe_norm(jnp.stack([across, up]))
    turned = whole_turn > 4 * float(jnp.finfo(path.dtype).eps)
    return EmbeddingChain(*(nan_unless(turned, score) for score in scores))
