"""A chain's states as they come. Those of a long chain wait on disk, so memory does not grow."""

import tempfile
import threading
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxgeom.chains.steps import mean_by_step
from jaxgeom.engine.capture import Capture
from jaxgeom.store.files import require_space, writing_to

_POOLED_EVERY = 128  # tokens


class Spool:
    """Blocks of one shape in a nameless file, which goes when the process does."""

    def __init__(self, shape: tuple[int, ...], folder: Path | None) -> None:
        self.shape, self._folder = shape, Path(folder or tempfile.gettempdir())
        self._vacant: list[int] = []
        self._lock = threading.Lock()  # Beside guided chains, others advance on several threads.

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._folder)

    def put(self, block: np.ndarray) -> int:
        with self._lock, writing_to(self._folder):
            require_space(self._folder, 2 * block.nbytes, "Keeping a long chain's states")
            offset = self._file.seek(self._vacant.pop()) if self._vacant else self._file.seek(0, 2)
            self._file.write(block.data)
            self._file.flush()
        return offset

    def take(self, offset: int, into: np.ndarray) -> None:
        self._file.seek(offset)
        self._file.readinto(into.data)  # type: ignore[attr-defined]
        self._vacant.append(offset)


class StateLog:
    """Rows to append to. `np.asarray` gives them all, once."""

    def __init__(self, spool: Spool, most: int) -> None:
        self._spool, self._spooled, self._count = spool, list[int](), 0
        self._block = np.empty((min(most, spool.shape[0]), *spool.shape[1:]), np.float32)

    def append(self, row: np.ndarray, token: int | None = None) -> None:
        if self._count == len(self._block):
            self._spooled.append(self._spool.put(self._block))
            self._count = 0
        self._block[self._count] = row
        self._count += 1

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not self._spooled:
            return self._block[: self._count]
        size, early = len(self._block), len(self._spooled) * len(self._block)
        rows = np.empty((early + self._count, *self._block.shape[1:]), np.float32)
        for index, offset in enumerate(self._spooled):
            self._spool.take(offset, rows[index * size : (index + 1) * size])
        rows[early:] = self._block[: self._count]
        return rows


class PooledLog:
    """The first row, and then each step's mean. Only the latest steps' rows are kept whole."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self._tokens = capture, list[int]()
        self._pooled: list[np.ndarray] = []
        self._open: list[np.ndarray] = []  # the rows of the last tokens
        self._merged = 1  # how many tokens the first of those is the sum of

    def append(self, row: np.ndarray, token: int) -> None:
        if not self._pooled:
            self._pooled.append(row.copy())
            return
        self._tokens.append(token)
        if self._open and not self._capture.step_ends:
            self._open[0] += row
            self._merged += 1
            return
        self._open.append(row.copy())
        if len(self._tokens) % _POOLED_EVERY == 0:
            self._pool(self._capture.ends(self._tokens)[:-2])  # The last two may yet move.

    def _pool(self, ends: np.ndarray) -> None:
        ends = ends[len(self._pooled) - 1 :] - (len(self._tokens) - len(self._open))
        if len(ends):
            self._pooled.extend(mean_by_step(np.array(self._open), ends) / self._merged)
            del self._open[: ends[-1]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._open:
            self._pool(self._capture.ends(self._tokens))
        return np.array(self._pooled, np.float32)


Log = StateLog | PooledLog
