"""Keeping the states of inner layers as a chain is decoded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgeom.engine.memory import RECORDING_SHARE, free_host_bytes
from jaxgeom_models.decoder_config import DecoderConfig


class Capture(NamedTuple):
    """Which layers' states are kept, and whether each chain's are pooled over its tokens."""

    layers: Sequence[int] | str
    pooled: bool = False

    def of(self, config: DecoderConfig) -> "Capture":
        """With its layers as sorted numbers that this model has."""
        return self._replace(layers=tuple(sorted(set(config.layer_numbers(self.layers)))))

    def rows(self, max_new_tokens: int) -> int:
        return 2 if self.pooled else max_new_tokens + 1

    def chains_in_host_memory(self, width: int, max_new_tokens: int) -> int:
        each = 4 * self.rows(max_new_tokens) * len(self.layers) * width
        return max(int(free_host_bytes() * RECORDING_SHARE) // each, 1)


class LayerStates:
    """One chain's [T+1 layers d]; pooled, two rows: those at h_0, and the mean of the others."""

    def __init__(self, pooled: bool) -> None:
        self._pooled, self._count = pooled, 0
        self._rows: list[np.ndarray] = []

    def add(self, states: np.ndarray) -> None:
        if self._pooled and self._count > 1:
            self._rows[1] += (states - self._rows[1]) / self._count
        else:
            self._rows.append(states.copy())
        self._count += 1

    def stacked(self) -> np.ndarray | None:
        return np.stack(self._rows) if self._rows else None
