"""Whether a step's geometry marks the steps that matter, beyond where in the chain it lies."""

import numpy as np

from jaxgeom.analysis.forks.grid import Grid
from jaxgeom.analysis.forks.result import MEASURES, Mark
from jaxgeom.statistics.association import correlation_interval
from jaxgeom.statistics.auroc import ranked
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import (
    FEWEST_PROMPTS,
    Evidence,
    Verdict,
    decide_family,
    too_little_data,
)

GEOMETRY = "forks.geometry"


def measure_marks(grid: Grid) -> list[Mark]:
    """Each measure's ranks against a change of the forced answer, and of the sampled ones."""
    outcomes = {"forced": grid["changed"]}
    if "change" in grid.table:
        outcomes["sampled"] = grid["change"] - grid["noise"]
    prompts, place = grid.prompts[grid.chain], _place(grid)
    tests: dict[tuple[str, str], Evidence | Verdict] = {}
    plain: dict[tuple[str, str], tuple[Interval | None, ...]] = {}
    for name, outcome in outcomes.items():
        for measure in MEASURES:
            values = grid[measure]
            usable = np.isfinite(values + outcome) & np.isfinite(place).all(1)
            x, y, groups, held = (
                ranked(values[usable]),
                outcome[usable],
                prompts[usable],
                place[usable],
            )
            if len(np.unique(groups)) < FEWEST_PROMPTS:
                reason = f"it needs the steps of {FEWEST_PROMPTS} prompts"
                tests[name, measure] = too_little_data(GEOMETRY, reason)
                plain[name, measure] = None, None
                continue
            tests[name, measure] = Evidence(
                correlation_interval(x, y, groups, held), limits=(-1, 1)
            )
            plain[name, measure] = tuple(
                correlation_interval(v, y, groups) for v in (x, held[:, 0])
            )
    verdicts = decide_family(GEOMETRY, tests)
    return [Mark._make([*key, *plain[key], verdict]) for key, verdict in verdicts.items()]


def _place(grid: Grid) -> np.ndarray:
    """[rows terms] of what is known of a step without its states; first, its share of the way.

    The mean state of a short step is noisier, so the sizes of a step and the one before count too.
    """
    step = grid["step"]
    steps, size = step[grid.last][grid.chain], np.diff(grid.kept, prepend=0)
    step, size = np.where(step > 0, step, np.nan), np.where(step > 0, size, 1).clip(1)
    share, sizes = step / np.maximum(steps, 1), (size, np.roll(size, 1))
    where = [share, share**2, share**3, np.log(step), 1 / np.maximum(steps, 1)]
    ends = [step == 1, step == 2, step == steps, step == steps - 1]
    return np.column_stack([*where, *ends, *np.log(sizes), *np.power(sizes, -0.5)])
