"""A shard: the chains of one commit, as a folder that is never changed once it has its name."""

import errno
import json
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxgeom.errors import DamagedFile
from jaxgeom.store.chain import Anchor, Chain, ChainRecord
from jaxgeom.store.files import atomic_write
from jaxgeom.store.integrity import ARRAY_DAMAGE, cause_of, read_npz
from jaxgeom.store.records import plain

_OPTIONAL = ("entropies", "marks")
_RAGGED = ("prompt_tokens", "tokens", "logprobs", *_OPTIONAL)


def narrow(states: np.ndarray) -> np.ndarray:
    """float16 where that keeps every state to its usual precision, else float32."""
    half = np.finfo(np.float16)
    peaks = np.abs(states).max(axis=-1)
    out_of_range = (peaks > half.max) | ((peaks > 0) & (peaks < half.tiny / half.eps))
    return states.astype(np.float32 if out_of_range.any() else np.float16, copy=False)


def write_shard(path: Path, chains: Sequence[Chain]) -> None:
    large = ("states",) if chains[0].layers is None else ("states", "layers")
    small = [name for name in _RAGGED if all(getattr(each, name) is not None for each in chains)]
    parts = {name: [getattr(chain, name) for chain in chains] for name in (*large, *small)}
    index = {f"{name}_offsets": np.cumsum([0, *map(len, parts[name])]) for name in parts}
    index |= {name: np.concatenate(parts[name]) for name in small}
    anchors = [chain.anchors() for chain in chains]
    stacked: dict[str, Any] = {key: np.stack([each[key] for each in anchors]) for key in anchors[0]}
    records = "".join(_line(chain.record) for chain in chains).encode()
    index["records_crc32"] = np.array(zlib.crc32(records), np.uint32)
    with atomic_write(path) as scratch:
        scratch.mkdir()
        for name in large:
            index[f"{name}_crc32"] = _write_end_to_end(scratch / f"{name}.npy", parts[name])
        np.savez(scratch / "index.npz", allow_pickle=False, **index)
        np.savez(scratch / "anchors.npz", allow_pickle=False, **stacked)
        (scratch / "records.jsonl").write_bytes(records)


def _line(record: ChainRecord) -> str:
    """A label that JSON has no type for, such as a date, is stored as its text."""
    return json.dumps(vars(record) | {"labels": plain(record.labels)}, default=str) + "\n"


def _record(line: bytes) -> ChainRecord:
    fields = {"grading_rule": 1, "turns": ()} | json.loads(line)
    return ChainRecord(**fields | {"turns": tuple(map(tuple, fields["turns"]))})


def _write_end_to_end(path: Path, parts: Sequence[np.ndarray]) -> np.ndarray:
    """Returns each part's checksum. No map is used: a full disk must raise, not signal."""
    dtype = np.result_type(*{part.dtype for part in parts})
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    checksums = []
    with path.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for part in parts:
            content = part.astype(dtype, copy=False).tobytes()
            checksums.append(zlib.crc32(content))
            file.write(content)
    return np.array(checksums, np.uint32)


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int


class Shard:
    """Reads one shard. Opening checks its structure; each read checks what it returns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._checked():
            index, records = read_npz(path / "index.npz"), (path / "records.jsonl").read_bytes()
            self._index = {n: index[n] for n in index if n.endswith(("_offsets", "_crc32"))}
            if "records_crc32" in index and zlib.crc32(records) != index["records_crc32"]:
                raise ValueError("its records fail their checksum")
            self.records = [_record(line) for line in records.splitlines()]
            self.offsets = self._index["states_offsets"]
            self.checksums = self._index["states_crc32"]
            self.prompt_lengths = np.diff(self._index["prompt_tokens_offsets"])
            self._headers: dict[str, _Header] = {}
            rows, self.width = self._header("states").shape
            if len(self.offsets) != len(self.records) + 1 or self.offsets[-1] != rows:
                raise ValueError("its files disagree on what it holds")

    def states(self, row: int, name: str = "states") -> np.ndarray:
        with self._checked():
            start, end = self._index[f"{name}_offsets"][row : row + 2]
            (_, *shape), dtype, offset = self._header(name)
            size = math.prod(shape)
            offset += start * size * dtype.itemsize
            values = np.fromfile(self.path / f"{name}.npy", dtype, (end - start) * size, "", offset)
            states = values.reshape(end - start, *shape)
            if zlib.crc32(states.data) != self._index[f"{name}_crc32"][row]:
                raise ValueError(f"its {name} fail their checksum")
        return states

    def anchors(self, name: Anchor) -> np.ndarray:
        with self._checked():
            return read_npz(self.path / "anchors.npz", name)[name]

    def chain(self, row: int) -> Chain:
        return Chain(self.states(row), record=self.records[row], **_small_fields(self)[row])

    def tokens(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        fields = _small_fields(self)[row]
        return fields["prompt_tokens"], fields["tokens"]

    def token_scores(self, row: int) -> tuple[np.ndarray, np.ndarray | None]:
        fields = _small_fields(self)[row]
        return fields["logprobs"], fields.get("entropies")

    def marks(self, row: int) -> np.ndarray | None:
        return _small_fields(self)[row].get("marks")

    def small_fields(self) -> list[dict[str, np.ndarray]]:
        """Each chain's arrays other than its states."""
        with self._checked():
            index = read_npz(self.path / "index.npz")
            names = [name for name in _RAGGED if name in index or name not in _OPTIONAL]
            columns = {n: np.split(index[n], index[f"{n}_offsets"][1:-1]) for n in names}
        columns["before_answer"] = list(self.anchors("before_answer"))
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _header(self, name: str) -> _Header:
        if name not in self._headers:
            path = self.path / f"{name}.npy"
            array = np.load(path, mmap_mode="r")
            # The checksums cover the values but not the header, which says how to read them.
            is_whole = array.offset + array.nbytes == path.stat().st_size
            is_plain = array.dtype.kind == "f" and array.dtype.isnative and array.flags.c_contiguous
            if not (is_whole and is_plain):
                raise ValueError(f"the header of {path.name} does not describe its content")
            self._headers[name] = _Header(array.shape, array.dtype, array.offset)
        return self._headers[name]

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except ARRAY_DAMAGE as error:
            # No right to read it, or no memory or file handle left, is no reason to delete it.
            if isinstance(error, OSError) and error.errno not in (errno.ENOENT, errno.EINVAL):
                raise
            raise DamagedFile(
                f"The shard {self.path} is damaged ({cause_of(error)}); delete that folder, and "
                "repeat the command that collected the run to get its chains anew."
            ) from error


# Chains finish out of order, so reading in input order moves among a few shards.
_small_fields = lru_cache(maxsize=16)(Shard.small_fields)
