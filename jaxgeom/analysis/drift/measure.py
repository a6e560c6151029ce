"""Every measure on a sample of a run's chains, and on the exact states of the same texts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.analysis.drift.result import Drift, Shift
from jaxgeom.analysis.geometry.measure import measure_geometry
from jaxgeom.analysis.geometry.result import Geometry
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.statistics.intervals import Interval, OfWeights, means, medians, weighted_interval
from jaxgeom.statistics.verdict import FEWEST_PROMPTS

_LOGPROB = "mean_logprob"


def drift_between(
    whole: Trajectories,
    sample: ArrayLike,
    exact: Trajectories,
    quantize: str | None,
    dtype: str,
    seed: int = 0,
) -> Drift:
    """`exact` has the chains `whole.select(sample)`, which are each of another prompt."""
    import pandas as pd

    own = whole.select(sample)
    found, reference = (measure_geometry(chains, seed=seed) for chains in (own, exact))
    of_run = found if len(own) == len(whole) else measure_geometry(whole, seed=seed)
    shifts = {
        name: Shift(
            found.title(name),
            reference.measures[name].value,
            _moved(name, found, reference, seed),
            of_run.measures[name].interval,
        )
        for name, measure in found.measures.items()
        if not measure.reason and not reference.measures[name].reason
    }
    table = pd.DataFrame({"chain": sample, "state_error": [*map(_relative_error, own, exact)]})
    for name in (*found.rows, *[_LOGPROB] * (_LOGPROB in own.columns)):
        table[name], table[f"{name}_exact"] = (
            each.table[name].to_numpy(float) for each in (found, reference)
        )
    if _LOGPROB in table:
        values = np.asarray(whole.columns[_LOGPROB], float)
        shifts[_LOGPROB] = Shift(
            "Log-probability, mean",
            float(table[f"{_LOGPROB}_exact"].mean()),
            _interval(means, table[_LOGPROB] - table[f"{_LOGPROB}_exact"], seed=seed),
            weighted_interval(means, values, groups=whole.prompts, seed=seed)
            if of_run.prompts >= FEWEST_PROMPTS
            else None,
        )
    error = _interval(means, table["state_error"], seed=seed)
    return Drift(quantize, dtype, len(own), len(whole), error, shifts, table=table)


def _moved(name: str, found: Geometry, reference: Geometry, seed: int) -> Interval:
    gap = found.measures[name].value - reference.measures[name].value
    if not (row := found.rows.get(name)):
        return Interval(gap, np.nan, np.nan, found.measures[name].n)
    summary = means if row.summary == "mean" else medians

    def difference(these: np.ndarray, those: np.ndarray) -> OfWeights:
        first, second = summary(these), summary(those)
        return lambda weights: first(weights) - second(weights)

    column = "alignment_influence" if row.of == "ends" else name
    paired = _interval(difference, found.table[column], reference.table[column], seed=seed)
    return replace(paired, estimate=gap)


def _interval(statistic: Callable[..., OfWeights], *columns: ArrayLike, seed: int) -> Interval:
    found = weighted_interval(statistic, *(np.asarray(each, float) for each in columns), seed=seed)
    return found if found.n >= FEWEST_PROMPTS else replace(found, low=np.nan, high=np.nan)


def _relative_error(states: np.ndarray, exact: np.ndarray) -> float:
    exact = exact.astype(np.float32)
    sizes = np.linalg.norm(exact, axis=1)
    errors = np.linalg.norm(states - exact, axis=1)
    return float(np.mean(errors / np.maximum(sizes, np.finfo(np.float32).tiny)))
