"""The Llama decoder and its close relatives.

Weights keep the checkpoint's [out, in] layout and activations are [features, tokens]: nothing is
transposed on loading, and it is the fastest arrangement for XLA's CPU products. Products run in
the weights' dtype; the residual stream, norms, RoPE and softmax are float32.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.rope import Rotation, rotate
from jaxgeom_models.sharding import make_mesh, sharding_for

Hidden = Float[Array, "width tokens"]
# (tensor name, shape, sharding, dtype) -> the array, or its ShapeDtypeStruct
WeightSource = Callable[[str, Sequence[int], jax.sharding.Sharding, DTypeLike], Any]
# (queries, keys, values), each [heads dim tokens] -> (mixed values, whatever the caller keeps)
Attend = Callable[[Array, Array, Array], tuple[Array, Any]]
_MakeParam = Callable[..., nnx.Param]


def default_dtype() -> str:
    """bfloat16 on accelerators; float32 on a CPU, where it is also the faster of the two."""
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def _project(weight: nnx.Param, x: Array, narrow: bool = False) -> Array:
    """`narrow` rounds the result to the weights' dtype, which halves what a wide one writes."""
    matrix = weight[...]
    written = matrix.dtype if narrow else jnp.float32
    return jnp.matmul(
        matrix, x.astype(matrix.dtype), precision="highest", preferred_element_type=written
    ).astype(jnp.float32)


def _rms_norm(scale: nnx.Param, x: Array, eps: float) -> Array:
    """Normalise the feature axis, which is the last but one."""
    unit = x * jax.lax.rsqrt(jnp.mean(x * x, axis=-2, keepdims=True) + eps)
    return unit * jnp.broadcast_to(scale[...].astype(jnp.float32)[:, None], x.shape)


class Layer(nnx.Module):
    def __init__(self, config: DecoderConfig, param: _MakeParam) -> None:
        self.config = config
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
        config, tokens = self.config, x.shape[1]
        normed = _rms_norm(self.attention_norm, x, config.norm_eps)
        projected = [_project(weight, normed) for weight in (self.query, self.key, self.value)]
        if config.qkv_bias:
            biases = (self.query_bias, self.key_bias, self.value_bias)
            projected = [y + bias[...][:, None] for y, bias in zip(projected, biases, strict=True)]
        q, k, v = (y.reshape(-1, config.head_dim, tokens) for y in projected)
        if config.qk_norm:
            q = _rms_norm(self.query_norm, q, config.norm_eps)
            k = _rms_norm(self.key_norm, k, config.norm_eps)
        mixed, kept = attend(rotate(q, rotation) * config.head_dim**-0.5, rotate(k, rotation), v)
        x = x + _project(self.output, mixed.reshape(-1, tokens))

        normed = _rms_norm(self.mlp_norm, x, config.norm_eps)
        gate, up = (_project(weight, normed, narrow=True) for weight in (self.gate, self.up))
        return x + _project(self.down, jax.nn.silu(gate) * up), kept


class Ends(nnx.Module):
    """What lies outside the layers: the embedding, the final norm and the head."""

    def __init__(self, config: DecoderConfig, param: _MakeParam) -> None:
        self.config = config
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

    def states(self, x: Hidden) -> Hidden:
        """The trajectory's states: the last layer's output after the final norm."""
        return _rms_norm(self.norm, x, self.config.norm_eps)

    def logits(self, states: Hidden) -> Float[Array, "vocab tokens"]:
        return _project(self.head, states)


class Decoder(nnx.Module):
    """A decoder's weights on a mesh. `jaxgeom.Engine` runs it."""

    def __init__(
        self, config: DecoderConfig, source: WeightSource, mesh: Mesh, dtype: DTypeLike
    ) -> None:
        self.config, self.mesh, self.dtype = config, mesh, jnp.dtype(dtype)

        def params_under(prefix: str) -> _MakeParam:
            def param(name: str, *axes: tuple[int, str | None]) -> nnx.Param:
                shape, names = zip(*axes, strict=True)
                sharding = sharding_for(mesh, shape, names)
                return nnx.Param(source(prefix + name, shape, sharding, self.dtype))

            return param

        self.ends = Ends(config, params_under(""))
        self.layers = nnx.List(
            [Layer(config, params_under(f"model.layers.{i}.")) for i in range(config.layers)]
        )

    @classmethod
    def load(
        cls,
        model: str | Path | Checkpoint,
        *,
        mesh: Mesh | None = None,
        dtype: DTypeLike | None = None,
    ) -> Self:
        """Load a hub id or a folder straight into its shards; by default over all devices."""
        checkpoint = model if isinstance(model, Checkpoint) else Checkpoint.open(model)
        DecoderConfig.from_dict(checkpoint.config)  # refuses before any weight is downloaded
        tensors = checkpoint.tensors()  # which may correct the config, as by untying the head
        config = DecoderConfig.from_dict(checkpoint.config)
        return cls(config, tensors.read, mesh or make_mesh(), dtype or default_dtype())

    @classmethod
    def abstract(cls, config: DecoderConfig, mesh: Mesh, dtype: DTypeLike) -> Self:
        """Shapes and shardings without weights, for sizing and compiling."""

        def describe(_: str, shape: Sequence[int], sharding: Any, dtype: DTypeLike) -> Any:
            return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

        return cls(config, describe, mesh, dtype)
