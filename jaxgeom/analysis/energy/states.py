"""The energy of a decoder's own states, for work that brings its own controls."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxgeom.analysis.energy.blocks import Padded, map_chains
from jaxgeom.analysis.energy.chains import ENERGIES, chain_energies
from jaxgeom.analysis.energy.embedding import EmbeddedChains
from jaxgeom.analysis.energy.options import Goal
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom_kernels.energy import Variant, hamiltonian


class StateEnergies(NamedTuple):
    """The columns of `measure_energy` that depend on no other chain.

    Attributes:
      chains: "relevance" and each "energy_VARIANT", [n]. An energy needs two steps, or is NaN.
      steps: for each chain, H of the move into each of its steps, the first from row 0.
    """

    chains: dict[str, np.ndarray]
    steps: list[np.ndarray]


def state_energies(
    chains: Trajectories, *, variant: Variant = "published", goal: Goal = "question"
) -> StateEnergies:
    """`variant` decides the energies of the steps; the chains get all three."""
    points = EmbeddedChains.from_trajectories(chains, goal)
    values = {name: np.full(len(chains), np.nan) for name in ("relevance", *ENERGIES)}
    steps = [np.empty(0, np.float32)] * len(chains)
    kernel = functools.partial(_block, variant=variant)
    for numbers, found in map_chains(kernel, points, points.vectors):
        for number, profile in zip(numbers, found.pop("profile"), strict=True):
            steps[number] = profile[: chains.lengths[number] - 1]
        for name, column in found.items():
            values[name][numbers] = column
    return StateEnergies(values, steps)


@functools.partial(jax.jit, static_argnames="variant")
def _block(block: Padded, variant: Variant) -> dict[str, Array]:
    def one(chain: Padded) -> dict[str, Array]:
        profile = hamiltonian(chain.path, chain.goal, chain.path_count, variant=variant).total
        return chain_energies(chain) | {"profile": profile}

    return jax.vmap(one)(block)
