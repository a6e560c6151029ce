"""The two parts of each difference, from four conditions that are paired by prompt."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jaxgeom.analysis.comparison.chains import ConditionChains
from jaxgeom.analysis.crossing.result import PARTS, Crossed, Split
from jaxgeom.analysis.geometry.table import ChainMeasure
from jaxgeom.statistics.intervals import OfWeights, medians, weighted_interval
from jaxgeom.statistics.permutations import sign_flip_test
from jaxgeom.statistics.verdict import FEWEST_PROMPTS, Evidence, Verdict, decide, too_little_data

Cells = Sequence[ConditionChains]
"""The first model's text as it and as the second reads it; then the second's text likewise."""

# Each of `PARTS` as a sum of the cells.
_CONTRASTS = np.array([[-0.5, -0.5, 0.5, 0.5], [-0.5, 0.5, -0.5, 0.5], [1, -1, -1, 1]])
# What float32 leaves of a measure, as a share of its size.
_ROUNDING = 1e-5


def cross(cells: Cells, task: str, first: str, second: str) -> Crossed:
    """Start states precede the text, so their measures are the model's alone and are not split."""
    rows = _shared_rows(cells)
    flags = _flags(cells, rows)
    splits = {
        name: _split(row, cells, rows, "".join(flags))
        for name, row in cells[0].measures.items()
        if row.of != "start" and all(name in cell.measures for cell in cells)
    }
    read, written = (len(np.unique(cells[0].columns["example"][x])) for x in (rows[0], ...))
    return Crossed(task, first, second, read, written - read, flags, splits)


def _shared_rows(cells: Cells) -> np.ndarray:
    """[4 chains]: the usable chains of the same example and sample in every cell."""
    places = [
        {
            (cell.columns["example"][row], cell.columns["sample"][row]): row
            for row in np.flatnonzero(cell.columns["usable"])
        }
        for cell in cells
    ]
    shared = sorted(set(places[0]).intersection(*places[1:]))
    return np.array([[each[key] for key in shared] for each in places], int)


def _values(cells: Cells, rows: np.ndarray, column: str) -> np.ndarray:
    return np.array([c.columns[column][r] for c, r in zip(cells, rows, strict=True)], float)


def _flags(cells: Cells, rows: np.ndarray) -> dict[str, str]:
    """Lengths, cuts and loops belong to the text, so they are its part and confound nothing."""
    flags, states = {}, _values(cells, rows, "states")
    if (share := np.sum(states[::2] != states[1::2]) / max(states[::2].size, 1)) > 0:
        flags["L"] = (
            f"The readers divide {share:.0%} of the texts into different numbers of tokens, so the "
            "model's part includes its tokenizer's."
        )
    if (a := cells[0].starts.shape[1]) != (b := cells[1].starts.shape[1]):
        flags["W"] = (
            f"The states are {a:,} and {b:,} wide, which could by itself give the model a part in "
            "a measure of dimension or of size."
        )
    return flags


def _split(row: ChainMeasure, cells: Cells, rows: np.ndarray, raised: str) -> Split:
    rows = rows[:, np.isfinite(_values(cells, rows, row.name)).all(0)]
    values, prompts = _values(cells, rows, row.name), cells[0].columns["draw"][rows[0]]
    bearing = "LW" * row.grows_with_length + "W" * row.in_state_units
    marks = "".join(mark for mark in raised if mark in bearing)
    if len(np.unique(prompts)) < FEWEST_PROMPTS:
        reason = f"it needs {FEWEST_PROMPTS} prompts that have the measure in all four readings"
        text, model, both = (too_little_data(f"crossing.{part}", reason) for part in PARTS)
        return Split(row.title, [[np.nan] * 2] * 2, len(prompts), text, model, both, marks)
    if row.of == "ends":  # Alignment is to the direction of just these chains.
        values = np.stack([c.moves.influence(r, r) for c, r in zip(cells, rows, strict=True)])
    levels = np.median(values, 1) if row.summary == "median" else values.mean(1, dtype=float)
    seed, rounding = cells[0].options.seed, _ROUNDING * float(np.abs(values).mean())

    def verdict(part: str, contrast: np.ndarray) -> Verdict:
        if row.summary == "median":
            statistic = partial(_of_medians, contrast)
            test = Evidence(weighted_interval(statistic, *values, groups=prompts, seed=seed))
        else:
            test = sign_flip_test(contrast @ values, prompts, seed=seed)
        return decide(f"crossing.{part}", replace(test, rounding=rounding))

    text, model, both = map(verdict, PARTS, _CONTRASTS)
    return Split(row.title, levels.reshape(2, 2).tolist(), len(prompts), text, model, both, marks)


def _of_medians(contrast: np.ndarray, *columns: np.ndarray) -> OfWeights:
    each = [medians(column) for column in columns]
    return lambda weights: contrast @ np.array([median(weights) for median in each])
