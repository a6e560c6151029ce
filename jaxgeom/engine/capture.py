"""Which inner layers an engine keeps."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxgeom_models.decoder_config import DecoderConfig

_USUAL_STEP = 12  # tokens


class Capture(NamedTuple):
    """Which layers' states are kept, and whether a chain's are pooled: whole, or by its steps."""

    layers: Sequence[int] | str | None
    pooled: bool = False
    step_ends: Callable[[Sequence[int]], Sequence[int] | np.ndarray] | None = None

    def of(self, config: DecoderConfig) -> "Capture":
        """With its layers as sorted numbers that this model has."""
        return self._replace(layers=tuple(sorted(set(config.layer_numbers(self.layers)))))

    def rows(self, max_new_tokens: int) -> int:
        """About how many a chain has."""
        if self.step_ends:
            return 2 + max_new_tokens // _USUAL_STEP
        return 2 if self.pooled else max_new_tokens + 1

    def ends(self, tokens: Sequence[int]) -> np.ndarray:
        """After how many of these tokens each pooled row ends."""
        return np.asarray(self.step_ends(tokens) if self.step_ends else [len(tokens)], int)

    @property
    def numbers(self) -> tuple[int, ...]:
        """Its layers, after `of`."""
        assert isinstance(self.layers, tuple)
        return self.layers

    @property
    def pools(self) -> bool:
        return self.pooled or self.step_ends is not None
