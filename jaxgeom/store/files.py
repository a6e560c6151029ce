"""Writes that a crash leaves either whole or absent."""

import errno
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from jaxgeom.errors import JaxgeomError, disk_refusal, option

PARTIAL = ".partial-"
_PROBE_FILES = 16  # more than a shard has


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path to make a file or folder at; on success it becomes `path`."""
    scratch = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(scratch)  # In a container, a killed process may have had this one's id.
        try:
            yield scratch
            for written in [*scratch.rglob("*"), scratch]:
                _sync(written)
            scratch.replace(path)
            _sync(path.parent)
        finally:
            remove(scratch)


def is_partial(path: Path) -> bool:
    return bool(re.match(rf"{re.escape(PARTIAL)}\d+-.", path.name))


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Say which file a full or read-only disk refused."""
    try:
        yield
    except Exception as error:
        cause = error.strerror or error if isinstance(error, OSError) else disk_refusal(error)
        if cause is None or isinstance(error, JaxgeomError):
            raise
        raise JaxgeomError(
            f"Writing {path} failed ({cause}); finished work is saved, so see that the folder has "
            "room and can be written, and run the same command to resume."
        ) from error


def require_space(folder: Path, size: int, purpose: str) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise JaxgeomError(
            f"{purpose} may need {decimal(size)} and the disk of {folder} has {decimal(free)} "
            "free; finished work is saved, so free some space and run the same command."
        )


def require_folder_renames(folder: Path) -> None:
    """Shards and checkpoints are committed by renaming a folder. Call it while holding the lock."""
    probe = folder / f"{PARTIAL}0-probe"
    with writing_to(folder):
        remove(probe)
        try:
            (probe / "before").mkdir(parents=True)
            for number in range(_PROBE_FILES):
                (probe / "before" / str(number)).touch()
            try:
                (probe / "before").replace(probe / "after")
            except OSError as error:
                if disk_refusal(error):
                    raise
                raise JaxgeomError(
                    f"The file system of {folder} cannot rename a folder ({error.strerror}), "
                    f"which is how work is saved; choose another {option('out')}, or under gcsfuse "
                    "use a bucket with a hierarchical namespace or a `rename-dir-limit` of 10000."
                ) from error
        finally:
            remove(probe)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, payload: Any) -> None:
    write_bytes(path, as_json(payload))


def as_json(payload: Any) -> bytes:
    return (json.dumps(payload, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:  # Some network file systems cannot flush a folder.
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP) or not path.is_dir():
            raise
    finally:
        os.close(descriptor)
