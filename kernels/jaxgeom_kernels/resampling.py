"""Resampling that runs under the caller's jit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxgeom_kernels.errors import JaxgeomError

from .arrays import kernel


@kernel("statistic", "resamples", "batch")
def bootstrap(
    key: PRNGKeyArray,
    statistic: Callable[..., PyTree],
    *columns: Any,
    resamples: int = 1000,
    batch: int | None = 32,
) -> PyTree:
    """`statistic(*columns)` on each of `resamples` draws of rows with replacement.

    The columns are resampled together, `batch` draws at a time. Repeated rows bias dimension
    estimates and silhouettes: use `subsample` for those.

    >>> bootstrap(jax.random.key(0), jnp.mean, jnp.arange(10.0), resamples=50).shape
    (50,)
    """
    arrays, n = _rows(columns, resamples)

    def draw(key: PRNGKeyArray) -> PyTree:
        rows = jax.random.randint(key, (n,), 0, n)
        return statistic(*(array[rows] for array in arrays))

    return jax.lax.map(draw, jax.random.split(key, resamples), batch_size=batch)


@kernel("statistic", "size", "resamples", "batch")
def subsample(
    key: PRNGKeyArray,
    statistic: Callable[..., PyTree],
    *columns: Any,
    size: int | None = None,
    resamples: int = 20,
    batch: int | None = None,
) -> PyTree:
    """`statistic(*columns)` on draws of `size` rows without replacement; half by default.

    >>> subsample(jax.random.key(0), jnp.sum, jnp.ones(10), resamples=2).tolist()
    [5.0, 5.0]
    """
    arrays, n = _rows(columns, resamples)
    size = n // 2 if size is None else size
    if not 1 <= size <= n:
        raise JaxgeomError(f"size must be from 1 to the {n} rows there are, not {size}.")

    def draw(key: PRNGKeyArray) -> PyTree:
        rows = jax.random.choice(key, n, (size,), replace=False)
        return statistic(*(array[rows] for array in arrays))

    return jax.lax.map(draw, jax.random.split(key, resamples), batch_size=batch)


def _rows(columns: tuple[Any, ...], resamples: int) -> tuple[list[Array], int]:
    arrays = [jnp.asarray(column) for column in columns]
    sizes = {array.shape[0] if array.ndim else 0 for array in arrays}
    if len(sizes) != 1 or 0 in sizes or resamples < 1:
        raise JaxgeomError(
            "Resampling needs at least one resample and columns with the same number of rows, "
            f"not {resamples} of {[list(array.shape) for array in arrays]}."
        )
    return arrays, sizes.pop()
