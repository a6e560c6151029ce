"""Measures of the start states, on all of them and on half-samples, from one Gram matrix."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxgeom import kernels
from jaxgeom.analysis.geometry.gaussian import BesideGaussian, clouds, neighbour_distances
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.analysis.geometry.summaries import Columns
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
START_MEASURES = ("d_mle", "d95_global", "gl_ratio", "silhouette", "clusters")
_COLUMNS = ("start_mle", "start_pc1", "start_pc2", "cluster")


class StartGeometry(NamedTuple):
    """Values are NaN where there are too few states, and for G/L until `with_ratio`."""

    orders: np.ndarray
    """[draws n]. Each half-sample is the first half of one of them."""
    whole: dict[str, float]
    halves: dict[str, np.ndarray]
    columns: dict[str, np.ndarray]
    """The values of each start state."""
    curves: dict[str, dict[str, list[float]]]
    gaussian: dict[str, BesideGaussian]
    """The controls of "d_mle" and "silhouette"; empty without controls, or with too few states."""

    @property
    def n(self) -> int:
        return self.orders.shape[1]

    def with_ratio(self, columns: Columns, rows: np.ndarray) -> "StartGeometry":
        """With G/L. Local d95 is over all chains of the prompts that those in `rows` stand for."""

        def local(rows: np.ndarray) -> float:
            values = columns["d95_local"][np.isin(columns["draw"], columns["draw"][rows])]
            return float(np.nanmedian(values)) if np.isfinite(values).any() else np.nan

        of_halves = [local(rows[order[: self.n // 2]]) for order in self.orders]
        whole = self.whole | {"gl_ratio": self.whole["d95_global"] / local(rows)}
        halves = self.halves | {"gl_ratio": self.halves["d95_global"] / of_halves}
        return self._replace(whole=whole, halves=halves)


def _padded_half(n: int) -> int:
    return n if n <= SMALL_SAMPLE else n // 2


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
    """`starts` are finite and distinct. By default the `orders` are random, for the controls."""
    n, d = starts.shape
    if orders is None:
        orders = random_orders(n, options.half_samples if options.controls else 0, options.seed)
    halves = {name: np.full(len(orders), np.nan) for name in START_MEASURES}
    columns = {name: np.full(n, np.nan) for name in _COLUMNS}
    found = StartGeometry(orders, dict.fromkeys(START_MEASURES, np.nan), halves, columns, {}, {})
    if n < 2:
        return found
    points = jax.device_put(starts)
    matrix = _gram(points) if n <= POINTS_PER_COLUMN * d else None
    # Each has steps that use one core, compilation among them, so they run side by side.
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(x, points, matrix, options, found) for x in (_cluster, _count, _mle)]
        if options.controls and n > options.k:
            found.gaussian["d_mle"] = gaussian_mle(starts, options)
        for job in jobs:
            job.result()
    return found


def gaussian_mle(starts: np.ndarray, options: Options) -> BesideGaussian:
    """Of at most `SMALL_SAMPLE` start states, since a cloud costs the cube of its size."""

    def measure(points: np.ndarray) -> float:
        return float(np.median(_pointwise(neighbour_distances(points, options.k))))

    return _beside_gaussian(measure, starts, max(SMALL_SAMPLE, options.k + 1), options)


def gaussian_silhouette(scores: np.ndarray, options: Options) -> BesideGaussian:
    """Of all of a small sample, and half of a large one: shapes that are compiled already."""

    def measure(points: np.ndarray) -> float:
        return float(_best(points, len(points), options).silhouette)

    return _beside_gaussian(measure, scores, _padded_half(len(scores)), options)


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
    return np.array(orders, np.int32).reshape(len(orders), n)


def _mle(points: Array, matrix: Array | None, options: Options, found: StartGeometry) -> None:
    if (n := found.n) <= (k := options.k):
        return
    # A half holds k of this many neighbours for all but about one point in 10⁸.
    listed = min(n - 1, 4 * k + 24) if len(found.orders) else k
    distances, indices = jax.device_get(_neighbours(points, matrix, listed))
    for draw, rows in enumerate(found.orders[:, : n // 2] if n // 2 > k else ()):
        within = np.where(np.isin(indices[rows], rows), distances[rows], np.nan)
        found.halves["d_mle"][draw] = np.nanmedian(_pointwise(np.sort(within)[:, :k]))
    found.columns["start_mle"][:] = _pointwise(distances[:, :k])
    found.whole["d_mle"] = float(np.median(found.columns["start_mle"]))


def _count(points: Array, matrix: Array | None, options: Options, found: StartGeometry) -> None:
    n, samples = found.n, found.orders[:, : _padded_half(found.n)]

    def at(size: int, draws: np.ndarray) -> np.ndarray:
        counts = [_subset_d95(points, matrix, rows, size, options.variance) for rows in draws]
        return np.array(counts, float)

    if len(samples) and samples.shape[1] == n:
        found.whole["d95_global"] = float(at(n, np.arange(n, dtype=np.int32)[None])[0])
    else:
        found.whole["d95_global"] = float(_d95(points, matrix, options.variance))
    if len(samples):
        found.halves["d95_global"] = halves = at(n // 2, samples)
        d95 = {m: float(at(m, samples[:SMALLER_SAMPLES]).mean()) for m in (n // 8, n // 4) if m > 1}
        d95 |= {n // 2: float(halves.mean()), n: found.whole["d95_global"]}
        found.curves["d95_by_n"] = {"n": list(d95), "d95": list(d95.values())}


def _cluster(points: Array, matrix: Array | None, options: Options, found: StartGeometry) -> None:
    n, scores = found.n, principal_scores(points, matrix, options)
    for name, coordinates in zip(("start_pc1", "start_pc2"), scores.T, strict=False):
        found.columns[name][:] = coordinates
    if n > options.most_clusters and (best := _best(scores, n, options)).k > 0:
        found.whole.update(silhouette=float(best.silhouette), clusters=float(best.k))
        found.columns["cluster"][:] = best.labels
        curve = best.silhouettes.tolist()
        found.curves["silhouette_by_k"] = {"k": [*range(2, len(curve) + 2)], "silhouette": curve}
    for draw, rows in enumerate(found.orders if n // 2 > options.most_clusters else ()):
        if (half := _best(scores[rows[: _padded_half(n)]], n // 2, options)).k > 0:
            found.halves["silhouette"][draw] = half.silhouette
            found.halves["clusters"][draw] = half.k
    if options.controls and n > options.most_clusters:
        found.gaussian["silhouette"] = gaussian_silhouette(scores, options)


def principal_scores(points: Array, matrix: Array | None, options: Options) -> np.ndarray:
    n, d = points.shape
    scores = np.asarray(_scores(points, matrix, min(options.components, n - 1, d)))
    # An axis has no sign of its own; fixing one keeps saved coordinates reproducible.
    return scores * np.where(scores.max(0) >= -scores.min(0), 1, -1).astype(scores.dtype)


def _best(scores: np.ndarray, length: int, options: Options) -> kernels.Clustering:
    best = kernels.best_clustering(scores.astype(np.float32), options.most_clusters, length=length)
    return jax.device_get(best)
