"""Rips persistence of each layer's attention in GUDHI and in ripser.py."""

import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.case import Call
from benchmarks.features.topology import bars_of, load_attention


def distances(attention: np.ndarray) -> np.ndarray:
    matrices = 1 - np.maximum(attention, attention.mT)
    np.einsum("lii->li", matrices)[...] = 0
    return matrices


def gudhi(folder: Path, tokens: int, collapses: int) -> Call:
    from gudhi.sklearn.rips_persistence import RipsPersistence

    attention, cores = load_attention(folder, tokens), len(os.sched_getaffinity(0))
    solver = RipsPersistence([0, 1, 2], np.inf, "full distance matrix", collapses, 2, cores)
    return lambda out: bars_of(solver.fit_transform(distances(attention)))


def ripser(folder: Path, tokens: int) -> Call:
    """ripser.py uses one core, so the layers are shared among processes."""
    from joblib import Parallel, delayed
    from ripser import ripser

    attention = load_attention(folder, tokens)
    solve, pool = delayed(partial(ripser, maxdim=2, distance_matrix=True)), Parallel(-1)
    return lambda out: bars_of([each["dgms"] for each in pool(map(solve, distances(attention)))])
