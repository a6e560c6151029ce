"""Data files that are not on the hub."""

import http.client
import urllib.request
from collections.abc import Callable
from pathlib import Path

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.store.files import atomic_write

_TIMEOUT_SECONDS = 20


def download(name: str, url: str, path: Path, require_whole: Callable[[Path], None]) -> Path:
    """`path`, fetched unless it is there. A file that `require_whole` refuses is not kept."""
    if path.exists():
        return path
    with atomic_write(path) as scratch:
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as reply:
                scratch.write_bytes(reply.read())
            require_whole(scratch)
        except (OSError, http.client.HTTPException, JaxgeomError) as error:
            raise JaxgeomError(
                f"{name} could not be downloaded from {url} ({str(error).rstrip('.')}); fetch the "
                f"file yourself and give it with {option('data')}."
            ) from error
    return path
