"""Reading a run folder."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, get_args, overload

import numpy as np

from jaxgeom.errors import JaxgeomError, option, require
from jaxgeom.stages import run_section
from jaxgeom.store.chain import Anchor, Chain, ChainRecord
from jaxgeom.store.manifest import read_manifest
from jaxgeom.store.regrading import regraded
from jaxgeom.store.shard import Shard

if TYPE_CHECKING:
    import pandas as pd

    from jaxgeom.report.section import Figures


def shard_paths(folder: Path) -> list[Path]:
    return sorted(path for path in (folder / "shards").glob("[0-9]*") if path.name.isdigit())


class About(NamedTuple):
    """What a run was collected from, and how. docs/run-format.md describes each."""

    model: str
    revision: str
    dtype: str
    task: str
    task_title: str
    data_source: str
    rows_skipped: int
    examples: int
    samples: int
    max_new_tokens: int
    temperature: float
    seed: int
    replayed: str | None = None
    written_by: str | None = None
    too_long: int | None = None
    quantize: str | None = None


class Run:
    """The committed chains of a run, in input order. States are read when they are asked for.

    `run[i]` is a `Chain`. `run[a:b]` is a run of those chains, which can be measured like the
    whole, but has no folder to save results in. A whole run can be given wherever its folder can.

    Args:
      path: the folder that `collect` wrote.

    Attributes:
      records: each chain's prompt, text, answer and grade.
      manifest: the content of manifest.json.

    Example:
      run = jaxgeom.Run("runs/demo")  # or jaxgeom.Run.open("runs/demo")
      print(run[-1].record.text, run[-1].states.shape)
      table, starts = run.to_frame(), run.anchors("start")
      prompt, reply = run.tokens(0)
      logprobs, entropies = run.token_scores(0)
      run.plot()
      jaxgeom.measure_geometry(run[:64])
    """

    is_slice = False

    def __init__(self, path: "str | Path | Run") -> None:
        if not hasattr(path, "__fspath__") and not isinstance(path, str):
            raise JaxgeomError(
                f"This needs a run, and was given {type(path).__name__}; give the folder that "
                "`collect` or `replay` wrote."
            )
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
        """The same as `Run(path)`.

        Args:
          path: the run folder.

        Returns:
          The chains that it holds now.
        """
        return cls(path)

    def __fspath__(self) -> str:
        if self.is_slice:
            raise JaxgeomError("A slice of a run has no folder for results; give the whole run.")
        return str(self.path)

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int) -> Chain: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Chain | Self:
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        shard, row = self._places[index]
        return replace(shard.chain(row), record=self.records[index])

    def select(self, indices: Iterable[int]) -> Self:
        """Some of the chains, as a slice is.

        Args:
          indices: their places in the run.

        Returns:
          A run of those chains, in that order.
        """
        part, chosen = copy(self), list(indices)
        part._places, part.records = (
            [self._places[i] for i in chosen],
            [self.records[i] for i in chosen],
        )
        part.is_slice = True
        return part

    def __iter__(self) -> Iterator[Chain]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}: {len(self)} {self.about.task} chains, {self.about.model})"

    def _repr_html_(self) -> str:
        return run_section().html(self)

    def plot(self) -> "Figures":
        """Draw the chains' lengths by their grade.

        Returns:
          A list of matplotlib figures, which a notebook shows.
        """
        return run_section().figures(self)

    @property
    def about(self) -> About:
        return About(*map((self.manifest | self.manifest["identity"]).get, About._fields))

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
        """One state of each chain, without reading the rest.

        Args:
          name: "start", "second", "end" or "before_answer".

        Returns:
          [n d] in float32, with NaN where a chain has no such state.
        """
        require(name in get_args(Anchor), "name", repr(name), f"choose from {get_args(Anchor)}")
        stored = {shard: shard.anchors(name) for shard in self._shards}
        rows = [stored[shard][row] for shard, row in self._places]
        return np.array(rows, np.float32).reshape(len(self), self.width)

    def tokens(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """A chain's tokens, without reading its states.

        Args:
          index: its place in the run.

        Returns:
          The ids of its prompt, and its own.
        """
        shard, row = self._places[index]
        return shard.tokens(row)

    def token_scores(self, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """How sure the model was at each of a chain's tokens, without reading its states.

        Args:
          index: its place in the run.

        Returns:
          The tokens' log-probabilities, and the entropies of the distributions that they were
          chosen from, in nats. A chain that was stored without entropies has None for them.
        """
        shard, row = self._places[index]
        return shard.token_scores(row)

    def marks(self, index: int) -> np.ndarray | None:
        """What tells a chain's steps apart without a tokenizer, read without its states.

        Args:
          index: its place in the run.

        Returns:
          A byte for each token, or None if the chain was stored without them.
        """
        shard, row = self._places[index]
        return shard.marks(row)

    def layer_states(self, index: int) -> np.ndarray:
        """A chain's states at the layers that were kept.

        Args:
          index: its place in the run.

        Returns:
          [T+1 layers d]; or if they were pooled, h_0 and the mean of the rest, or of each step.

        Example:
          run = jaxgeom.collect(model, "runs/deep", data="prompts.csv", layers=[0, 8])
          at_layer_8 = run.layer_states(0)[:, 1]
        """
        if not self.manifest["identity"].get("layers"):
            raise JaxgeomError(
                f"{self.path} holds no layer states; collect it with {option('layers', 'all')}."
            )
        shard, row = self._places[index]
        return shard.states(row, "layers")

    def to_frame(self) -> "pd.DataFrame":
        """The chains' records as a table.

        Returns:
          One row for each chain, with its prompt, text, answer, grade and stop reason, and a
          column for each label. A label that has a record field's name gets `label_` before it.
        """
        import pandas as pd

        return pd.DataFrame([record.columns() for record in self.records])
