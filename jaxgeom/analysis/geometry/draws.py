"""Which chains are one draw, and an order of the chains that their rows do not decide."""

import hashlib

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from jaxgeom.analysis.trajectories import Trajectories

# Chains of one length that agree in this many evenly spaced states are copies.
COMPARED_STATES = 8


def fingerprints(states: np.ndarray) -> tuple[int, int]:
    """64-bit hashes of the start state and of the chain, whatever type holds their values."""
    places = np.linspace(0, len(states) - 1, min(len(states), COMPARED_STATES)).astype(int)
    values = np.ascontiguousarray(states[places], float) + 0.0  # -0.0 has other bits than 0.0
    digest = hashlib.sha256(values[0].data)
    start = int.from_bytes(digest.digest()[:8])
    digest.update(values[1:].tobytes() + len(states).to_bytes(8))
    return start, int.from_bytes(digest.digest()[:8])


def number_draws(
    chains: Trajectories, keys: np.ndarray, usable: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """A number that the chains of one prompt share, and so do exact copies.

    Without given prompts, an equal start state is an equal prompt, unless every chain has it.
    `keys` are the chains' `fingerprints`, and the numbers rise with the rows in `order`.
    """
    n, rows = len(chains), np.flatnonzero(usable)
    by_start = not chains.prompts_given and len(np.unique(keys[rows, 0])) > 1
    sources = np.concatenate([np.arange(n), rows])
    targets = np.concatenate(
        [_first_equal(chains.prompts), rows[_first_equal(keys[rows, 0 if by_start else 1])]]
    )
    links = coo_array((np.ones(len(sources)), (sources, targets)), shape=(n, n))
    groups = connected_components(links, directed=False)[1]
    draws = np.empty(n, int)
    draws[order] = np.unique(_first_equal(groups[order]), return_inverse=True)[1]
    return draws


def _first_equal(values: np.ndarray) -> np.ndarray:
    _, firsts, members = np.unique(values, return_index=True, return_inverse=True)
    return firsts[members]
