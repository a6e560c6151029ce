"""`measure_geometry`: the paper's suite, then its intervals and controls."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from threading import Thread
from typing import Any, cast

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from jaxgeom import kernels
from jaxgeom.analysis.geometry import controls as checks
from jaxgeom.analysis.geometry import phases
from jaxgeom.analysis.geometry.chains import ChainPass, measure_chains
from jaxgeom.analysis.geometry.displacements import Displacements
from jaxgeom.analysis.geometry.draws import number_draws
from jaxgeom.analysis.geometry.result import Control, Geometry, Measure, Options
from jaxgeom.analysis.geometry.starts import (
    Halves,
    StartGeometry,
    compile_clustering,
    half_values,
    measure_starts,
)
from jaxgeom.analysis.geometry.summaries import counted, summarised, unusable
from jaxgeom.analysis.geometry.table import MEASURES
from jaxgeom.analysis.geometry.user import Functions, user_columns, with_columns
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError
from jaxgeom.statistics.intervals import spread_interval
from jaxgeom.store.run import Run
from jaxgeom_kernels.hashing import distinct_rows
from jaxgeom_kernels.variance_count import LARGE_MATRIX

_distinct_rows = jax.jit(distinct_rows)
_threads = cache(ThreadpoolController)


def measure_geometry(
    chains: Trajectories | Run,
    controls: bool = True,
    *,
    measures: Functions | None = None,
    k: int = 10,
    variance: float = 0.95,
    seed: int = 0,
) -> Geometry:
    """Dimension, alignment, coherence and clustering of a set of trajectories.

    Nothing is saved; `analyze` also saves the result and tests the measures against grades.

    Args:
      chains: the trajectories, or a run.
      controls: whether each number gets a 95% interval over prompts, and a comparison that says
        whether it means anything. Without them, only the paper's measures and yours are taken.
      measures: your own, by name. Each function gets one chain's states as a [t d] NumPy array
        and gives one number, or NaN to leave the chain out. If it has a parameter `length=None`,
        as the kernels do, it gets padded states and their length, and compiles for few shapes.
      k: the number of neighbours for d_mle.
      variance: the share of the variance that d95 counts components for.
      seed: of the shuffles and resamples.

    Returns:
      A `Geometry`. A measure that has too little data is NaN with a `reason`; it never stops the
      others.

    Example:
      walks = np.random.default_rng(0).normal(size=(48, 20, 8)).cumsum(1)
      chains = jaxgeom.Trajectories.from_arrays(walks)
      result = jaxgeom.measure_geometry(chains, measures={"spread": np.std})
      print(result.coherence, result.measures["spread"].interval)
    """
    import pandas as pd

    use_compilation_cache()
    options = Options(controls, k, variance, seed)
    if isinstance(chains, Run):
        chains = Trajectories.from_run(chains)
    if not isinstance(chains, Trajectories):
        raise JaxgeomError(
            f"Cannot measure a {type(chains).__name__}; wrap arrays with Trajectories.from_arrays "
            "and paths with Trajectories.open."
        )
    own = user_columns(chains, measures)
    prompts = len(np.unique(chains.prompts))
    Thread(target=compile_clustering, args=(prompts, chains.width, options)).start()
    # BLAS threads spin on the cores that XLA needs, which only a large matrix repays.
    with _threads().limit(limits=1, user_api="blas"):
        passed = measure_chains(chains, options)
    columns, moves = chain_columns(chains, passed)
    rows, repeats = _distinct_starts(passed, chains.prompts, columns["order"])
    is_large = min(len(rows), chains.width) >= LARGE_MATRIX
    with _threads().limit(limits=None if is_large else 1, user_api="blas"):
        starts = measure_starts(passed.starts[rows], options) if len(rows) > 1 else None

    tests = {}
    if controls:
        tests = chain_controls(columns, moves, seed) | _start_controls(starts, len(rows), options)
        columns["alignment_influence"] = influence = np.full(len(chains), np.nan)
        if len(moves.rows):
            influence[moves.rows] = moves.influence(moves.rows, moves.rows)
    found = _start_measures(starts, len(rows), unusable(columns) | repeats, options)
    found |= {k: summarised(row, columns, options) for k, row in MEASURES.items() if k in columns}
    found["gl_ratio"] = _ratio(found["d95_global"], found["d95_local"])
    if starts and starts.halves:
        found |= _with_spreads(found, starts.halves, rows, columns)
    more = {k: found.pop(k) for k, row in MEASURES.items() if k in found and not row.of_paper}

    clustering = starts.clustering if starts and not found["silhouette"].reason else None
    aligned = columns["alignment"][np.isfinite(columns["alignment"])]
    result = Geometry(
        **cast(dict[str, Any], found),
        more_measures=more,
        alignment_sd=float(aligned.std()) if len(aligned) else np.nan,
        clusters=int(clustering.k) if clustering else None,
        compactness=phases.compactness(found["d95_global"].value),
        phase=phases.phase(found["alignment"].value, found["silhouette"].value),
        controls=tests,
        curves=_curves(starts, clustering, columns),
        chains=len(chains),
        prompts=int(columns["draw"].max()) + 1,
        width=chains.width,
        notes=(*chains.notes, *checks.loop_notes(columns)),
        options=options,
        table=pd.DataFrame(columns | _start_columns(starts, rows, len(chains))),
        endpoints=(passed.starts, passed.ends),
    )
    notes = (*result.notes, *_copy_notes(result, prompts), *checks.limit_notes(result))
    return with_columns(replace(result, notes=notes), own)


def chain_columns(chains: Trajectories, passed: ChainPass) -> tuple[dict[str, Any], Displacements]:
    """Every per-chain value but those of the start states.

    Whatever is drawn at random is drawn in the `order` of the chains' hashes, not of their rows.
    """
    order = np.lexsort(passed.keys.T[::-1])
    moved = order[(passed.usable & (passed.starts != passed.ends).any(1))[order]]
    alignment = np.full(len(chains), np.nan)
    if len(moved) > 1:
        rows = np.sort(moved) if len(moved) < len(chains) else np.s_[:]  # a slice copies nothing
        alignment[rows] = kernels.alignment(passed.starts[rows], passed.ends[rows])
    columns = {
        "chain": np.arange(len(chains)),
        **chains.columns,
        "prompt_key": chains.prompts,
        "draw": number_draws(chains, passed.keys, passed.usable, order),
        "order": np.argsort(order),
        "states": chains.lengths,
        "usable": passed.usable,
        "looping": passed.looping,
        "alignment": alignment,
        **passed.columns,
    }
    aligned = moved if np.isfinite(alignment).any() else moved[:0]
    return columns, Displacements(passed.starts, passed.ends, aligned)


def _copy_notes(result: Geometry, prompts: int) -> list[str]:
    if result.prompts == prompts:
        return []
    return [
        f"The {result.chains:,} chains count as {result.prompts:,} in intervals and tests. Exact "
        "copies are one draw, and so are chains with the same start state unless prompts are given."
    ]


def _distinct_starts(
    passed: ChainPass, prompts: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, dict[str, int]]:
    """One chain per prompt, since copies of h_0 that differ by rounding collapse d_mle."""
    order = np.argsort(places)
    usable = order[passed.usable[order]]
    firsts = np.zeros(len(prompts), bool)
    firsts[usable[np.unique(prompts[usable], return_index=True)[1]]] = True
    rows = order[np.asarray(_distinct_rows(passed.starts[order], firsts[order]))]
    repeats = {"same prompt": len(usable) - firsts.sum(), "same start": firsts.sum() - len(rows)}
    return rows, counted(repeats)


def _start_measures(
    starts: StartGeometry | None, n: int, excluded: dict[str, int], options: Options
) -> dict[str, Measure]:
    def measure(value: float, fewest: int, otherwise: str) -> Measure:
        if np.isfinite(value):
            return Measure(float(value), n, excluded)
        too_few = f"it needs {fewest} distinct start states and there {'are' if n != 1 else 'is'}"
        return Measure(np.nan, n, excluded, f"{too_few} {n:,}" if n < fewest else otherwise)

    mle = np.median(starts.pointwise_mle) if starts else np.nan
    best = starts.clustering.silhouette if starts and starts.clustering else np.nan
    rounding = "the start states are beyond the range or precision of float32"
    return {
        "d_mle": measure(mle, options.k + 1, "most start states have equidistant neighbours"),
        "d95_global": measure(starts.d95 if starts else np.nan, 2, rounding),
        "silhouette": measure(float(best), options.most_clusters + 1, rounding),
    }


def _ratio(whole: Measure, local: Measure) -> Measure:
    reason = "it needs both global and local d95" if whole.reason or local.reason else None
    return Measure(whole.value / local.value, whole.n, reason=reason)


def _start_columns(starts: StartGeometry | None, rows: np.ndarray, n: int) -> dict[str, np.ndarray]:
    """Values of each start state, on the one chain that stands for its prompt."""
    columns = {
        name: np.full(n, np.nan) for name in ("start_mle", "start_pc1", "start_pc2", "cluster")
    }
    if starts:
        columns["start_mle"][rows] = starts.pointwise_mle
        for name, scores in zip(("start_pc1", "start_pc2"), starts.scores.T, strict=False):
            columns[name][rows] = scores
        if starts.clustering and starts.clustering.k > 0:
            columns["cluster"][rows] = starts.clustering.labels
    return columns


def _curves(
    starts: StartGeometry | None,
    clustering: kernels.Clustering | None,
    columns: Mapping[str, np.ndarray],
) -> dict[str, dict[str, list[float]]]:
    curves: dict[str, dict[str, list[float]]] = {}
    if clustering:
        scores = clustering.silhouettes.tolist()
        curves["silhouette_by_k"] = {"k": list(range(2, len(scores) + 2)), "silhouette": scores}
    if starts and starts.halves:
        by_size = starts.halves.d95_by_size
        curves["d95_by_n"] = {"n": list(by_size), "d95": list(by_size.values())}
    if prefixes := checks.prefix_columns(columns):
        medians = [float(np.nanmedian(values)) for values in prefixes.values()]
        curves["d95_by_length"] = {"states": list(prefixes), "d95": medians}
    return curves


def chain_controls(
    columns: Mapping[str, Any], moves: Displacements, seed: int
) -> dict[str, Control]:
    """The controls that need no measure of the start states."""
    draws, looping = columns["draw"], columns["looping"]
    reasons = np.asarray(columns["stop_reason"]) if "stop_reason" in columns else None
    controls = {
        "coherence_shuffled": checks.shuffled_order(columns, draws, seed),
        "alignment_random_pairs": checks.random_pairs(moves, draws, seed),
        "alignment_stop_reason": checks.stop_reason(moves, reasons, draws, seed),
        "d95_chain_length": checks.chain_length(columns, draws, seed),
    }
    if looping.any():
        controls["coherence_loops"] = checks.loop_coherence(columns, draws, seed)
        controls["alignment_loops"] = checks.loop_alignment(moves, looping, draws, seed)
    return controls


def _start_controls(starts: StartGeometry | None, n: int, options: Options) -> dict[str, Control]:
    d95, halves = (starts.d95, starts.halves) if starts else (np.nan, None)
    controls = {"d95_sample_size": checks.sample_size(d95, n, halves)}
    for name, fewest in ("d_mle", options.k + 1), ("silhouette", options.most_clusters + 1):
        beside = starts.gaussian[name] if starts else None
        controls[f"{name}_gaussian"] = checks.one_gaussian(name, beside, fewest)
    return controls


def _with_spreads(
    found: Mapping[str, Measure], halves: Halves, start_rows: np.ndarray, columns: Mapping[str, Any]
) -> dict[str, Measure]:
    """The measures of the start states that get an interval from the half-samples."""
    return {
        name: replace(found[name], interval=interval, half_n=halves.rows.shape[1])
        for name, values in half_values(halves, columns, start_rows).items()
        if name in found and not found[name].reason
        if np.isfinite((interval := spread_interval(values)).low)
    }
