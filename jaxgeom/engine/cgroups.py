"""The memory that a container or a scheduler's job may still take, by Linux's control groups."""

from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowances() -> Iterator[int]:
    """The bytes left under each limit. SLURM sets its own on a group far above the process's."""
    limits: tuple[str, ...]
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # version 2
            root, limits, held = GROUPS, ("memory.max", "memory.high"), ("anon", "shmem")
        elif "memory" in controllers.split(","):
            root, limits = GROUPS / "memory", ("memory.limit_in_bytes",)
            held = ("total_rss", "total_shmem")
        else:
            continue
        own = Path(name.lstrip("/"))
        for group in (root / each for each in (own, *own.parents)):
            for limit in limits:
                if (allowed := _read(group / limit).strip()).isdigit():
                    yield int(allowed) - _in_use(group, held)


def _in_use(group: Path, kinds: tuple[str, ...]) -> int:
    """By all of the group's processes. Cached files do not count, as the system gives those up."""
    counts = dict(line.split() for line in _read(group / "memory.stat").splitlines())
    return sum(int(counts.get(kind, 0)) for kind in kinds) or psutil.Process().memory_info().rss


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:  # A container sees only its own part of the tree.
        return ""
