"""A decoder's weights on a mesh, and its forward pass."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int

from jaxgeom_models.attention.causal import causal_attention
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.edits import FIRST_GENERATED, Edit, check_edit, is_known
from jaxgeom_models.errors import ModelError
from jaxgeom_models.layer import EmbeddingAndHead, Layer, MakeParam
from jaxgeom_models.on_demand import Unread, described, fetched, unread
from jaxgeom_models.precision import FP8, precision_name, quantized_dtypes
from jaxgeom_models.rope import rotation
from jaxgeom_models.sharding import by_token, make_mesh, sharding_for
from jaxgeom_models.taps import Edits, Hidden, Taps

_DTYPES = ("float32", "bfloat16")


class WeightSource(Protocol):
    def __call__(
        self, name: str, shape: Sequence[int], sharding: NamedSharding, dtype: DTypeLike, /
    ) -> Any:
        """The tensor of that name, or its ShapeDtypeStruct. In eight bits it is a `Quantized`."""


class Forward(NamedTuple):
    """What a `Decoder` gives. The states are after the final norm; state t predicts token t+1."""

    states: Float[Array, "batch t d"]
    logits: Float[Array, "batch t vocab"]
    layers: Float[Array, "batch t layers d"]


def default_dtype() -> str:
    """bfloat16 on accelerators, and float32 on a CPU."""
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


class Decoder(nnx.Module):
    """A Llama, Mistral or Qwen decoder. Call it on tokens, or give it to `jaxgeom.Engine`.

    It is a pytree: pass it to a jitted function as an argument, since weights that are closed over
    are copied into the program. `Decoder.load` makes one from a checkpoint.

    Args:
      config: its shape.
      source: gives each tensor, by its name in a Hugging Face checkpoint.
      mesh, dtype, activation_dtype, cache_dtype, quantize: as for `load`.

    Example:
      model = Decoder.load("HuggingFaceTB/SmolLM2-135M-Instruct")
      out = model([[504, 3575, 282]], layers=[7])
      lens = model.head(model.final_norm(out.layers))
    """

    def __init__(
        self,
        config: DecoderConfig,
        source: WeightSource,
        mesh: Mesh,
        dtype: DTypeLike,
        activation_dtype: DTypeLike | None = None,
        cache_dtype: DTypeLike | None = None,
        quantize: str | None = None,
    ) -> None:
        matrices, cache = quantized_dtypes(quantize)
        self.config, self.mesh, self.dtype = config, mesh, _float_dtype(dtype)
        self.activation_dtype = _float_dtype(activation_dtype or self.dtype)
        self.cache_dtype = _float_dtype(cache_dtype or cache or self.activation_dtype, FP8)
        self.quantize = quantize

        def params_under(prefix: str, matrices: str | None = None) -> MakeParam:
            def param(name: str, *axes: tuple[int, str | None]) -> nnx.Param:
                shape, names = zip(*axes, strict=True)
                sharding = sharding_for(mesh, shape, names)
                dtype = matrices if matrices and len(shape) == 2 else self.dtype
                return nnx.Param(source(prefix + name, shape, sharding, dtype))

            return param

        self.embedding_and_head = EmbeddingAndHead(config, params_under(""), self.activation_dtype)
        self.layers = nnx.List(
            Layer(config, params_under(f"model.layers.{index}.", matrices), self.activation_dtype)
            for index in range(config.layers)
        )

    @classmethod
    def load(
        cls,
        model: str | Path | Checkpoint,
        *,
        mesh: Mesh | None = None,
        dtype: DTypeLike | None = None,
        activation_dtype: DTypeLike | None = None,
        cache_dtype: DTypeLike | None = None,
        quantize: str | None = None,
        on_demand: bool = False,
    ) -> Self:
        """Load a model straight into its shards.

        Args:
          model: a hub id, a folder or a `Checkpoint`.
          mesh: from `make_mesh`; by default the model is split over all of this host's devices.
          dtype: of the weights, float32 or bfloat16; by default float32 only on a CPU.
          activation_dtype: what products round their operands to; by default `dtype`.
          cache_dtype: of the engine's keys and values; by default `activation_dtype`.
          quantize: "int8" or "fp8" converts the layers' matrices to eight bits as they are read,
            and "int8+cache" or "fp8+cache" also keeps the cache in fp8. Both move the states.
          on_demand: leave the weights in their files. `Engine.replay` then reads each layer as it
            comes to it, so the model may be larger than the device.

        Returns:
          The decoder.
        """
        checkpoint = model if isinstance(model, Checkpoint) else Checkpoint.open(model)
        dtypes = _float_dtype(dtype or default_dtype()), activation_dtype, cache_dtype
        # These two refuse before any weight is downloaded.
        DecoderConfig.from_dict(checkpoint.config)
        quantized_dtypes(quantize)
        tensors = checkpoint.tensors()  # which may correct the config, as by untying the head
        config = DecoderConfig.from_dict(checkpoint.config)
        decoder = cls(config, partial(unread, tensors), mesh or make_mesh(), *dtypes, quantize)
        return decoder if on_demand else fetched(decoder)

    @property
    def on_demand(self) -> bool:
        """Whether the weights are still in their files."""
        return any(isinstance(leaf, Unread) for leaf in jax.tree.leaves(self.layers[0]))

    @classmethod
    def abstract(
        cls, config: DecoderConfig, mesh: Mesh, dtype: DTypeLike, quantize: str | None = None
    ) -> Self:
        """Shapes and shardings without weights, for sizing and compiling."""
        return cls(config, lambda _, *about: described(*about), mesh, dtype, quantize=quantize)

    @property
    def precision(self) -> str:
        """Its dtype and any quantisation, in words."""
        return precision_name(str(self.dtype), self.quantize)

    @property
    def fp8_products(self) -> bool:
        """Whether its devices round each token's vector to fp8 too, as cards from Ada on do."""
        matrix = self.layers[0].up.get_value()
        return getattr(matrix, "fp8_products", False) and self.activation_dtype == jnp.bfloat16

    @property
    def cache_heads(self) -> int:
        """The cache's key-value heads. Each is repeated if the mesh can then split them evenly."""
        config, devices = self.config, self.mesh.shape["model"]
        repeated = math.lcm(config.kv_heads, devices)
        return repeated if config.heads % repeated == 0 else config.kv_heads

    def __call__(
        self, tokens: ArrayLike, *, layers: Sequence[int] | str = (), edits: Sequence[Edit] = ()
    ) -> Forward:
        """Read whole sequences, with no cache. It works under `jit`, `grad` and `vmap`.

        Args:
          tokens: ids [batch t], padded on the right. What is computed at padding means nothing.
          layers: which layers' states to return, in this order, or "all". Layer k is the input of
            block k, and the last is after the final norm, as in transformers' `hidden_states`.
          edits: from `jaxgeom.edits`. A returned layer shows its own edits.

        Returns:
          float32 `states`, `logits` and `layers`, as in `model(tokens, layers=[7]).layers`.
        """
        ids, numbers = self._checked(tokens), self.config.layer_numbers(layers)
        length, outer = ids.shape[1], self.embedding_and_head
        positions = jnp.arange(ids.size) % length
        taps = Taps(self._tabulate(edits or (), positions, length), inputs=bool(numbers))
        x, kept = outer.embed(jnp.clip(ids.ravel(), 0, self.config.vocab - 1)), list[Any]()
        for number, layer in enumerate(self.layers):
            x, given = _run_layer(layer, x, taps, number, positions, length, self.mesh)
            kept.append(given if number in numbers else None)
        states = taps.at(self.config.layers, outer.final_norm(x))[0]
        inner = [[*kept, states][number].T for number in numbers]
        stacked = jnp.stack(inner, 1) if inner else jnp.zeros((ids.size, 0, self.config.width))
        rows, stacked = (part.reshape(*ids.shape, *part.shape[1:]) for part in (states.T, stacked))
        return Forward(rows, self.head(rows), stacked)

    def final_norm(self, states: Float[ArrayLike, "... d"]) -> Float[Array, "... d"]:
        """The norm that follows the last block.

        Args:
          states: of any inner layer.

        Returns:
          The normed states, which `head` can read.
        """
        return self._by_column(self.embedding_and_head.final_norm, states)

    def head(self, states: Float[ArrayLike, "... d"]) -> Float[Array, "... vocab"]:
        """The output layer. A logit lens is `model.head(model.final_norm(out.layers))`.

        Args:
          states: normed states.

        Returns:
          Their logits.
        """
        return self._by_column(self.embedding_and_head.logits, states)

    def __repr__(self) -> str:
        config, mesh = self.config, "{data}x{model}".format(**self.mesh.shape)
        size = f"{config.layers} layers of width {config.width}"
        return f"Decoder({size}, {self.precision}, mesh {mesh})"

    def _by_column(self, function: Any, states: ArrayLike) -> Array:
        rows = jnp.asarray(states, jnp.float32)
        if rows.shape[-1:] != (self.config.width,):
            raise ModelError(f"Give states [... {self.config.width}], not {list(rows.shape)}.")
        columns = _transposed(rows.reshape(-1, rows.shape[-1]), (rows.shape[-1], -1))
        return _transposed(function(columns), (*rows.shape[:-1], -1))

    def _checked(self, tokens: Any) -> Int[Array, "batch t"]:
        wanted = "Give tokens as integer ids [batch t], with shorter rows padded on the right"
        try:
            ids = (np if is_known(tokens) else jnp).asarray(tokens)
        except ValueError as error:
            raise ModelError(f"{wanted}; these rows differ in length.") from error
        if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "iu":
            raise ModelError(f"{wanted}; these are {ids.dtype} {list(ids.shape)}.")
        if ids.shape[1] > self.config.context:
            raise ModelError(f"The model reads {self.config.context:,} tokens at most; give fewer.")
        if is_known(ids) and ids.max() >= self.config.vocab:
            raise ModelError(f"The model has no token {ids.max()}; use the model's own tokenizer.")
        return jnp.asarray(ids, jnp.int32)

    def _tabulate(self, edits: Sequence[Edit], positions: Array, length: int) -> Edits | None:
        for edit in edits:
            check_edit(edit, self.config, length)
            if is_known(edit.start) and edit.start == FIRST_GENERATED:
                raise ModelError("Only a Request has generated positions; give this edit a range.")
        if not edits:
            return None
        table = jax.tree.map(lambda *parts: jnp.asarray(parts)[:, None], *edits)
        return Edits(table, jnp.zeros_like(positions), positions)


@partial(jax.jit, static_argnames=("length", "mesh"))  # so that the layers share one program
def _run_layer(
    layer: Layer, x: Hidden, taps: Taps, number: int, positions: Array, length: int, mesh: Mesh
) -> tuple[Hidden, Hidden | None]:
    attend = partial(causal_attention, length=length, window=layer.config.window)
    x, given = taps.at(number, by_token(x, mesh))
    return layer(x, rotation(layer.config, positions), attend)[0], given


@partial(jax.jit, static_argnames="shape")  # Outside `jit`, each step would copy all the logits.
def _transposed(matrix: Array, shape: tuple[int, ...]) -> Array:
    """Kept apart from the product beside it, which a CPU could then not run in bfloat16."""
    apart = jax.lax.optimization_barrier
    return apart(apart(matrix).T).reshape(shape)


def _float_dtype(dtype: Any, *others: str) -> np.dtype:
    name = getattr(dtype, "__name__", None) or str(dtype)
    if name not in (known := (*_DTYPES, *others)):
        raise ModelError(f"The dtype {name} is not implemented; choose {' or '.join(known)}.")
    return jnp.dtype(name)
