"""Which steps change the answers of sampled continuations by more than sampling does."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import special

from jaxgeom.analysis.forks.grid import Grid
from jaxgeom.analysis.forks.result import Resampling
from jaxgeom.statistics.intervals import LEVEL, Interval, mean_interval
from jaxgeom.statistics.verdict import Evidence, Verdict, decide_family

STEP = "forks.step"
_SHUFFLES = 20_000  # enough for a p-value that a chain of hundreds of steps can use


def judge_steps(outcomes: Sequence[np.ndarray]) -> list[tuple[float, float, Verdict]]:
    """Each step's change, the change that sampling alone gives, and its verdict.

    `outcomes` has each fork's N answers, as numbers that are equal for equal answers. The change is
    the total variation distance between the answers before and after the step, and its null comes
    from dealing those 2N out anew. The steps of a chain share the 5%.
    """
    changes, noises, tests = [], [], {}
    for step, (before, after) in enumerate(pairwise(outcomes)):
        kinds = np.unique([*before, *after], return_inverse=True)[1]
        totals, count = np.bincount(kinds), len(before)
        apart = np.abs(2 * np.bincount(kinds[:count], minlength=len(totals)) - totals).sum()
        distances, chances = _by_chance(tuple(sorted(totals.tolist())))
        change, noise = apart / (2 * count), chances @ distances / (2 * count)
        spread = np.sqrt(chances @ (distances / (2 * count) - noise) ** 2)
        excess, reach = change - noise, special.ndtri((1 + LEVEL) / 2) * spread
        p = (1 + _SHUFFLES * chances[distances >= apart].sum()) / (1 + _SHUFFLES)
        effect = Interval(excess, excess - reach, excess + reach, 2 * count)
        tests[step] = Evidence(effect, min(p, 1.0), rounding=1e-9)
        changes.append(float(change))
        noises.append(float(noise))
    return list(zip(changes, noises, decide_family(STEP, tests).values(), strict=True))


@lru_cache(maxsize=4096)
def _by_chance(totals: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The summed differences in count between two random halves, and how often each occurs."""
    rng = np.random.default_rng(0)
    halves = rng.multivariate_hypergeometric(totals, sum(totals) // 2, _SHUFFLES)
    distances, counts = np.unique(np.abs(2 * halves - totals).sum(1), return_counts=True)
    return distances, counts / _SHUFFLES


def measure_resampling(grid: Grid, samples: int, temperature: float) -> Resampling:
    """The mean change gets no test: answers that vary at first must change in order to settle."""
    change, noise, prompts = grid["change"], grid["noise"], grid.prompts[grid.chain]
    tested, matters = np.isfinite(change), grid["matters"] == 1
    return Resampling(
        samples,
        temperature,
        len(np.unique(grid.chain[tested])),
        len(np.unique(grid.chain[matters])),
        int(tested.sum()),
        int(matters.sum()),
        mean_interval(change, prompts),
        mean_interval(noise, prompts),
    )
