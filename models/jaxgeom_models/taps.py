"""What is read and written at the layers during one pass: one pytree, from the caller to them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgeom_models.edits import REMOVE, REPLACE, Edit

Hidden = Float[Array, "width tokens"]


class HeadMix(NamedTuple):
    """Asks for the attention that each token pays to its first `columns` slots."""

    shares: tuple[float, ...]  # of each head in the average
    columns: int


class Edits(NamedTuple):
    """Lists of edits, and which list each token follows."""

    table: Edit  # each field is [edits lists ...]; a short list is padded with layer -1
    lists: Int[Array, " tokens"]
    positions: Int[Array, " tokens"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Taps:
    edits: Edits | None = None
    inputs: bool = field(default=False, metadata={"static": True})  # keep each layer's input
    attention: HeadMix | None = field(default=None, metadata={"static": True})

    def at(self, layer: Int[Array, ""] | int, x: Hidden) -> tuple[Hidden, Hidden | None]:
        """The states as they enter `layer`, edited, and the same again if they are kept."""
        if self.edits is not None:
            table, lists, positions = self.edits

            def apply(x: Hidden, of_each_list: Edit) -> tuple[Hidden, None]:
                edit = jax.tree.map(lambda part: part[lists], of_each_list)
                due = (edit.layer == layer) & (edit.start <= positions) & (positions < edit.stop)
                return jnp.where(due[None], _edited(x, edit.kind[None], edit.vector.T), x), None

            x = jax.lax.scan(apply, x, table, unroll=4)[0]
        return x, x if self.inputs else None


def _edited(x: Hidden, kind: Int[Array, "1 tokens"], vector: Hidden) -> Hidden:
    square = (vector * vector).sum(axis=0, keepdims=True)
    along = (vector * x).sum(axis=0, keepdims=True) / jnp.where(square > 0, square, 1)
    return jnp.where(kind == REPLACE, vector, x + jnp.where(kind == REMOVE, -along, 1) * vector)
