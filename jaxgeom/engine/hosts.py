"""Several hosts as one machine. On a single host, each function here does the obvious nothing.

Every host runs the same scheduler on the same results, so they agree on each step without
talking. What they could see differently, such as free memory or files, is settled here first.
"""

import atexit
import hashlib
import itertools
import json
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import distributed  # No public name gives the coordinator's table of keys.
from jax.experimental import multihost_utils

from jaxgeom.compilation import without_compilation_cache
from jaxgeom.errors import JaxgeomError, option

LOST_HOST_SECONDS = 60
STALE_FOLDER_SECONDS = 70  # By default, NFS trusts what it knows of a folder for up to 60.
_POLL_SECONDS = 0.2
_ENDED = "jaxgeom/ended"
_meetings = itertools.count()
_apart = False
_in_step = True  # False once this host has left a shared step, in which others may be stuck


class OutOfStep(JaxgeomError):
    """This host has left work in which the others wait for it, so it must end, to end them."""


def join(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Be one of `count` hosts until all have ended; "auto" asks SLURM or the TPU pod.

    None leaves while the first still analyses: Orbax saves nothing without the coordinator, and a
    scheduler may end a job when one of its tasks does.
    """
    if coordinator is None or jax.distributed.is_initialized():
        return
    # A compiled program records the Python calls that led to it, which differ between hosts.
    # From jax 0.12, CPU hosts whose programs differ even in that wait for each other for ever.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    automatic = coordinator == "auto"
    try:
        jax.distributed.initialize(
            None if automatic else coordinator,
            count,
            index,
            cluster_detection_method=None if automatic else "deactivate",
            heartbeat_timeout_seconds=LOST_HOST_SECONDS,
            shutdown_timeout_seconds=LOST_HOST_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise JaxgeomError(
            f"The hosts could not be joined ({_first_line(error)}); do that before any other use "
            f"of JAX, and outside SLURM or a TPU pod give {option('coordinator', 'ADDRESS:PORT')} "
            f"with {option('hosts')} and {option('host_index')}."
        ) from error
    atexit.register(_end)  # It runs before JAX's own, which waits only a minute for the others.


@contextmanager
def together() -> Iterator[None]:
    """A block that every host runs. Between two such blocks, each may do work of its own."""
    global _in_step
    if is_alone():
        yield
        return
    if not jax.distributed.is_initialized():  # A TPU pod's runtime joins its workers unasked.
        raise JaxgeomError(
            f"This is one of {jax.process_count()} hosts; run the command on all of them with "
            f"{option('coordinator', 'auto')}."
        )
    try:
        _meet(f"jaxgeom/meeting-{next(_meetings)}")
        _in_step = False
        # JAX saves programs on one host only. If that one then skips a compilation, the others
        # wait a day for its share of XLA's autotuning.
        with without_compilation_cache():
            yield
        _in_step = True
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise
        raise JaxgeomError(
            f"A step across the hosts failed ({_first_line(error)}); the committed "
            "chains are safe, so start the same command again on any number of hosts."
        ) from error


def _meet(place: str) -> None:
    """Wait for all, however long. A collective would time out, and be deaf to signals."""
    _sign(place)
    while len(_signed(place)) < jax.process_count():
        if place != _ENDED and (ended := _signed(_ENDED)):
            raise JaxgeomError(f"Host {ended[0]} has ended; its own output says why.")
        time.sleep(_POLL_SECONDS)


def _end() -> None:
    with suppress(RuntimeError):  # The coordinator or the devices are lost.
        if jax.distributed.is_initialized():
            (_meet if _in_step else _sign)(_ENDED)


def _sign(place: str) -> None:
    table: Any = distributed.global_state.client
    table.key_value_set(f"{place}/{jax.process_index()}", str(jax.process_index()))


def _signed(place: str) -> list[str]:
    table: Any = distributed.global_state.client
    return [host for _, host in table.key_value_dir_get(f"{place}/")]


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".")


@contextmanager
def apart() -> Iterator[None]:
    """A block that this host runs on its own devices, so that an engine consults no other."""
    global _apart
    before, _apart = _apart, True
    try:
        yield
    finally:
        _apart = before


def is_alone() -> bool:
    return _apart or jax.process_count() == 1


def is_first() -> bool:
    """Whether this is the host that writes."""
    return jax.process_index() == 0


def from_each(values: Sequence[int] | np.ndarray) -> np.ndarray:
    """Every host's `values`, [hosts, len(values)]."""
    own = np.asarray(values, np.int32)
    return own[None] if is_alone() else multihost_utils.process_allgather(own)


@contextmanager
def all_or_none() -> Iterator[None]:
    """If the block fails on one host it fails on all, so that none is left waiting."""
    try:
        yield
    except Exception:
        from_each([1])
        raise
    if failed := np.flatnonzero(from_each([0])).tolist():
        raise JaxgeomError(f"Host {failed[0]} could not start; its own output says why.")


@contextmanager
def in_step() -> Iterator[None]:
    """Shared steps, between which one host may fail alone. Its error is then not to be caught."""
    try:
        yield
    except JaxgeomError as error:
        if is_alone():
            raise
        raise OutOfStep(str(error)) from error


def require_same(description: Any) -> None:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode()).digest()
    digests = from_each(list(digest))
    if (digests != digests[0]).any():
        raise JaxgeomError(
            "The hosts differ in their model, data or options; give each the same command and "
            "the same files."
        )


def require_shared(folder: Path) -> None:
    """Wait until every host sees the folder as the first does, and refuse it if one never does."""
    if is_alone():
        return
    probe = folder / f".host-probe-{from_each([secrets.randbits(31)])[0, 0]}"
    try:
        with all_or_none():
            if is_first():
                folder.mkdir(parents=True, exist_ok=True)
                probe.touch()
        blind = np.flatnonzero(from_each([not _appears(probe)])).tolist()
    finally:
        if is_first():
            probe.unlink(missing_ok=True)
    if blind:
        raise JaxgeomError(
            f"Host {blind[0]} does not see the same {folder} as host 0; give {option('out')} a "
            "folder on a file system that all hosts share."
        )


def _appears(file: Path) -> bool:
    deadline = time.monotonic() + STALE_FOLDER_SECONDS
    while True:
        # NFS remembers that a name was missing until it looks at its folder again.
        for folder in reversed(file.absolute().parents):
            with suppress(OSError):
                os.scandir(folder).close()
        if (found := file.exists()) or time.monotonic() > deadline:
            return found
        time.sleep(_POLL_SECONDS)
