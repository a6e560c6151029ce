"""Saved timings as a table. Answers are compared here, so no ratio is shown unchecked."""

import math
import os
from collections.abc import Iterator, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.case import Case
from benchmarks.sides import Side, fastest, our_side, peer_sides
from benchmarks.timing import Spread, print_table

TOLERANCE = 1e-4
COLUMNS = ("Job", "Input", "Timed", "jaxgeom", "Peak GB", "Peer", "Peer's time", "jaxgeom is")
LIBRARIES = ("jax", "numpy", "scipy", "scikit-learn", "torch", "transformers", "gudhi")


class Row(NamedTuple):
    ratio: float
    cells: list[str]
    runs: int
    blas: set[str]
    differences: set[str]


def differences(case: Case, ours: Side, theirs: Side) -> Iterator[str]:
    """What in their answer ours lacks or has another value for."""
    rounded = "bfloat16" in (ours.options.get("dtype"), theirs.options.get("dtype"))
    rounded &= bool(case.in_bfloat16)
    our_answer, their_answer = ours.answer(), theirs.answer()
    for name in case.in_bfloat16 if rounded else their_answer:
        found, expected = our_answer.get(name), their_answer[name]
        if found is None or found.shape != expected.shape:
            yield name
            continue
        if case.unordered:
            found, expected = (rows[np.lexsort(rows.T)] for rows in (found, expected))
        if rounded:
            if not (error := _error(found, expected)) <= case.in_bfloat16[name]:
                yield f"{name} (by {error:.1%})"
        elif expected.dtype.kind == "f":
            tolerance = case.tolerance.get(name, TOLERANCE)
            if not np.allclose(found, expected, tolerance, tolerance, equal_nan=True):
                yield name
        elif (found != expected).any():
            yield name


def _error(found: np.ndarray, expected: np.ndarray) -> float:
    if expected.dtype.kind != "f":
        return float(np.mean(found != expected))
    defined = ~(np.isnan(found) & np.isnan(expected))
    found, expected = found[defined].astype(float), expected[defined].astype(float)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def rows_of(case: Case, store: Path) -> Iterator[Row]:
    """One for each timing and peer, with the peer's fastest setting."""
    for timed in case.timed:
        ours = our_side(case, timed, store)
        if not (seconds := ours.seconds(timed)):
            continue
        peak = max(run["peak_gb"] for run in ours.runs if timed in run["seconds"])
        cells = [case.job, case.input, timed, Spread.of(seconds).as_seconds(), f"{peak:.1f}"]
        peers = peer_sides(case, store)
        leaders = {name: best for name, sides in peers.items() if (best := fastest(sides, timed))}
        if not leaders:
            yield Row(math.inf, [*cells, "–", "–", "–"], len(seconds), set(), set())
        for name, best in leaders.items():
            wrong = {
                f"{case.title}: {each} differs from {name}{_setting(side, peers[name])}"
                for side in peers[name]
                if side.runs
                for each in differences(case, ours, side)
            }
            theirs = Spread.of(best.seconds(timed))
            ratio = theirs.over(Spread.of(seconds))
            verdict = f"**{ratio.text('×')}**" if ratio.median < 1 else ratio.text("×")
            peer = name + _setting(best, peers[name])
            yield Row(
                ratio.median,
                [*cells, peer, theirs.as_seconds(), "answers differ" if wrong else verdict],
                min(len(seconds), len(best.seconds(timed))),
                {each for run in ours.runs + best.runs for each in run["blas"]},
                wrong,
            )


def _setting(side: Side, among: Sequence[Side]) -> str:
    """The options that tell it from the peer's other settings."""
    chosen = [
        value if isinstance(value, str) else f"{name.replace('_', ' ')} {value}"
        for name, value in side.options.items()
        if any(other.options.get(name) != value for other in among)
    ]
    return f" ({', '.join(chosen)})" if chosen else ""


def print_timings(cases: Sequence[Case], store: Path, worst_first: bool = True) -> list[str]:
    """Print what is saved, and return what answers differ."""
    rows = [row for case in cases for row in rows_of(case, store)]
    if worst_first:
        rows.sort(key=lambda row: row.ratio)
    print_table(COLUMNS, (row.cells for row in rows))
    runs = " to ".join(map(str, sorted({f(row.runs for row in rows) for f in (min, max) if rows})))
    blas = "; ".join(sorted({each for row in rows for each in row.blas})) or "not recorded"
    versions = [f"{name} {each.version}" for name in LIBRARIES for each in distributions(name=name)]
    print(f"\nMedian (range) of {runs or 0} runs on {len(os.sched_getaffinity(0))} cores.")
    print(f"BLAS: {blas}.\nLibraries: {', '.join(versions)}.")
    return sorted({difference for row in rows for difference in row.differences})
