"""Eigenvalues of positive semi-definite matrices without paying for eigenvectors.

`jnp.linalg.eigvalsh` computes the vectors and drops them. On a CPU we reduce the matrix to
tridiagonal form instead. JAX then finds the whole spectrum, and `bracket` only as much of it as a
question needs.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import eigh_tridiagonal
from jaxtyping import Array, Float

from .arrays import einsum, matmul, safe_divide, trace
from .blocks import on_cpu

# Up to this size the plain solver is as fast, and compiles sooner.
SMALL_MATRIX = 32
PROBES_PER_EIGENVALUE = 8


class Tridiagonal(NamedTuple):
    diagonal: Float[Array, " n"]
    coupling: Float[Array, " n"]
    """The squared entry left of each diagonal one; 0 in the first row."""


def tridiagonalise(matrix: Float[Array, "m m"], size: int | None = None) -> Tridiagonal:
    """A tridiagonal matrix with the same eigenvalues, padded with zeros to `size`."""
    # LAPACK stores by columns, so the transpose of a symmetric matrix reaches it without a copy.
    _, diagonal, beside, _ = lax.linalg.tridiagonal(matrix.T)
    extra = 0 if size is None else size - len(matrix)
    return Tridiagonal(jnp.pad(diagonal, (0, extra)), jnp.pad(beside**2, (1, extra)))


def _count_below(matrix: Tridiagonal, shifts: Array) -> Array:
    """How many eigenvalues lie below each shift: the negative pivots of T - shift."""

    def eliminate(carry: tuple[Array, Array], row: Tridiagonal) -> tuple[tuple[Array, Array], None]:
        pivot, count = carry
        pivot = row.diagonal - shifts - row.coupling / pivot
        return (pivot, jnp.where(pivot < 0, count + 1, count)), None

    # A zero pivot then divides to infinity, which the recurrence survives, and never to NaN.
    rows = matrix._replace(coupling=jnp.maximum(matrix.coupling, jnp.finfo(shifts.dtype).tiny))
    start = jnp.ones_like(shifts), jnp.zeros_like(shifts, jnp.int32)
    return lax.scan(eliminate, start, rows, unroll=1 if on_cpu() else 32)[0][1]


def bracket(matrix: Tridiagonal, enough: Callable[[Array, Array], Array]) -> Array:
    """Ascending eigenvalues of a matrix whose trace is at most about 1.

    Each sweep narrows a bracket round every eigenvalue eightfold, down to rounding error or until
    `enough(lower, upper)`.
    """
    n, dtype = len(matrix.diagonal), matrix.diagonal.dtype
    precision = jnp.finfo(dtype)
    # Brackets shrink geometrically, so lift the zeros that rounding has made negative.
    lift = 4 * float(precision.eps)
    matrix = matrix._replace(diagonal=matrix.diagonal + lift)
    # Staggered, so that eigenvalues which still share a bracket probe different points of it.
    steps = jnp.arange(n * PROBES_PER_EIGENVALUE, dtype=dtype).reshape(-1, n)
    fractions = (steps + 0.5) / steps.size

    def narrow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        lower, upper, sweep = state
        shifts = (lower[None] * jnp.exp(fractions * jnp.log(upper / lower)[None])).ravel()
        below = _count_below(matrix, shifts)
        # A shift with c eigenvalues below it bounds numbers c.. from below and ..c-1 from above.
        lower = lax.cummax(lower.at[below].max(shifts, mode="drop"))
        upper = jnp.pad(upper, (1, 0)).at[below].min(shifts)[1:]
        return lower, lax.cummin(upper, reverse=True), sweep + 1

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        lower, upper, sweep = state
        more = (sweep < precision.nmant // 3 + 1) & (upper - lower > lift * upper).any()
        return more & ~enough(lower - lift, upper - lift)

    start = jnp.full(n, lift / 4, dtype), jnp.full(n, 4, dtype), jnp.int32(0)
    lower, upper, _ = lax.while_loop(unfinished, narrow, start)
    return (lower + upper) / 2 - lift


@jax.custom_jvp
def eigenvalues(matrix: Float[Array, "n n"]) -> Float[Array, " n"]:
    """Descending eigenvalues, never negative. Their gradient is finite even where they repeat."""

    def reduced(matrix: Array) -> Array:
        total = trace(matrix)  # scaled, since the solver squares the entries
        _, diagonal, beside, _ = lax.linalg.tridiagonal(safe_divide(matrix, total).T)
        return total * eigh_tridiagonal(diagonal, beside, eigvals_only=True)

    cpu = reduced if len(matrix) > SMALL_MATRIX else jnp.linalg.eigvalsh
    ascending = lax.platform_dependent(matrix, cpu=cpu, default=jnp.linalg.eigvalsh)
    return jnp.maximum(ascending, 0)[::-1]


@eigenvalues.defjvp
def _eigenvalues_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(primals[0])
    change = einsum("ij,ij->j", vectors, matmul(tangents[0], vectors))
    return jnp.maximum(values, 0)[::-1], change[::-1]
