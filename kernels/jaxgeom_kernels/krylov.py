"""Block Lanczos: the top of a large spectrum from matrix products alone.

Vectors are rows throughout, the layout in which projections are fastest. The inner loop calls no
LAPACK routine, whose idle threads would spin on the cores that the next product needs.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from .arrays import matmul, round_up, safe_norm, unit

Operator = Callable[[Float[Array, "b n"]], Float[Array, "b n"]]

BLOCKS_PER_CYCLE = 7
BLOCKS_KEPT = 2
MOST_CYCLES = 200


class Krylov(NamedTuple):
    """An orthonormal basis V of a Krylov space of A, in buffers of fixed size."""

    basis: Float[Array, "blocks b n"]
    lower: Float[Array, "m m"]
    """V A Vᵀ, of which only the lower triangle is kept."""
    filled: Int[Array, ""]
    """Blocks of `basis` in use."""
    following: Float[Array, "b n"]
    """The next block, orthogonal to the basis."""
    coupling: Float[Array, "b b"]
    """following A (last block)ᵀ: all that A maps out of the basis."""

    def projected(self) -> Float[Array, "m m"]:
        return jnp.tril(self.lower) + jnp.tril(self.lower, -1).T


def apply(matrix: Float[Array, "m n"], vectors: Float[Array, "b n"]) -> Float[Array, "b m"]:
    """The matrix times each vector. The barrier keeps it the left operand, which is not copied."""
    return lax.optimization_barrier(matmul(matrix, vectors.T)).T


def empty_space(n: int, block: int, blocks: int, dtype: DTypeLike) -> Krylov:
    # The first block is a constant, which spares compiling the orthonormalisation twice.
    first = np.linalg.qr(np.random.default_rng(0).standard_normal((n, block)))[0].T
    return Krylov(
        jnp.zeros((blocks, block, n), dtype),
        jnp.zeros((blocks * block, blocks * block), dtype),
        jnp.int32(0),
        jnp.asarray(first, dtype),
        jnp.zeros((block, block), dtype),
    )


def _orthonormal(vectors: Float[Array, "b n"]) -> Float[Array, "b n"]:
    """Orthonormal rows with the same span, by Newton-Schulz steps on their Gram matrix."""
    identity = jnp.eye(len(vectors), dtype=vectors.dtype)
    tolerance = float(jnp.finfo(vectors.dtype).eps)

    def step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        products, mixing, _, steps = state
        factor = 1.5 * identity - 0.5 * products
        # Convergence is quadratic, so the step after this tolerance ends at rounding error.
        skewed = jnp.square(products - identity).sum() > tolerance
        return matmul(matmul(factor, products), factor), matmul(factor, mixing), skewed, steps + 1

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        vectors, _, sweeps = state
        products = matmul(vectors, vectors.T)
        scale = lax.rsqrt(jnp.diagonal(products))
        scale *= lax.rsqrt(jnp.abs(products * jnp.outer(scale, scale)).sum(1).max())
        start = products * jnp.outer(scale, scale), jnp.diag(scale), jnp.bool(True), jnp.int32(0)
        # More steps would amplify the Gram matrix's rounding; start again from the vectors instead.
        _, mixing, skewed, _ = lax.while_loop(lambda s: s[2] & (s[3] < 14), step, start)
        return matmul(mixing, vectors), skewed, sweeps + 1

    start = vectors, jnp.bool(True), jnp.int32(0)
    return lax.while_loop(lambda s: s[1] & (s[2] < 12), sweep, start)[0]


def project_out(basis: Array, first: Array, last: Array, vectors: Array) -> tuple[Array, Array]:
    """Remove blocks `first` to `last` - 1 from `vectors`; also give the coefficients, [b m]."""

    def remove(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, coefficients = carry
        part = matmul(rest, basis[index].T)
        return rest - matmul(part, basis[index]), coefficients.at[:, index].set(part)

    zeros = jnp.zeros((len(vectors), *basis.shape[:2]), vectors.dtype)
    rest, coefficients = lax.fori_loop(first, last, remove, (vectors, zeros))
    return rest, coefficients.reshape(len(vectors), -1)


def extend(operator: Operator, space: Krylov) -> Krylov:
    """Add one block. The operator's trace should be about 1."""
    block = len(space.following)
    basis, filled = space.basis.at[space.filled].set(space.following), space.filled + 1
    image = operator(space.following)

    def orthonormalise(vectors: Array, first: Array) -> tuple[Array, Array]:
        vectors, coefficients = project_out(basis, first, filled, vectors)
        return _orthonormal(vectors), coefficients

    # Noise at the level of rounding supplies new directions once the operator has none left.
    largest = jnp.maximum(jnp.diagonal(space.lower).max(), safe_norm(image).max())
    level = 2 * float(jnp.finfo(image.dtype).eps) * largest
    seeded = image + level * unit(random.uniform(random.key(filled), image.shape, image.dtype, -1))
    # The image lies in the latest blocks and beyond; the pass over all of them removes rounding.
    firsts = jnp.stack([jnp.maximum(space.filled - BLOCKS_KEPT, 0), jnp.int32(0)])
    following, coefficients = lax.scan(orthonormalise, seeded, firsts)
    # The steps above leave the rows short by about ten roundings, which the trace would inherit.
    skew = matmul(following, following.T) - jnp.eye(block, dtype=image.dtype)
    following -= matmul(skew / 2, following)
    lower = lax.dynamic_update_slice_in_dim(space.lower, coefficients[0], space.filled * block, 0)
    return Krylov(basis, lower, filled, following, matmul(following, image.T))


def block_size(count: int) -> int:
    """Wider than `count`, so that no copy of a repeated eigenvalue is missed."""
    return round_up(count + 8, 16)


def leading_eigenpairs(
    operator: Operator, n: int, count: int, dtype: DTypeLike
) -> tuple[Float[Array, " count"], Float[Array, "count n"]]:
    """The `count` largest eigenpairs, descending, restarting until the residuals vanish."""
    block = block_size(count)
    kept = BLOCKS_KEPT * block
    eps = float(jnp.finfo(dtype).eps)

    def cycle(state: tuple[Krylov, Array, Array]) -> tuple[Krylov, Array, Array]:
        space, _, cycles = state
        space = lax.while_loop(
            lambda s: s.filled < BLOCKS_PER_CYCLE, lambda s: extend(operator, s), space
        )
        values, mixtures = jnp.linalg.eigh(space.projected(), symmetrize_input=False)
        values, mixtures = values[::-1][:kept], mixtures[:, ::-1][:, :kept]
        residuals = safe_norm(matmul(space.coupling, mixtures[-block:, :count]), axis=0)
        # Written so that NaN input counts as finished.
        finished = ~(residuals > eps * (4096 * values[:count] + 16 * values[0])).any()
        best = matmul(mixtures.T, space.basis.reshape(-1, n)).reshape(BLOCKS_KEPT, block, n)
        restarted = space._replace(
            basis=space.basis.at[:BLOCKS_KEPT].set(best),
            lower=jnp.diag(jnp.pad(values, (0, len(space.lower) - kept))),
            filled=jnp.int32(BLOCKS_KEPT),
        )
        return restarted, finished, cycles + 1

    start = empty_space(n, block, BLOCKS_PER_CYCLE, dtype), jnp.bool(False), jnp.int32(0)
    space, finished, _ = lax.while_loop(lambda s: ~s[1] & (s[2] < MOST_CYCLES), cycle, start)
    values = jnp.diagonal(space.lower)[:count]
    return jnp.where(finished, values, jnp.nan), space.basis[0, :count]
