"""Filling the BERT modules from a checkpoint in the Hugging Face layout."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
from flax import nnx

from jaxgeom_models.bert.network import Bert, BertConfig
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.errors import ModelError

# A task's head lies outside, and is left out.
_INSIDE = re.compile(r"(bert\.)?(embeddings|encoder|pooler)\.")
_READ = re.compile(
    r".*\.((word|position|token_type)_embeddings\.weight"
    r"|(query|key|value|dense|LayerNorm)\.(weight|bias))"
)


class Weights:
    """A BERT checkpoint's tensors, saved with or without a task head."""

    def __init__(self, checkpoint: Checkpoint, dtype: str = "float32") -> None:
        layers = BertConfig.from_dict(checkpoint.config).num_hidden_layers
        if checkpoint.config.get("quantization_config"):
            raise ModelError(
                f"{checkpoint.name} has a quantization_config, which is not implemented; use the "
                "model's unquantised weights."
            )
        self._tensors, self._dtype = checkpoint.tensors(), dtype
        self._tensors.require_understood(
            r"(?:bert\.)?encoder\.layer",
            layers,
            lambda n: _READ.fullmatch(n) or not _INSIDE.match(n),
        )
        bare = "embeddings.word_embeddings.weight" in self._tensors
        self._prefix = "" if bare else "bert."

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._tensors

    def fill_linear(self, linear: nnx.Linear, *names: str) -> None:
        """Several names are joined along the outputs."""
        assert linear.bias is not None
        inputs, outputs = linear.in_features, linear.out_features // len(names)
        kernels = [self._read(f"{name}.weight", (inputs, outputs), True) for name in names]
        biases = [self._read(f"{name}.bias", (outputs,)) for name in names]
        linear.kernel.set_value(jnp.concatenate(kernels, axis=1, dtype=self._dtype))
        linear.bias.set_value(jnp.concatenate(biases))

    def fill_norm(self, norm: nnx.LayerNorm, name: str) -> None:
        assert norm.scale is not None and norm.bias is not None
        norm.scale.set_value(self._read(f"{name}.weight", norm.scale.shape))
        norm.bias.set_value(self._read(f"{name}.bias", norm.bias.shape))

    def fill_table(self, table: nnx.Embed, name: str) -> None:
        table.embedding.set_value(self._read(f"{name}.weight", table.embedding.shape))

    def _read(self, name: str, shape: tuple[int, ...], transpose: bool = False) -> jax.Array:
        return self._tensors.read(self._prefix + name, shape, one_device(), jnp.float32, transpose)


def one_device() -> jax.sharding.Sharding:
    return jax.sharding.SingleDeviceSharding(jax.local_devices()[0])


def load_bert(checkpoint: Checkpoint, dtype: str = "float32") -> Bert:
    """The pretrained encoder, with its layers' matrices in `dtype`."""
    config = BertConfig.from_dict(checkpoint.config)
    weights = Weights(checkpoint, dtype)
    # Copying a layer is much quicker than tracing its initialisers again.
    bert = nnx.eval_shape(lambda: Bert(replace(config, num_hidden_layers=1), nnx.Rngs(0)))
    (first,) = bert.layers
    bert.config = bert.embeddings.config = first.config = config
    bert.layers = nnx.List([nnx.clone(first) for _ in range(config.num_hidden_layers)])
    for kind in ("word", "position", "token_type"):
        weights.fill_table(getattr(bert.embeddings, kind), f"embeddings.{kind}_embeddings")
    weights.fill_norm(bert.embeddings.norm, "embeddings.LayerNorm")
    for number, layer in enumerate(bert.layers):
        at = f"encoder.layer.{number}"
        projections = (f"{at}.attention.self.{part}" for part in ("query", "key", "value"))
        weights.fill_linear(layer.query_key_value, *projections)
        weights.fill_linear(layer.attention_out, f"{at}.attention.output.dense")
        weights.fill_norm(layer.attention_norm, f"{at}.attention.output.LayerNorm")
        weights.fill_linear(layer.up, f"{at}.intermediate.dense")
        weights.fill_linear(layer.down, f"{at}.output.dense")
        weights.fill_norm(layer.norm, f"{at}.output.LayerNorm")
    return bert
