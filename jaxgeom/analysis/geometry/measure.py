"""`measure_geometry`: the paper's suite, then its intervals and controls."""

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
from jaxgeom.analysis.geometry.result import COUNTS, Geometry, Measure, Options
from jaxgeom.analysis.geometry.starts import StartGeometry, compile_clustering, measure_starts
from jaxgeom.analysis.geometry.summaries import counted, summarised, unusable
from jaxgeom.analysis.geometry.table import MEASURES
from jaxgeom.analysis.geometry.user import Functions, user_columns, with_columns
from jaxgeom.analysis.trajectories import Trajectories, as_trajectories
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.statistics.halves import around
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
    chains = as_trajectories(chains)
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
        starts = measure_starts(passed.starts[rows], options)

    tests = {}
    if controls:
        tests = checks.chain_controls(columns, moves, seed) | checks.start_controls(starts, options)
        columns["alignment_influence"] = influence = np.full(len(chains), np.nan)
        if len(moves.rows):
            influence[moves.rows] = moves.influence(moves.rows, moves.rows)
    found = _start_measures(starts, unusable(columns) | repeats, options)
    found |= {k: summarised(row, columns, options) for k, row in MEASURES.items() if k in columns}
    found["gl_ratio"] = _ratio(found["d95_global"], found["d95_local"])
    for name, values in starts.with_ratio(columns, rows).halves.items():
        if name in found and not found[name].reason and np.isfinite(values).sum() > 1:
            whole, halves = found[name], spread_interval(values)
            interval = around(whole.value, halves, whole.n, is_count=name in COUNTS)
            found[name] = replace(whole, interval=interval)
    more = {k: found.pop(k) for k, row in MEASURES.items() if k in found and not row.of_paper}

    table = pd.DataFrame(columns).join(pd.DataFrame(starts.columns, index=rows))
    result = Geometry(
        **cast(dict[str, Any], found),
        more_measures=more,
        alignment_sd=float(table["alignment"].std(ddof=0)),
        clusters=None if found["silhouette"].reason else int(starts.whole["clusters"]),
        compactness=phases.compactness(found["d95_global"].value),
        phase=phases.phase(found["alignment"].value, found["silhouette"].value),
        controls=tests,
        curves=dict(sorted(starts.curves.items())) | _length_curve(columns),
        chains=len(chains),
        prompts=int(columns["draw"].max()) + 1,
        width=chains.width,
        notes=(),
        options=options,
        table=table,
        view=chains.view,
        endpoints=(passed.starts, passed.ends),
    )
    notes = (*chains.notes, *checks.notes_on(result, prompts))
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
    starts: StartGeometry, excluded: dict[str, int], options: Options
) -> dict[str, Measure]:
    def measure(name: str, fewest: int, otherwise: str) -> Measure:
        if np.isfinite(value := starts.whole[name]):
            return Measure(value, n, excluded)
        too_few = f"it needs {fewest} distinct start states and there {'are' if n != 1 else 'is'}"
        return Measure(np.nan, n, excluded, f"{too_few} {n:,}" if n < fewest else otherwise)

    n, rounding = starts.n, "the start states are beyond the range or precision of float32"
    return {
        "d_mle": measure("d_mle", options.k + 1, "most start states have equidistant neighbours"),
        "d95_global": measure("d95_global", 2, rounding),
        "silhouette": measure("silhouette", options.most_clusters + 1, rounding),
    }


def _ratio(whole: Measure, local: Measure) -> Measure:
    reason = "it needs both global and local d95" if whole.reason or local.reason else None
    return Measure(whole.value / local.value, whole.n, reason=reason)


def _length_curve(columns: dict[str, Any]) -> dict[str, dict[str, list[float]]]:
    d95 = {size: float(np.nanmedian(x)) for size, x in checks.prefix_columns(columns).items()}
    return {"d95_by_length": {"states": list(d95), "d95": list(d95.values())}} if d95 else {}
