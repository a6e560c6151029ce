"""Runs every verdict on seeded data with nothing to find, and on planted effects.

Each file in cases/ lists its `CASES`. `python -m tests.calibration --help` runs the full suite.
"""

import importlib
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from jaxgeom.statistics.verdict import ALPHA, Verdict

NULL_SETS, PLANTED_SETS = 200, 20
# The suite has over a hundred rows, so each gets a bound that a 5% test passes 999 times in 1,000.
BY_CHANCE = 0.999
POWER = 0.8


@dataclass(frozen=True)
class Case:
    """One setting. `verdicts(rng)` draws a data set and gives it to the product's own functions.

    If it returns several verdicts on one question, as a family does, any finding is an alarm.
    """

    setting: str
    verdicts: Callable[[np.random.Generator], Iterable[Verdict]]
    null: tuple[str, ...] = ()
    """The questions on which the data has nothing to find."""
    planted: Mapping[str, int] = field(default_factory=dict)
    """The questions with a planted effect, and its direction: +1 or -1."""
    real: bool = False
    """It calls `data.real_chains`, and so needs a run."""


@dataclass(frozen=True)
class Rate:
    question: str
    setting: str
    planted: bool
    sets: int
    tested: int
    found: int

    @property
    def passes(self) -> bool:
        if self.planted:
            return self.found >= POWER * self.sets
        # A verdict that is withheld raises no alarm, and proves nothing either.
        bound = stats.binom.ppf(BY_CHANCE, self.tested, ALPHA)
        return self.tested >= self.sets / 2 and self.found <= bound


def all_cases() -> dict[str, list[Case]]:
    files = sorted(Path(__file__).with_name("cases").glob("*.py"))
    return {
        file.stem: importlib.import_module(f"tests.calibration.cases.{file.stem}").CASES
        for file in files
    }


def measure(case: Case, null_sets: int = NULL_SETS, planted_sets: int = PLANTED_SETS) -> list[Rate]:
    sets = null_sets if case.null else planted_sets
    seed = zlib.crc32(case.setting.encode())
    with threadpool_limits(1, "blas"):  # the matrices are small, and idle threads spin
        results = [list(case.verdicts(np.random.default_rng([seed, draw]))) for draw in range(sets)]
    rates = []
    for question in (*case.null, *case.planted):
        answers = [[each for each in result if each.question == question] for result in results]
        wanted = (case.planted[question],) if question in case.planted else (1, -1)
        tested = sum(any(each.tested for each in answer) for answer in answers)
        found = sum(any(each.direction in wanted for each in answer) for answer in answers)
        rates.append(Rate(question, case.setting, question in case.planted, sets, tested, found))
    return rates
