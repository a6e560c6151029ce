"""Running kernels over any number of chains, a block of fixed size at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxgeom.analysis.energy.embedding import ABSENT, EmbeddedChains
from jaxgeom.errors import JaxgeomError
from jaxgeom_kernels.pca import pca_from_covariance

COMPONENTS = 3
BLOCK_VALUES = 2**20
"""Floats of input per block. Memory beyond the chains and their results is a few times this."""
FEW_BLOCKS = 8
"""Shorter chains share the longest ones' shape if all then fit in this many blocks."""


class Padded(NamedTuple):
    """One chain, or a block of them. The path is question, steps, answer, as far as they exist."""

    path: Any
    goal: Any
    step_count: Any
    path_count: Any
    has_question: Any

    @property
    def steps(self) -> Array:
        return jax.numpy.where(self.has_question, self.path[1:-1], self.path[:-2])


def map_chains(
    kernel: Callable[[Padded], dict[str, Array]], chains: EmbeddedChains, table: np.ndarray
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Chain numbers and `kernel`'s results, block by block, on the chains' rows of `table`.

    Chains without steps or without a goal are passed over.
    """
    lengths = chains.lengths
    usable = (lengths > 0) & (chains.goal != ABSENT)
    # Room for 2, 8, 32, ... steps: padding costs less than compiling more shapes.
    room = 2 * 4 ** np.ceil(np.log2(np.maximum(lengths, 2) / 2) / 2).astype(int)
    left = np.flatnonzero(usable)
    while len(left):
        steps = int(room[left].max())
        size = max(1, BLOCK_VALUES // ((steps + 2) * max(table.shape[1], 64)))
        taken = (room[left] == steps) | (len(left) <= FEW_BLOCKS * size)
        members, left = left[taken], left[~taken]
        for start in range(0, len(members), size):
            numbers = members[start : start + size]
            block = _gather(chains, table, np.pad(numbers, (0, size - len(numbers)), "edge"), steps)
            found = jax.device_get(kernel(block))
            yield numbers, {name: values[: len(numbers)] for name, values in found.items()}


def _gather(chains: EmbeddedChains, table: np.ndarray, numbers: np.ndarray, room: int) -> Padded:
    question, answer, first = (x[numbers] for x in (chains.question, chains.answer, chains.offsets))
    count, has_question = chains.offsets[numbers + 1] - first, question != ABSENT
    place = np.arange(room + 2) - has_question[:, None]
    rows = chains.steps[first[:, None] + np.clip(place, 0, count[:, None] - 1)]
    rows = np.select(
        [place < 0, place == count[:, None]], [question[:, None], answer[:, None]], rows
    )
    path_count = count + has_question + (answer != ABSENT)
    return Padded(table[rows], table[chains.goal[numbers]], count, path_count, has_question)


def principal_coordinates(chains: EmbeddedChains) -> tuple[np.ndarray, np.ndarray]:
    """Every vector in the first three PCs of all steps, and the share of variance of each PC."""
    vectors, width = chains.vectors, chains.vectors.shape[1]
    if width < COMPONENTS:
        raise JaxgeomError(
            f"The vectors have {width} dimensions; the analysis needs three or more."
        )
    blocks = math.ceil(vectors.size / BLOCK_VALUES)
    parts = np.array_split(
        np.sort(chains.steps), math.ceil(len(chains.steps) * width / BLOCK_VALUES)
    )
    mean = sum(vectors[part].sum(0, dtype=float) for part in parts) / len(chains.steps)
    mean, scatter = np.asarray(mean, np.float32), np.zeros((width, width))
    for part in parts:
        centred = vectors[part] - mean
        scatter += centred.T @ centred
    covariance = scatter / max(len(chains.steps) - 1, 1)
    fit = jax.device_get(pca_from_covariance(mean, covariance, COMPONENTS))
    # Projecting the table, not each chain, keeps a repeated step exactly in its place.
    coordinates = [
        np.einsum("nd,kd->nk", x - mean, fit.components) for x in np.array_split(vectors, blocks)
    ]
    with np.errstate(invalid="ignore"):
        return np.concatenate(coordinates), fit.variances / fit.total_variance
