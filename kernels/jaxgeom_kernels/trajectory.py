"""How one trajectory moves, with v_t = h_{t+1} - h_t. `length` counts its valid states."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxgeom_kernels.errors import JaxgeomError

from .arrays import (
    as_float,
    centre,
    kernel,
    mask_rows,
    masked_mean,
    nan_unless,
    safe_divide,
    safe_norm,
    safe_sqrt,
    unit,
    valid_rows,
)
from .blocks import row_sums

FEWEST_FOR_COHERENCE = 4


class EmbeddingChain(NamedTuple):
    """Chain-of-Embedding scores; each layer's change is relative to that from first to last."""

    magnitude: Float[Array, ""]
    angle: Float[Array, ""]
    real: Float[Array, ""]
    """CoE-R: magnitude - angle."""
    complex: Float[Array, ""]
    """CoE-C: |mean of magnitude · exp(i · angle)|."""


def _states(states: ArrayLike, length: ArrayLike | None, fewest: int) -> tuple[Array, Array]:
    path = as_float(states, "states", "t d")
    if len(path) < fewest:
        # Padded, so that a short trajectory gives NaN however it is stored.
        valid = jnp.pad(valid_rows(len(path), length), (0, fewest - len(path)))
        return mask_rows(jnp.pad(path, ((0, fewest - len(path)), (0, 0))), valid), valid
    valid = valid_rows(len(path), length)
    return mask_rows(path, valid), valid


def _steps(path: Float[Array, "t d"], valid: Bool[Array, " t"]) -> Float[Array, "t-1 d"]:
    return mask_rows(path[1:] - path[:-1], valid[1:])


@kernel()
def coherence(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, ""]:
    """Mean cosine of successive steps: 1 on a line, 0 for a random walk, -0.5 for pure noise.

    A step of length zero has no direction and its pairs are skipped. NaN for fewer than four
    states, or no pair left.

    >>> float(coherence(jnp.array([[0.0], [1.0], [0.0], [1.0], [jnp.nan]]), length=4))
    -1.0
    """
    path, valid = _states(states, length, 3)
    before, after = path[1:-1] - path[:-2], path[2:] - path[1:-1]
    products, squares = row_sums(before * after, before * before)
    squares = jnp.concatenate([squares, jnp.square(path[-1] - path[-2]).sum(keepdims=True)])
    lengths = safe_sqrt(squares)
    scale = lengths[:-1] * lengths[1:]
    mean = masked_mean(jnp.clip(safe_divide(products, scale), -1, 1), valid[2:] & (scale != 0))
    return nan_unless(jnp.isfinite(squares).all() & (valid.sum() >= FEWEST_FOR_COHERENCE), mean)


@kernel("lag")
def autocorrelation(
    states: ArrayLike, length: ArrayLike | None = None, *, lag: int = 1
) -> Float[Array, ""]:
    """Mean of c_t·c_{t+lag} over the mean of ‖c_t‖², with c the states minus their mean."""
    if lag < 1:
        raise JaxgeomError(f"lag must be at least 1, not {lag}.")
    path, valid = _states(states, length, lag + 1)
    centred = centre(path, valid)[0]
    variance = masked_mean(jnp.square(centred).sum(1), valid)
    covariance = masked_mean((centred[:-lag] * centred[lag:]).sum(1), valid[lag:])
    return nan_unless(variance > 0, safe_divide(covariance, variance))


def implied_coherence(lag1: ArrayLike, lag2: ArrayLike) -> Array:
    """-(1 - 2ρ₁ + ρ₂) / (2 (1 - ρ₁)): the coherence of any stationary series with these ρ.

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
    """Radians between successive steps (Hosseini and Fedorenko 2023); NaN at a zero step.

    >>> print(f"{turning_angle(jnp.array([[0, 0], [1, 0], [1, 1]]))[0]:.3f}")
    1.571
    """
    steps = _steps(*_states(states, length, 2))
    return _angles(steps[:-1], steps[1:])


@kernel()
def menger_curvature(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, " t-2"]:
    """One over the radius of the circle through three successive states; NaN if two coincide.

    >>> print(menger_curvature(jnp.array([[2, 0], [0, 2], [-2, 0]])).round(4))
    [0.5]
    """
    path, valid = _states(states, length, 2)
    steps = _steps(path, valid)
    moves, chords = safe_norm(steps) > 0, safe_norm(path[2:] - path[:-2])
    sine, cosine = _half_angles(steps[:-1], steps[1:])
    return nan_unless(moves[:-1] & moves[1:] & (chords > 0), safe_divide(4 * sine * cosine, chords))


@kernel()
def directness(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, ""]:
    """‖h_T - h_0‖ / Σ‖v_t‖: 1 on a line, 0 for a loop, NaN for a trajectory that never moves.

    >>> round(float(directness(jnp.array([[0, 0], [3, 0], [3, 4]]))), 4)
    0.7143
    """
    path, valid = _states(states, length, 2)
    travelled = safe_norm(_steps(path, valid)).sum()
    chord = safe_norm(path[valid.sum() - 1] - path[0])
    return nan_unless(travelled > 0, safe_divide(chord, travelled))


@kernel()
def chain_of_embedding(layers: ArrayLike, length: ArrayLike | None = None) -> EmbeddingChain:
    """Scores of one answer from its mean state in each layer, [layers d] (Wang et al. 2025).

    Angles are between the states themselves, so the scores depend on where the origin is.
    """
    path, valid = _states(layers, length, 2)
    first, last = path[0], path[valid.sum() - 1]
    whole_move, whole_turn = safe_norm(last - first), _angles(first, last)
    moves = safe_divide(safe_norm(_steps(path, valid)), whole_move)
    turns = safe_divide(jnp.where(valid[1:], _angles(path[:-1], path[1:]), 0), whole_turn)
    magnitude, angle, across, up = (
        masked_mean(values, valid[1:])
        for values in (moves, turns, moves * jnp.cos(turns), moves * jnp.sin(turns))
    )
    scores = magnitude, angle, magnitude - angle, safe_norm(jnp.stack([across, up]))
    turned = whole_turn > 4 * float(jnp.finfo(path.dtype).eps)
    return EmbeddingChain(*(nan_unless(turned, score) for score in scores))
