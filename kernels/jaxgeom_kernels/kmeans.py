"""k-means with all of its starts in one matrix product."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .arrays import as_rows, centre, einsum, kernel, matmul, nan_unless, row_numbers
from .errors import JaxgeomError

MOST_ITERATIONS = 300
# Stop when the centres move less than this share of the mean variance, as scikit-learn does.
TOLERANCE = 1e-4
SEED_TRIALS = 4
SLOTS = 8


class KMeans(NamedTuple):
    """The clusters of the start with the least inertia."""

    labels: Int[Array, " n"]
    """-1 for padding, and everywhere if the points cannot be clustered."""
    centres: Float[Array, "k d"]
    inertia: Float[Array, ""]
    """Sum of squared distances to the centres."""


@kernel("k", "starts")
def kmeans(
    x: ArrayLike,
    k: int,
    *,
    starts: int = 10,
    key: PRNGKeyArray | None = None,
    length: ArrayLike | None = None,
) -> KMeans:
    """Clusters with a small Σ‖x − its centre‖²: Lloyd's algorithm from greedy k-means++ seeds.

    Gradients hold the labels still.

    Args:
      x: points, [n d].
      k: the number of clusters.
      starts: how many seedings to try.
      key: a random key for the seeds; without one they are fixed.
      length: how many leading rows are valid; all by default.

    Returns:
      The `labels`, `centres` and `inertia` of the best start.

    Example:
      >>> float(kmeans(jnp.array([[0.0], [1.0], [10.0], [11.0]]), 2).inertia)
      1.0
    """
    points, valid = as_rows(x, length)
    check_clusters(k, starts, len(points))
    centred, mean = centre(points, valid)
    still = lax.stop_gradient(centred)
    labels = lloyd(still, valid, seed_centres(still, valid, k, starts, key), jnp.int32([k]))[0]
    members = (labels[None] == row_numbers(k)[:, None]).astype(points.dtype)
    sizes = members.sum(1, keepdims=True)
    centres = matmul(members, centred) / jnp.maximum(sizes, 1)
    inertia = jnp.square(centred - matmul(members.T, centres)).sum()
    defined = (sizes > 0).all() & jnp.isfinite(inertia)
    return KMeans(
        jnp.where(defined, labels, -1),
        nan_unless(defined, centres + mean[None]),
        nan_unless(defined, inertia),
    )


def check_clusters(k: int, starts: int, n: int) -> None:
    if not 1 <= k <= n or starts < 1:
        raise JaxgeomError(
            f"k-means needs at least one start and k from 1 to the {n} points there are, "
            f"not starts={starts} and k={k}."
        )


def seed_centres(
    x: Float[Array, "n d"], valid: Bool[Array, " n"], k: int, starts: int, key: PRNGKeyArray | None
) -> Float[Array, "starts k d"]:
    """Greedy k-means++ for centred points. The first j seeds are also the seeds for j clusters."""
    rng, shape = np.random.default_rng(0), (k, starts, SEED_TRIALS)
    # Seeds are drawn along a fixed direction, so that the order of the rows does not matter.
    direction = jnp.asarray(rng.normal(size=x.shape[1]), x.dtype)
    x = x[jnp.where(valid, matmul(x, direction), jnp.inf).argsort()]
    # Fixed draws are constants, which spares compiling a generator.
    uniform = rng.random(shape) if key is None else jax.random.uniform(key, shape)
    draws = jnp.asarray(uniform, x.dtype)
    norms = jnp.square(x).sum(1)
    every_start = row_numbers(starts)

    def add_seed(nearest: Array, draw: Array) -> tuple[Array, Array]:
        mass = jnp.cumsum(jnp.where(jnp.isinf(nearest), 1, nearest), 1)
        targets = draw * mass[:, -1:]
        trials = jnp.minimum((mass[:, None] <= targets[:, :, None]).sum(2), valid.sum() - 1)
        squares = (
            norms[trials][:, :, None] + norms[None, None] - 2 * einsum("std,nd->stn", x[trials], x)
        )
        squares = jnp.clip(squares, 0, nearest[:, None])
        best = squares.sum(2).argmin(1)
        return squares[every_start, best], x[trials[every_start, best]]

    # The first seed is not the best of several: that would put all starts near the mean.
    draws = draws.at[0].set(jnp.broadcast_to(draws[0, :, :1], draws.shape[1:]))
    unseeded = jnp.broadcast_to(jnp.where(valid, jnp.inf, 0).astype(x.dtype), (starts, len(x)))
    return lax.scan(add_seed, unseeded, draws)[1].swapaxes(0, 1)


class _Slots(NamedTuple):
    """Runs in progress. Run r uses counts[r // starts] clusters and the seeds of r % starts."""

    runs: Int[Array, " slots"]
    centres: Float[Array, "slots most d"]
    iterations: Int[Array, " slots"]
    all_centres: Float[Array, "runs most d"]
    explained: Float[Array, " runs"]
    """Sum of squares between clusters: the total minus the inertia."""


def lloyd(
    x: Float[Array, "n d"],
    valid: Bool[Array, " n"],
    seeds: Float[Array, "starts most d"],
    counts: Int[Array, " sets"],
) -> Int[Array, "sets n"]:
    """For each number of clusters in `counts`, the labels of its best start.

    Runs take from 5 to 200 iterations, so a finished run hands its slot to the next at once.
    """
    starts, most, d = seeds.shape
    total = len(counts) * starts
    slots = min(SLOTS, -(-total // 2))
    names = row_numbers(most)
    weights = valid.astype(x.dtype)
    # With a row of ones, one product gives the scores and another both sums and sizes.
    columns = lax.optimization_barrier(jnp.concatenate([x.T, weights[None]]))
    tolerance = TOLERANCE * jnp.square(x).sum() / (d * weights.sum())

    def assign(centres: Array, clusters: Array) -> Int[Array, "slots n"]:
        offsets = jnp.where(names[None] < clusters[:, None], jnp.square(centres).sum(2), 1e30)
        planes = jnp.concatenate([-2 * centres, offsets[:, :, None]], 2).swapaxes(0, 1)
        scores = matmul(planes.reshape(-1, d + 1), columns).reshape(most, len(centres), -1)
        return lax.argmin(scores, 0, jnp.int32)

    def move(state: _Slots) -> _Slots:
        labels = lax.optimization_barrier(assign(state.centres, counts[state.runs // starts]))
        members = (labels[None] == names[:, None, None]).astype(x.dtype).reshape(-1, len(x))
        sums = matmul(columns, lax.optimization_barrier(members).T).reshape(d + 1, most, slots).T
        sizes = sums[:, :, d:]
        moved = jnp.where(sizes > 0, sums[:, :, :d] / jnp.maximum(sizes, 1), state.centres)
        moving = jnp.square(moved - state.centres).sum((1, 2)) > tolerance
        done = ~moving | (state.iterations + 1 >= MOST_ITERATIONS)
        runs = jnp.where(done, state.runs.max() + jnp.cumsum(done, dtype=jnp.int32), state.runs)
        return _Slots(
            runs,
            jnp.where(done[:, None, None], seeds[runs % starts], moved),
            jnp.where(done, 0, state.iterations + 1),
            state.all_centres.at[state.runs].set(moved, mode="drop"),
            state.explained.at[state.runs].set((sizes * moved**2).sum((1, 2)), mode="drop"),
        )

    first = row_numbers(slots)
    empty = jnp.zeros((total, most, d), x.dtype), jnp.zeros(total, x.dtype)
    start = _Slots(first, seeds[first % starts], jnp.zeros_like(first), *empty)
    end = lax.while_loop(lambda state: state.runs.min() < total, move, start)
    best = lax.argmax(end.explained.reshape(-1, starts), 1, jnp.int32)
    centres = end.all_centres[best + starts * row_numbers(len(counts))]
    return jnp.where(valid[None], assign(centres, counts), -1)
