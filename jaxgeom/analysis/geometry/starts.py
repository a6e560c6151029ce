"""Measures of the start states, on all of them and on half-samples, from one Gram matrix."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxgeom import kernels
from jaxgeom.analysis.geometry.gaussian import BesideGaussian, clouds, neighbour_distances
from jaxgeom.analysis.geometry.result import Options
from jaxgeom_kernels.arrays import centre, safe_sqrt, valid_rows
from jaxgeom_kernels.dimension import levina_bickel
from jaxgeom_kernels.gram import centred_gram, gram
from jaxgeom_kernels.neighbours import search
from jaxgeom_kernels.pca import top_eigenpairs
from jaxgeom_kernels.variance_count import count_components, count_subset

# With more points than this per column, the Gram matrix would outweigh the points themselves.
POINTS_PER_COLUMN = 1.5
# Up to this many points, a half-sample is padded to full size rather than compiled for.
SMALL_SAMPLE = 512
FEWEST_TO_HALVE = 8
SMALLER_SAMPLES = 3


class Halves(NamedTuple):
    """One value per half-sample; NaN where a half is too small for the measure."""

    rows: np.ndarray
    d_mle: np.ndarray
    d95: np.ndarray
    silhouette: np.ndarray
    clusters: np.ndarray
    d95_by_size: dict[int, float]


class StartGeometry(NamedTuple):
    pointwise_mle: np.ndarray
    d95: float
    scores: np.ndarray
    """Coordinates along the leading principal components."""
    clustering: kernels.Clustering | None
    halves: Halves | None
    gaussian: dict[str, BesideGaussian | None]
    """The controls of "d_mle" and "silhouette"; empty without controls."""


@jax.jit
def _gram(points: Array) -> Array:
    # Centred before the product: the neighbour search reads its rounding off the diagonal.
    return gram(centre(points, valid_rows(len(points), None))[0])


@partial(jax.jit, static_argnames="k")
def _neighbours(points: Array, matrix: Array | None, k: int) -> kernels.Neighbours:
    everyone = valid_rows(len(points), None)
    return search(points, k, everyone, everyone, matrix)


@partial(jax.jit, static_argnames="variance")
def _d95(points: Array, matrix: Array | None, variance: float) -> Array:
    if matrix is None:
        return kernels.pca_dimension(points, variance)

    def covariance() -> Array:
        return centred_gram(points, valid_rows(len(points), None), 1)

    return count_components(matrix, variance, covariance if len(points) > points.shape[1] else None)


@partial(jax.jit, static_argnames="variance")
def _subset_d95(
    points: Array, matrix: Array | None, rows: Array, length: Array, variance: float
) -> Array:
    if matrix is None:
        return kernels.pca_dimension(points[rows], variance, length=length)
    return count_subset(matrix[rows][:, rows], valid_rows(len(rows), length), variance)


@partial(jax.jit, static_argnames="components")
def _scores(points: Array, matrix: Array | None, components: int) -> Array:
    if matrix is None:
        return kernels.pca(points, components).project(points)
    values, vectors = top_eigenpairs(matrix, components)
    return vectors * safe_sqrt(values)[None]


_pointwise = jax.jit(levina_bickel)


def measure_starts(
    starts: np.ndarray, options: Options, orders: np.ndarray | None = None
) -> StartGeometry:
    """`starts` are two or more finite, distinct states.

    Each half-sample is the first half of one of `orders`, by default random ones for the controls.
    """
    n, d = starts.shape
    points = jax.device_put(starts)
    matrix = _gram(points) if n <= POINTS_PER_COLUMN * d else None
    if orders is None:
        draws = options.half_samples if options.controls else 0
        orders = random_orders(n, draws, options.seed)
    padded = orders[:, : n if n <= SMALL_SAMPLE else n // 2]

    # Each has steps that use one core, compilation among them, so they run side by side.
    with ThreadPoolExecutor(3) as pool:
        clusters = pool.submit(_cluster, points, matrix, padded, options)
        counts = pool.submit(_count, points, matrix, padded, options)
        dimensions = pool.submit(_mle, points, matrix, orders[:, : n // 2], options.k)
        gaussian = {"d_mle": gaussian_mle(starts, options)} if options.controls else {}
        scores, clustering, half_clusterings = clusters.result()
        if options.controls:
            gaussian["silhouette"] = gaussian_silhouette(scores, options)
        d95, half_d95, by_size = counts.result()
        pointwise, half_mle = dimensions.result()
    halves = Halves(orders[:, : n // 2], half_mle, half_d95, *half_clusterings, by_size)
    return StartGeometry(
        pointwise, d95, scores, clustering, halves if len(orders) else None, gaussian
    )


def local_d95(columns: Mapping[str, np.ndarray], rows: np.ndarray) -> float:
    """The median over all chains of the prompts that the chains in `rows` stand for."""
    values = columns["d95_local"][np.isin(columns["draw"], columns["draw"][rows])]
    return float(np.nanmedian(values)) if np.isfinite(values).any() else np.nan


def half_values(halves: Halves, columns: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
    """Each measure on every half-sample of the start states of the chains in `rows`."""
    ratios = halves.d95 / [local_d95(columns, rows[half]) for half in halves.rows]
    found = {"d_mle": halves.d_mle, "d95_global": halves.d95, "gl_ratio": ratios}
    return found | {"silhouette": halves.silhouette, "clusters": halves.clusters}


def gaussian_mle(starts: np.ndarray, options: Options) -> BesideGaussian | None:
    """Of at most `SMALL_SAMPLE` start states, since a cloud costs the cube of its size."""
    if len(starts) <= options.k:
        return None

    def measure(points: np.ndarray) -> float:
        return float(np.median(_pointwise(neighbour_distances(points, options.k))))

    return _beside_gaussian(measure, starts, max(SMALL_SAMPLE, options.k + 1), options)


def gaussian_silhouette(scores: np.ndarray, options: Options) -> BesideGaussian | None:
    """Of all of a small sample, and half of a large one: shapes that are compiled already."""
    if (n := len(scores)) <= options.most_clusters:
        return None

    def measure(points: np.ndarray) -> float:
        return float(_best(points, len(points), options).silhouette)

    return _beside_gaussian(measure, scores, n if n <= SMALL_SAMPLE else n // 2, options)


def _beside_gaussian(
    measure: Callable[[np.ndarray], float], points: np.ndarray, most: int, options: Options
) -> BesideGaussian:
    if len(points) > most:
        points = points[random_orders(len(points), 1, options.seed)[0, :most]]
    values = [*map(measure, clouds(points, options.gaussian_clouds, options.seed))]
    return BesideGaussian(len(points), measure(points), np.array(values))


def compile_clustering(n: int, d: int, options: Options) -> None:
    """It is the slowest program to compile, and its shape is known before a state is read."""
    if n > options.most_clusters:
        scores = jax.ShapeDtypeStruct((n, min(options.components, n - 1, d)), np.float32)
        jitted = vars(kernels.best_clustering)["__wrapped__"]
        jitted.lower(scores, options.most_clusters, length=n).compile()


def random_orders(n: int, draws: int, seed: int) -> np.ndarray:
    """[draws n] permutations; none if n is too small to halve."""
    rng = np.random.default_rng(seed)
    orders = [rng.permutation(n) for _ in range(draws if n >= FEWEST_TO_HALVE else 0)]
    return np.array(orders, np.int32).reshape(-1, n)


def _mle(
    points: Array, matrix: Array | None, halves: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    n = len(points)
    medians = np.full(len(halves), np.nan)
    if n <= k:
        return np.full(n, np.nan), medians
    # A half holds k of this many neighbours for all but about one point in 10⁸.
    listed = min(n - 1, 4 * k + 24) if len(halves) else k
    distances, indices = jax.device_get(_neighbours(points, matrix, listed))
    for draw, rows in enumerate(halves if n // 2 > k else ()):
        within = np.where(np.isin(indices[rows], rows), distances[rows], np.nan)
        medians[draw] = np.nanmedian(_pointwise(np.sort(within)[:, :k]))
    return np.asarray(_pointwise(distances[:, :k]), float), medians


def _count(
    points: Array, matrix: Array | None, samples: np.ndarray, options: Options
) -> tuple[float, np.ndarray, dict[int, float]]:
    n = len(points)

    def at(size: int, draws: np.ndarray) -> np.ndarray:
        counts = [_subset_d95(points, matrix, rows, size, options.variance) for rows in draws]
        return np.array(counts, float)

    if len(samples) and samples.shape[1] == n:
        whole = float(at(n, np.arange(n, dtype=np.int32)[None])[0])
    else:
        whole = float(_d95(points, matrix, options.variance))
    if not len(samples):
        return whole, np.empty(0), {}
    halves = at(n // 2, samples)
    smaller = {m: float(at(m, samples[:SMALLER_SAMPLES]).mean()) for m in (n // 8, n // 4) if m > 1}
    return whole, halves, smaller | {n // 2: float(halves.mean()), n: whole}


def _cluster(
    points: Array, matrix: Array | None, samples: np.ndarray, options: Options
) -> tuple[np.ndarray, kernels.Clustering | None, tuple[np.ndarray, np.ndarray]]:
    n = len(points)
    scores = principal_scores(points, matrix, options)
    whole = jax.device_get(_best(scores, n, options)) if n > options.most_clusters else None
    silhouettes, counts = np.full((2, len(samples)), np.nan)
    for draw, rows in enumerate(samples if n // 2 > options.most_clusters else ()):
        half = jax.device_get(_best(scores[rows], n // 2, options))
        silhouettes[draw], counts[draw] = half.silhouette, half.k if half.k > 0 else np.nan
    return scores, whole, (silhouettes, counts)


def principal_scores(points: Array, matrix: Array | None, options: Options) -> np.ndarray:
    n, d = points.shape
    scores = np.asarray(_scores(points, matrix, min(options.components, n - 1, d)))
    # An axis has no sign of its own; fixing one keeps saved coordinates reproducible.
    return scores * np.where(scores.max(0) >= -scores.min(0), 1, -1).astype(scores.dtype)


def _best(scores: np.ndarray, length: int, options: Options) -> kernels.Clustering:
    return kernels.best_clustering(scores.astype(np.float32), options.most_clusters, length=length)
