"""A persistence diagram, and the numbers that are read from it."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.analysis.topology.requirement import require_gudhi
from jaxgeom.stages import diagram_section

if TYPE_CHECKING:
    import pandas as pd

    from jaxgeom.report.section import Figures


class Diagram(NamedTuple):
    """The bars [birth, death) of H0, H1 and H2, each [k 2]; one that never dies ends at infinity.

    `attention_persistence` and `layer_persistence` give these. It unpacks as `h0, h1, h2`.

    Args:
      h0: the bars of connected components.
      h1: the bars of loops.
      h2: the bars of voids.

    Example:
      >>> diagram = Diagram(np.array([[0, 1], [0, np.inf]]), np.empty((0, 2)), np.empty((0, 2)))
      >>> diagram.total_persistence, diagram.betti_signature
      (1.0, (1, 0, 0))
    """

    h0: np.ndarray
    h1: np.ndarray
    h2: np.ndarray

    def __repr__(self) -> str:
        return (
            f"Diagram(bars {tuple(map(len, self))}, never dying {self.betti_signature}, "
            f"total persistence {self.total_persistence:.4g})"
        )

    def _repr_html_(self) -> str:
        return diagram_section().html(self)

    def plot(self) -> "Figures":
        """Draw the barcode beside the diagram.

        Returns:
          A list of one matplotlib figure, which a notebook shows.

        Example:
          diagram.plot()[0].savefig("bars.png")
        """
        return diagram_section().figures(self)

    @property
    def lifetimes(self) -> list[np.ndarray]:
        """The lengths of the bars that die, by dimension."""
        return [np.diff(bars[np.isfinite(bars[:, 1])].astype(float)).ravel() for bars in self]

    @property
    def total_persistence(self) -> float:
        """Π, the summed length of the bars that die."""
        return float(np.concatenate(self.lifetimes).sum())

    @property
    def mean_persistence(self) -> float:
        """The mean length of the bars that die; NaN if none does."""
        count = sum(map(len, self.lifetimes))
        return self.total_persistence / count if count else math.nan

    @property
    def betti_signature(self) -> tuple[int, ...]:
        """The bars that never die, by dimension: in the layer filtration, the last layer's."""
        return tuple(int(np.isinf(bars[:, 1]).sum()) for bars in self)

    def capacity(self, c: float = 1.0) -> float:
        """c·Π/log Π, for the constant `c` that the paper leaves open; NaN for Π ≤ 1."""
        return capacity_estimate(self.total_persistence, c)

    def betti_curves(self, times: ArrayLike) -> np.ndarray:
        """The numbers of bars that are alive at given times.

        Args:
          times: layers or radii.

        Returns:
          The counts for H0, H1 and H2, [3 times].

        Example:
          >>> Diagram(np.array([[0, 1], [0, 3]]), *np.empty((2, 0, 2))).betti_curves([0, 2])[0]
          array([2, 1])
        """
        at = np.reshape(times, (-1, 1))
        return np.array([((bars[:, 0] <= at) & (at < bars[:, 1])).sum(axis=1) for bars in self])

    def wasserstein(self, other: "Diagram", end: float = math.inf) -> float:
        """The 1-Wasserstein distance in the maximum norm, summed over dimensions.

        Args:
          other: a diagram of the same filtration.
          end: where bars that never die end. Left infinite, they match only each other.

        Returns:
          The exact distance.

        Example:
          >>> a, b = (Diagram(np.array([[0, death]]), *np.empty((2, 0, 2))) for death in (4, 5))
          >>> a.wasserstein(b)
          1.0
        """
        pairs = zip(self, other, strict=True)
        return sum(_wasserstein(np.minimum(a, end), np.minimum(b, end)) for a, b in pairs)

    def bottleneck(self, other: "Diagram") -> float:
        """The bottleneck distance in the dimension where it is largest."""
        require_gudhi()
        from gudhi.hera import bottleneck_distance

        return max(bottleneck_distance(a, b, delta=0) for a, b in zip(self, other, strict=True))

    def to_frame(self) -> "pd.DataFrame":
        """The bars as a table.

        Returns:
          One row per bar, with its birth, death and dimension.

        Example:
          >>> Diagram(np.array([[0, 1]]), *np.empty((2, 0, 2))).to_frame()
             birth  death  dimension
          0    0.0    1.0          0
        """
        import pandas as pd

        frame = pd.DataFrame(np.concatenate(self), columns=["birth", "death"])
        return frame.assign(dimension=np.repeat(range(3), list(map(len, self))))


def capacity_estimate(total: float, c: float = 1.0) -> float:
    """c·Π/log Π, the paper's estimate of the longest chain a model can follow; NaN for Π ≤ 1."""
    return c * total / math.log(total) if total > 1 else math.nan


def _wasserstein(first: np.ndarray, second: np.ndarray) -> float:
    """Exact, since guided decoding ranks candidates whose distances tie or nearly do."""
    from scipy.optimize import linear_sum_assignment

    # At order 1 a bar that both have is best matched to itself, and most are of that kind.
    bars, kind = np.unique(np.concatenate([first, second]), axis=0, return_inverse=True)
    surplus = np.bincount(kind.ravel(), np.repeat([1, -1], [len(first), len(second)]), len(bars))
    a, b = (bars.repeat(np.maximum(s, 0).astype(int), 0).astype(float) for s in (surplus, -surplus))
    endless_a, endless_b = (np.sort(x[np.isinf(x[:, 1]), 0]) for x in (a, b))
    if len(endless_a) != len(endless_b):
        return math.inf
    a, b = (x[np.isfinite(x[:, 1])] for x in (a, b))
    to_diagonal_a, to_diagonal_b = np.diff(a) / 2, np.diff(b).T / 2
    apart = np.abs(a[:, None] - b[None]).max(axis=-1)
    saving = np.maximum(to_diagonal_a + to_diagonal_b - apart, 0)
    saved = saving[linear_sum_assignment(saving, maximize=True)].sum()
    unmatched = to_diagonal_a.sum() + to_diagonal_b.sum()
    return float(unmatched - saved + np.abs(endless_a - endless_b).sum())
