"""Hamiltonian and statistical mechanics of points (q, p) in phase space.

Equations and sections are those of Marín, *Optimizing AI Reasoning*.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxgeom_kernels.errors import JaxgeomError

from .arrays import as_float, kernel, mask_rows, masked_mean, nan_unless, safe_divide, valid_rows
from .energy import conjugates
from .frenet import plane_angle

Observable = Callable[[Array, Array], Array]
"""A scalar function of (q, p)."""


class ActionAngle(NamedTuple):
    action: Array
    angle: Array


def hamilton_equations(energy: Observable) -> Callable[[Array, Array], tuple[Array, Array]]:
    """The flow (dq/dt, dp/dt) = (∂H/∂p, −∂H/∂q) of `energy(q, p)` (equation 27).

    >>> flow = hamilton_equations(lambda q, p: (q**2 + p**2) / 2)
    >>> [float(rate) for rate in flow(1.0, 2.0)]
    [2.0, -1.0]
    """

    def flow(q: Array, p: Array) -> tuple[Array, Array]:
        by_q, by_p = jax.grad(energy, (0, 1))(*conjugates(q, p))
        return by_p, -by_q

    return flow


def poisson_bracket(f: Observable, g: Observable) -> Observable:
    """{f, g} = ∂f/∂q · ∂g/∂p − ∂f/∂p · ∂g/∂q (equation 9): the rate of `f` under `g`'s flow.

    >>> float(poisson_bracket(lambda q, p: q, lambda q, p: p)(0.3, 0.7))
    1.0
    """

    def bracket(q: Array, p: Array) -> Array:
        return jax.jvp(f, conjugates(q, p), hamilton_equations(g)(q, p))[1]

    return bracket


@kernel()
def action_angle(q: ArrayLike, p: ArrayLike) -> ActionAngle:
    """I = (q² + p²)/2 and θ = atan2(q, p), for each coordinate; θ is NaN at the origin.

    The sum of I over the coordinates is the same in any orthonormal basis.
    """
    q, p = conjugates(q, p)
    return ActionAngle((q**2 + p**2) / 2, plane_angle(q, p))


@kernel()
def angular_momentum(q: ArrayLike, p: ArrayLike) -> Array:
    """qp for each coordinate, which section 5.2 calls angular momentum."""
    q, p = conjugates(q, p)
    return q * p


@kernel()
def energy_like(q: ArrayLike, p: ArrayLike) -> Array:
    """q² − p² for each coordinate, the energy-like quantity of section 5.2."""
    q, p = conjugates(q, p)
    return (q - p) * (q + p)


@kernel()
def drift(values: ArrayLike, length: ArrayLike | None = None) -> Float[Array, ""]:
    """|last − first| of `values` [t]: 0 for a conserved quantity, NaN for a single value."""
    values = as_float(values, "values", "t")
    count = valid_rows(len(values), length).sum()
    return nan_unless(count > 1, jnp.abs(jnp.where(count > 1, values[count - 1] - values[0], 0)))


@kernel("bins")
def trajectory_entropy(
    points: ArrayLike, length: ArrayLike | None = None, *, bins: int = 20
) -> Float[Array, ""]:
    """The entropy, in nats, of one histogram of all the values of `points` [t k] (section 5.4).

    The bins divide the values' own range equally. Counts are steps, so the gradient is zero.
    """
    if bins < 1:
        raise JaxgeomError(f"bins is {bins}; make it at least 1.")
    points = jax.lax.stop_gradient(as_float(points, "points", "t k"))
    valid = jnp.repeat(valid_rows(len(points), length), points.shape[1])
    values = jnp.where(valid, points.ravel(), points[0, 0])
    place = safe_divide(values - values.min(), jnp.ptp(values))
    bin_of = jnp.minimum((place * bins).astype(jnp.int32), bins - 1)
    counts = ((bin_of[None] == jnp.arange(bins)[:, None]) & valid[None]).sum(1).astype(points.dtype)
    entropy = jax.scipy.special.entr(safe_divide(counts, counts.sum())).sum()
    return nan_unless(valid.any() & jnp.isfinite(values).all(), entropy)


@kernel("bins")
def free_energy(
    points: ArrayLike,
    length: ArrayLike | None = None,
    *,
    temperature: float = 1.0,
    bins: int = 20,
) -> Float[Array, ""]:
    """mean(E) − temperature × entropy(E), where E = q² + p² at each of `points` [t k]."""
    points = as_float(points, "points", "t k")
    valid = valid_rows(len(points), length)
    energies = jnp.square(mask_rows(points, valid)).sum(1)
    entropy = trajectory_entropy(energies[:, None], length, bins=bins)
    return masked_mean(energies, valid) - temperature * entropy
