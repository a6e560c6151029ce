"""What the checks and their references both start from.

`RandomState` is used because NumPy promises never to change its stream. Every value is exact in
the narrowest type that it is run in, so an error is the arithmetic's and not the input's.
"""

import zlib
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxgeom.recipe import Recipe
from jaxgeom_models.decoder_config import DecoderConfig

# Eight devices divide its heads, which are wide enough for fused kernels. The longest prompt spans
# pages and prefill chunks.
DECODER = DecoderConfig(
    width=128, layers=2, heads=16, kv_heads=8, head_dim=64, mlp_width=256, vocab=256, context=2048
)
PROMPT_LENGTHS = (5, 70, 600)
NEW_TOKENS = 10

NETWORK_WIDTHS = (24, 32, 8)
# One batch holds all the rows, so that an epoch is one step.
RECIPE = Recipe(learning_rate=1e-2, batch_size=64, epochs=3, weight_decay=0.1)


class KernelInputs(NamedTuple):
    starts: np.ndarray  # [n d], enough points for the kernels to go through matrix products
    ends: np.ndarray  # [n d]
    labels: np.ndarray  # [n]
    path: np.ndarray  # [t d]
    goal: np.ndarray  # [d]


def _normal(name: str, *shape: int) -> np.ndarray:
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)


def kernel_inputs() -> KernelInputs:
    """Three clusters and a noisy walk, both far from the origin as hidden states are."""
    n, t, d = 384, 40, 96
    labels, spread = np.arange(n, dtype=np.int32) % 3, 0.96 ** np.arange(d)
    starts = 30 + 3 * _normal("centres", 3, d)[labels] * spread + _normal("starts", n, d) * spread
    ends = starts + 0.5 * _normal("drift", d) + _normal("moves", n, d)
    path = 3 + _normal("walk", t, d).cumsum(axis=0) + _normal("noise", t, d)
    starts, ends, path, goal = (x.astype(np.float32) for x in (starts, ends, path, path.mean(0)))
    return KernelInputs(starts, ends, labels, path, goal)


@cache
def many_points() -> np.ndarray:
    """Enough for neighbours to be shortlisted a block at a time, and wide enough for long sums."""
    return (30 + _normal("many", 1100, 2048) * 0.998 ** np.arange(2048)).astype(np.float32)


def weight(name: str, shape: Sequence[int]) -> np.ndarray:
    """A random tensor that depends on its name alone, as float32 that bfloat16 holds exactly."""
    values = _normal(name, *shape)
    values = values / np.sqrt(shape[1]) if len(shape) == 2 else 1 + values / 5
    # By way of float32, since versions of ml_dtypes round float64 differently.
    return values.astype(np.float32).astype(jnp.bfloat16).astype(np.float32)


def prompts() -> list[list[int]]:
    draw = np.random.RandomState(0).randint
    return [draw(0, DECODER.vocab, length).tolist() for length in PROMPT_LENGTHS]


def network_weights() -> list[np.ndarray]:
    """The hidden layer's weight and bias, then the last layer's."""
    inputs, hidden, outputs = NETWORK_WIDTHS
    shapes = (inputs, hidden), (hidden,), (hidden, outputs), (outputs,)
    return [weight(f"network {index}", shape) for index, shape in enumerate(shapes)]


def training_rows() -> tuple[np.ndarray, np.ndarray]:
    features = _normal("features", RECIPE.batch_size, NETWORK_WIDTHS[0])
    targets = _normal("targets", RECIPE.batch_size, NETWORK_WIDTHS[-1])
    return features.astype(np.float32), targets.astype(np.float32)
