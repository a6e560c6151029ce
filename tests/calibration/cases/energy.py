"""The energy stage's controls and the classifier's gain, from points in place of embedded text."""

from functools import partial

import numpy as np

from jaxgeom.analysis.energy import controls
from jaxgeom.analysis.energy.controls import ADDED, CHANCE, CONSERVATION, FIRST_CHOICE, RELEVANCE
from tests.calibration.labelled import DESIGNS, WITHOUT_STATES, Design, null_cases
from tests.calibration.suite import Case

CLASSIFIER = "classifier.relevance"


def _scores(design, rng):
    """−H in the published variant, and relevance, of two steps and a goal; standardised."""
    first, last, goal = (design.points(rng) for _ in range(3))
    energy = np.linalg.norm(last - first, axis=1) - ((first + last) * goal).sum(1) / 2
    first, last, goal = (x / np.linalg.norm(x, axis=1)[:, None] for x in (first, last, goal))
    return [(x - x.mean()) / x.std() for x in (-energy, ((first + last) * goal).sum(1))]


def _energy(design, rng, shift=0.0):
    (energy, relevance), valid = _scores(design, rng), design.labels(rng)
    return controls.judge_energy(energy + shift * valid, relevance, valid, design.groups).values()


def _added(design, rng, relevant=0.0, shift=0.0):
    energy, relevance = _scores(design, rng)
    valid = design.labels(rng, relevant * relevance)
    features = np.column_stack([relevance, energy + shift * valid])
    folds = controls.question_folds(valid, design.groups)
    both, alone = (controls.held_out_chances(features[:, :k], valid, folds) for k in (2, 1))
    return controls.judge_gain(both, alone, valid, design.groups, folds)[1:]


def _conservation(design, rng, kept=0.0):
    first, last = (design.points(rng)[:, :3] for _ in range(2))
    first, last = (x - np.concatenate([first, last]).mean(0) for x in (first, last))
    last = kept * first + (1 - kept**2) ** 0.5 * last
    return [each.verdict for each in controls.conservation(first, last, design.groups).values()]


def _classifier(design, rng, skill=1.0, lead=0.0):
    """Without a lead, both scores are equally good."""
    valid = design.labels(rng)
    tuned, relevance = (design.values(rng) + each * valid for each in (skill + lead, skill))
    return controls.judge_classifier(1 / (1 + np.exp(-tuned)), relevance, valid, design.groups)[1:]


PLANTED = Design(240, 80, 4)
CASES = [
    *null_cases(_energy, (CHANCE, RELEVANCE), [d for d in DESIGNS if d.per_prompt == 1]),
    *null_cases(
        _energy, (CHANCE, RELEVANCE, FIRST_CHOICE), [d for d in DESIGNS if d.per_prompt > 1]
    ),
    *null_cases(_added, (ADDED,), DESIGNS[:3], "held out; "),
    *null_cases(partial(_added, relevant=1), (ADDED,), DESIGNS[3:], "only relevance counts; "),
    *null_cases(_conservation, (CONSERVATION,), [*DESIGNS[:3], DESIGNS[-1]], "unrelated ends; "),
    *null_cases(_classifier, (CLASSIFIER,), WITHOUT_STATES, "two equally good scores; "),
    *null_cases(partial(_classifier, skill=0), (CLASSIFIER,), WITHOUT_STATES),
    Case(
        f"−H higher by 1.2 SD; {PLANTED}",
        lambda rng: [*_energy(PLANTED, rng, 1.2), *_added(PLANTED, rng, shift=1.2)],
        planted={CHANCE: +1, RELEVANCE: +1, FIRST_CHOICE: +1, ADDED: +1},
    ),
    Case(
        f"first and last steps correlate at 0.7; {PLANTED}",
        partial(_conservation, PLANTED, kept=0.7),
        planted={CONSERVATION: -1},
    ),
    Case(
        f"a lead of 1.5 SD; {PLANTED}",
        partial(_classifier, PLANTED, skill=0.5, lead=1.5),
        planted={CLASSIFIER: +1},
    ),
]
