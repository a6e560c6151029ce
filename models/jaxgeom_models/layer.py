"""The parts of the Llama decoder and its close relatives.

Weights keep the checkpoint's [out, in] layout and activations are [features, tokens]: nothing is
transposed on loading, and it is the fastest arrangement for XLA's CPU products. The residual
stream, norms, RoPE and softmax are always float32.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.quantized import Quantized
from jaxgeom_models.rope import Rotation, rotate
from jaxgeom_models.taps import Hidden

# (queries, keys, values), each [heads dim tokens] -> (mixed values, whatever the caller keeps)
Attend = Callable[[Array, Array, Array], tuple[Array, Any]]
MakeParam = Callable[..., nnx.Param]


def project(weight: nnx.Param, x: Array, dtype: jnp.dtype, narrow: bool = False) -> Array:
    """The decoder's one product, of operands rounded to `dtype`.

    On an accelerator `narrow` rounds the result too, which halves what a wide one writes.
    """
    on_cpu = jax.default_backend() == "cpu"
    if on_cpu and dtype == jnp.bfloat16 and x.shape[1] == 1:
        # For one column, XLA would first widen the whole matrix.
        return project(weight, jnp.pad(x, ((0, 0), (0, 1))), dtype)[:, :1]
    written = dtype if narrow and not on_cpu else jnp.float32
    matrix, x = weight.get_value(), x.astype(dtype)
    if isinstance(matrix, Quantized):
        return matrix.times(x, written)
    result = jnp.matmul(
        matrix.astype(dtype), x, precision="highest", preferred_element_type=written
    )
    return result.astype(jnp.float32)


def rms_norm(scale: nnx.Param, x: Array, eps: float) -> Array:
    """Normalise the feature axis, which is the last but one."""
    unit = x * jax.lax.rsqrt(jnp.mean(x * x, axis=-2, keepdims=True) + eps)
    return unit * jnp.broadcast_to(scale[...].astype(jnp.float32)[:, None], x.shape)


class Layer(nnx.Module):
    def __init__(self, config: DecoderConfig, param: MakeParam, activations: jnp.dtype) -> None:
        self.config, self.activations = config, activations
        width, mlp = (config.width, "embed"), (config.mlp_width, "mlp")
        queries = (config.heads * config.head_dim, "heads")
        keys = (config.kv_heads * config.head_dim, "heads")
        self.attention_norm = param("input_layernorm.weight", width)
        self.query = param("self_attn.q_proj.weight", queries, width)
        self.key = param("self_attn.k_proj.weight", keys, width)
        self.value = param("self_attn.v_proj.weight", keys, width)
        self.output = param("self_attn.o_proj.weight", width, queries)
        self.mlp_norm = param("post_attention_layernorm.weight", width)
        self.gate = param("mlp.gate_proj.weight", mlp, width)
        self.up = param("mlp.up_proj.weight", mlp, width)
        self.down = param("mlp.down_proj.weight", width, mlp)
        if config.qkv_bias:
            self.query_bias = param("self_attn.q_proj.bias", queries)
            self.key_bias = param("self_attn.k_proj.bias", keys)
            self.value_bias = param("self_attn.v_proj.bias", keys)
        if config.qk_norm:
            self.query_norm = param("self_attn.q_norm.weight", (config.head_dim, None))
            self.key_norm = param("self_attn.k_norm.weight", (config.head_dim, None))

    def __call__(self, x: Hidden, rotation: Rotation, attend: Attend) -> tuple[Hidden, Any]:
        config, dtype, tokens = self.config, self.activations, x.shape[1]
        normed = rms_norm(self.attention_norm, x, config.norm_eps)
        qkv = [project(weight, normed, dtype) for weight in (self.query, self.key, self.value)]
        if config.qkv_bias:
            biases = (self.query_bias, self.key_bias, self.value_bias)
            qkv = [y + bias[...][:, None] for y, bias in zip(qkv, biases, strict=True)]
        q, k, v = (y.reshape(-1, config.head_dim, tokens) for y in qkv)
        if config.qk_norm:
            q = rms_norm(self.query_norm, q, config.norm_eps)
            k = rms_norm(self.key_norm, k, config.norm_eps)
        q, k = rotate(q, rotation) * config.head_dim**-0.5, rotate(k, rotation)
        mixed, kept = attend(q.astype(dtype), k.astype(dtype), v.astype(dtype))
        x = x + project(self.output, mixed.reshape(-1, tokens), dtype)

        normed = rms_norm(self.mlp_norm, x, config.norm_eps)
        gate, up = (project(weight, normed, dtype, narrow=True) for weight in (self.gate, self.up))
        return x + project(self.down, jax.nn.silu(gate) * up, dtype), kept


class EmbeddingAndHead(nnx.Module):
    """What lies outside the layers. The embedding and the head may be one matrix."""

    def __init__(self, config: DecoderConfig, param: MakeParam, activations: jnp.dtype) -> None:
        self.config, self.activations = config, activations
        width, vocab = (config.width, "embed"), (config.vocab, "vocab")
        self.embedding = param("model.embed_tokens.weight", vocab, width)
        self.norm = param("model.norm.weight", width)
        if not config.tied_head:
            self.untied_head = param("lm_head.weight", vocab, width)

    @property
    def head(self) -> nnx.Param:
        return self.embedding if self.config.tied_head else self.untied_head

    def embed(self, tokens: Int[Array, " tokens"]) -> Hidden:
        return self.embedding[...][tokens].astype(jnp.float32).T

    def final_norm(self, x: Hidden) -> Hidden:
        return rms_norm(self.norm, x, self.config.norm_eps)

    def logits(self, states: Hidden) -> Float[Array, "vocab tokens"]:
        return project(self.head, states, self.activations)
