"""The errors and notices that users are meant to read."""

import logging
import re

from jaxgeom_kernels.errors import JaxgeomError as JaxgeomError
from jaxgeom_kernels.errors import option as option

notices = logging.getLogger("jaxgeom")
"""`info` is for progress, and `warning` for what nobody should miss. Commands show both."""

# JAX, XLA and tensorstore share no exception type for these, so only their words tell.
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded|File too large")
_MEMORY_FULL = re.compile("RESOURCE_EXHAUSTED|out of memory|bad_alloc|allocate memory", re.I)


class DamagedFile(JaxgeomError):
    """Saved work that cannot be trusted. A stage that can make it again does so."""


def require(is_valid: object, name: str, value: object, remedy: str) -> None:
    """Refuse an option's value, by its keyword or its flag."""
    if not is_valid:
        raise JaxgeomError(f"{option(name)} is {value}; {remedy}.")


def require_positive(options: object, *names: str) -> None:
    """Refuse those of an options record's counts that are given and below 1."""
    for name in names:
        value = getattr(options, name)
        require(value is None or value >= 1, name, value, "give at least 1")


def disk_refusal(error: BaseException) -> str | None:
    """The system's words, if a library's error passes on that the disk is full."""
    found = _DISK_FULL.search(str(error))
    return found[0] if found else None


def is_out_of_memory(error: BaseException) -> bool:
    exhausted = isinstance(error, MemoryError) or bool(_MEMORY_FULL.search(str(error)))
    return exhausted and not disk_refusal(error)
