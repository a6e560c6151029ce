"""`measure_geometry`: the paper's suite, then its intervals and controls."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from threading import Thread
from typing import Any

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
    StartGeometry,
    compile_clustering,
    measure_starts,
)
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.errors import JaxgeomError
from jaxgeom.statistics.intervals import (
    Interval,
    bootstrap_interval,
    mean_interval,
    spread_interval,
)
from jaxgeom.statistics.verdict import FEWEST_PROMPTS
from jaxgeom.store.run import Run
from jaxgeom_kernels.hashing import distinct_rows
from jaxgeom_kernels.trajectory import FEWEST_FOR_COHERENCE
from jaxgeom_kernels.variance_count import LARGE_MATRIX

_distinct_rows = jax.jit(distinct_rows)
_threads = cache(ThreadpoolController)


def measure_geometry(
    chains: Trajectories | Run,
    controls: bool = True,
    *,
    k: int = 10,
    variance: float = 0.95,
    seed: int = 0,
) -> Geometry:
    """Dimension, alignment, coherence and clustering of a set of trajectories.

    With `controls`, each number gets a 95% interval over prompts and a comparison that says
    whether it means anything. `k` is d_mle's neighbour count and `variance` the share for d95.
    A measure that has too little data is NaN with a `reason`; it never stops the others.
    """
    options = Options(controls, k, variance, seed)
    if isinstance(chains, Run):
        chains = Trajectories.from_run(chains)
    if not isinstance(chains, Trajectories):
        raise JaxgeomError(
            f"Cannot measure a {type(chains).__name__}; wrap arrays with Trajectories.from_arrays "
            "and paths with Trajectories.open."
        )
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

    unusable = _unusable(chains, passed.usable)
    measures = _start_measures(starts, len(rows), unusable | repeats, options)
    measures |= _chain_measures(columns, chains.lengths, passed.usable, unusable, options)
    measures["gl_ratio"] = _ratio(measures["d95_global"], measures["d95_local"])

    clustering = starts.clustering if starts and not measures["silhouette"].reason else None
    aligned = columns["alignment"][np.isfinite(columns["alignment"])]
    result = Geometry(
        **measures,
        alignment_sd=float(aligned.std()) if len(aligned) else np.nan,
        clusters=int(clustering.k) if clustering else None,
        compactness=phases.compactness(measures["d95_global"].value),
        phase=phases.phase(measures["alignment"].value, measures["silhouette"].value),
        controls={},
        curves=_curves(starts, clustering, columns),
        chains=len(chains),
        prompts=int(columns["draw"].max()) + 1,
        width=chains.width,
        notes=chains.notes,
        options=options,
        per_chain=columns | _start_columns(starts, rows, len(chains)),
        endpoints=(passed.starts, passed.ends),
    )
    notes = (
        *checks.loop_notes(columns),
        *_copy_notes(result, prompts),
        *checks.limit_notes(result),
    )
    result = replace(result, notes=(*result.notes, *notes))
    return _with_controls(result, moves, rows, starts) if controls else result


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


def _counted(causes: Mapping[str, Any]) -> dict[str, int]:
    return {cause: int(count) for cause, count in causes.items() if count}


def _unusable(chains: Trajectories, usable: np.ndarray) -> dict[str, int]:
    recorded = np.asarray(chains.columns.get("stop_reason", "")) == "non_finite"
    empty = (chains.lengths == 0) & ~recorded
    return _counted({"not finite": (~usable & ~empty).sum(), "no states": empty.sum()})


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
    return rows, _counted(repeats)


def _start_measures(
    starts: StartGeometry | None, n: int, excluded: dict[str, int], options: Options
) -> dict[str, Measure]:
    def measure(value: float, fewest: int, otherwise: str) -> Measure:
        if np.isfinite(value):
            return Measure(float(value), n, excluded)
        too_few = f"it needs {fewest} distinct start states and there {_are(n)}"
        return Measure(np.nan, n, excluded, too_few if n < fewest else otherwise)

    mle = np.median(starts.pointwise_mle) if starts else np.nan
    best = starts.clustering.silhouette if starts and starts.clustering else np.nan
    rounding = "the start states are beyond the range or precision of float32"
    return {
        "d_mle": measure(mle, options.k + 1, "most start states have equidistant neighbours"),
        "d95_global": measure(starts.d95 if starts else np.nan, 2, rounding),
        "silhouette": measure(float(best), options.most_clusters + 1, rounding),
    }


def _are(count: int) -> str:
    return "is 1" if count == 1 else f"are {count:,}"


def _chain_measures(
    columns: Mapping[str, np.ndarray],
    lengths: np.ndarray,
    usable: np.ndarray,
    unusable: dict[str, int],
    options: Options,
) -> dict[str, Measure]:
    measures = {}
    for name, summary, fewest, need in (
        ("d95_local", np.median, options.fewest_local_states, "a chain that moves and has"),
        ("coherence", np.mean, FEWEST_FOR_COHERENCE, "a chain that moves and has"),
        ("alignment", np.mean, 2, "two chains whose displacements do not cancel, each with"),
    ):
        known, short = np.isfinite(columns[name]), usable & (lengths < fewest)
        undefined = usable & ~short & ~known
        causes = {f"under {fewest} states": short.sum(), "no direction": undefined.sum()}
        excluded = unusable | _counted(causes)
        if known.any():
            measures[name] = Measure(
                float(summary(columns[name][known])), int(known.sum()), excluded
            )
        else:
            measures[name] = Measure(np.nan, 0, excluded, f"it needs {need} {fewest} finite states")
    return measures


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
    if prefixes := dict(sorted(checks.prefix_columns(columns).items())):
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


def _with_controls(
    result: Geometry, moves: Displacements, start_rows: np.ndarray, starts: StartGeometry | None
) -> Geometry:
    columns, options = dict(result.per_chain), result.options
    prompts, seed = columns["draw"], options.seed
    halves, gaussian = (starts.halves, starts.gaussian) if starts else (None, {})
    columns["alignment_influence"] = influence = np.full(result.chains, np.nan)
    if len(moves.rows):
        influence[moves.rows] = moves.influence(moves.rows, moves.rows)

    local = columns["d95_local"]
    intervals = {
        "d95_local": bootstrap_interval(np.median, local, groups=prompts, seed=seed),
        "coherence": mean_interval(columns["coherence"], prompts, seed=seed),
        "alignment": mean_interval(influence, prompts, seed=seed),
    }
    # A bootstrap of a few prompts cannot reach beyond them, so it covers far less than 95%.
    enough = {
        name: interval
        for name, interval in intervals.items()
        if len(np.unique(prompts[np.isfinite(columns[name])])) >= FEWEST_PROMPTS
    }
    changes = _attach(result, enough, None)
    if halves:
        locals_ = [local[np.isin(prompts, prompts[start_rows[rows]])] for rows in halves.rows]
        medians = [np.nanmedian(x) if np.isfinite(x).any() else np.nan for x in locals_]
        draws = {"d_mle": halves.d_mle, "d95_global": halves.d95, "silhouette": halves.silhouette}
        draws["gl_ratio"] = halves.d95 / medians
        spreads = {name: spread_interval(values) for name, values in draws.items()}
        changes |= _attach(result, spreads, halves.rows.shape[1])

    controls = chain_controls(columns, moves, seed)
    controls["d95_sample_size"] = checks.sample_size(
        result.d95_global.value, len(start_rows), halves
    )
    for name, fewest in ("d_mle", options.k + 1), ("silhouette", options.most_clusters + 1):
        controls[f"{name}_gaussian"] = checks.one_gaussian(name, gaussian.get(name), fewest)
    return replace(result, **changes, controls=controls, per_chain=columns)


def _attach(result: Geometry, intervals: dict[str, Interval], half_n: int | None) -> dict[str, Any]:
    return {
        name: replace(getattr(result, name), interval=interval, half_n=half_n)
        for name, interval in intervals.items()
        if np.isfinite(interval.low) and not getattr(result, name).reason
    }
