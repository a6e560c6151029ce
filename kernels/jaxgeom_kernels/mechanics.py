"""Hamiltonian and statistical mechanics of points (q, p) in phase space.

Equations and sections are those of Marín, *Optimizing AI Reasoning*.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .arrays import as_rows, kernel, mask_rows, masked_mean, nan_unless, safe_divide, same_shape
from .errors import JaxgeomError
from .frenet import plane_angle

Observable = Callable[[Array, Array], Array]
"""A scalar function of (q, p)."""


class ActionAngle(NamedTuple):
    """I and θ of each coordinate."""

    action: Array
    angle: Array


def hamilton_equations(energy: Observable) -> Callable[[Array, Array], tuple[Array, Array]]:
    """The flow (dq/dt, dp/dt) = (∂H/∂p, −∂H/∂q) (equation 27).

    Args:
      energy: H, a scalar function of (q, p).

    Returns:
      A function from (q, p) to their rates of change.

    Example:
      >>> flow = hamilton_equations(lambda q, p: (q**2 + p**2) / 2)
      >>> [float(rate) for rate in flow(1.0, 2.0)]
      [2.0, -1.0]
    """

    def flow(q: Array, p: Array) -> tuple[Array, Array]:
        by_q, by_p = jax.grad(energy, (0, 1))(*same_shape(q=q, p=p))
        return by_p, -by_q

    return flow


def poisson_bracket(f: Observable, g: Observable) -> Observable:
    """{f, g} = ∂f/∂q · ∂g/∂p − ∂f/∂p · ∂g/∂q (equation 9): the rate of `f` under `g`'s flow.

    Args:
      f, g: scalar functions of (q, p).

    Returns:
      The bracket, another such function.

    Example:
      >>> float(poisson_bracket(lambda q, p: q, lambda q, p: p)(0.3, 0.7))
      1.0
    """

    def bracket(q: Array, p: Array) -> Array:
        return jax.jvp(f, same_shape(q=q, p=p), hamilton_equations(g)(q, p))[1]

    return bracket


@kernel()
def action_angle(q: ArrayLike, p: ArrayLike) -> ActionAngle:
    """I = (q² + p²)/2 and θ = atan2(q, p), for each coordinate; θ is NaN at the origin.

    The sum of I over the coordinates is the same in any orthonormal basis.

    Args:
      q: positions, of any shape.
      p: momenta, of the same shape.

    Returns:
      `action` and `angle`, each of that shape.

    Example:
      >>> [round(float(part), 2) for part in action_angle(1.0, 1.0)]
      [1.0, 0.79]
    """
    q, p = same_shape(q=q, p=p)
    return ActionAngle((q**2 + p**2) / 2, plane_angle(q, p))


@kernel()
def angular_momentum(q: ArrayLike, p: ArrayLike) -> Array:
    """qp for each coordinate, which section 5.2 calls angular momentum.

    Args:
      q: positions, of any shape.
      p: momenta, of the same shape.

    Returns:
      The products, of that shape.

    Example:
      >>> angular_momentum(jnp.array([1, 2]), jnp.array([3, 4])).tolist()
      [3.0, 8.0]
    """
    return jnp.multiply(*same_shape(q=q, p=p))


@kernel()
def energy_like(q: ArrayLike, p: ArrayLike) -> Array:
    """q² − p² for each coordinate, the energy-like quantity of section 5.2.

    Args:
      q: positions, of any shape.
      p: momenta, of the same shape.

    Returns:
      The differences, of that shape.

    Example:
      >>> float(energy_like(3.0, 2.0))
      5.0
    """
    q, p = same_shape(q=q, p=p)
    return (q - p) * (q + p)


@kernel()
def drift(values: ArrayLike, length: ArrayLike | None = None) -> Float[Array, ""]:
    """|last − first|: 0 for a conserved quantity.

    Args:
      values: a quantity along a trajectory, [t].
      length: how many leading values are valid; all by default.

    Returns:
      The drift; NaN for a single value.

    Example:
      >>> float(drift(jnp.array([5, 9, 3])))
      2.0
    """
    values, valid = as_rows(values, length, "values", "t")
    count = valid.sum()
    return nan_unless(count > 1, jnp.abs(jnp.where(count > 1, values[count - 1] - values[0], 0)))


@kernel("bins")
def trajectory_entropy(
    points: ArrayLike, length: ArrayLike | None = None, *, bins: int = 20
) -> Float[Array, ""]:
    """−Σ s log s over the shares s of one histogram of all the values (section 5.4).

    Args:
      points: a trajectory, [t k].
      length: how many leading rows are valid; all by default.
      bins: how many equal bins divide the values' own range.

    Returns:
      The entropy in nats. Counts are steps, so the gradient is zero.

    Example:
      >>> round(float(trajectory_entropy(jnp.array([[0, 0], [1, 1]]))), 4)
      0.6931
    """
    if bins < 1:
        raise JaxgeomError(f"bins is {bins}; make it at least 1.")
    points, rows = as_rows(points, length, "points", "t k")
    valid = jnp.repeat(rows, points.shape[1])
    values = jax.lax.stop_gradient(jnp.where(valid, points.ravel(), points[0, 0]))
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
    """mean(E) − temperature × entropy(E), where E = q² + p² at each point.

    Args:
      points: a trajectory in phase space, [t k].
      length: how many leading rows are valid; all by default.
      temperature: the weight of the entropy.
      bins: how many equal bins divide the values' own range.

    Returns:
      The free energy.

    Example:
      >>> round(float(free_energy(jnp.array([[0, 0], [2, 0]]))), 4)
      1.3069
    """
    points, valid = as_rows(points, length, "points", "t k")
    energies = jnp.square(mask_rows(points, valid)).sum(1)
    entropy = trajectory_entropy(energies[:, None], length, bins=bins)
    return masked_mean(energies, valid) - temperature * entropy
