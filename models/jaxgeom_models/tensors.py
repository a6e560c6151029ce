"""A model's weights by name, each read straight into its shards."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxgeom_models.errors import ModelError
from jaxgeom_models.safetensors_files import Stored, own_pages

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
_BUFFERS = ("rotary_emb.inv_freq", "position_ids")  # old files hold them; the config implies them
_ROWS_MERGED = 1024


@dataclass(frozen=True)
class Update:
    """LoRA's change to a matrix: `scale * b @ a`, which an embedding takes transposed."""

    a: Stored
    b: Stored
    scale: float
    transposed: bool

    def added_to(self, part: np.ndarray, index: tuple[slice, slice], dtype: Any) -> np.ndarray:
        """Sums in float32, a block at a time, so that the result is rounded only once."""
        a, b = (factor[:].astype(np.float32) for factor in (self.a, self.b))
        left, right = (a.T, b.T) if self.transposed else (b, a)
        left, right = left[index[0]], right[:, index[1]] * np.float32(self.scale)
        merged = own_pages(part.shape, dtype)
        for first in range(0, len(part), _ROWS_MERGED):
            rows = slice(first, first + _ROWS_MERGED)
            merged[rows] = part[rows].astype(np.float32) + left[rows] @ right
        return merged


@dataclass(frozen=True)
class Tensors:
    """Stored tensors under the names that the model gives them, and an adapter's updates."""

    stored: Mapping[str, Stored]
    updates: Mapping[str, Update] = field(default_factory=dict)

    @classmethod
    def named(cls, found: Mapping[str, Stored], tied: bool) -> Self:
        """Name a checkpoint's tensors as transformers does.

        In a `tied` model, either of embedding and head stands for both, unless both are stored
        and differ.
        """
        stored = {
            # Checkpoints converted from TensorFlow, Google's BERT among them, keep its names.
            name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): tensor
            for name, tensor in found.items()
            if not name.endswith(_BUFFERS)
        }
        ends = [stored[name] for name in (EMBEDDING, HEAD) if name in stored]
        if tied and ends and (len(ends) == 1 or ends[0].equals(ends[1])):
            stored[EMBEDDING] = stored[HEAD] = ends[0]
        return cls(stored)

    def __contains__(self, name: str) -> bool:
        return name in self.stored

    @cached_property
    def head_differs(self) -> bool:
        """Whether the head is a matrix of its own, and not the embedding."""
        return any(each.get(EMBEDDING) != each.get(HEAD) for each in (self.stored, self.updates))

    def require_understood(self, layer: str, layers: int, known: Callable[[str], Any]) -> None:
        """Refuse a tensor that the model would leave out, such as a bias or a quantiser's scale.

        `layer` is a pattern for the part of a name before a layer's number. Layers past the
        config's count are no part of the model, and `known` judges every other name.
        """
        for name, tensor in self.stored.items():
            number = re.match(rf"{layer}\.(\d+)\.", name)
            if not known(name) and not (number and int(number[1]) >= layers):
                raise ModelError(
                    f"{tensor.path} holds the tensor {tensor.name}, for which the model in "
                    "config.json has no place, and leaving it out would change the results; use "
                    "unquantised weights with the config that came with them, and merge an "
                    "adapter or save it with peft."
                )

    def require(self, name: str, shape: Sequence[int]) -> None:
        """Refuse a tensor that is missing, quantised or of another shape."""
        if name not in self:
            raise ModelError(
                f"The checkpoint has no tensor {name}; use a complete checkpoint that matches "
                "its config.json."
            )
        stored = self.stored[name]
        stored.require_floats()
        if stored.shape != tuple(shape):
            raise ModelError(
                f"The tensor {name} has shape {stored.shape} where config.json "
                f"implies {tuple(shape)}; use the config that came with the weights."
            )

    def part(self, name: str, index: Any, dtype: DTypeLike) -> np.ndarray:
        """Some rows and columns of a tensor, with the adapter's update."""
        stored, update = self.stored[name], self.updates.get(name)
        return update.added_to(stored[index], index, dtype) if update else stored.copy(index, dtype)

    def rows(self, name: str, rows: slice) -> np.ndarray:
        """Whole rows of a matrix, rounded no further than they are in the file."""
        dtype = np.float32 if name in self.updates else self.stored[name][:0].dtype
        return self.part(name, (rows, slice(None)), dtype)

    def read(
        self,
        name: str,
        shape: Sequence[int],
        sharding: jax.sharding.Sharding,
        dtype: DTypeLike,
        transpose: bool = False,
    ) -> jax.Array:
        """Read a tensor straight into its shards. `shape` is that of the result."""
        order = slice(None, None, -1 if transpose else 1)
        self.require(name, shape[order])

        def shard(index: Any) -> np.ndarray:
            part = self.part(name, index[order], dtype)
            return part.T if transpose else part  # JAX transposes faster than NumPy

        return jax.make_array_from_callback(tuple(shape), sharding, shard)
