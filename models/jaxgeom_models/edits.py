"""Changes to a decoder's states, made as they enter a layer.

Layers are numbered as transformers' `hidden_states`: layer k is the input of block k, and the last
is the state after the final norm. Positions count from the first token of the prompt. An edit is
a record of numbers and arrays, so different edits share one compiled program, and a gradient can
be taken with respect to its vector. Edits of one layer apply in the order given.
"""

from operator import index
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.errors import ModelError

ADD, REMOVE, REPLACE = range(3)
NO_END = 2**31 - 1
FIRST_GENERATED = NO_END - 1  # as a start; a request moves it to the position after its prompt

Positions = range | Literal["generated"] | None


class Edit(NamedTuple):
    """What `Add`, `Remove` and `Replace` give. It applies from position `start` up to `stop`."""

    kind: Any
    layer: Any
    start: Any
    stop: Any
    vector: Any


def Add(layer: int, vector: ArrayLike, positions: Positions = None) -> Edit:
    """Add a vector to the states of a layer.

    Args:
      layer: the layer whose states change.
      vector: what is added, [d].
      positions: a `range`, or in a `Request` also "generated" for the tokens after the prompt.
        By default it is added at every position, the prompt's too.

    Returns:
      An edit for a `Decoder` call or a `Request`.

    >>> Add(7, np.ones(4), range(2, 5)).stop
    5
    """
    return Edit(ADD, layer, *_bounds(positions), _array(vector))


def Remove(layer: int, direction: ArrayLike, positions: Positions = None) -> Edit:
    """Project a direction u out of the states of a layer: h becomes h − (h·u) u / (u·u).

    Args:
      layer: the layer whose states change.
      direction: u, [d]; its length does not matter, and zero changes nothing.
      positions: as for `Add`.

    Returns:
      An edit for a `Decoder` call or a `Request`.

    >>> Remove(7, np.ones(4), "generated").layer
    7
    """
    return Edit(REMOVE, layer, *_bounds(positions), _array(direction))


def Replace(layer: int, position: int, state: ArrayLike) -> Edit:
    """Put a state in place of the one at a layer and position.

    Args:
      layer: the layer whose state changes.
      position: the token's place, from 0.
      state: the new state, [d].

    Returns:
      An edit for a `Decoder` call or a `Request`.

    >>> Replace(7, 12, np.zeros(4)).start
    12
    """
    if is_known(position) and (position := index(position)) < 0:
        raise ModelError(f"The position is {position}; count from the first token, which is 0.")
    return Edit(REPLACE, layer, position, position + 1, _array(state))


def check_edit(edit: Edit, config: DecoderConfig, length: int) -> None:
    """Refuse what does not suit the model or `length` tokens, as far as it is known in a trace."""
    if not isinstance(edit, Edit):
        raise ModelError("Give `edits` as a list of what `jaxgeom.edits.Add` and its like return.")
    if np.shape(edit.vector) != (config.width,):
        raise ModelError(
            f"An edit's vector has shape {list(np.shape(edit.vector))} and the model's states have "
            f"[{config.width}]; give a vector of that width."
        )
    if is_known(edit.layer):
        config.layer_numbers([edit.layer])
    if is_known(edit.vector) and not np.isfinite(edit.vector).all():
        raise ModelError("An edit's vector holds NaN or infinity; give finite numbers.")
    if is_known(edit[:3]) and edit.kind == REPLACE and edit.start >= length:
        raise ModelError(f"{length:,} tokens have no position {edit.start}; edit an earlier one.")


def is_known(value: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _array(vector: ArrayLike) -> Any:
    return (np if is_known(vector) else jnp).asarray(vector).astype(np.float32)


def _bounds(positions: Positions) -> tuple[int, int]:
    match positions:
        case None:
            return 0, NO_END
        case "generated":
            return FIRST_GENERATED, NO_END
        case range(start=start, stop=stop, step=1) if 0 <= start <= stop:
            return start, min(stop, NO_END)
    raise ModelError(
        f'`positions` is {positions!r}; give a range such as range(5, 9), "generated", or nothing.'
    )
