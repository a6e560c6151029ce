"""The compiled parts of a step: embed, a group of layers, and read out.

Layers are compiled a group at a time, and all groups share the program. An unrolled stack would
take long to compile for each shape, and a scan would copy each layer's weights as it goes.
"""

from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import repeat
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from jaxgeom.engine.layout import SAMPLED
from jaxgeom.engine.requests import Step
from jaxgeom.engine.sampling import Sampling, choose, likeliest, score, stream_keys
from jaxgeom_models.attention.backend import Backend, LayerCache
from jaxgeom_models.attention.paged import CACHE_AXES, Layout, Rows, paged_attention, per_replica
from jaxgeom_models.rope import Rotation, rotation
from jaxgeom_models.sharding import by_token, sharding_for
from jaxgeom_models.taps import Hidden, Taps

# On a GPU, XLA would time many kernels of its own for each product, only to keep cuBLAS's, and
# would join the query, key and value weights anew at every step.
_OPTIONS = {
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_dot_merger_threshold_mb": 0,
    "xla_cpu_prefer_vector_width": 512,
}
compiled = partial(jax.jit, compiler_options=_OPTIONS)


class Output(NamedTuple):
    states: Float[Array, "rows width"]
    tokens: Int[Array, " rows"]
    logprobs: Float[Array, " rows"]  # not finite if the state or the logits are not
    entropies: Float[Array, " rows"]
    top_tokens: Int[Array, "rows top"] | None = None  # the likeliest, for a beam search
    top_logprobs: Float[Array, "rows top"] | None = None
    layers: Float[Array, "rows layers width"] | None = None

    def steps(self) -> list[Step]:
        """The rows of an output that has been fetched to the host."""
        tops: Iterable[Any] = repeat(())
        if self.top_tokens is not None and self.top_logprobs is not None:
            tops = map(list, map(zip, self.top_tokens.tolist(), self.top_logprobs.tolist()))
        layers = repeat(None) if self.layers is None else np.asarray(self.layers)
        numbers = (part.tolist() for part in (self.tokens, self.logprobs, self.entropies))
        return list(map(Step, np.asarray(self.states), *numbers, tops, layers))


class Weights(NamedTuple):
    """A module, flattened once: doing so at every call would take longer than a small step does."""

    arrays: list[Array]
    structure: Any

    def module(self) -> Any:
        return self.structure.unflatten(self.arrays)


jax.tree_util.register_pytree_node(
    Weights, lambda weights: (weights.arrays, weights.structure), lambda s, a: Weights(list(a), s)
)


def _whole(arrays: Any, mesh: Mesh) -> Any:
    return jax.lax.with_sharding_constraint(arrays, NamedSharding(mesh, PartitionSpec()))


@partial(compiled, static_argnames="mesh")
def embed(
    weights: Weights, tokens: Array, sampled: Array, layout: Layout, mesh: Mesh
) -> tuple[Hidden, Rotation]:
    outer = weights.module()
    x = outer.embed(jnp.where(tokens == SAMPLED, sampled, tokens))
    cos, sin = rotation(outer.config, layout.positions)
    return by_token(x, mesh), (by_token(cos, mesh), by_token(sin, mesh))


@lru_cache
def layers_program(quantized: bool) -> Any:
    """`run_layers`, compiled. Only XLA's own kernels widen 8-bit weights as they multiply."""
    return jax.jit(
        run_layers,
        static_argnames=("mesh", "backend"),
        donate_argnames=("caches", "x"),
        compiler_options=_OPTIONS | {"xla_gpu_enable_triton_gemm": quantized},
    )


def run_layers(
    weights: Weights,
    caches: list[LayerCache],
    x: Hidden,
    rotation: Rotation,
    layout: Layout,
    taps: Taps,
    first: Int[Array, ""],
    mesh: Mesh,
    backend: Backend,
) -> tuple[Hidden, list[LayerCache], list[Rows], list[Hidden | None]]:
    """The layers from number `first` on. The last two results are their attention and inputs."""
    written, attention, inputs = [], [], []
    for offset, (layer, cache) in enumerate(zip(weights.module(), caches, strict=True)):
        attend = partial(
            paged_attention,
            backend=backend,
            cache=cache,
            layout=layout,
            mesh=mesh,
            window=layer.config.window,
            mix=taps.attention,
        )
        x, given = taps.at(first + offset, x)
        x, (cache, rows) = layer(x, rotation, attend)
        x = by_token(x, mesh)
        written.append(cache)
        inputs.append(given)
        if taps.attention:
            attention.append(_whole(rows, mesh))
    return x, written, attention, inputs


@partial(compiled, static_argnames="mesh")
def stack_layers(
    inner: list[Hidden], final: list[Float[Array, "rows width"]], mesh: Mesh
) -> Float[Array, "rows layers width"]:
    return _whole(jnp.stack([x.T for x in inner] + final, axis=1), mesh)


@partial(compiled, static_argnames="mesh", donate_argnames="caches")
def copy_pages(
    caches: list[LayerCache], moves: Int[Array, "moves 2"], mesh: Mesh
) -> list[LayerCache]:
    """Copy pages within each replica; a move is (from, to), and `to` is out of range to skip it."""

    def copy(part: Array, moves: Array) -> Array:
        return part.at[moves[:, 1]].set(part[moves[:, 0]], mode="drop")

    return jax.tree.map(lambda part: _on_each_device(copy, mesh, part, moves), caches)


@partial(compiled, static_argnames=("count", "mesh"))
def add_pages(caches: list[LayerCache], count: int, mesh: Mesh) -> list[LayerCache]:
    pad = partial(jnp.pad, pad_width=((0, count), (0, 0), (0, 0), (0, 0)))
    return jax.tree.map(partial(_on_each_device, pad, mesh), caches)


def _on_each_device(change: Any, mesh: Mesh, part: Array, *others: Array) -> Array:
    own = sharding_for(mesh, part.shape, CACHE_AXES).spec
    specs = (own, *[per_replica(mesh).spec] * len(others))
    changed = jax.shard_map(change, mesh=mesh, in_specs=specs, out_specs=own, check_vma=False)
    return changed(part, *others)


@partial(compiled, static_argnames=("mesh", "sampling", "top"))
def read_out(
    weights: Weights,
    x: Hidden,
    layout: Layout,
    taps: Taps,
    streams: Array,
    given: Array,
    seed: Array,
    mesh: Mesh,
    sampling: Sampling,
    top: int = 0,
) -> tuple[Output, Array]:
    """The step's output, whole on every device, and its tokens where the next step wants them."""
    outer = weights.module()
    states = taps.at(outer.config.layers, outer.final_norm(x))[0]
    keys = stream_keys(seed, streams, layout.positions)
    logits = outer.logits(states)
    tokens = jnp.where(given == SAMPLED, choose(logits, sampling, keys), given).astype(jnp.int32)
    logprobs, entropies = score(logits, tokens)
    output = Output(states.T, tokens, logprobs, entropies)
    if top:
        top_tokens, top_logits = likeliest(logits, top)
        log_total = jnp.take_along_axis(logits, tokens[None], axis=0)[0] - logprobs
        output = output._replace(
            top_tokens=top_tokens, top_logprobs=top_logits - log_total[:, None]
        )
    return _whole(output, mesh), jax.lax.with_sharding_constraint(tokens, per_replica(mesh))


@partial(compiled, static_argnames="mesh")
def final_states(weights: Weights, x: Hidden, taps: Taps, mesh: Mesh) -> Float[Array, "rows width"]:
    outer = weights.module()
    return _whole(taps.at(outer.config.layers, outer.final_norm(x))[0].T, mesh)


@partial(compiled, static_argnames="mesh")
def score_tokens(weights: Weights, states: Hidden, tokens: Array, mesh: Mesh) -> Array:
    """The log-probabilities of the tokens that follow these states, and the entropies."""
    return _whole(jnp.stack(score(weights.module().logits(states), tokens)), mesh)
