"""A chain's states as they come. Those of a long chain wait on disk, so memory does not grow."""

import tempfile
import threading
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxgeom.store.files import require_space, writing_to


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

    def append(self, row: np.ndarray) -> None:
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
    """Two rows: the first, and the mean of the others."""

    def __init__(self) -> None:
        self._rows: list[np.ndarray] = []
        self._count = 0

    def append(self, row: np.ndarray) -> None:
        if self._count > 1:
            self._rows[1] += (row - self._rows[1]) / self._count
        else:
            self._rows.append(row.copy())
        self._count += 1

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._rows, np.float32)
