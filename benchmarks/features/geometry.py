"""The paper's geometry suite, alone and with its intervals and controls."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import Answer, Call, Case, Peer, Size, settings
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_result

MEASURES = ("d_mle", "d95_global", "d95_local", "alignment", "coherence", "silhouette")
# k-means finds other optima from other seeds, and scikit-learn's PCA is a sketch.
TOLERANCE = {"silhouette": 0.01}
BEST, USUAL = "best tools", "usual stack"
THREADS = ("own threads", "no BLAS threads", "thread pool")  # see `peers.geometry.loops`


def start_states(folder: Path, sources: inputs.Sources, *, n: int, d: int, decay: float) -> None:
    starts = inputs.states(n, d, decay)
    pairs = np.stack([starts, np.roll(starts, 1, 0) + 0.03], 1)
    inputs.save_chains(folder / "chains.npz", list(pairs))


def values_of(geometry: Mapping[str, Any]) -> Answer:
    return {name: np.array(geometry[name]["value"], float) for name in MEASURES}


def saved(out: Path) -> Answer:
    return values_of(read_result(out, "geometry"))


def suite(folder: Path, controls: bool, streamed: bool = False) -> Call:
    path = folder / "chains.npz"
    arrays = None if streamed else inputs.load_chains(path)

    def call(out: Path) -> Answer:
        wrap = jaxgeom.Trajectories
        chains = wrap.from_arrays(arrays) if arrays else wrap.open(path)
        result = jaxgeom.measure_geometry(chains, controls)
        return values_of({name: plain(getattr(result, name)) for name in MEASURES})

    return call


_BEST = settings(BEST, "peers.geometry:suite", threads=THREADS)


def _case(size: Size, n: int, longest: int, controls: bool) -> Case:
    flags = [] if controls else ["--no-controls"]
    return Case(
        "Geometry with controls" if controls else "Geometry suite",
        f"{n:,} chains ≤ {longest:,} × 960",
        size,
        partial(inputs.chains, n=n, longest=longest, d=960, decay=1.1, seed=7),
        partial(suite, controls=controls, streamed=controls),
        ["analyze", "{inputs}/chains.npz", "--out", "{out}", *flags],
        saved,
        peers=_BEST,
        tolerance=TOLERANCE,
    )


def _target(title: str, made: partial[None]) -> Case:
    peers = [*_BEST, Peer(USUAL, "peers.geometry:suite", {"usual": True})]
    python = partial(suite, controls=False)
    return Case("Geometry suite", title, "target", made, python, peers=peers, tolerance=TOLERANCE)


CASES = [
    *(_case("small", 90, 110, controls) for controls in (False, True)),
    *(_case("large", 900, 110, controls) for controls in (False, True)),
    replace(_case("large", 90, 1100, True), command=(), peers=()),
    _target("128 chains ≤ 129 × 576", partial(inputs.chains, n=128, longest=129, d=576, decay=1.2)),
    _target(
        "500 chains ≤ 513 × 4,096", partial(inputs.chains, n=500, longest=513, d=4096, decay=1.2)
    ),
    _target("5,000 × 4,096 starts", partial(start_states, n=5000, d=4096, decay=1.35)),
    _target("7,473 × 8,192 starts", partial(start_states, n=7473, d=8192, decay=1.35)),
    _target("5,000 × 4,096, flat", partial(start_states, n=5000, d=4096, decay=0.5)),
]
