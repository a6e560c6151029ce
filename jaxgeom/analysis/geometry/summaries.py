"""A per-chain measure as one number, with its interval and the chains that it leaves out."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxgeom.analysis.geometry.result import Measure, Options
from jaxgeom.analysis.geometry.table import ChainMeasure
from jaxgeom.statistics.intervals import means, medians, weighted_interval
from jaxgeom.statistics.verdict import FEWEST_PROMPTS

Columns = Mapping[str, Any]
SUMMARIES: dict[str, Callable[..., Any]] = {"mean": np.mean, "median": np.median}


def summarised(row: ChainMeasure, columns: Columns, options: Options) -> Measure:
    values, usable, draws = (np.asarray(columns[name]) for name in (row.name, "usable", "draw"))
    known, short = np.isfinite(values), usable & (columns["states"] < row.fewest)
    undefined = usable & ~short & ~known
    causes = {f"under {row.fewest} states": short.sum(), row.undefined: undefined.sum()}
    excluded = unusable(columns) | counted(causes)
    if not known.any():
        return Measure(np.nan, 0, excluded, f"it needs {row.needs.format(fewest=row.fewest)}")
    value, interval = float(SUMMARIES[row.summary](values[known])), None
    # A bootstrap of a few prompts cannot reach beyond them, so it covers far less than 95%.
    if options.controls and len(np.unique(draws[known])) >= FEWEST_PROMPTS:
        resampled = columns["alignment_influence"] if row.of == "ends" else values
        statistic = means if row.summary == "mean" else medians
        interval = weighted_interval(statistic, resampled, groups=draws, seed=options.seed)
        interval = replace(interval, estimate=value)  # which it is already, but for rounding
    return Measure(value, int(known.sum()), excluded, interval=interval)


def unusable(columns: Columns) -> dict[str, int]:
    recorded = np.asarray(columns.get("stop_reason", "")) == "non_finite"
    empty = (columns["states"] == 0) & ~recorded
    return counted({"not finite": (~columns["usable"] & ~empty).sum(), "no states": empty.sum()})


def counted(causes: Mapping[str, Any]) -> dict[str, int]:
    return {cause: int(count) for cause, count in causes.items() if count}
