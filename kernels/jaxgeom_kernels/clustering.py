"""Silhouettes, and the search over k that the geometry paper reports."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .arrays import (
    as_rows,
    centre,
    kernel,
    mask_rows,
    masked_mean,
    matmul,
    nan_unless,
    row_numbers,
    safe_divide,
    safe_sqrt,
)
from .blocks import map_rows, squared_differences
from .errors import JaxgeomError
from .kmeans import check_clusters, lloyd, seed_centres

# Up to this many subtractions, distances are not worth taking from a matrix product.
SMALL_INPUT = 2**23
FEW_CLUSTERS = 32


class Clustering(NamedTuple):
    """The number of clusters with the best mean silhouette; NaN and -1 if there is none."""

    silhouette: Float[Array, ""]
    k: Int[Array, ""]
    labels: Int[Array, " n"]
    silhouettes: Float[Array, " most-1"]
    """For k = 2, 3, ..., `most`."""


def silhouette_samples(
    x: ArrayLike, labels: ArrayLike, *, length: ArrayLike | None = None
) -> Float[Array, " n"]:
    """(b − a) / max(a, b) for each point (Rousseeuw 1987).

    a is its mean distance to the rest of its own cluster, and b to the nearest other cluster.

    Args:
      x: points, [n d].
      labels: each point's cluster, [n], as numbers or text.
      length: how many leading rows are valid; all by default.

    Returns:
      [n] values, 0 for a point alone in its cluster. NaN for padding, and everywhere unless there
      are from 2 to n − 1 clusters.

    Example:
      >>> print(silhouette_samples(jnp.array([[0], [1], [10]]), jnp.array([1, 1, 3])).round(4))
      [0.9    0.8889 0.    ]
    """
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(labels)):
        return _labelled_silhouettes(x, labels, length, are_few=False)
    # Numbered on the host: JAX refuses text, and would cut 64-bit ids to 32 bits.
    names, numbers = np.unique(labels, return_inverse=True)
    return _labelled_silhouettes(x, numbers.astype(np.int32), length, len(names) <= FEW_CLUSTERS)


@kernel("are_few")
def _labelled_silhouettes(
    x: ArrayLike, labels: Any, length: ArrayLike | None, are_few: bool
) -> Array:
    points, valid = as_rows(x, length)
    n = len(points)
    if (shape := jnp.shape(labels)) != (n,):
        raise JaxgeomError(f"labels must have shape [{n}], one per point, not {list(shape)}.")
    numbers = jnp.unique_inverse(jnp.where(valid, labels, labels[0]), size=n).inverse_indices
    numbers = jnp.where(valid, numbers.astype(jnp.int32), -1)
    return _silhouettes(points, valid, numbers[None], FEW_CLUSTERS if are_few else n)[0]


def silhouette(
    x: ArrayLike, labels: ArrayLike, *, length: ArrayLike | None = None
) -> Float[Array, ""]:
    """The mean of (b − a) / max(a, b) over the points; see `silhouette_samples`.

    Args:
      x: points, [n d].
      labels: each point's cluster, [n], as numbers or text.
      length: how many leading rows are valid; all by default.

    Returns:
      A value from −1 to 1; NaN unless there are from 2 to n − 1 clusters.

    Example:
      >>> round(float(silhouette(jnp.array([[0], [1], [10]]), ["a", "a", "b"])), 3)
      0.596
    """
    return jnp.nanmean(silhouette_samples(x, labels, length=length))


@kernel("most", "starts")
def best_clustering(
    x: ArrayLike,
    most: int = 10,
    *,
    starts: int = 10,
    key: PRNGKeyArray | None = None,
    length: ArrayLike | None = None,
) -> Clustering:
    """k-means for k = 2 to `most`, keeping the k with the highest mean silhouette.

    Args:
      x: points, [n d].
      most: the largest number of clusters to try.
      starts: how many seedings to try for each k.
      key: a random key for the seeds; without one they are fixed.
      length: how many leading rows are valid; all by default.

    Returns:
      The best `silhouette`, its `k` and `labels`, and the `silhouettes` of every k.

    Example:
      >>> int(best_clustering(jnp.array([[0], [1], [10], [11], [20], [21]]), 4).k)
      3
    """
    points, valid = as_rows(x, length)
    check_clusters(most, starts, len(points))
    if most < 2:
        raise JaxgeomError(f"A silhouette needs most >= 2 clusters, not {most}.")
    still = lax.stop_gradient(centre(points, valid)[0])
    seeds = seed_centres(still, valid, most, starts, key)
    counts = jnp.arange(2, most + 1, dtype=jnp.int32)
    # The slowest runs go first, so that few slots idle at the end.
    labels = lloyd(still, valid, seeds, counts[::-1])[::-1]
    scores = jax.vmap(masked_mean, (0, None))(_silhouettes(points, valid, labels, most), valid)
    # Fewer distinct points than k leave a cluster empty.
    found = (labels[:, None] == row_numbers(most)[None, :, None]).any(2).sum(1, dtype=jnp.int32)
    scores = nan_unless(found == counts, scores)
    best = jnp.where(jnp.isnan(scores), -jnp.inf, scores).argmax()
    k, chosen = (jnp.where(jnp.isnan(scores[best]), -1, part[best]) for part in (counts, labels))
    return Clustering(scores[best], k, chosen, scores)


def _silhouettes(
    x: Float[Array, "n d"], valid: Bool[Array, " n"], labels: Int[Array, "sets n"], clusters: int
) -> Float[Array, "sets n"]:
    """Silhouettes under several labellings, each numbered below `clusters` with -1 for padding."""
    n, d = x.shape
    x = mask_rows(x, valid)
    centred = centre(x, valid)[0]
    norms = jnp.square(centred).sum(1)

    sizes = jax.vmap(lambda ids: jax.ops.segment_sum(jnp.ones(n, x.dtype), ids, clusters))(labels)
    own_size = jnp.take_along_axis(sizes, labels, 1)

    def by_cluster(count: int, distances: Float[Array, "n m"], rows: Array) -> tuple[Array, Array]:
        """Each row's sum over its own cluster, and its least mean over another of the `count`."""
        members, size = labels[:, None] == row_numbers(count)[None, :, None], sizes[:, :count, None]
        if count > FEW_CLUSTERS:
            sums = jax.vmap(lambda ids: jax.ops.segment_sum(distances, ids, count))(labels)
        else:
            sums = matmul(members.reshape(-1, n).astype(x.dtype), distances)
        sums = sums.reshape(len(labels), count, -1)
        own = labels[:, None, rows] == row_numbers(count)[None, :, None]
        means = jnp.where(own | (size == 0), jnp.inf, sums / jnp.maximum(size, 1))
        return jnp.where(own, sums, 0).sum(1).T, means.min(1).T

    def mean_distances(squares: Callable[[Array], Array], block: int) -> tuple[Array, Array]:
        @jax.checkpoint
        def of_rows(rows: Array) -> tuple[Array, Array]:
            others = row_numbers(n)[:, None] != rows[None]
            distances = safe_sqrt(jnp.where(others, squares(rows), 0))
            if clusters <= FEW_CLUSTERS:
                return by_cluster(clusters, distances, rows)
            # Traced labels may be as many as the points, but are usually few.
            few, many = partial(by_cluster, FEW_CLUSTERS), partial(by_cluster, clusters)
            return lax.cond(labels.max() < FEW_CLUSTERS, few, many, distances, rows)

        within, nearest = map_rows(of_rows, n, block)
        return within.T / jnp.maximum(own_size - 1, 1), nearest.T

    def by_subtraction() -> tuple[Array, Array]:
        block = min(128, SMALL_INPUT * 8 // (n * d))
        return mean_distances(lambda rows: squared_differences(x[rows], x).T, block)

    def by_product(rows: Array) -> Array:
        return norms[:, None] + norms[rows][None] - 2 * matmul(centred, centred[rows].T)

    if n * n * d <= SMALL_INPUT:
        a, b = by_subtraction()
    else:
        rough = mean_distances(by_product, 256)
        # A product's error e in a squared distance is e / 2r in the distance r, and √e at r = 0.
        error = 8 * float(jnp.finfo(x.dtype).eps) * norms[None]
        drift = error / jnp.maximum(2 * jnp.minimum(*rough), jnp.sqrt(error))
        doubtful = valid[None] & (own_size > 1) & (drift > 1e-4 * jnp.maximum(*rough))
        a, b = lax.cond(doubtful.any(), by_subtraction, lambda: rough)

    found = (sizes > 0).sum(1, keepdims=True)
    defined = valid[None] & (found > 1) & (found < valid.sum()) & (norms.sum() > 0)
    b = jnp.where(defined, b, 0)
    return nan_unless(defined, jnp.where(own_size > 1, safe_divide(b - a, jnp.maximum(a, b)), 0))
