"""The final norm and the head of a run's model, read without the rest of its weights."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.training.head import likeliest_tokens
from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.sharding import make_mesh, sharding_for
from jaxgeom_models.tensors import HEAD

_STATES_AT_ONCE = 256


class LensHead:
    """Reads states [... layers d] of the given layers, of which the last is the final one.

    The norm divides a state by one number, which changes no token's rank, so only its weights
    are applied to the inner layers. The final states have been through it.
    """

    def __init__(self, setup: Setup, layers: Sequence[int], rivals: Sequence[int]) -> None:
        tensors, mesh = setup.checkpoint.tensors(), make_mesh()
        config = DecoderConfig.from_dict(setup.checkpoint.config)

        def read(name: str, shape: tuple[int, ...], *axes: str) -> jax.Array:
            return tensors.read(name, shape, sharding_for(mesh, shape, axes), jnp.float32)

        self._weight = read(HEAD, (config.vocab, config.width), "vocab", "embed")
        norm = np.asarray(read("model.norm.weight", (config.width,), "embed"))
        self._scales = np.where(np.array(layers)[:, None] < config.layers, norm, np.float32(1))
        self._rivals = np.asarray(self._weight[np.array(rivals)])

    def leaders(self, states: np.ndarray) -> np.ndarray:
        """The place of the rival with the highest logit."""
        scaled = (states * self._scales).reshape(-1, states.shape[-1])
        return (scaled @ self._rivals.T).argmax(1).reshape(states.shape[:-1])

    def share(self, final_states: np.ndarray, rival: int) -> np.ndarray:
        """That rival's probability, if the next token had to be one of the rivals."""
        logits = final_states.astype(np.float32) @ self._rivals.T
        weights = np.exp(logits - logits.max(1, keepdims=True))
        return weights[:, rival] / weights.sum(1)

    def likeliest(self, states: np.ndarray) -> np.ndarray:
        """The token with the highest logit of all."""
        scaled = (states * self._scales).reshape(-1, states.shape[-1])
        padded = np.pad(scaled, ((0, -len(scaled) % _STATES_AT_ONCE), (0, 0)))
        blocks = padded.reshape(-1, _STATES_AT_ONCE, states.shape[-1])
        tokens = np.concatenate([likeliest_tokens(self._weight, block) for block in blocks])
        return tokens[: len(scaled)].reshape(states.shape[:-1])
