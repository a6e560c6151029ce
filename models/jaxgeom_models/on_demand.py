"""Weights that stay in their files until they are asked for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxgeom_models.quantized import Quantized, abstract_quantized, read_quantized
from jaxgeom_models.tensors import Tensors

Module = TypeVar("Module")


class Unread(jax.ShapeDtypeStruct):
    """A tensor's shape, dtype and sharding, with which programs can be sized and compiled."""

    def __init__(self, like: jax.ShapeDtypeStruct, read: Callable[[], Any]) -> None:
        super().__init__(like.shape, like.dtype, sharding=like.sharding)
        self.read = read


def described(shape: Any, sharding: Any, dtype: Any) -> jax.ShapeDtypeStruct | Quantized:
    if jnp.dtype(dtype).itemsize == 1:
        return abstract_quantized(shape, sharding, dtype)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def unread(tensors: Tensors, name: str, shape: Any, sharding: Any, dtype: Any) -> Any:
    """That tensor of a checkpoint, checked but not read. Quantised values read their scales too."""
    tensors.require(name, shape)
    like = described(shape, sharding, dtype)
    if isinstance(like, Quantized):
        read = partial(read_quantized, like, partial(tensors.rows, name))
        return replace(like, values=Unread(like.values, read))
    return Unread(like, partial(tensors.read, name, shape, sharding, dtype))


def fetched(module: Module) -> Module:
    """A copy of some part of a decoder, with its unread tensors read into their shards.

    `module` is a layer, a list of layers or the embedding and head, and is left as it is. Any
    thread may call this. Once the result is dropped, JAX's next call gives its memory back.
    """

    def read(tensor: Any) -> Any:
        values = tensor.values if isinstance(tensor, Quantized) else tensor
        return values.read() if isinstance(values, Unread) else tensor

    return jax.tree.map(read, module, is_leaf=lambda node: isinstance(node, Quantized))
