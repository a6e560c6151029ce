"""The differential geometry of a path in any dimension (*Optimizing AI Reasoning*, section 3.2).

Derivatives are central differences with one unit of time per step, accurate to second order.
`length` counts the valid states. A value is NaN in the padding and where it needs the direction
of a step that does not move; its gradient is zero there.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .arrays import (
    as_rows,
    cosine,
    kernel,
    mask_rows,
    masked_mean,
    nan_unless,
    safe_divide,
    safe_norm,
    safe_sqrt,
    same_shape,
    unit,
)
from .blocks import row_sums
from .errors import JaxgeomError
from .trajectory import path_steps

# A length below this many roundings of the inputs is noise, and its direction means nothing.
_ROUNDINGS = 4


class Frenet(NamedTuple):
    """The frame [... d] and what changes it [...].

    On a straight stretch curvature is 0, and normal, binormal and torsion are NaN. Torsion is
    signed in three dimensions, where binormal = tangent × normal. Elsewhere it is a magnitude,
    and a plane curve has torsion 0 and no binormal.
    """

    tangent: Array
    normal: Array
    binormal: Array
    curvature: Array
    torsion: Array
    tangential_acceleration: Array
    normal_acceleration: Array


class Acceleration(NamedTuple):
    """dv/dt and κv² (equation 23.2)."""

    tangential: Array
    normal: Array


@kernel()
def speed(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, " t-1"]:
    """‖h_{t+1} − h_t‖, the length of each step: the paper's magnitude.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      [t−1] lengths.

    Example:
      >>> speed(jnp.array([[0, 0], [3, 0], [3, 4]])).tolist()
      [3.0, 4.0]
    """
    _, steps, valid = path_steps(states, length)
    return nan_unless(valid, safe_norm(steps))


@kernel()
def path_length(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, ""]:
    """Σ‖h_{t+1} − h_t‖, the distance travelled.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      The length; NaN without a step.

    Example:
      >>> float(path_length(jnp.array([[0, 0], [3, 0], [3, 4]])))
      7.0
    """
    _, steps, valid = path_steps(states, length)
    return nan_unless(valid.any(), safe_norm(steps).sum())


def plane_angle(y: Array, x: Array) -> Array:
    """atan2(y, x); NaN, with gradient zero, at the origin."""
    at_origin = (x == 0) & (y == 0)
    return nan_unless(~at_origin, jnp.arctan2(y, jnp.where(at_origin, 1, x)))


@kernel()
def heading(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, " t-1"]:
    """atan2(v₂, v₁) of each step v, from the first axis towards the second: the paper's angle.

    Args:
      states: one trajectory, [t d], with d at least 2.
      length: how many leading states are valid; all by default.

    Returns:
      [t−1] angles in (−π, π].

    Example:
      >>> [round(a, 2) for a in heading(jnp.array([[0, 0], [3, 0], [3, 4]])).tolist()]
      [0.0, 1.57]
    """
    _, steps, _ = path_steps(states, length)
    if steps.shape[1] < 2:
        raise JaxgeomError("A heading needs states of two or more dimensions.")
    return plane_angle(steps[:, 1], steps[:, 0])


@kernel()
def smoothness(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean of cos(v_t, v_{t+1}) over the steps v: 1 on a line, −1/2 for independent points.

    This is `coherence`, but defined from three states on.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      The mean cosine; NaN unless two successive steps move.

    Example:
      >>> float(smoothness(jnp.array([[0, 0], [3, 0], [3, 4]])))
      0.0
    """
    _, steps, _ = path_steps(states, length)
    return masked_mean(cosine(steps[:-1], steps[1:]), _all_move(steps, 2))


@kernel()
def frenet(velocity: ArrayLike, acceleration: ArrayLike, jerk: ArrayLike) -> Frenet:
    """The Frenet apparatus from a curve's first three derivatives.

    With [γ' γ'' γ'''] = QR, Q is the frame, κ = R₂₂/R₁₁² and τ = R₃₃/(R₁₁R₂₂).

    Args:
      velocity, acceleration, jerk: γ', γ'' and γ''', each [... d].

    Returns:
      The frame, curvature, torsion and the two parts of the acceleration at each point.

    Example:
      >>> helix = frenet(jnp.array([0.0, 1, 1]), jnp.array([-1.0, 0, 0]), jnp.array([0.0, -1, 0]))
      >>> round(float(helix.curvature), 5), round(float(helix.torsion), 5)
      (0.5, 0.5)
    """
    derivatives = same_shape(velocity=velocity, acceleration=acceleration, jerk=jerk)
    v, a, j = map(jnp.atleast_1d, derivatives)
    return _frenet(v, a, j, (jnp.zeros_like(v[..., 0]), safe_norm(a), safe_norm(j)))


@kernel()
def frenet_frames(states: ArrayLike, length: ArrayLike | None = None) -> Frenet:
    """`frenet` at the middle of every four successive states.

    From their steps u, v and w, γ' = v, γ'' = (w − u)/2 and γ''' = w − 2v + u.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      A `Frenet` whose fields have t − 3 rows.

    Example:
      >>> t = jnp.arange(5) / 10
      >>> helix = jnp.stack([jnp.cos(t), jnp.sin(t), t], 1)
      >>> print(frenet_frames(helix).tangent[0].round(1))
      [-0.1  0.7  0.7]
    """
    path, steps, _ = path_steps(states, length)
    before, middle, after = steps[:-2], steps[1:-1], steps[2:]
    size = safe_norm(path[1:-2]) + safe_norm(middle)
    found = _frenet(
        middle, (after - before) / 2, after - 2 * middle + before, (size, size, 2 * size)
    )
    defined = _all_move(steps, 3)
    return Frenet(*(nan_unless(defined[:, None] if x.ndim == 2 else defined, x) for x in found))


@kernel()
def curvature(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, " t-2"]:
    """κ = ‖γ' × γ''‖/‖γ'‖³ at each inner state (equation 21).

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      [t−2] curvatures; NaN where the path doubles back.

    Example:
      >>> t = jnp.arange(5) / 10
      >>> helix = jnp.stack([jnp.cos(t), jnp.sin(t), t], 1)
      >>> print(curvature(helix).round(2))
      [0.5 0.5 0.5]
    """
    pace, _, bend = _bending(states, length)
    return nan_unless(pace > 0, safe_divide(bend, pace**2))


@kernel()
def torsion(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, " t-3"]:
    """τ = (γ' × γ'') · γ'''/‖γ' × γ''‖² of every four successive states.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      [t−3] torsions: signed in three dimensions, magnitudes in more, NaN on a straight stretch.

    Example:
      >>> t = jnp.arange(5) / 10
      >>> helix = jnp.stack([jnp.cos(t), jnp.sin(t), t], 1)
      >>> print(torsion(helix).round(2))
      [0.5 0.5]
    """
    return frenet_frames(states, length).torsion


@kernel()
def acceleration(states: ArrayLike, length: ArrayLike | None = None) -> Acceleration:
    """γ'' at each inner state, as γ' · γ''/‖γ'‖ along the path and κ‖γ'‖² across it.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      `tangential` and `normal`, each [t−2].

    Example:
      >>> [part.tolist() for part in acceleration(jnp.array([[0, 0], [1, 0], [4, 0]]))]
      [[2.0], [0.0]]
    """
    pace, along, bend = _bending(states, length)
    return Acceleration(nan_unless(pace > 0, along), nan_unless(pace > 0, bend))


def _bending(states: ArrayLike, length: ArrayLike | None) -> tuple[Array, Array, Array]:
    """The speed, 0 where there is no direction, and `acceleration`'s parts at the inner states.

    Two passes store no vector. One would take the part across the path from ‖a‖² − (a·v)²/‖v‖²,
    which loses its digits on a nearly straight stretch.
    """
    path, valid = as_rows(states, length, "states", "t d")

    def around(path: Array) -> tuple[Array, Array, Array]:
        first, here, last = (mask_rows(x, valid[2:]) for x in (path[:-2], path[1:-1], path[2:]))
        return here - first, here, last - here

    before, here, after = around(path)
    v, a = (before + after) / 2, after - before
    product, *squares = row_sums(a * v, v * v, before * before, here * here, after * after)
    pace, step_in, size, step_out = map(safe_sqrt, squares)
    # Subtracting again is faster than storing the derivatives, which the barrier prevents.
    path, along = lax.optimization_barrier((path, safe_divide(product, pace)))
    before, _, after = around(path)
    v, a = (before + after) / 2, after - before
    rest = a - safe_divide(along, pace)[:, None] * v
    across, left = row_sums(rest * rest, rest * v)
    bend = safe_sqrt(across - safe_divide(left, pace) ** 2)

    noise = _ROUNDINGS * jnp.finfo(path.dtype).eps * (size + step_out)
    moves = (pace > noise) & (step_in > 0) & (step_out > 0)
    return jnp.where(moves, pace, 0), along, jnp.where(bend <= noise, 0, bend)


def _frenet(v: Array, a: Array, j: Array, sizes: tuple[Array, Array, Array]) -> Frenet:
    """`sizes` are those of the numbers that each derivative was computed from."""
    noise = [_ROUNDINGS * jnp.finfo(v.dtype).eps * size for size in sizes]
    # Gram-Schmidt is the QR that vectorises, and whose gradient is finite at a lower rank.
    pace, tangent = safe_norm(v), unit(v)
    along = safe_divide((a * v).sum(-1), pace)
    bend, normal = _across(a, tangent, along)
    moves = pace > noise[0]
    straight = bend <= noise[1]
    bends = moves & ~straight
    if v.shape[-1] == 3:
        binormal = jnp.cross(tangent, normal)
        twist, has_binormal = (j * binormal).sum(-1), bends
    else:
        size, direction = _across(j, tangent, (j * tangent).sum(-1))
        twist, binormal = _across(direction, normal, (direction * normal).sum(-1))
        twist *= size
        flat = twist <= noise[2]
        twist, has_binormal = jnp.where(flat, 0, twist), bends & ~flat
    bend = jnp.where(straight, 0, bend)
    return Frenet(
        tangent=nan_unless(moves[..., None], tangent),
        normal=nan_unless(bends[..., None], normal),
        binormal=nan_unless(has_binormal[..., None], binormal),
        curvature=nan_unless(moves, safe_divide(bend, pace**2)),
        torsion=nan_unless(bends, safe_divide(twist, pace * bend)),
        tangential_acceleration=nan_unless(moves, along),
        normal_acceleration=nan_unless(moves, bend),
    )


def _across(x: Array, direction: Array, along: Array) -> tuple[Array, Array]:
    """The length and direction of `x` without its part `along` a unit vector.

    What rounding leaves of that part is removed again, and from the length by Pythagoras, which
    spares a pass over the vectors.
    """
    rest = x - along[..., None] * direction
    left = (rest * direction).sum(-1)
    length = safe_sqrt(jnp.square(rest).sum(-1) - left**2)
    return length, safe_divide(rest - left[..., None] * direction, length[..., None])


def _all_move(steps: Array, count: int) -> Array:
    """For every `count` successive steps, whether none is zero."""
    moves = (steps != 0).any(-1)
    windows = max(len(steps) - count + 1, 0)
    return jnp.stack([moves[start : start + windows] for start in range(count)]).all(0)
