"""The verdicts on an operator and its probes, from predictions and hits in place of training."""

from functools import partial

import numpy as np

from jaxgeom.analysis.operators.scores import GAIN, LIFT, judge_gains, judge_lifts
from tests.calibration.labelled import WITHOUT_STATES, Design, null_cases
from tests.calibration.suite import Case


def _gains(design, rng, learnt=0.0):
    """Each predictor is the mean, led a little astray by a state unrelated to the target."""
    targets, *unrelated = (design.points(rng) for _ in range(4))
    centre = np.mean([targets, *unrelated], axis=(0, 1))
    ours, mean, ridge = (
        np.square((1 - share) * (targets - centre) - 0.2 * (points - centre)).mean(1)
        for share, points in zip((learnt, 0, 0), unrelated, strict=True)
    )
    return judge_gains(ours, {"mean": mean, "ridge": ridge}, design.groups).values()


def _lifts(design, rng, skill=0.0):
    """The majority is one guess, and a probe's hits are the mean of three seeds'."""
    ease, bar = design.values(rng), 1.3 if design.positives < design.chains / 4 else 0

    def hits(seeds, skill=0.0):
        luck = design.values(rng)[:, None] + 0.5 * rng.normal(size=(design.chains, seeds))
        return (ease[:, None] + 0.5 * luck + skill > bar).mean(1)

    ours = hits(3, skill)
    pairs = {"own.majority": (ours, hits(1)), "own.inputs": (ours, hits(3))}
    return judge_lifts(pairs, design.groups).values()


PLANTED = Design(150, 75)
CASES = [
    *null_cases(_gains, (GAIN,)),
    *null_cases(_lifts, (LIFT,), WITHOUT_STATES),
    Case(
        "2% of each target is learnt; 150 chains",
        partial(_gains, PLANTED, learnt=0.02),
        planted={GAIN: +1},
    ),
    Case(
        "a lift of 14 points; 150 chains", partial(_lifts, PLANTED, skill=0.4), planted={LIFT: +1}
    ),
]
