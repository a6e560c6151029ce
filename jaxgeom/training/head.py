"""The model's own unembedding, read without the rest of its weights."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxgeom.store.manifest import same_model
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.errors import ModelError
from jaxgeom_models.sharding import sharding_for
from jaxgeom_models.tensors import HEAD

Head = Callable[[np.ndarray], np.ndarray]
"""States [n d] to their most likely tokens [n]."""


def load_head(identity: Mapping[str, Any], mesh: Mesh) -> Head:
    """Raises ModelError rather than download a whole model for this one matrix."""
    model = identity["model"]
    checkpoint = Checkpoint.open(model, identity["revision"])
    if not checkpoint.has_weights():
        raise ModelError(f"The weights of {model} are not on this machine.")
    if not same_model(identity, checkpoint.identity):
        raise ModelError(f"{model} has changed since the run was collected.")
    config = DecoderConfig.from_dict(checkpoint.config)
    shape = config.vocab, config.width
    sharding = sharding_for(mesh, shape, ("vocab", "embed"))
    weight = checkpoint.tensors().read(HEAD, shape, sharding, jnp.float32)
    return lambda states: np.asarray(likeliest_tokens(weight, states))


@jax.jit
def likeliest_tokens(
    weight: Float[Array, "vocab d"], states: Float[Array, "n d"]
) -> Int[Array, " n"]:
    return jnp.argmax(jnp.matmul(weight, states.T, precision="highest"), axis=0)
