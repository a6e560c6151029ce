"""Giving each side of a benchmark its own process, and so all the memory and a cold start."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

# These choose a slower BLAS kernel, take cores away, or change what a new process finds cached.
OVERRIDES = (
    *("OPENBLAS_", "GOTO_", "OMP_", "MKL_", "ONEDNN_", "DNNL_", "ATEN_CPU_CAPABILITY"),
    *("JAX_COMPILATION_CACHE", "JAX_PERSISTENT_CACHE", "PYTHONDONTWRITEBYTECODE"),
)


def drop_overrides() -> None:
    """Let every process started from now on use its libraries' own choices."""
    for name in [name for name in os.environ if name.startswith(OVERRIDES)]:
        del os.environ[name]


def in_new_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
