"""Single kernels beside their fastest peers, each given arrays in its own memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxgeom
from benchmarks.case import Call, Case, Peer, Size, settings
from benchmarks.features.geometry import THREADS
from benchmarks.inputs import Sources, states


class Kernel(NamedTuple):
    title: str
    peer: str
    arrays: Sequence[str]
    options: dict[str, int] | None = None
    answer: Callable[[Any], Any] = np.asarray
    # k-means finds other optima from other seeds, and scikit-learn's PCA is a sketch.
    tolerance: float = 1e-4


KERNELS = {
    "mle_dimension": Kernel("d_mle", "NumPy", ["x"]),
    "nearest_neighbours": Kernel(
        "10 neighbours", "NumPy", ["x"], {"k": 10}, lambda found: np.asarray(found.distances)
    ),
    "pca_dimension": Kernel("d95", "SciPy", ["x"]),
    "spectrum": Kernel("Spectrum", "SciPy", ["x"]),
    "participation_ratio": Kernel("Participation ratio", "NumPy", ["x"]),
    "linear_cka": Kernel("Linear CKA", "NumPy", ["x", "ends"]),
    "alignment": Kernel("Alignment", "NumPy", ["x", "ends"]),
    "pca": Kernel(
        "PCA to 50",
        "scikit-learn",
        ["x"],
        {"components": 50},
        lambda fit: np.asarray(fit.variances).sum(),
        0.01,
    ),
    "kmeans": Kernel(
        "k-means, k = 10", "scikit-learn", ["scores"], {"k": 10}, lambda k: float(k.inertia), 0.02
    ),
    "silhouette": Kernel("Silhouette", "scikit-learn", ["scores", "labels"]),
    "local_pca_dimension": Kernel("Local d95", "SciPy", ["batch"]),
    "local_coherence": Kernel("Coherence", "NumPy", ["batch"]),
}


def arrays(folder: Path, sources: Sources, *, n: int, d: int, t: int, decay: float) -> None:
    from benchmarks.peers.geometry import fit_kmeans, scores_of

    x = states(n, d, decay)
    scores = scores_of(x)
    found = {"x": x, "ends": np.roll(x, 1, 0) + 0.03, "scores": scores}
    found["labels"] = fit_kmeans(scores, 5).labels_
    found["batch"] = states(32 * t, d, decay, seed=1).reshape(32, t, d)
    for name, array in found.items():
        np.save(folder / name, array)


def load(folder: Path, name: str) -> list[np.ndarray]:
    return [np.load(folder / f"{array}.npy") for array in KERNELS[name].arrays]


def kernel(folder: Path, name: str) -> Call:
    import jax

    about, given = KERNELS[name], jax.device_put(load(folder, name))
    function = getattr(jaxgeom.kernels, name.removeprefix("local_"))
    function = jax.jit(jax.vmap(function)) if about.arrays == ["batch"] else function
    return lambda out: {"value": about.answer(function(*given, **about.options or {}))}


def many_points(folder: Path, n: int) -> Call:
    points = states(n, 1024, 0.0)
    return lambda out: {"value": np.asarray(jaxgeom.kernels.mle_dimension(points))}


def _many(n: int) -> Case:
    python = partial(many_points, n=n)
    return Case("d_mle", f"{n:,} × 1,024", "target", None, python, only=["new process"])


def _cases(
    size: Size, n: int, d: int, t: int, decay: float, names: Sequence[str] = tuple(KERNELS)
) -> Iterator[Case]:
    shapes = {"x": f"{n:,} × {d:,}", "scores": f"{n:,} × 50", "batch": f"32 × {t} × {d:,}"}
    for name in names:
        about = KERNELS[name]
        threads = THREADS if about.arrays == ["batch"] else THREADS[:2]
        peers = settings(about.peer, "peers.geometry:kernel", threads=threads)
        if (name, size) == ("mle_dimension", "large"):
            peers.append(Peer("FAISS", "peers.geometry:with_faiss"))
        yield Case(
            about.title,
            shapes[about.arrays[0]],
            size,
            partial(arrays, n=n, d=d, t=t, decay=decay),
            partial(kernel, name=name),
            peers=peers,
            tolerance={"value": about.tolerance},
        )


CASES = [
    *_cases("small", 230, 960, 45, 1.1),
    *_cases("large", 3300, 3072, 210, 1.1),
    *_cases("target", 200, 576, 60, 1.35, ["mle_dimension", "linear_cka", "alignment"]),
    _many(10_000),
    _many(100_000),
]
