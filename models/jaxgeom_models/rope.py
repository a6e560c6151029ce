"""Rotary position embedding, always in float32."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.rope_scaling import YarnScaling

Rotation = tuple[Float[Array, "half tokens"], Float[Array, "half tokens"]]


def frequencies(config: DecoderConfig) -> np.ndarray:
    # Rounded at the same points as in training, since position multiplies any difference.
    exponents = np.arange(0, config.head_dim, 2, dtype=np.float32) / config.head_dim
    plain = 1 / (config.rope_theta ** exponents.astype(np.float64)).astype(np.float32)
    scaling = config.rope_scaling
    if scaling is None:
        return plain
    kept = scaling.kept(plain, config.rope_theta)
    return (plain * (kept + (1 - kept) / scaling.factor)).astype(np.float32)


def rotation(config: DecoderConfig, positions: Int[Array, " tokens"]) -> Rotation:
    angles = jnp.outer(frequencies(config), positions.astype(jnp.float32))
    scaling = config.rope_scaling
    length = scaling.attention_factor if isinstance(scaling, YarnScaling) else 1
    return length * jnp.cos(angles), length * jnp.sin(angles)


def rotate(x: Float[Array, "heads dim tokens"], by: Rotation) -> Float[Array, "heads dim tokens"]:
    """Turn each pair (i, i + dim/2), the pairing of Hugging Face checkpoints."""
    cos, sin = by[0][None], by[1][None]
    first, second = jnp.split(x, 2, axis=1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=1)
