"""Comparing two sets of trajectories that have not been analysed yet."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jaxgeom
from benchmarks import inputs
from benchmarks.case import Answer, Call, Case, Size, settings
from benchmarks.features.geometry import BEST, MEASURES, THREADS, TOLERANCE
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_result

NAMES = ("first.npz", "second.npz")


def two_sets(folder: Path, sources: inputs.Sources, *, n: int) -> None:
    for seed, (name, width) in enumerate(zip(NAMES, (384, 640), strict=True)):
        inputs.save_chains(folder / name, inputs.chain_states(n, 80, width, 1.1, seed))


def _both_sides(pair: Mapping[str, Any]) -> Answer:
    found = pair["differences"]
    return {name: [float(found[name][side]) for side in ("first", "second")] for name in MEASURES}


def saved(out: Path) -> Answer:
    return _both_sides(read_result(out, "study")["pairs"][0])


def compare(folder: Path) -> Call:
    return lambda out: _both_sides(plain(jaxgeom.compare([folder / n for n in NAMES]).pairs[0]))


def _case(size: Size, n: int) -> Case:
    return Case(
        "Compare",
        f"2 × {n} chains ≤ 80 × 640",
        size,
        partial(two_sets, n=n),
        partial(compare),
        ["compare", *(f"{{inputs}}/{name}" for name in NAMES), "--out", "{out}"],
        saved,
        peers=settings(BEST, "peers.geometry:comparison", threads=THREADS),
        tolerance=TOLERANCE,
    )


CASES = [_case("small", 56), _case("large", 560)]
