"""The ways in which RoPE's wavelengths are stretched to a longer context.

Each field has its name in config.json. `kept` gives each frequency's share that stays as it was;
the rest is divided by `factor`.
"""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class LinearScaling:
    """Every wavelength is stretched."""

    factor: float

    def kept(self, frequencies: np.ndarray, theta: float) -> np.ndarray:
        return np.zeros(len(frequencies))


@dataclass(frozen=True)
class Llama3Scaling:
    """The wavelengths that turn only a few times in the original context are stretched."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: int

    def kept(self, frequencies: np.ndarray, theta: float) -> np.ndarray:
        turns = self.original_max_position_embeddings * frequencies / (2 * np.pi)
        return np.interp(turns, (self.low_freq_factor, self.high_freq_factor), (0, 1))


@dataclass(frozen=True)
class YarnScaling:
    """Likewise, on a ramp over the frequencies' numbers; and queries and keys are lengthened."""

    factor: float
    beta_slow: float  # the turns in the original context at which the ramp starts and ends
    beta_fast: float
    original_max_position_embeddings: int
    attention_factor: float
    truncate: bool  # whether the ramp's ends are rounded outwards

    def kept(self, frequencies: np.ndarray, theta: float) -> np.ndarray:
        count, radians = len(frequencies), self.original_max_position_embeddings / (2 * math.pi)
        first, last = (
            count * math.log(radians / turns, theta) for turns in (self.beta_fast, self.beta_slow)
        )
        if self.truncate:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, 2 * count - 1)
        return 1 - np.clip((np.arange(count) - first) / (last - first or 1e-3), 0, 1)


RopeScaling = LinearScaling | Llama3Scaling | YarnScaling
SCALINGS: dict[str, type[RopeScaling]] = {
    "linear": LinearScaling,
    "llama3": Llama3Scaling,
    "yarn": YarnScaling,
}


def yarn_attention_factor(factor: float, mscale: float, mscale_all_dim: float) -> float:
    """What a config implies if it states none. Its two weights count only together."""
    above, below = (mscale, mscale_all_dim) if mscale and mscale_all_dim else (1, 0)
    growth = 0.1 * math.log(max(factor, 1))
    return (1 + above * growth) / (1 + below * growth)
