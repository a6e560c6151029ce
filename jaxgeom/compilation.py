"""The cache of compiled programs, which the commands and the Python workflows share."""

import os
import sys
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
