"""Several hosts as one machine. On a single host, each function here does the obvious nothing.

Every host runs the same scheduler on the same results, so they agree on each step without
talking. What they could see differently, such as free memory or files, is settled here first.
"""

import hashlib
import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxgeom.errors import JaxgeomError, option

LOST_HOST_SECONDS = 60


@contextmanager
def joined(coordinator: str | None, count: int | None, index: int | None) -> Iterator[None]:
    """Be one of `count` hosts meanwhile; the coordinator "auto" asks SLURM or the TPU pod."""
    if coordinator is None:
        yield
        return
    # A compiled program records the Python calls that led to it, which differ between hosts.
    # From jax 0.12, CPU hosts whose programs differ even in that wait for each other for ever.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    automatic = coordinator == "auto"
    jax.distributed.initialize(
        None if automatic else coordinator,
        count,
        index,
        cluster_detection_method=None if automatic else "deactivate",
        heartbeat_timeout_seconds=LOST_HOST_SECONDS,
        shutdown_timeout_seconds=LOST_HOST_SECONDS,
    )
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise
        raise JaxgeomError(
            f"A step across the hosts failed ({str(error).splitlines()[0][:200]}); the committed "
            "chains are safe, so start the same command again on any number of hosts."
        ) from error
    jax.distributed.shutdown()  # The first host goes on to the analysis, and none must wait.


def is_first() -> bool:
    """Whether this is the host that writes."""
    return jax.process_index() == 0


def from_each(values: Sequence[int] | np.ndarray) -> np.ndarray:
    """Every host's `values`, [hosts, len(values)]."""
    own = np.asarray(values, np.int32)
    return multihost_utils.process_allgather(own) if jax.process_count() > 1 else own[None]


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


def require_same(description: Any) -> None:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode()).digest()
    digests = from_each(list(digest))
    if (digests != digests[0]).any():
        raise JaxgeomError(
            "The hosts differ in their model, data or options; give each the same command and "
            "the same files."
        )


def require_shared(folder: Path) -> None:
    """Refuse a folder that some host cannot see: a later run could start on any of them."""
    if jax.process_count() == 1:
        return
    probe = folder / f".host-probe-{from_each([secrets.randbits(31)])[0, 0]}"
    try:
        with all_or_none():
            if is_first():
                folder.mkdir(parents=True, exist_ok=True)
                probe.touch()
        blind = np.flatnonzero(from_each([not probe.exists()])).tolist()
    finally:
        if is_first():
            probe.unlink(missing_ok=True)
    if blind:
        raise JaxgeomError(
            f"Host {blind[0]} does not see the same {folder} as host 0; give {option('out')} a "
            "folder on a file system that all hosts share."
        )
