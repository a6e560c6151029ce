"""Alignment of the displacements h_T - h_0, whole and in the subsets that the controls need."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgeom.statistics.intervals import ratios
from jaxgeom_kernels.arrays import (
    mask_rows,
    matmul,
    nan_unless,
    safe_divide,
    safe_norm,
    unit,
    valid_rows,
)

SWAPS = 4
BLOCK = 2048


@jax.jit
def _influence(
    starts: Array, ends: Array, start_rows: Array, end_rows: Array, length: Array
) -> Array:
    valid = valid_rows(len(start_rows), length)
    moves = mask_rows(ends[end_rows] - starts[start_rows], valid)
    lengths = safe_norm(moves)
    inverse = safe_divide(jnp.ones_like(lengths), lengths)
    # Weighted sums, so that the displacements are the only array of their size.
    total, directions = matmul(jnp.stack([valid.astype(moves.dtype), inverse]), moves)
    heading = unit(total)
    pull = (directions - matmul(directions, heading) * heading) / safe_norm(total)
    return nan_unless(lengths > 0, matmul(moves, heading) * inverse + matmul(moves, pull))


class Displacements:
    """The chains in `rows`, all of which moved. Random pairs are drawn in that order."""

    def __init__(self, starts: np.ndarray, ends: np.ndarray, rows: np.ndarray) -> None:
        self._starts, self._ends = jax.device_put((starts, ends))
        self.rows = rows

    def influence(self, start_rows: np.ndarray, end_rows: np.ndarray) -> np.ndarray:
        """Each alignment plus that chain's pull on everyone else's through the mean direction.

        These have the mean of the alignments, and resampling them also varies that direction.
        """
        count = len(start_rows)
        first, last = (np.resize(rows, len(self.rows)) for rows in (start_rows, end_rows))
        return np.asarray(_influence(self._starts, self._ends, first, last, count))[:count]

    def split_alignments(self, rows: np.ndarray, splits: np.ndarray) -> np.ndarray:
        """[2 splits]: the mean alignment within, and outside, each [splits rows] mask of `rows`."""
        starts, ends = np.asarray(self._starts), np.asarray(self._ends)
        masks = np.vstack([splits, np.ones(len(rows), bool)])
        sums = np.zeros((2, len(masks), starts.shape[1]))
        for first in range(0, len(rows), BLOCK):
            block = slice(first, first + BLOCK)
            moves = ends[rows[block]] - starts[rows[block]]
            lengths = np.linalg.norm(moves.astype(float), axis=1, keepdims=True).astype(moves.dtype)
            sums += masks[:, block].astype(moves.dtype) @ np.stack([moves, moves / lengths])
        headings, directions = np.stack([sums[:, :-1], sums[:, -1:] - sums[:, :-1]], 1)
        sizes = np.stack([splits.sum(1), (~splits).sum(1)])
        return ratios((headings * directions).sum(2), np.linalg.norm(headings, axis=2) * sizes)

    def gain_over_random_pairs(self, own: np.ndarray, seed: int) -> np.ndarray:
        """Per-chain values whose mean is the alignment lost when ends are swapped at random.

        `own` is the `influence` of the true pairs. Two chains swap ends with each other, so what
        a start or an end would contribute to any pair cancels and does not widen the interval.
        """
        n = len(self.rows)
        order = np.random.default_rng([seed, 2]).permutation(n)
        losses = np.zeros(n)
        shifts = range(1, min(SWAPS, n - 1) + 1)
        for shift in shifts:
            partners = np.roll(order, shift)
            these, those = self.rows[order], self.rows[partners]
            swapped = self.influence(these, those) + self.influence(those, these)
            loss = (own[order] + own[partners] - swapped) / (4 * len(shifts))
            losses[order] += loss
            losses[partners] += loss
        # Each chain stands on both sides of its swaps, which doubles its influence on the mean.
        return 2 * losses - np.nanmean(losses) if np.isfinite(losses).any() else losses
