"""The layer filtration of a chain that is still being written."""

from collections.abc import Sequence

import numpy as np

from jaxgeom.analysis.topology.diagram import Diagram
from jaxgeom.analysis.topology.options import THRESHOLD
from jaxgeom.analysis.topology.persistence import filtration_persistence

Rows = Sequence[np.ndarray]  # row i is the attention of token i, [layers i+1]


class Monitor:
    """Follows one chain. It reads only the rows that are new since it last looked."""

    def __init__(self, prompt_length: int, threshold: float = THRESHOLD) -> None:
        self._prompt_length, self._threshold = prompt_length, threshold
        self._prompt_persistence: float | None = None
        self.gains: list[float] = []  # one for each call of `gain`
        self._rows: Rows = ()
        self._entries = np.empty(0, np.float32)  # the lower triangle, row after row

    def diagram(self, rows: Rows) -> Diagram:
        """Equal to `layer_persistence` of the whole matrix. A rewound row is a new array."""
        same = [old is new for old, new in zip(self._rows, rows, strict=False)]
        kept = [*same, False].index(False)
        parts = [self._entries[: kept * (kept + 1) // 2]]
        if kept < len(rows):
            # On the host, as the kernel would be compiled for every number of new weights.
            reached = np.concatenate(rows[kept:], axis=1) >= self._threshold
            parts.append(np.where(reached.any(axis=0), reached.argmax(axis=0) + 1, np.inf))
        self._rows, self._entries = rows, np.concatenate(parts)
        entries = np.full((len(rows), len(rows)), np.inf, np.float32)
        entries[np.tri(len(rows), dtype=bool)] = self._entries
        np.fill_diagonal(entries, 0)
        return filtration_persistence(np.minimum(entries, entries.T))

    def gain(self, rows: Rows) -> float:
        """The total persistence gained since the prompt, per generated token; at least 0."""
        if self._prompt_persistence is None:
            self._prompt_persistence = self.diagram(rows[: self._prompt_length]).total_persistence
        gained = self.diagram(rows).total_persistence - self._prompt_persistence
        self.gains.append(max(gained, 0.0) / (len(rows) - self._prompt_length))
        return self.gains[-1]

    def distance(self, prefix: Rows, candidate: Rows) -> float:
        """The Wasserstein distance, with bars that never die ending one past the last layer."""
        return self.diagram(prefix).wasserstein(self.diagram(candidate), end=len(prefix[0]) + 1)
