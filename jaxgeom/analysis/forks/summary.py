"""From the table of forks to the stage's result."""

from typing import Any

import numpy as np
import pandas as pd

from jaxgeom.analysis.forks.exits import measure_exits, settled
from jaxgeom.analysis.forks.grid import Grid
from jaxgeom.analysis.forks.marks import measure_marks
from jaxgeom.analysis.forks.reading import READERS, held_out_tokens, measure_reading
from jaxgeom.analysis.forks.resampling import measure_resampling
from jaxgeom.analysis.forks.result import Forks
from jaxgeom.statistics.intervals import Interval, mean_interval

SHARES = [0.0, 0.25, 0.5, 0.75, 1.0]


def summarise_forks(
    table: pd.DataFrame, states: np.ndarray, samples: int, temperature: float, **facts: Any
) -> Forks:
    """`states` are those at the table's rows, and `facts` the fields that the table cannot tell."""
    grid = Grid(table)
    table["settled"] = settled(grid)
    for name, tokens in zip(("probe", "majority"), held_out_tokens(grid, states), strict=True):
        table[f"{name}_token"] = pd.array(tokens, "Int64")
    answered = np.where(table["final_answer"].notna(), table["settled"], np.nan)
    return Forks(
        chains=len(grid.first),
        forks=len(table),
        cut_off=int(table["cut_off"].sum()),
        settled_at_start=mean_interval(answered[grid.first], grid.prompts),
        exits=measure_exits(grid),
        shares=SHARES,
        along=_along(grid),
        reading=measure_reading(grid),
        marks=measure_marks(grid),
        resampling=measure_resampling(grid, samples, temperature) if "change" in table else None,
        table=table,
        **facts,
    )


def _along(grid: Grid) -> dict[str, list[Interval]]:
    names = ("agrees", "correct", "gold_probability", "sampled_accuracy")
    series = {name: grid[name] for name in names if name in grid.table}
    wanted = grid["final_token"]
    for reader, column in (READERS | {"majority": "majority_token"}).items():
        if column in grid.table:
            silent = np.isnan(wanted) | (np.isnan(grid[column]) & (reader != "forced"))
            series[reader] = np.where(silent, np.nan, grid[column] == wanted)
    places = [grid.after_share(share) for share in SHARES]
    return {
        name: [mean_interval(values[rows], grid.prompts, resamples=500) for rows in places]
        for name, values in series.items()
        if np.isfinite(values).any()
    }
