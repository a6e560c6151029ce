"""Head-averaged attention, kept on the host a row at a time."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxgeom.engine.memory import RECORDING_SHARE, free_host_bytes
from jaxgeom.errors import JaxgeomError, option
from jaxgeom_models.attention.backend import PAGE
from jaxgeom_models.decoder_config import DecoderConfig


class Attention:
    """The attention of a chain's n tokens, prompt included; `np.asarray` gives [layers n n].

    `rows[i]` is [layers i+1]. A row never changes once written, so chains share them.
    """

    def __init__(self, rows: Iterable[np.ndarray]) -> None:
        self.rows = tuple(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        matrix = np.zeros((len(self.rows[0]), len(self), len(self)), dtype or np.float32)
        for index, row in enumerate(self.rows):
            matrix[:, index, : index + 1] = row
        return matrix


class AttentionPages:
    """One replica's rows, filed like its keys and values: they are shared and rewound with them."""

    def __init__(self, pages: int, origin: int) -> None:
        self._rows, self._origin = np.empty((pages, PAGE), object), origin

    def write(self, table: Sequence[int], position: int, by_slot: np.ndarray) -> None:
        slot = self._origin + position
        self._rows[table[slot // PAGE], slot % PAGE] = by_slot[:, self._origin : slot + 1].copy()

    def read(self, table: Sequence[int], count: int) -> Attention:
        return Attention(self._rows[table].ravel()[self._origin : self._origin + count])

    def copy(self, source: int, target: int) -> None:
        self._rows[target] = self._rows[source]


def head_shares(config: DecoderConfig, heads: Sequence[int] | None) -> tuple[float, ...]:
    """Each head's weight in the mean over `heads`, which by default are all of them."""
    every = range(config.heads)
    chosen = set(every if heads is None else heads)
    if not chosen or not chosen <= set(every):
        raise JaxgeomError(
            f"The model's heads are numbered 0 to {config.heads - 1}, and {sorted(chosen)} were "
            "asked for; choose among them."
        )
    return tuple((head in chosen) / len(chosen) for head in every)


def pages_in_host_memory(config: DecoderConfig, longest: int) -> int:
    """How many pages of rows the host can keep when the longest chain has `longest` pages."""
    page_bytes = 4 * config.layers * PAGE * longest * PAGE
    free = free_host_bytes()
    if longest * page_bytes > free:
        raise JaxgeomError(
            f"The attention of the longest chain takes {longest * page_bytes / 1e9:.3g} GB and "
            f"the host has {free / 1e9:.3g} GB free; lower "
            f"{option('max_prompt_tokens')} or {option('max_new_tokens')}."
        )
    return int(free * RECORDING_SHARE) // page_bytes
