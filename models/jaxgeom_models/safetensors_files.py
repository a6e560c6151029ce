"""Tensors as they lie in safetensors files."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy, and so safetensors, bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from jaxgeom_models.errors import ModelError

_FLOATS = ("BF16", "F16", "F32", "F64")
_ROWS_COMPARED = 4096


@dataclass(frozen=True)
class Stored:
    """One tensor of a file. Indexing it reads that part alone."""

    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int  # bytes into the file
    stop: int

    def __getitem__(self, index: Any) -> np.ndarray:
        self.require_floats()
        with safe_open(self.path, "numpy") as file:
            return file.get_slice(self.name)[index]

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
            raise ModelError(
                f"The checkpoint file {path} is missing, truncated or damaged ({error}); "
                "download or copy it again."
            ) from error
        header.pop("__metadata__", None)
        for name, about in header.items():
            start, stop = (data + offset for offset in about["data_offsets"])
            found[name] = Stored(path, name, about["dtype"], tuple(about["shape"]), start, stop)
    return found
