"""The geometry kernels and suite in NumPy, SciPy, FAISS, scikit-learn and scikit-dimension."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import Answer, Call
from benchmarks.features.kernels import load
from benchmarks.inputs import load_chains

K = 10
HALVES = 20
PREFIXES = (8, 16, 32, 64, 128, 256)
# Below this many points, products are faster without BLAS threads.
THREADED = 1000

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@cache
def _libraries() -> Any:
    """Found once, since that takes longer than a small kernel."""
    import scipy.linalg  # noqa: F401 (its BLAS must be loaded before it is limited)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def loops(threads: str) -> Iterator[Map]:
    """A `map` for many small problems. Each way to use the cores is tried, and the fastest counts.

    BLAS threads can cost small problems more than they gain, so the last two ways turn them off:
    one leaves the cores to scikit-learn's threads, and one gives each core a problem of its own.
    """
    if threads == "own threads":
        yield map
        return
    with _libraries().limit(limits=1, user_api="blas"):
        if threads == "no BLAS threads":
            yield map
            return
        alone = partial(_libraries().select(user_api="openmp").limit, limits=1)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0)), initializer=alone) as pool:
            yield pool.map


def _nearest_squares(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(0)
    squares = centred @ centred.T  # NumPy sees the symmetry and calls syrk
    norms = squares.diagonal().copy()
    squares *= -2
    squares += norms
    squares.partition(K, axis=1)
    return np.sort(squares[:, : K + 1])[:, 1:] + norms[:, None]


def _median_mle(squares: np.ndarray) -> float:
    return float(np.median(2 * (K - 1) / np.log(squares[:, -1:] / squares[:, :-1]).sum(1)))


def mle_dimension(x: np.ndarray) -> float:
    return _median_mle(_nearest_squares(x))


def with_faiss(folder: Path, name: str) -> Call:
    import faiss

    (x,) = load(folder, name)
    x -= x.mean(0)
    return lambda out: {"value": _median_mle(faiss.knn(x, x, K + 1)[0][:, 1:])}


def usual_mle(x: np.ndarray) -> float:
    from skdim.id import MLE

    return MLE().fit(x, n_neighbors=K, comb="median").dimension_


def eigenvalues(x: np.ndarray) -> np.ndarray:
    from scipy import linalg

    centred = x.astype(np.float32)
    centred -= centred.mean(0)
    wide = len(x) <= x.shape[1]
    if len(x) < THREADED:  # NumPy's product lets other Python threads run meanwhile
        gram = (centred @ centred.T if wide else centred.T @ centred).T
    else:  # SciPy's keeps NumPy's BLAS threads from competing with its own
        gram = linalg.blas.ssyrk(1, centred.T, trans=wide, lower=True)
    # SciPy stays in float32, where NumPy would widen.
    return linalg.eigvalsh(gram, driver="evd", overwrite_a=True, check_finite=False)[::-1]


def pca_dimension(x: np.ndarray) -> int:
    shares = np.cumsum(eigenvalues(x), dtype=float)
    return int(np.searchsorted(shares, 0.95 * shares[-1])) + 1


def usual_d95(x: np.ndarray) -> int:
    from sklearn.decomposition import PCA

    return PCA(0.95).fit(x.astype(np.float32, copy=False)).n_components_


def scores_of(x: np.ndarray) -> np.ndarray:
    from sklearn.decomposition import PCA

    return PCA(50, random_state=0).fit_transform(x)


def fit_kmeans(x: np.ndarray, k: int) -> Any:
    from sklearn.cluster import KMeans

    return KMeans(k, n_init=10, random_state=0).fit(x)


def silhouette(x: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.metrics import silhouette_score

    return silhouette_score(x, labels)


def best_silhouette(scores: np.ndarray, each: Map = map) -> float:
    return max(each(lambda k: silhouette(scores, fit_kmeans(scores, k).labels_), range(2, 11)))


def coherence(states: np.ndarray) -> float:
    steps = np.diff(states.astype(np.float32, copy=False), axis=0)
    lengths = np.sqrt(np.einsum("td,td->t", steps, steps))
    return (np.einsum("td,td->t", steps[1:], steps[:-1]) / lengths[1:] / lengths[:-1]).mean()


def alignment(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    moves = ends - starts
    mean = moves.mean(0)
    return moves @ mean / np.sqrt(np.einsum("nd,nd->n", moves, moves)) / np.linalg.norm(mean)


def _gram(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(0)
    return centred @ centred.T if len(x) <= 2 * x.shape[1] else centred.T @ centred


def _inner(a: np.ndarray, b: np.ndarray) -> float:
    return np.einsum("ij,ij->i", a, b).sum(dtype=float)


def linear_cka(x: np.ndarray, y: np.ndarray) -> float:
    """With the unbiased HSIC, from the products of the centred points and their squared norms."""
    n = len(x)
    centred = [points - points.mean(0) for points in (x, y)]
    by_rows = n <= x.shape[1] + y.shape[1]
    grams = [each @ each.T if by_rows else each.T @ each for each in centred]
    norms = [np.einsum("ij,ij->i", each, each).astype(float) for each in centred]
    crossed = grams if by_rows else 2 * [centred[0].T @ centred[1]]

    def hsic(total: float, a: np.ndarray, b: np.ndarray) -> float:
        return total + (a.sum() * b.sum() / (n - 1) - n * a @ b) / (n - 2)

    own = [hsic(_inner(gram, gram), a, a) for gram, a in zip(grams, norms, strict=True)]
    return hsic(_inner(*crossed), *norms) / np.sqrt(own[0] * own[1])


def participation_ratio(x: np.ndarray) -> float:
    gram = _gram(x)
    return gram.trace() ** 2 / _inner(gram, gram)


_KERNELS: dict[str, Callable[..., Any]] = {
    "nearest_neighbours": lambda x: np.sqrt(_nearest_squares(x)),
    "spectrum": lambda x: eigenvalues(x) / (len(x) - 1),
    "pca": lambda x: scores_of(x).var(0, ddof=1).sum(),
    "kmeans": lambda x: fit_kmeans(x, 10).inertia_,
    **{f.__name__: f for f in (mle_dimension, pca_dimension, participation_ratio)},
    **{f.__name__: f for f in (linear_cka, alignment, silhouette)},
}


def kernel(folder: Path, name: str, threads: str) -> Call:
    given = load(folder, name)
    per_chain = {"local_pca_dimension": pca_dimension, "local_coherence": coherence}.get(name)

    def call(out: Path) -> Answer:
        with loops(threads) as each:
            return {"value": [*each(per_chain, *given)] if per_chain else _KERNELS[name](*given)}

    return call


def measure(
    chains: Sequence[np.ndarray], controls: bool, threads: str, usual: bool = False
) -> Answer:
    """The paper's measures, from the fastest tool for each or from the usual ones."""
    import sklearn.cluster  # noqa: F401 (its thread pools must exist before they are limited)

    mle, d95 = (usual_mle, usual_d95) if usual else (mle_dimension, pca_dimension)
    starts, ends = (np.array([states[t] for states in chains], np.float32) for t in (0, -1))
    with loops("own threads" if len(starts) >= THREADED else threads) as each:
        d_mle, d95_global, scores = each(lambda f: f(starts), (mle, d95, scores_of))
        aligned = alignment(starts, ends)
    found = {"d_mle": d_mle, "d95_global": d95_global, "alignment": aligned.mean()}
    with loops(threads) as each:
        found["silhouette"] = best_silhouette(scores, each)
        if min(map(len, chains)) >= 10:
            local, coherent = ([*each(f, chains)] for f in (d95, coherence))
            found |= {"d95_local": np.median(local), "coherence": np.mean(coherent)}
        if controls:
            list(each(partial(_half_sample, starts, scores), range(HALVES)))
            list(each(_chain_controls, chains))
            _intervals(ends - starts, np.array([local, coherent, aligned]))
    return found


def _half_sample(starts: np.ndarray, scores: np.ndarray, seed: int) -> None:
    rng, half = np.random.default_rng(seed), len(starts) // 2
    rows = rng.permutation(len(starts))[:half]
    mle_dimension(starts[rows])
    pca_dimension(starts[rows])
    best_silhouette(scores[rows])
    best_silhouette(rng.normal(0, scores.std(0), (half, 50)).astype(np.float32))


def _chain_controls(states: np.ndarray) -> None:
    rng, wide = np.random.default_rng(0), states.astype(np.float32)
    for _ in range(2):
        coherence(rng.permutation(wide))
    for prefix in PREFIXES:
        if len(states) >= prefix:
            pca_dimension(wide[:prefix])


def _intervals(moves: np.ndarray, values: np.ndarray) -> None:
    from scipy.stats import bootstrap

    rng = np.random.default_rng(0)
    alignment(np.zeros_like(moves), rng.permutation(moves))
    bootstrap((values,), np.mean, n_resamples=2000, axis=1, method="percentile", rng=rng)


def comparison(folder: Path, threads: str) -> Call:
    """Each set with its controls, whose half-samples also serve the differences."""
    sets = [load_chains(folder / f"{name}.npz") for name in ("first", "second")]

    def call(out: Path) -> Answer:
        first, second = (measure(chains, True, threads) for chains in sets)
        return {name: np.array([first[name], second[name]], float) for name in first}

    return call


def suite(
    folder: Path,
    controls: bool,
    threads: str = "own threads",
    usual: bool = False,
    streamed: bool = False,
) -> Call:
    """The controls are random, so they are computed and not compared."""
    chains = load_chains(folder / "chains.npz")
    return lambda out: measure(chains, controls, threads, usual)
