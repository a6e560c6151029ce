"""The verdicts of steering and patching, with a simple responding system in place of a model."""

from functools import partial

import numpy as np

from jaxgeom.analysis.patching.result import SURVIVAL, donors, judge_survival
from jaxgeom.analysis.steering.directions import (
    GROUPS,
    even_directions,
    group_directions,
    judge_groups,
)
from jaxgeom.analysis.steering.effects import EFFECT, judge_slopes, slopes_of
from tests.calibration.labelled import DESIGNS, WITHOUT_STATES, Design, null_cases
from tests.calibration.suite import Case

STRENGTHS = np.array([-2.0, -1, 1, 2])
FEW = Design(12, 6, states="anisotropic")


def _respond(rng, directions, axes, prompts, strengths=STRENGTHS, groups=None):
    """Every push moves every measure, alike for all prompts, and the more along the states' axes.

    A grade is rare, a length is capped and has a long tail, and a short chain has no geometry.
    """
    pushes = directions @ axes.T / np.linalg.norm(directions[0]) / np.linalg.norm(axes, axis=1)
    own = rng.normal(size=(prompts, 1, len(axes)))
    noise = rng.normal(size=(len(pushes), prompts, len(strengths), len(axes)))
    moved = own + (pushes[:, None, None] + 0.3 * noise) * strengths[:, None]

    def measured(values, damage=0):
        length = np.minimum(np.exp(3.5 + values[..., 1:2]), 256).round()
        geometry = np.where(length < 4, np.nan, values[..., 2:] ** [1, 1, 3])
        return np.concatenate([values[..., :1] - damage > 1, length, geometry], -1)

    changes = measured(moved, 0.1 * strengths[:, None] ** 2) - measured(own)
    return judge_slopes(slopes_of(changes, strengths), groups)


def _by_groups(design, rng, shift=0.0):
    states, sides = design.points(rng), design.labels(rng)
    axes = rng.normal(size=(5, len(states))) @ (states - states.mean(0))
    if shift:
        axes[0] = rng.normal(size=states.shape[1])
        states = states + shift * sides[:, None] * axes[0] / np.linalg.norm(axes[0])
    directions = group_directions(
        states, sides, design.groups, 20, seed := int(rng.integers(2**31))
    )
    groups = judge_groups(states, sides, design.groups, seed)
    verdicts = _respond(rng, directions, axes, min(design.groups[-1] + 1, 64), groups=groups)
    return [groups, *verdicts[: 1 if shift else None]]


def _by_vector(prompts, strengths, rng, share=0.0):
    vector, *axes = rng.normal(size=(6, 64))
    vector = (1 - share**2) ** 0.5 * vector + share * axes[1]
    directions = even_directions(vector, 20, int(rng.integers(2**31)))
    verdicts = _respond(rng, directions, np.array(axes), prompts, strengths)
    return verdicts[1:2] if share else verdicts


def _survival(design, rng, skill=0.0):
    """Each state gives an answer that is drawn like the chain's own, and tells nothing of it."""
    bars = [1.0, 1.6] if design.positives < design.chains / 4 else [-0.6, 0, 0.6]
    own, predicted, mean = (np.digitize(design.values(rng), bars) for _ in range(3))
    predicted = np.where(rng.random(design.chains) < skill, own, predicted)
    others = donors(design.groups)
    answers = {"predicted": predicted, "mean": mean}
    answers |= {"other": own[others], "other_predicted": predicted[others]}
    survives = {name: (each == own).astype(float) for name, each in answers.items()}
    return judge_survival(survives, design.groups).values()


CASES = [
    *null_cases(_by_groups, (GROUPS, EFFECT), [FEW, *DESIGNS], "meaningless groups; "),
    Case("a random vector; 12 prompts", partial(_by_vector, 12, STRENGTHS), null=(EFFECT,)),
    Case("a random vector; 256 prompts", partial(_by_vector, 256, STRENGTHS), null=(EFFECT,)),
    Case(
        "a random vector at one large strength; 64 prompts",
        partial(_by_vector, 64, np.array([8.0])),
        null=(EFFECT,),
    ),
    Case(
        "groups 3 SD apart on the axis that sets accuracy; 128 chains, 64 prompts",
        partial(_by_groups, Design(128, 64), shift=3.0),
        planted={GROUPS: +1, EFFECT: +1},
    ),
    Case(
        "a vector at a cosine of 0.7 to the axis that sets length; 64 prompts",
        partial(_by_vector, 64, STRENGTHS, share=0.7),
        planted={EFFECT: +1},
    ),
    *null_cases(_survival, (SURVIVAL,), WITHOUT_STATES, "unrelated answers; "),
    Case(
        "the prediction gives the answer in a third of 150 chains",
        partial(_survival, Design(150, 75), skill=1 / 3),
        planted={SURVIVAL: +1},
    ),
]
