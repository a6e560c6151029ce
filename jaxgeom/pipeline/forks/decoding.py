"""Decoding the forks that are not saved yet. Each chain is saved as soon as it is done."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxgeom import __version__
from jaxgeom.engine import Completion, Engine, Request
from jaxgeom.pipeline.counting import Counting
from jaxgeom.pipeline.forks.chain import ForkedChain
from jaxgeom.store.files import write_json
from jaxgeom.store.integrity import sealed, unsealed

FOLDER = "forks"
# A request holds its whole prefix, so those of a large run would not fit in memory at once.
_TOKENS_AT_ONCE = 2**26


@dataclass
class Pass:
    """Some requests at each fork of some chains: the forced answers, or the continuations.

    Attributes:
      things: what the progress bar calls the requests.
      settings: all that the records depend on, beside a chain's tokens and forks.
      forks: those of a chain to decode from, and `draws` times from each.
      request: for a chain, a fork and a draw.
      record: what is kept of a completion, given its chain and fork.
    """

    things: str
    folder: Path
    settings: Mapping[str, Any]
    chains: Sequence[ForkedChain]
    forks: Callable[[ForkedChain], range]
    draws: int
    request: Callable[[ForkedChain, int, int], Request]
    record: Callable[[ForkedChain, int, Completion], Any]

    def __post_init__(self) -> None:
        saved = {chain.index: self._read(chain) for chain in self.chains}
        self.records: dict[int, list[list[Any]]] = {i: x for i, x in saved.items() if x is not None}
        self.missing = [chain for chain in self.chains if chain.index not in self.records]

    def longest(self) -> list[Request]:
        """The last fork's request of each chain that is still to be done."""
        return [self.request(chain, self.forks(chain)[-1], 0) for chain in self.missing]

    def decode(self, engine: Engine) -> None:
        total, left = (sum(map(self._size, each)) for each in (self.chains, self.missing))
        with Counting(self.things, total, total - left) as progress:
            for chains in self._batches():
                # With its longest prefix first, a chain is computed once for all of its forks.
                places = [
                    (chain, fork, draw)
                    for chain in chains
                    for fork in reversed(self.forks(chain))
                    for draw in range(self.draws)
                ]
                under_way: dict[int, dict[tuple[int, int], Any]] = {}
                for done in engine.generate([self.request(*place) for place in places]):
                    chain, fork, draw = places[done.index]
                    records = under_way.setdefault(chain.index, {})
                    records[fork, draw] = self.record(chain, fork, done)
                    if len(records) == self._size(chain):
                        self._write(chain, under_way.pop(chain.index))
                    progress.add()

    def _size(self, chain: ForkedChain) -> int:
        return len(self.forks(chain)) * self.draws

    def _batches(self) -> Iterator[list[ForkedChain]]:
        batch, tokens = list[ForkedChain](), 0
        for chain in self.missing:
            batch.append(chain)
            tokens += self._size(chain) * (len(chain.prompt) + len(chain.tokens))
            if tokens >= _TOKENS_AT_ONCE or chain is self.missing[-1]:
                yield batch
                batch, tokens = [], 0

    def _path(self, chain: ForkedChain) -> Path:
        """Named by its content's inputs, so other options find none and leave it as it is."""
        inputs = [__version__, self.settings, chain.kept, chain.record.gold, len(chain.prompt)]
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode())
        digest.update(chain.prompt.tobytes() + chain.tokens.tobytes())
        name = f"jaxgeom_{chain.record.example}.{chain.record.sample}.{digest.hexdigest()[:16]}"
        return self.folder / FOLDER / f"{name}.json"

    def _read(self, chain: ForkedChain) -> list[list[Any]] | None:
        """None if the file is absent or damaged, and so has to be made again."""
        if not self.draws or not self.forks(chain):
            return []
        try:
            return unsealed(json.loads(self._path(chain).read_bytes()))["forks"]
        except (FileNotFoundError, KeyError, ValueError):
            return None

    def _write(self, chain: ForkedChain, records: Mapping[tuple[int, int], Any]) -> None:
        forks = [[records[fork, draw] for draw in range(self.draws)] for fork in self.forks(chain)]
        write_json(self._path(chain), sealed({"forks": forks}))
        self.records[chain.index] = forks
