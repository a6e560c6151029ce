"""Cutting work on all pairs of points into pieces that fit in cache."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .arrays import row_numbers

Result = TypeVar("Result")

FOLDS = 16
# An accelerator pays for each operation, not for leaving its cache, so its pieces are larger.
ACCELERATOR_SCALE = 64


def on_cpu() -> bool:
    """Chooses sizes and methods only: results differ by no more than rounding and ties."""
    return jax.default_backend() == "cpu"


def map_rows(function: Callable[[Array], Result], n: int, largest: int) -> Result:
    """`function(row numbers)` over equal blocks of at most `largest` of `n` rows, joined again."""
    count = -(-n // (max(largest, 1) * (1 if on_cpu() else ACCELERATOR_SCALE)))
    if count == 1:
        return function(row_numbers(n))
    size = -(-n // count)
    rows = jnp.minimum(row_numbers(count * size), n - 1).reshape(count, size)
    return jax.tree.map(lambda y: y.reshape(-1, *y.shape[2:])[:n], jax.lax.map(function, rows))


def squared_differences(a: Float[Array, "m d"], b: Float[Array, "n d"]) -> Float[Array, "m n"]:
    """Squared distances by subtraction, which keeps the digits of close pairs."""
    if a.shape[1] <= 8:
        # Sums over a short axis do not vectorise; written out, they run along n.
        squares = [jnp.square(a[:, j, None] - b[None, :, j]) for j in range(a.shape[1])]
        return sum(squares[1:], squares[0])
    return jnp.square(b[:, None] - a[None]).sum(-1).T


@jax.custom_jvp
def row_sums(*terms: Float[Array, "n d"]) -> tuple[Array, ...]:
    """Sums along the rows of several expressions, in one pass that stores none of them.

    XLA fuses the operands of one reduction. A CPU vectorises it only over a middle axis.
    """
    n, d = terms[0].shape
    folds = math.gcd(FOLDS, d) if on_cpu() else d
    sums = jax.lax.reduce(
        tuple(term.reshape(n, folds, d // folds) for term in terms),
        (jnp.zeros((), terms[0].dtype),) * len(terms),
        lambda a, b: tuple(map(jax.lax.add, a, b)),
        [1],
    )
    return tuple(part.sum(1) for part in sums)


@row_sums.defjvp
def _row_sums_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[tuple, tuple]:
    return row_sums(*primals), tuple(tangent.sum(1) for tangent in tangents)
