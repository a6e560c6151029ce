"""How many eigenvalues of a Gram matrix it takes to reach a share of its trace.

The count is an integer, so bounds on the eigenvalues settle it long before they are known to
full precision, and for a large matrix the top of the spectrum and the trace are enough.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax, random
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from . import krylov
from .arrays import nan_unless, round_up, row_numbers, safe_norm, trace, unit
from .eigen import SMALL_MATRIX, Tridiagonal, bracket, tridiagonalise
from .gram import centre_gram

# From this size a Krylov space is tried before the whole matrix is reduced.
LARGE_MATRIX = 3072
BLOCK = 64
# Reducing the whole matrix is cheaper than growing the space beyond this share of its size.
LARGEST_SPACE = 0.55
# The space that first holds the variance is about this much too small to resolve its eigenvalues.
RESOLVING_GROWTH = 1.8


def count_components(
    matrix: Float[Array, "n n"],
    variance: ArrayLike,
    smaller: Callable[[], Float[Array, "m m"]] | None = None,
) -> Float[Array, ""]:
    """The fewest eigenvalues that sum to `variance` of the trace; NaN if that is 0 or not finite.

    `smaller` makes a smaller matrix with the same non-zero eigenvalues, should all be needed.
    """
    matrix = lax.stop_gradient(matrix)
    total = trace(matrix)
    defined = jnp.isfinite(total) & (total > 0)
    # An exact tie, such as 19 of 20 equal eigenvalues, counts as reached despite rounding.
    spare = 1 - jnp.asarray(variance, matrix.dtype) + 2 * float(jnp.finfo(matrix.dtype).eps)

    def whole() -> Array:
        return jnp.where(defined, (matrix if smaller is None else smaller()) / total, 0)

    def plain() -> Array:
        return _needed(jnp.linalg.eigvalsh(whole(), symmetrize_input=False), spare)

    def reduced() -> Array:
        return _needed_from_tridiagonal(tridiagonalise(whole()), spare)

    def from_the_top() -> Array:
        count = _needed_from_the_top(lambda v: krylov.apply(matrix, v) / total, len(matrix), spare)
        return lax.cond(defined & jnp.isnan(count), reduced, lambda: count)

    if len(matrix) <= SMALL_MATRIX:
        return nan_unless(defined, plain())
    # A GPU solves a batch of small matrices at once, but reduces them one by one.
    cpu, cuda = (reduced, plain) if len(matrix) < LARGE_MATRIX else (from_the_top, reduced)
    return nan_unless(defined, lax.platform_dependent(cpu=cpu, cuda=cuda, default=plain))


def count_subset(
    products: Float[Array, "n n"], valid: Bool[Array, " n"], variance: ArrayLike
) -> Float[Array, ""]:
    """`count_components` for the valid points, from their inner products about any origin."""
    matrix = centre_gram(products, valid)
    # Centring equal points leaves only rounding, whose spectrum means nothing.
    rounding = 64 * float(jnp.finfo(matrix.dtype).eps) * jnp.diagonal(products).sum(where=valid)
    return nan_unless(trace(matrix) > rounding, count_components(matrix, variance))


def _needed(ascending: Array, spare: Array) -> Array:
    """Eigenvalues left once the smallest have used up `spare`; small sums round least."""
    return jnp.maximum((jnp.cumsum(ascending) > spare).sum(), 1).astype(ascending.dtype)


def _needed_from_tridiagonal(matrix: Tridiagonal, spare: Array) -> Array:
    def settled(lower: Array, upper: Array) -> Array:
        return _needed(lower, spare) == _needed(upper, spare)

    return _needed(bracket(matrix, settled), spare)


class _Search(NamedTuple):
    space: krylov.Krylov
    goal: Array
    """Blocks at which to try the bounds next; 0 until the space holds enough of the variance."""
    answer: Array


def _needed_from_the_top(operator: krylov.Operator, n: int, spare: Array) -> Array:
    """The count from a Krylov space, or NaN if the spectrum is too flat for that to pay."""
    blocks = int(LARGEST_SPACE * n) // BLOCK

    def outside(space: krylov.Krylov) -> Array:
        return 1 - trace(space.lower)

    def promising(search: _Search) -> Array:
        space = search.space
        # Later blocks capture less, so the latest one's gain gives the least size that could do.
        gain = jnp.diagonal(space.lower).reshape(blocks, BLOCK)[space.filled - 1].sum()
        least = space.filled.astype(gain.dtype) + (outside(space) - spare) / gain
        hopeful = (space.filled < 3) | (RESOLVING_GROWTH * least <= blocks)
        growing = jnp.where(search.goal > 0, search.goal > space.filled, hopeful)
        return jnp.isnan(search.answer) & growing & (space.filled < blocks)

    def grow(search: _Search) -> _Search:
        space = krylov.extend(operator, search.space)

        def later(growth: float) -> Array:
            size = (growth * space.filled.astype(spare.dtype)).astype(jnp.int32) + 1
            return jnp.minimum(size, blocks)

        due = search.goal == space.filled
        count = lax.cond(
            due, lambda: _settle(operator, space, spare - outside(space)), lambda: search.answer
        )
        reached = (search.goal == 0) & (outside(space) < spare)
        goal = jnp.select([due, reached], [later(1.25), later(RESOLVING_GROWTH)], search.goal)
        return _Search(space, goal, count)

    space = krylov.empty_space(n, BLOCK, blocks, spare.dtype)
    start = _Search(space, jnp.int32(0), jnp.full_like(spare, jnp.nan))
    return lax.while_loop(promising, grow, start).answer


def _settle(operator: krylov.Operator, space: krylov.Krylov, spare: Array) -> Array:
    """The count if a lower and an upper bound on the spectrum agree on it, else NaN.

    The eigenvalues of VᵀAV are lower bounds. Replacing its last diagonal block, which stands for
    everything outside the earlier blocks, by a ceiling on A there gives upper bounds.
    """
    projected = space.projected()
    size = len(projected)
    last = row_numbers(size) // BLOCK == space.filled - 1
    ceiling = _ceiling(operator, space.basis, space.filled - 1)
    raised = jnp.where(last[:, None] & last[None], jnp.diag(jnp.full(size, ceiling)), projected)

    sizes = sorted({round_up(size * eighths // 8, BLOCK) for eighths in (1, 2, 3, 4, 6, 8)})
    fitting = (jnp.int32(sizes) < space.filled * BLOCK).sum()

    def reduce_corner(side: int, matrix: Array) -> Tridiagonal:
        return tridiagonalise(matrix[:side, :side], size)

    def bound(is_upper: Array) -> Array:
        matrix = jnp.where(is_upper, raised, projected)
        added = jnp.where(is_upper, jnp.where(last, ceiling - jnp.diagonal(projected), 0).sum(), 0)
        reduced = lax.switch(fitting, [partial(reduce_corner, side) for side in sizes], matrix)
        # A call within the rounding of the basis is left to the whole matrix.
        margin = jnp.where(is_upper, 16.0, -16.0) * float(jnp.finfo(matrix.dtype).eps)
        return _needed_from_tridiagonal(reduced, spare + added + margin)

    most, fewest = lax.map(bound, jnp.array([False, True]))
    return nan_unless(most == fewest, most)


def _ceiling(operator: krylov.Operator, basis: Array, filled: Array) -> Array:
    """A bound on the operator outside the basis: power iteration from fresh vectors, plus 30%.

    Fresh vectors also find copies of an eigenvalue that repeats more often than a block is wide.
    """

    def iterate(_: Array, vectors: Array) -> Array:
        return krylov.project_out(basis, jnp.int32(0), filled, operator(unit(vectors)))[0]

    fresh = random.uniform(random.key(-filled), (16, basis.shape[2]), basis.dtype, -1)
    return 1.3 * safe_norm(lax.fori_loop(0, 12, iterate, fresh)).max()
