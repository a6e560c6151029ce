"""The cache of compiled programs, which the commands and the Python workflows share."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def use_compilation_cache() -> None:
    """Keep compiled programs in ~/.cache/jaxgeom, unless JAX has been given a cache of its own."""
    home = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
    settings = {
        "jax_compilation_cache_dir": str(home / "jaxgeom" / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    if not (jax := sys.modules.get("jax")):  # It reads these if it is imported later.
        for name, value in settings.items():
            os.environ.setdefault(name.upper(), str(value))
    elif jax.config.jax_compilation_cache_dir is None:
        for name, value in settings.items():
            jax.config.update(name, value)


@contextmanager
def without_compilation_cache() -> Iterator[None]:
    """Meanwhile no program is read from disk or saved there, whoever's cache it is."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    def switch(on: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", on)
        reset_cache()  # JAX reads the setting only once.

    before = jax.config.values["jax_enable_compilation_cache"]
    switch(False)
    try:
        yield
    finally:
        switch(before)
