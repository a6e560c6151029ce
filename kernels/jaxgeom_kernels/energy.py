"""The energy of a reasoning chain (Marín, *Optimizing AI Reasoning*, sections 3.1 and 4.2).

H = T(p) − V(q) with p_i = q_{i+1} − q_i, in three variants:

    variant       T        V
    equations     ½‖p‖²    −cos(q, goal)           equations 16 to 18
    operational   ‖p‖²     cos(q, goal)            section 4.2.2
    published     ‖p‖      (q + p/2) · goal        what the paper's numbers come from
"""

from typing import Literal, NamedTuple, get_args

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxgeom_kernels.errors import JaxgeomError

from .arrays import as_float, cosine, kernel, mask_rows, nan_unless, safe_norm, valid_rows

Variant = Literal["equations", "operational", "published"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)


class Energy(NamedTuple):
    """T, V and H = T − V of each step."""

    kinetic: Float[Array, " steps"]
    potential: Float[Array, " steps"]
    total: Float[Array, " steps"]


def phase_points(
    states: ArrayLike, length: ArrayLike | None
) -> tuple[Float[Array, "t-1 d"], Float[Array, "t-1 d"], Bool[Array, " t-1"]]:
    """Where each step starts, the step itself (zero in the padding), and which steps are real."""
    states = as_float(states, "states", "t d")
    valid = valid_rows(len(states), length)
    states = mask_rows(states, valid)
    return states[:-1], mask_rows(states[1:] - states[:-1], valid[1:]), valid[1:]


def conjugates(q: ArrayLike, p: ArrayLike) -> tuple[Array, Array]:
    """Positions and momenta as floats of one shape."""
    q, p = as_float(q), as_float(p)
    if q.shape != p.shape:
        raise JaxgeomError(f"q has shape {list(q.shape)} and p {list(p.shape)}; make them equal.")
    return q, p


@kernel()
def momentum(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, "t-1 d"]:
    """p_i = q_{i+1} − q_i. `length` counts the valid states; steps past them are NaN."""
    _, steps, valid = phase_points(states, length)
    return nan_unless(valid[:, None], steps)


@kernel("variant")
def kinetic_energy(p: ArrayLike, *, variant: Variant = "equations") -> Array:
    """T of momenta [... d]: the cost of changing state."""
    _check(variant)
    if variant == "published":
        return safe_norm(p)
    return jnp.square(as_float(p)).sum(-1) / (2 if variant == "equations" else 1)


@kernel("variant")
def potential_energy(q: ArrayLike, goal: ArrayLike, *, variant: Variant = "equations") -> Array:
    """V of positions [... d]: their relevance to `goal` [d]. A zero vector's cosine is NaN."""
    _check(variant)
    q, goal = as_float(q), as_float(goal, "goal", "d")
    if q.shape[-1:] != goal.shape:
        raise JaxgeomError(
            f"The states have shape {list(q.shape)} and the goal {list(goal.shape)}; "
            "embed both with the same model."
        )
    if variant == "published":
        return (q * jnp.broadcast_to(goal, q.shape)).sum(-1)
    return -cosine(q, goal) if variant == "equations" else cosine(q, goal)


@kernel("variant")
def total_energy(
    q: ArrayLike, p: ArrayLike, goal: ArrayLike, *, variant: Variant = "equations"
) -> Array:
    """H(q, p) at any points [... d] of phase space, for `hamilton_equations` and contour plots."""
    return _energy(*conjugates(q, p), goal, variant).total


@kernel("variant")
def hamiltonian(
    states: ArrayLike,
    goal: ArrayLike,
    length: ArrayLike | None = None,
    *,
    variant: Variant = "equations",
) -> Energy:
    """T, V and H of each step of `states` [t d], with V at q_0 .. q_{t−2}.

    `published` takes V at the middle of the step, which is the mean of its ends. `length` counts
    the valid states; steps past them are NaN, so summarise a padded batch with `jnp.nanmean`.

    >>> hamiltonian(jnp.array([[1.0, 0.0], [1.0, 2.0]]), jnp.array([3.0, 0.0])).total.tolist()
    [3.0]
    """
    q, p, valid = phase_points(states, length)
    return Energy(*(nan_unless(valid, term) for term in _energy(q, p, goal, variant)))


@kernel()
def conservation_score(total: ArrayLike) -> Array:
    """1/(1 + |H|), the score of the paper's table 1. It reflects H's size, not its constancy."""
    return 1 / (1 + jnp.abs(as_float(total)))


def _energy(q: Array, p: Array, goal: ArrayLike, variant: Variant) -> Energy:
    kinetic = kinetic_energy(p, variant=variant)
    potential = potential_energy(q + p / 2 if variant == "published" else q, goal, variant=variant)
    return Energy(kinetic, potential, kinetic - potential)


def _check(variant: str) -> None:
    if variant not in VARIANTS:
        raise JaxgeomError(f"There is no variant {variant!r}; choose from {', '.join(VARIANTS)}.")
