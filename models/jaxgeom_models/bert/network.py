"""BERT's encoder (Devlin et al. 2019) on packed rows."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import einops
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxgeom_models.bert.packing import Packed
from jaxgeom_models.dense import gelu
from jaxgeom_models.errors import ModelError

_IMPLEMENTED = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
}


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The fields of config.json that matter here; the defaults are BERT-base's.

    Attributes:
      vocab_size, type_vocab_size: the numbers of tokens and of segments.
      hidden_size, intermediate_size: the widths of the states and of each layer's MLP.
      num_hidden_layers, num_attention_heads: the numbers of layers, and of heads in each.
      max_position_embeddings: the context, in tokens.
      layer_norm_eps: added to the variance in each layer norm.
      hidden_dropout_prob, attention_probs_dropout_prob: the rates of dropout in training.

    Example:
      >>> BertConfig.from_dict({"model_type": "bert", "hidden_size": 128}).num_hidden_layers
      12
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> "BertConfig":
        for option, implemented in _IMPLEMENTED.items():
            if config.get(option, implemented) != implemented:
                raise ModelError(
                    f"The text encoder has {option} {config[option]!r} and only {implemented!r} "
                    "is implemented; use a BERT such as google-bert/bert-base-uncased."
                )
        return cls(**{f.name: config[f.name] for f in dataclasses.fields(cls) if f.name in config})


def linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, precision=jax.lax.Precision.HIGHEST, rngs=rngs)


def _through(layer: nnx.Linear, x: Array) -> Array:
    """The operands are rounded to the weights' type. Their sums, and all else, stay in float32."""
    assert layer.bias is not None
    kernel = layer.kernel[...]
    narrow = x.astype(kernel.dtype)
    product = jnp.matmul(narrow, kernel, precision="highest", preferred_element_type=x.dtype)
    return product + layer.bias[...][None]


def dropout(x: Array, rate: float, key: Array | None) -> Array:
    """No key, no dropout."""
    if key is None:
        return x
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)


def split_key(key: Array | None, count: int) -> list[Array | None]:
    return [None] * count if key is None else list(jax.random.split(key, count))


def first_token(positions: Int[Array, "rows width"]) -> Int[Array, "rows width"]:
    """For each token, where its sequence starts in the flattened batch."""
    return jnp.arange(positions.size, dtype=positions.dtype).reshape(positions.shape) - positions


def _layer_norm(config: BertConfig, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(
        config.hidden_size, epsilon=config.layer_norm_eps, use_fast_variance=False, rngs=rngs
    )


class Embeddings(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.word = nnx.Embed(config.vocab_size, config.hidden_size, rngs=rngs)
        self.position = nnx.Embed(config.max_position_embeddings, config.hidden_size, rngs=rngs)
        self.token_type = nnx.Embed(config.type_vocab_size, config.hidden_size, rngs=rngs)
        self.norm = _layer_norm(config, rngs)

    def __call__(self, batch: Packed, key: Array | None) -> Float[Array, "tokens d"]:
        x = self.word(batch.tokens) + self.position(batch.positions) + self.token_type(batch.types)
        x = self.norm(x.reshape(-1, self.config.hidden_size))
        return dropout(x, self.config.hidden_dropout_prob, key)


class Layer(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        width = config.hidden_size
        self.config = config
        self.query_key_value = linear(width, 3 * width, rngs)
        self.attention_out = linear(width, width, rngs)
        self.attention_norm = _layer_norm(config, rngs)
        self.up = linear(width, config.intermediate_size, rngs)
        self.down = linear(config.intermediate_size, width, rngs)
        self.norm = _layer_norm(config, rngs)

    def __call__(
        self, x: Float[Array, "tokens d"], positions: Int[Array, "rows width"], key: Array | None
    ) -> Float[Array, "tokens d"]:
        config, keys = self.config, split_key(key, 3)
        query, attended, value = einops.rearrange(
            _through(self.query_key_value, x),
            "(rows width) (part heads d) -> part rows width heads d",
            rows=len(positions),
            part=3,
            heads=config.num_attention_heads,
        )
        sequence = first_token(positions)
        mixed = nnx.dot_product_attention(
            query,
            attended,
            value,
            mask=sequence[:, None, :, None] == sequence[:, None, None, :],
            dropout_rng=keys[0],
            dropout_rate=config.attention_probs_dropout_prob,
            broadcast_dropout=False,
            deterministic=key is None,
            precision=jax.lax.Precision.HIGHEST,
        )
        update = _through(self.attention_out, mixed.reshape(x.shape))
        x = self.attention_norm(x + dropout(update, config.hidden_dropout_prob, keys[1]))
        update = _through(self.down, gelu(_through(self.up, x)))
        return self.norm(x + dropout(update, config.hidden_dropout_prob, keys[2]))


@jax.jit
def _call(module: Embeddings | Layer, *inputs: Any) -> Array:
    # One compiled layer serves all twelve. The context also reaches Flax's fused attention,
    # which takes no precision argument.
    with jax.default_matmul_precision("highest"):
        return module(*inputs)


class Bert(nnx.Module):
    """The last layer's state of every token of a packed batch, rows laid end to end.

    A token attends to its own sequence only. `key` turns dropout on.

    Args:
      config: its sizes.
      rngs: for its starting weights. `TextEncoder.load(name).bert` is a pretrained one.

    Example:
      bert = Bert(BertConfig(num_hidden_layers=2), nnx.Rngs(0))
    """

    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.embeddings = Embeddings(config, rngs)
        self.layers = nnx.List([Layer(config, rngs) for _ in range(config.num_hidden_layers)])

    def __call__(self, batch: Packed, key: Array | None = None) -> Float[Array, "tokens d"]:
        first_key, *keys = split_key(key, 1 + len(self.layers))
        x = _call(self.embeddings, batch, first_key)
        for layer, layer_key in zip(self.layers, keys, strict=True):
            x = _call(layer, x, batch.positions, layer_key)
        return x
