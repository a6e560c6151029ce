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
from jaxtyping import Array, Float

from .arrays import as_float, cosine, kernel, nan_unless, safe_norm, same_shape
from .errors import JaxgeomError
from .trajectory import path_steps

Variant = Literal["equations", "operational", "published"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)


class Energy(NamedTuple):
    """T, V and H = T − V of each step."""

    kinetic: Float[Array, " steps"]
    potential: Float[Array, " steps"]
    total: Float[Array, " steps"]


@kernel()
def momentum(states: ArrayLike, length: ArrayLike | None = None) -> Float[Array, "t-1 d"]:
    """p_i = q_{i+1} − q_i.

    Args:
      states: one trajectory, [t d].
      length: how many leading states are valid; all by default.

    Returns:
      The steps, [t−1 d]; NaN past the valid states.

    Example:
      >>> momentum(jnp.array([[0, 0], [3, 0], [3, 4]])).tolist()
      [[3.0, 0.0], [0.0, 4.0]]
    """
    _, steps, valid = path_steps(states, length)
    return nan_unless(valid[:, None], steps)


@kernel("variant")
def kinetic_energy(p: ArrayLike, *, variant: Variant = "equations") -> Array:
    """T, the cost of changing state: ½‖p‖², ‖p‖² or ‖p‖, by variant.

    Args:
      p: momenta, [... d].
      variant: "equations", "operational" or "published".

    Returns:
      T, [...].

    Example:
      >>> float(kinetic_energy(jnp.array([3, 4])))
      12.5
    """
    _check(variant)
    if variant == "published":
        return safe_norm(p)
    return jnp.square(as_float(p)).sum(-1) / (2 if variant == "equations" else 1)


@kernel("variant")
def potential_energy(q: ArrayLike, goal: ArrayLike, *, variant: Variant = "equations") -> Array:
    """V, the relevance to a goal: −cos(q, goal), cos(q, goal) or q · goal, by variant.

    Args:
      q: positions, [... d].
      goal: the embedding of the goal, [d].
      variant: "equations", "operational" or "published".

    Returns:
      V, [...]. The cosine of a zero vector is NaN.

    Example:
      >>> round(float(potential_energy(jnp.array([3, 4]), jnp.array([1, 0]))), 4)
      -0.6
    """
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
    """H = T(p) − V(q) at any points of phase space, for `hamilton_equations` and contour plots.

    Args:
      q: positions, [... d].
      p: momenta, of the same shape.
      goal: the embedding of the goal, [d].
      variant: "equations", "operational" or "published".

    Returns:
      H, [...].

    Example:
      >>> q, p = jnp.array([1, 0]), jnp.array([0, 2])
      >>> float(total_energy(q, p, goal=q))
      3.0
    """
    q, p = same_shape(q=q, p=p)
    return _energy(q, p, goal, variant).total


@kernel("variant")
def hamiltonian(
    states: ArrayLike,
    goal: ArrayLike,
    length: ArrayLike | None = None,
    *,
    variant: Variant = "equations",
) -> Energy:
    """T, V and H = T(p) − V(q) of each step, with p_i = q_{i+1} − q_i and V at q_0 .. q_{t−2}.

    `published` takes V at the middle of the step, which is the mean of its ends.

    Args:
      states: one trajectory, [t d].
      goal: the embedding of the goal, [d].
      length: how many leading states are valid; all by default.
      variant: "equations", "operational" or "published".

    Returns:
      `kinetic`, `potential` and `total`, each [t−1]. Steps past the valid states are NaN, so
      summarise a padded batch with `jnp.nanmean`.

    Example:
      >>> hamiltonian(jnp.array([[1.0, 0.0], [1.0, 2.0]]), jnp.array([3.0, 0.0])).total.tolist()
      [3.0]
    """
    path, p, valid = path_steps(states, length)
    return Energy(*(nan_unless(valid, term) for term in _energy(path[:-1], p, goal, variant)))


@kernel()
def conservation_score(total: ArrayLike) -> Array:
    """1/(1 + |H|), the score of the paper's table 1. It reflects H's size, not its constancy.

    Args:
      total: energies H, of any shape.

    Returns:
      A score from 0 to 1 for each.

    Example:
      >>> conservation_score(jnp.array([0, -3])).tolist()
      [1.0, 0.25]
    """
    return 1 / (1 + jnp.abs(as_float(total)))


def _energy(q: Array, p: Array, goal: ArrayLike, variant: Variant) -> Energy:
    kinetic = kinetic_energy(p, variant=variant)
    potential = potential_energy(q + p / 2 if variant == "published" else q, goal, variant=variant)
    return Energy(kinetic, potential, kinetic - potential)


def _check(variant: str) -> None:
    if variant not in VARIANTS:
        raise JaxgeomError(f"There is no variant {variant!r}; choose from {', '.join(VARIANTS)}.")
