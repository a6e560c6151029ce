"""Which inner layers an engine keeps."""

from collections.abc import Sequence
from typing import NamedTuple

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
