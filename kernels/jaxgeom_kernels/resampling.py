"""Resampling that runs under the caller's jit."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray, PyTree

from .arrays import kernel
from .errors import JaxgeomError


@kernel("statistic", "resamples", "batch")
def bootstrap(
    key: PRNGKeyArray,
    statistic: Callable[..., PyTree],
    *columns: Any,
    resamples: int = 1000,
    batch: int | None = 32,
) -> PyTree:
    """`statistic(*columns)` on draws of n of the n rows, with replacement.

    Repeated rows bias dimension estimates and silhouettes: use `subsample` for those.

    Args:
      key: a random key.
      statistic: a JAX function of the columns.
      *columns: arrays with the same number of rows, which are drawn together.
      resamples: how many draws to make.
      batch: how many draws are computed at once; None is one at a time.

    Returns:
      The statistic of each draw, along a new first axis.

    Example:
      >>> import jax.numpy as jnp
      >>> bootstrap(jax.random.key(0), jnp.mean, jnp.arange(10.0), resamples=50).shape
      (50,)
    """
    n = _count_rows(columns, resamples)

    def draw(key: PRNGKeyArray) -> PyTree:
        rows = jax.random.randint(key, (n,), 0, n)
        return statistic(*(column[rows] for column in columns))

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
    """`statistic(*columns)` on draws of some of the rows, without replacement.

    Args:
      key: a random key.
      statistic: a JAX function of the columns.
      *columns: arrays with the same number of rows, which are drawn together.
      size: the rows in a draw; half by default.
      resamples: how many draws to make.
      batch: how many draws are computed at once; None is one at a time.

    Returns:
      The statistic of each draw, along a new first axis.

    Example:
      >>> import jax.numpy as jnp
      >>> subsample(jax.random.key(0), jnp.sum, jnp.ones(10), resamples=2).tolist()
      [5.0, 5.0]
    """
    n = _count_rows(columns, resamples)
    size = n // 2 if size is None else size
    if not 1 <= size <= n:
        raise JaxgeomError(f"size must be from 1 to the {n} rows there are, not {size}.")

    def draw(key: PRNGKeyArray) -> PyTree:
        rows = jax.random.choice(key, n, (size,), replace=False)
        return statistic(*(column[rows] for column in columns))

    return jax.lax.map(draw, jax.random.split(key, resamples), batch_size=batch)


def _count_rows(columns: tuple[Array, ...], resamples: int) -> int:
    sizes = {len(column) if column.ndim else 0 for column in columns}
    if len(sizes) != 1 or 0 in sizes or resamples < 1:
        raise JaxgeomError(
            "Resampling needs at least one resample and columns with the same number of rows, "
            f"not {resamples} of {[list(column.shape) for column in columns]}."
        )
    return sizes.pop()
