"""Start states beside Gaussian clouds with exactly their principal variances.

Given its principal variances, a sample of one Gaussian is equally likely under every rotation
that mixes its points. Such rotations are thus exact draws of the null, whatever the covariance.
Fresh Gaussian points are not: sampling spreads their variances a second time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg


class BesideGaussian(NamedTuple):
    """A measure of `n` start states, and of each Gaussian cloud."""

    n: int
    value: float
    clouds: np.ndarray


def clouds(points: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """Each has as many points, along the principal axes of `points` that can have any variance."""
    n, axes = len(points), min(len(points) - 1, points.shape[1])
    centred = points - points.mean(0, dtype=float)
    smaller = centred @ centred.T if n < points.shape[1] else centred.T @ centred
    spreads = np.sqrt(np.linalg.eigvalsh(smaller)[::-1][:axes].clip(0))
    # Seeded by the variances too: one fixed set of so few rotations would be too narrow, or too
    # wide, for every data set of its shape.
    digits = [int(2000 * abs(np.log(each))) for each in (spreads[0], spreads.sum()) if each > 0]
    rng = np.random.default_rng([seed, *digits])
    for _ in range(count):
        noise = rng.standard_normal((n, axes), np.float32)
        yield linalg.qr(noise - noise.mean(0), mode="economic", check_finite=False)[0] * spreads


def neighbour_distances(points: np.ndarray, k: int) -> np.ndarray:
    """[n k], sorted. In float64 and on the host, which spares compiling for a few small clouds."""
    centred = points - points.mean(0, dtype=float)
    matrix = centred @ centred.T
    squares = np.add.outer(matrix.diagonal(), matrix.diagonal()) - 2 * matrix
    return np.sqrt(np.sort(squares)[:, 1 : k + 1].clip(0)).astype(np.float32)
