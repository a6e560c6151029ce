"""Every per-chain measure of the paper."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgeom.analysis.energy.blocks import Padded, map_chains, principal_coordinates
from jaxgeom.analysis.energy.embedding import EmbeddedChains
from jaxgeom.analysis.energy.titles import TITLES
from jaxgeom_kernels import energy, frenet, mechanics
from jaxgeom_kernels.arrays import cosine, masked_mean, valid_rows
from jaxgeom_kernels.energy import VARIANTS, Variant
from jaxgeom_kernels.trajectory import turning_angle

CONSERVED: dict[str, Callable[[ArrayLike, ArrayLike], Array]] = {
    "action": lambda q, p: mechanics.action_angle(q, p).action,
    "angular_momentum": mechanics.angular_momentum,
    "energy_like": mechanics.energy_like,
}
"""What the paper holds to be conserved, with q = PC1 and p = PC2."""

ENERGIES = tuple(f"energy_{variant}" for variant in VARIANTS)


class ChainMeasures(NamedTuple):
    """`values` are [n], NaN where undefined. The lists have one array per chain."""

    values: dict[str, np.ndarray]
    profiles: list[np.ndarray]
    """H of each step along question, steps, answer."""
    coordinates: list[np.ndarray]
    """The steps in three PCs, [t 3]."""
    variance_shares: np.ndarray


def measure_chains(chains: EmbeddedChains, variant: Variant) -> ChainMeasures:
    """All of `TITLES`; `variant` decides T, V, the conservation score and the profiles."""
    table, shares = principal_coordinates(chains)
    values = {name: np.full(len(chains), np.nan) for name in TITLES}
    values["steps"] = chains.lengths.astype(float)
    profiles = [np.empty(0, np.float32)] * len(chains)
    in_full = functools.partial(_in_full_space, variant=variant)
    for kernel, points in ((in_full, chains.vectors), (_in_three_components, table)):
        for numbers, found in map_chains(kernel, chains, points):
            if "profile" in found:
                ragged = zip(numbers, found.pop("profile"), found.pop("path_count"), strict=True)
                for number, profile, count in ragged:
                    profiles[number] = profile[: count - 1]
            for name, column in found.items():
                values[name][numbers] = column
    coordinates = np.split(table[chains.steps], chains.offsets[1:-1])
    return ChainMeasures(values, profiles, coordinates, shares)


def measure_energies(chains: EmbeddedChains) -> dict[str, np.ndarray]:
    """Only the relevance and the three energies, which depend on no other chain."""
    values = {name: np.full(len(chains), np.nan) for name in ("relevance", *ENERGIES)}
    for numbers, found in map_chains(_block_energies, chains, chains.vectors):
        for name, column in found.items():
            values[name][numbers] = column
    return values


def chain_energies(chain: Padded) -> dict[str, Array]:
    steps, count = chain.steps, chain.step_count
    found = {"relevance": masked_mean(cosine(steps, chain.goal), valid_rows(len(steps), count))}
    for variant in VARIANTS:
        total = energy.hamiltonian(steps, chain.goal, count, variant=variant).total
        found[f"energy_{variant}"] = jnp.nanmean(total)
    return found


_block_energies = jax.jit(jax.vmap(chain_energies))


@functools.partial(jax.jit, static_argnames="variant")
def _in_full_space(block: Padded, variant: Variant) -> dict[str, Array]:
    def one(chain: Padded) -> dict[str, Array]:
        path, count = chain.path, chain.path_count
        terms = energy.hamiltonian(chain.steps, chain.goal, chain.step_count, variant=variant)
        acceleration = frenet.acceleration(path, count)
        return chain_energies(chain) | {
            "repeated_steps": jnp.sum(terms.kinetic == 0),
            "kinetic": jnp.nanmean(terms.kinetic),
            "potential": jnp.nanmean(terms.potential),
            "conservation_score": energy.conservation_score(jnp.nanmean(terms.total)),
            "profile": energy.hamiltonian(path, chain.goal, count, variant=variant).total,
            "path_count": count,
            "path_length": frenet.path_length(path, count),
            "smoothness": frenet.smoothness(path, count),
            "turning_angle": jnp.nanmean(turning_angle(path, count)),
            "curvature": jnp.nanmean(frenet.curvature(path, count)),
            "torsion": jnp.nanmean(frenet.torsion(path, count)),
            "tangential_acceleration": jnp.nanmean(acceleration.tangential),
            "normal_acceleration": jnp.nanmean(acceleration.normal),
        }

    return jax.vmap(one)(block)


@jax.jit
@jax.vmap
def _in_three_components(chain: Padded) -> dict[str, Array]:
    points, count = chain.steps, chain.step_count
    valid = valid_rows(len(points), count)
    q, p = points[:, 0], points[:, 1]
    action, phase = mechanics.action_angle(q, p)
    phase = jnp.where(valid, phase, jnp.nan)
    return {
        **{f"pc{axis + 1}": masked_mean(points[:, axis], valid) for axis in range(3)},
        "length": frenet.path_length(points, count),
        "magnitude": jnp.nanmean(frenet.speed(points, count)),
        "angle": frenet.heading(jnp.stack([points[0], points[count - 1]]))[0],
        "curvature_3d": jnp.nanmean(frenet.curvature(chain.path, chain.path_count)),
        "torsion_3d": jnp.nanmean(frenet.torsion(chain.path, chain.path_count)),
        "action": masked_mean(action, valid),
        "angle_range": jnp.nanmax(phase) - jnp.nanmin(phase),
        **{f"{name}_change": mechanics.drift(of(q, p), count) for name, of in CONSERVED.items()},
        "entropy": mechanics.trajectory_entropy(points[:, :2], count),
        "free_energy": mechanics.free_energy(points[:, :2], count),
    }
