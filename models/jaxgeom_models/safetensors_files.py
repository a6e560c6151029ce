"""Tensors as they lie in safetensors files."""

import json
import math
import mmap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from jaxgeom_models.errors import ModelError

_FLOATS = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32, "F64": np.float64}
_ROWS_COMPARED = 4096


@dataclass(frozen=True)
class Stored:
    """One tensor of a file. Indexing it maps that part, for as long as the result is kept."""

    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int  # bytes into the file
    stop: int

    def __getitem__(self, index: Any) -> np.ndarray:
        self.require_floats()
        try:
            whole = np.memmap(self.path, _FLOATS[self.dtype], "r", self.start, self.shape)
        except (OSError, ValueError) as error:
            raise _damaged(self.path, error) from error
        return np.asarray(whole[index])

    def copy(self, index: tuple[slice, ...], dtype: Any) -> np.ndarray:
        """That part in memory of its own. Whole rows are read in one call, which frees the GIL."""
        mapped = self[index]
        part = own_pages(mapped.shape, dtype)
        if part.dtype != mapped.dtype or part.shape[1:] != self.shape[1:]:
            part[...] = mapped
            return part
        with self.path.open("rb") as file:
            file.seek(self.start + (index[0].start or 0) * part.strides[0])
            file.readinto(part.view(np.uint8).data)
        return part

    def require_floats(self) -> None:
        if self.dtype not in _FLOATS:
            raise ModelError(
                f"The tensor {self.name} in {self.path} is quantised ({self.dtype}), which is not "
                "implemented; use the model's bfloat16, float16 or float32 weights."
            )

    def equals(self, other: "Stored") -> bool:
        rows = self.shape[0]
        blocks = (slice(i, min(i + _ROWS_COMPARED, rows)) for i in range(0, rows, _ROWS_COMPARED))
        return self.shape == other.shape and all(
            np.array_equal(self[block].astype(np.float32), other[block].astype(np.float32))
            for block in blocks
        )


def list_tensors(files: Iterable[Path]) -> dict[str, Stored]:
    """The tensors of these files by name, from their headers."""
    found = {}
    for path in files:
        try:
            # safetensors checks the header, but does not tell where each tensor lies.
            with safe_open(path, "numpy"), path.open("rb") as file:
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
                data = file.tell()
        except (SafetensorError, FileNotFoundError) as error:
            raise _damaged(path, error) from error
        header.pop("__metadata__", None)
        for name, about in header.items():
            start, stop = (data + offset for offset in about["data_offsets"])
            found[name] = Stored(path, name, about["dtype"], tuple(about["shape"]), start, stop)
    return found


def own_pages(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array that JAX takes over on a CPU without a copy, since it is aligned.

    Its pages go back to the system when it is dropped; `malloc` would keep many of them.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    pages = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Only Linux has huge pages, which fill faster.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, pages)


def _damaged(path: Path, error: Exception) -> ModelError:
    return ModelError(
        f"The checkpoint file {path} is missing, truncated or damaged ({error}); "
        "download or copy it again."
    )
