"""Finding states in .npy, .npz and .safetensors files, and reading them a slice at a time."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import jax.numpy as jnp
import numpy as np
from numpy.lib.format import open_memmap
from safetensors import SafetensorError, safe_open

from jaxgeom.errors import JaxgeomError, is_out_of_memory
from jaxgeom.store.integrity import ARRAY_DAMAGE, cause_of

STATES = ("states", "hidden_states", "trajectories")
LENGTHS = ("lengths", "offsets")
MASKS = ("mask", "attention_mask")
PROMPTS = "prompts"


@dataclass(frozen=True)
class StoredArray:
    """An array on disk. Rows are copied out, so they leave memory when they are dropped."""

    path: Path
    name: str
    shape: tuple[int, ...]
    rows: Callable[[int, int], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> np.ndarray:
        if isinstance(index, int):
            return self[index : index + 1][0]
        with _readable(self.path):
            rows = self.rows(*index.indices(len(self))[:2])
        # NumPy saves the types that it lacks as bytes without a name. Only bfloat16 has two.
        if rows.dtype == "V1":
            raise _too_narrow(self.path)
        return rows.view(jnp.bfloat16) if rows.dtype == "V2" else rows


class StoredStates(NamedTuple):
    states: StoredArray | list[StoredArray]
    lengths: np.ndarray | None
    mask: np.ndarray | None
    prompts: np.ndarray | None
    others: dict[str, StoredArray]
    notes: tuple[str, ...]


def open_arrays(path: Path, lengths_file: Path | None = None) -> StoredStates:
    """The states of a file: one array, or one [t d] array per trajectory in natural name order."""
    arrays = arrays_in(path)
    extras = {name: arrays.pop(name)[:] for name in (*LENGTHS, *MASKS, PROMPTS) if name in arrays}
    prompts = extras.pop(PROMPTS, None)
    if "offsets" in extras:
        extras["offsets"] = np.diff(extras["offsets"])
    if lengths_file is not None:
        (stored,) = arrays_in(lengths_file, (".npy",)).values()
        extras = {name: extras[name] for name in MASKS if name in extras}
        extras[lengths_file.name] = stored[:]
    masks = {name: x for name, x in extras.items() if name in MASKS or x.ndim == 2}
    lengths = _agreed(path, {name: x for name, x in extras.items() if name not in masks})
    mask = _agreed(path, masks)
    for name in [name for name in arrays if "mask" in name.lower() and mask is None]:
        if lengths is None:
            raise JaxgeomError(
                f"{path} has an array '{name}', which may mark padding; name it 'mask' if it is 1 "
                "at the states, or else save their 'lengths' too."
            )
        if len(arrays[name].shape) == 2 and np.array_equal(arrays[name][:].sum(1), lengths):
            mask = arrays.pop(name)[:]

    chosen = [name for name in STATES if name in arrays][:1]
    chosen = chosen or [name for name, array in arrays.items() if len(array.shape) > 1]
    chosen.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    if not chosen or (len(chosen) > 1 and any(len(arrays[name].shape) != 2 for name in chosen)):
        held = ", ".join(f"{name} {list(array.shape)}" for name, array in list(arrays.items())[:6])
        raise JaxgeomError(
            f"Cannot tell which arrays of {path} are the states ({held or 'it has none'}); save "
            "one array named 'states', or one [states, width] array per trajectory."
        )
    note = f"Each of the file's {len(chosen):,} matrices was read as one trajectory."
    states = [arrays.pop(name) for name in chosen]
    if states[0][:1].dtype.name in ("int16", "uint16"):
        raise JaxgeomError(
            f"{path} holds 16-bit whole numbers, which may be the bits of bfloat16 states; "
            "save the states as float32."
        )
    if len(states) == 1:
        return StoredStates(states[0], lengths, mask, prompts, arrays, ())
    return StoredStates(states, lengths, mask, prompts, arrays, (note,))


def _agreed(path: Path, arrays: dict[str, np.ndarray]) -> np.ndarray | None:
    """The one value of arrays that should all say the same."""
    first = next(iter(arrays.values()), None)
    if first is not None and not all(np.array_equal(first, each) for each in arrays.values()):
        raise JaxgeomError(
            f"For {path}, {' and '.join(arrays)} disagree; keep only the one that is right."
        )
    return first


def _too_narrow(path: Path) -> JaxgeomError:
    return JaxgeomError(
        f"{path} holds floats of 8 bits or fewer, such as float8; apply their scale, if they have "
        "one, and save them as float16, bfloat16 or float32."
    )


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (*ARRAY_DAMAGE, SafetensorError) as error:
        if is_out_of_memory(error):
            raise
        if "<f1" in str(error):  # how float8_e5m2 is saved
            raise _too_narrow(path) from error
        raise JaxgeomError(
            f"{path} cannot be read ({cause_of(error)}); save it again, as an array of numbers."
        ) from error


def arrays_in(
    path: Path, suffixes: tuple[str, ...] = (".npy", ".npz", ".safetensors")
) -> dict[str, StoredArray]:
    if not path.is_file():
        raise JaxgeomError(f"{path} does not exist; check the path.")
    if path.suffix.lower() not in suffixes:
        raise JaxgeomError(f"{path} is not a {' or '.join(suffixes)} file; save the array as one.")
    with _readable(path):
        if path.suffix.lower() == ".npy":
            return {STATES[0]: _npy(path)}
        found = _npz(path) if path.suffix.lower() == ".npz" else _safetensors(path)
    return {array.name: array for array in found if array.shape}


def _npy(path: Path) -> StoredArray:
    if not (shape := open_memmap(path, "r").shape):
        raise ValueError("it holds a single number")
    return StoredArray(path, path.stem, shape, lambda a, b: np.array(open_memmap(path, "r")[a:b]))


def _npz(path: Path) -> list[StoredArray]:
    archive = ZipFile(path)
    # A compressed member only seeks forward cheaply, so the one being read stays open.
    member = lru_cache(maxsize=1)(archive.open)
    whole = lru_cache(maxsize=1)(lambda name: np.lib.format.read_array(archive.open(name)))

    def describe(name: str) -> StoredArray:
        file = member(name)
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        readers = np.lib.format.read_array_header_2_0, np.lib.format.read_array_header_1_0
        shape, by_columns, dtype = readers[is_first_version](file)
        if dtype.hasobject:
            raise ValueError(f"{name} holds Python objects, which are never unpickled")
        first, row_size = file.tell(), math.prod(shape[1:]) * dtype.itemsize

        def rows(start: int, stop: int) -> np.ndarray:
            if by_columns:  # It has no contiguous rows to stream.
                return whole(name)[start:stop]
            member(name).seek(first + start * row_size)
            data = member(name).read((stop - start) * row_size)
            return np.frombuffer(data, dtype).reshape(stop - start, *shape[1:])

        return StoredArray(path, name.removesuffix(".npy"), shape, rows)

    return [describe(name) for name in archive.namelist()]


def _safetensors(path: Path) -> list[StoredArray]:
    # Opened anew every few reads, which releases the pages read so far.
    reads, mapping = count(), lru_cache(maxsize=1)(lambda _: safe_open(path, framework="numpy"))

    def describe(name: str) -> StoredArray:
        stored = mapping(0).get_slice(name)
        shape, dtype = tuple(stored.get_shape()), stored.get_dtype()

        def rows(start: int, stop: int) -> np.ndarray:
            if dtype.startswith(("F8_", "F6_", "F4")):
                return np.zeros(0, "V1")  # as NumPy saves them
            if start == stop:
                return np.zeros((0, *shape[1:]), np.float32)
            return mapping(next(reads) // 16).get_slice(name)[start:stop]

        return StoredArray(path, name, shape, rows)

    return [describe(name) for name in mapping(0).keys()]  # noqa: SIM118
