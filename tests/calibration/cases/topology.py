"""The correlation and collapse studies and guided decoding, from tables of measures and grades."""

from functools import partial

import numpy as np
import pandas as pd

from jaxgeom.analysis.topology import collapse, correlation, evaluation
from jaxgeom.analysis.topology.collapse import ACCURACY_DROP, MEASURE_DROP
from jaxgeom.analysis.topology.correlation import FIXED_LENGTH, RAW
from jaxgeom.analysis.topology.evaluation import IMPROVEMENT
from tests.calibration.labelled import Design, null_cases
from tests.calibration.suite import Case

DESIGNS = [
    Design(24, 12),
    Design(128, 13),
    Design(240, 120, 8),
    Design(500, 50, 10),
]
LENGTHS = np.array([3, 5, 7, 10, 12])


def _correlation(design, rng, by_length=0.0, shift=0.0):
    """Persistence grows faster than length, and a fifth of the chains are cut at the limit."""
    prompt = rng.integers(40, 120, design.chains)[design.groups]
    new = np.minimum(np.exp(4.4 + 0.6 * design.values(rng)), 128).round()
    correct = design.labels(rng, -by_length * (np.log(new) + (new == 128)))
    total = (prompt + new) ** 1.3 * (1 + 0.03 * (design.values(rng) + shift * correct))
    columns = {"prompt_tokens": prompt, "new_tokens": new, "tokens": prompt + new}
    columns |= {"prompt_hash": design.groups, "correct": correct, "total_persistence": total}
    return correlation.judge_persistence(pd.DataFrame(columns)).values()


def _drops(design, rng, fall=0.0):
    """The measures are skewed, or rare counts; a third of them rise with the steps."""
    steps = LENGTHS[design.groups % len(LENGTHS)]
    late, values = fall * (steps >= 10), design.values(rng, len(collapse.MEASURES))
    values[:, 0::3] = np.exp(values[:, 0::3] / 2) * steps[:, None]
    values[:, 1::3] = np.exp(values[:, 1::3] - late[:, None])
    values[:, 2::3] = values[:, 2::3] > 1.5
    table = pd.DataFrame(values, columns=collapse.MEASURES)
    table = table.assign(steps=steps, prompt_hash=design.groups, correct=design.labels(rng, -late))
    return [each.verdict for each in collapse.find_drops(table).values()]


def _guided(design, rng, gain=0.0):
    """Each arm writes half of the problems anew, and the chains of a prompt are exact copies."""
    count = design.groups[-1] + 1
    chances = rng.beta(2, 2 * (design.chains / design.positives - 1), count)
    shared, arms = rng.random(count) < chances, {}
    for arm in "greedy", "guided", "random", "voting":
        anew = rng.random(count) < chances + gain * (arm == "guided")
        grades = np.where(rng.random(count) < 0.5, anew, shared)[design.groups]
        arms[arm] = [
            evaluation.Attempt(example, "", "", "stop", None, grade, None, 1, 1, [], [], 0)
            for example, grade in enumerate(grades.tolist())
        ]
    return evaluation.evaluate_arms(arms, design.groups, None, None).verdicts.values()


PLANTED = Design(240, 120, 2)
CASES = [
    *null_cases(_correlation, (RAW, FIXED_LENGTH), DESIGNS),
    *null_cases(
        partial(_correlation, by_length=2), (FIXED_LENGTH,), DESIGNS, "only length counts; "
    ),
    *null_cases(_drops, (ACCURACY_DROP, MEASURE_DROP), DESIGNS, "five lengths; "),
    *null_cases(_guided, (IMPROVEMENT,), DESIGNS, "four equal arms; "),
    Case(
        f"short chains are right, and have more persistence for their length; {PLANTED}",
        partial(_correlation, PLANTED, by_length=1, shift=1),
        planted={RAW: -1, FIXED_LENGTH: +1},
    ),
    Case(
        f"a fall of 1.5 SD at ten steps; {PLANTED}",
        partial(_drops, PLANTED, fall=1.5),
        planted={ACCURACY_DROP: +1, MEASURE_DROP: +1},
    ),
    Case(
        "a gain of 15 points; 300 problems",
        partial(_guided, Design(300, 90), gain=0.3),
        planted={IMPROVEMENT: +1},
    ),
]
