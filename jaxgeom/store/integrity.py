"""Telling a stored file that can be trusted from a damaged or a newer one."""

import hashlib
import io
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from jaxgeom.errors import JaxgeomError

FORMAT_VERSION = 2
"""Of manifests, with their shards, and of results. Checkpoints and diagrams have their own."""
_CHECKSUM = "crc32"
# What NumPy and zipfile raise for a damaged file. An array's header is parsed as Python.
ARRAY_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, KeyError, SyntaxError, TokenError),
    *(RuntimeError, BadZipFile, zlib.error),
)


def sealed(record: Mapping[str, Any]) -> dict[str, Any]:
    """A JSON object with its checksum added."""
    return {**record, _CHECKSUM: _checksum(record)}


def unsealed(record: Any) -> dict[str, Any]:
    """The object as it was before `sealed`, or ValueError. What 0.1.0 wrote has no checksum."""
    if not isinstance(record, dict) or not record:
        raise ValueError("it holds no record")
    content = {key: value for key, value in record.items() if key != _CHECKSUM}
    if _CHECKSUM in record and record[_CHECKSUM] != _checksum(content):
        raise ValueError("it fails its checksum")
    return content


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_newer(place: str | Path, record: Any, newest: int) -> None:
    """To be called before any other check, since a newer format may differ in everything else."""
    version = record.get("format_version") if isinstance(record, dict) else None
    if isinstance(version, int | float) and version > newest:
        raise JaxgeomError(
            f"{place} has format version {version} and this jaxgeom reads up to {newest}; "
            "upgrade jaxgeom to open it."
        )


def read_npz(path: Path, *names: str) -> dict[str, np.ndarray]:
    """The named arrays, or all of them.

    `np.load` stops reading where an array's header says, and so may never reach the checksum.
    """
    with ZipFile(path) as archive:
        members = [f"{name}.npy" for name in names] or archive.namelist()
        return {Path(name).stem: np.load(io.BytesIO(archive.read(name))) for name in members}


def cause_of(error: BaseException) -> str:
    """The first sentence of a library's error. NumPy's second one suggests unpickling."""
    return " ".join(str(error).split()).partition(". ")[0].rstrip(".")[:120]


def _checksum(record: Mapping[str, Any]) -> int:
    as_read_back = json.loads(json.dumps(record))
    return zlib.crc32(json.dumps(as_read_back, sort_keys=True).encode())
