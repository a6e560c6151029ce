"""Weights that stay in their files until they are asked for."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

Module = TypeVar("Module")


class Unread(jax.ShapeDtypeStruct):
    """A tensor's shape, dtype and sharding, with which programs can be sized and compiled."""

    def __init__(self, shape: Any, dtype: Any, sharding: Any, read: Callable[[], Any]) -> None:
        super().__init__(shape, dtype, sharding=sharding)
        self.read = read


def fetched(module: Module) -> Module:
    """A copy of some part of a decoder, with its unread tensors read into their shards.

    `module` is a layer, a list of layers or the embedding and head, and is left as it is. Any
    thread may call this. Once the result is dropped, JAX's next call gives its memory back.
    """
    return jax.tree.map(lambda leaf: leaf.read() if isinstance(leaf, Unread) else leaf, module)
