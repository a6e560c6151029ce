"""Reading a run folder."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.store.chain import Anchor, Chain, ChainRecord
from jaxgeom.store.manifest import read_manifest
from jaxgeom.store.regrading import regraded
from jaxgeom.store.shard import Shard

if TYPE_CHECKING:
    import pandas as pd


def shard_paths(folder: Path) -> list[Path]:
    return sorted(path for path in (folder / "shards").glob("[0-9]*") if path.name.isdigit())


class Run:
    """The committed chains of a run, in input order. States are read when they are asked for."""

    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path)
        self.manifest = read_manifest(path)
        self._shards = [Shard(shard) for shard in shard_paths(path)]
        places = {
            (record.example, record.sample): (shard, row)
            for shard in self._shards
            for row, record in enumerate(shard.records)
        }
        self._places = [places[key] for key in sorted(places)]
        stored = [shard.records[row] for shard, row in self._places]
        self.records: list[ChainRecord] = regraded(stored, self.manifest["identity"])

    @classmethod
    def open(cls, path: str | Path) -> Self:
        return cls(path)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Chain:
        shard, row = self._places[index]
        return replace(shard.chain(row), record=self.records[index])

    def __iter__(self) -> Iterator[Chain]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        identity = self.manifest["identity"]
        return (
            f"Run({str(self.path)!r}: {len(self)} {identity['task']} chains, {identity['model']})"
        )

    @property
    def width(self) -> int:
        return self._shards[0].width if self._shards else 0

    @property
    def lengths(self) -> np.ndarray:
        """The number of states of each chain, without reading them."""
        return np.array([s.offsets[row + 1] - s.offsets[row] for s, row in self._places], int)

    @property
    def prompt_lengths(self) -> np.ndarray:
        return np.array([shard.prompt_lengths[row] for shard, row in self._places], int)

    @property
    def checksums(self) -> list[int]:
        """Of each chain's states, without reading them."""
        return [int(shard.checksums[row]) for shard, row in self._places]

    def anchors(self, name: Anchor) -> np.ndarray:
        """One float32 state per chain, [n d], without reading the rest; NaN where there is none."""
        stored = {shard: shard.anchors(name) for shard in self._shards}
        rows = [stored[shard][row] for shard, row in self._places]
        return np.array(rows, np.float32).reshape(len(self), self.width)

    def tokens(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """A chain's prompt tokens and its own, without reading its states."""
        shard, row = self._places[index]
        return shard.tokens(row)

    def layer_states(self, index: int) -> np.ndarray:
        """A chain's captured layers, [T+1 layers d]; if pooled, at h_0 and the mean of the rest."""
        if not self.manifest["identity"].get("layers"):
            raise JaxgeomError(
                f"{self.path} holds no layer states; collect it with {option('layers', 'all')}."
            )
        shard, row = self._places[index]
        return shard.states(row, "layers")

    def to_frame(self) -> "pd.DataFrame":
        """One row per chain: its text, answer, grade and stop reason."""
        import pandas as pd

        return pd.DataFrame(self.records)
