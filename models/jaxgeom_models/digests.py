"""Digests that tell one model from another. Runs store them, so their recipe must never change."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from jaxgeom_models.safetensors_files import Stored, list_tensors
from jaxgeom_models.tensors import Tensors

_BLOCK_BYTES = 2**20
_READERS = 16  # more than the cores, since a network disk needs many reads in flight
_REMEMBERED_FROM_BYTES = 2**20
_SETTLED_SECONDS = 2.0  # the coarsest file times in use


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:40]


def weights_digest(tensors: Tensors) -> str:
    """Of every byte of every tensor, however they are divided among files."""
    factors = [factor for update in tensors.updates.values() for factor in (update.a, update.b)]
    files = {tensor.path for tensor in (*tensors.stored.values(), *factors)}
    hashes = {path: _remembered(path, _hash_tensors) for path in sorted(files)}

    def of(tensor: Stored) -> list[Any]:
        return [tensor.dtype, tensor.shape, hashes[tensor.path][tensor.name]]

    updates = {name: [of(u.a), of(u.b), u.scale] for name, u in tensors.updates.items()}
    return digest([{name: of(tensor) for name, tensor in tensors.stored.items()}, updates])


def vocabulary_digest(tokenizer_json: Path) -> str:
    """Of the parts of a tokenizer.json that decide a text's tokens."""
    return _remembered(tokenizer_json, _hash_vocabulary)


def first_rows_digest(config: Mapping[str, Any], files: Iterable[Path]) -> str:
    """All that the first release knew of a folder: its config, and each tensor's first row."""
    rows = hashlib.sha256()
    for name, tensor in sorted(list_tensors(files).items()):
        count = max(tensor.shape[0], 1) if len(tensor.shape) > 1 else 1
        with tensor.path.open("rb") as file:
            file.seek(tensor.start)
            rows.update(name.encode() + file.read((tensor.stop - tensor.start) // count))
    stated = json.dumps(config, sort_keys=True).encode()
    return hashlib.sha256(stated + rows.digest()).hexdigest()[:40]


def _hash_tensors(path: Path) -> dict[str, str]:
    tensors = list_tensors([path])
    with ThreadPoolExecutor(_READERS) as pool:
        return dict(zip(tensors, pool.map(_hash_tensor, tensors.values()), strict=True))


def _hash_tensor(tensor: Stored) -> str:
    hashed = xxhash.xxh3_128()
    block = memoryview(bytearray(min(_BLOCK_BYTES, tensor.stop - tensor.start)))
    with tensor.path.open("rb") as file:
        file.seek(tensor.start)
        for position in range(tensor.start, tensor.stop, _BLOCK_BYTES):
            hashed.update(block[: file.readinto(block[: tensor.stop - position])])
    return hashed.hexdigest()


def _hash_vocabulary(path: Path) -> str:
    content = json.loads(path.read_bytes())
    model = content["model"]
    # tokenizers has written a merge both as "a b" and as ["a", "b"].
    merges = [m if isinstance(m, str) else " ".join(m) for m in model.get("merges", ())]
    added = {token["content"]: token["id"] for token in content.get("added_tokens", ())}
    splitting = [content.get(step) for step in ("normalizer", "pre_tokenizer")]
    return digest([model["vocab"], merges, added, splitting])


def _remembered(path: Path, compute: Callable[[Path], Any]) -> Any:
    """`compute(path)`, from the user's cache for as long as the file is untouched."""
    status = path.stat()
    if status.st_size < _REMEMBERED_FROM_BYTES:
        return compute(path)
    # A program can put a file's modification time back, but not its change time.
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    note = cache / "jaxgeom" / "digests" / f"{digest(str(path.resolve()))}.json"
    with suppress(OSError, ValueError, TypeError):  # a note that is missing or half written
        noted_stamp, value = json.loads(note.read_bytes())
        if noted_stamp == stamp:
            return value
    # A file written a moment ago could be written again and keep its times.
    settled = time.time() - status.st_ctime > _SETTLED_SECONDS
    value = compute(path)
    if settled:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(json.dumps([stamp, value]))
    return value
