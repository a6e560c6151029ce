"""The differential geometry of a path in any dimension (*Optimizing AI Reasoning*, section 3.2).

Derivatives are central differences with one unit of time per step, accurate to second order.
`length` counts the valid states. A value is NaN in the padding and where it needs the direction
of a step that does not move; its gradient is zero there.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxgeom_kernels.errors import JaxgeomError

from .arrays import (
    as_float,
    cosine,
    kernel,
    masked_mean,
    nan_unless,
    safe_divide,
    safe_norm,
    safe_sqrt,
    unit,
)
from .energy import phase_points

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
    """The length of each step: the paper's magnitude."""
    _, steps, valid = phase_points(states, length)
    return nan_unless(valid, safe_norm(steps))


@kernel()
def path_length(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, ""]:
    """The sum of the step lengths; NaN without a step."""
    _, steps, valid = phase_points(states, length)
    return nan_unless(valid.any(), safe_norm(steps).sum())


def plane_angle(y: Array, x: Array) -> Array:
    """atan2(y, x); NaN, with gradient zero, at the origin."""
    at_origin = (x == 0) & (y == 0)
    return nan_unless(~at_origin, jnp.arctan2(y, jnp.where(at_origin, 1, x)))


@kernel()
def heading(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, " t-1"]:
    """Each step's angle from the first axis towards the second, in (−π, π]: the paper's angle."""
    _, steps, _ = phase_points(states, length)
    if steps.shape[1] < 2:
        raise JaxgeomError("A heading needs states of two or more dimensions.")
    return plane_angle(steps[:, 1], steps[:, 0])


@kernel()
def smoothness(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean cosine of successive steps: 1 on a line, −1/2 for independent points.

    This is `coherence`, but defined from three states on.
    """
    _, steps, _ = phase_points(states, length)
    return masked_mean(cosine(steps[:-1], steps[1:]), _all_move(steps, 2))


@kernel()
def frenet(velocity: ArrayLike, acceleration: ArrayLike, jerk: ArrayLike) -> Frenet:
    """The Frenet apparatus from a curve's first three derivatives, each [... d].

    With [γ' γ'' γ'''] = QR, Q is the frame, κ = R₂₂/R₁₁² and τ = R₃₃/(R₁₁R₂₂).

    >>> helix = frenet(jnp.array([0.0, 1, 1]), jnp.array([-1.0, 0, 0]), jnp.array([0.0, -1, 0]))
    >>> round(float(helix.curvature), 5), round(float(helix.torsion), 5)
    (0.5, 0.5)
    """
    v, a, j = as_float(velocity), as_float(acceleration), as_float(jerk)
    if not (v.ndim and v.shape == a.shape == j.shape):
        raise JaxgeomError(
            f"The derivatives have shapes {list(v.shape)}, {list(a.shape)} and {list(j.shape)}; "
            "give each the same shape [... d]."
        )
    return _frenet(v, a, j, (jnp.zeros_like(v[..., 0]), safe_norm(a), safe_norm(j)))


@kernel()
def frenet_frames(states: ArrayLike, length: ArrayLike | None = None) -> Frenet:
    """The Frenet apparatus at the middle of every four successive states: t − 3 of each."""
    starts, steps, _ = phase_points(states, length)
    before, middle, after = steps[:-2], steps[1:-1], steps[2:]
    size = safe_norm(starts[1:-1]) + safe_norm(middle)
    found = _frenet(
        middle, (after - before) / 2, after - 2 * middle + before, (size, size, 2 * size)
    )
    return _where(_all_move(steps, 3), found)


@kernel()
def curvature(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, " t-2"]:
    """κ = ‖γ' × γ''‖/‖γ'‖³ at each inner state (equation 21); NaN where the path doubles back."""
    return _at_inner_states(states, length).curvature


@kernel()
def torsion(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, " t-3"]:
    """τ of every four successive states: signed in three dimensions, a magnitude in more."""
    return frenet_frames(states, length).torsion


@kernel()
def acceleration(states: ArrayLike, length: ArrayLike | None = None) -> Acceleration:
    """The acceleration along the path and across it, at each of the t − 2 inner states."""
    found = _at_inner_states(states, length)
    return Acceleration(found.tangential_acceleration, found.normal_acceleration)


def _at_inner_states(states: ArrayLike, length: ArrayLike | None) -> Frenet:
    starts, steps, _ = phase_points(states, length)
    before, after = steps[:-1], steps[1:]
    size = safe_norm(starts[1:]) + safe_norm(after)
    found = _frenet((before + after) / 2, after - before, jnp.zeros_like(after), (size,) * 3)
    return _where(_all_move(steps, 2), found)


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


def _where(defined: Array, found: Frenet) -> Frenet:
    return Frenet(*(nan_unless(defined[:, None] if x.ndim == 2 else defined, x) for x in found))
