"""Groups, directions and paired effects, without a model."""

import numpy as np
import pandas as pd
import pytest

from jaxgeom.analysis.patching.result import donors
from jaxgeom.analysis.steering.directions import group_directions, held_out_prompts, two_groups
from jaxgeom.analysis.steering.effects import measure_effects
from jaxgeom.analysis.steering.result import COLUMNS
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Evidence, Outcome, decide


@pytest.mark.parametrize(
    ("values", "group", "sides", "towards"),
    [
        ([True, None, False], None, [1, np.nan, 0], "x = True"),
        ([True, None, False], "false", [0, np.nan, 1], "x = False"),
        (["b", "a", "b"], None, [1, 0, 1], "x = b"),
        (["a", "A", "b"], "a", [1, 0, 0], "x = a"),
        ([1, 2, 3, None], "2", [0, 1, 0, np.nan], "x = 2"),
        ([4, 1, 3, 2], None, [1, 0, 1, 0], "x > 2.5"),
        ([9, 9, 9, 1, 2], None, [1, 1, 1, 0, 0], "x > 2"),
    ],
)
def test_a_column_becomes_two_groups(values, group, sides, towards):
    groups = two_groups(pd.DataFrame({"x": values}), "x", group)
    np.testing.assert_array_equal(groups.sides, sides)
    assert groups.towards == towards


def test_half_of_a_rare_group_is_held_out_whatever_the_order():
    prompts, sides = np.arange(120).astype(str).repeat(2), (np.arange(240) < 12).astype(float)
    held_out = held_out_prompts(prompts, sides, 64, 0)
    assert len(held_out) == 60 and len(held_out & set(prompts[:12])) == 3
    assert held_out == held_out_prompts(prompts[::-1], sides[::-1], 64, 0)


def test_random_directions_have_its_norm_and_the_states_axes_but_none_of_it():
    rng, sides = np.random.default_rng(0), np.arange(60) < 20
    states = 50 + rng.normal(size=(60, 32)) * np.where(np.arange(32) < 4, 1, 0.01)
    states[sides, 31] += 30
    ours, *others = group_directions(states, sides, np.arange(60), 20, 0)
    np.testing.assert_allclose(ours, states[sides].mean(0) - states[~sides].mean(0), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(others, axis=1), np.linalg.norm(ours), rtol=1e-5)
    assert (np.linalg.norm(np.array(others)[:, :4], axis=1) > 0.98 * np.linalg.norm(ours)).all()


def sweep_table(slopes, prompts=40):
    """Each direction changes the length by its slope, and every push costs 5 tokens more."""
    rng = np.random.default_rng(0)
    arms = [(0, 0), *((d, s) for d in range(len(slopes)) for s in (-2, -1, 1, 2))]
    rows = [
        {"example": p, "direction": d, "strength": s, "coherence": 0.5}
        | {"length": 50 + p + slopes[d] * s + (5 + rng.normal(0, 0.1)) * (s != 0)}
        for p in range(prompts)
        for d, s in arms
    ]
    table = pd.DataFrame(rows).sample(frac=1, random_state=0)
    return table.assign(**{name: np.nan for name in COLUMNS if name not in table})


def test_a_sure_effect_is_not_reported_if_random_directions_have_such_effects_too():
    random = np.linspace(-4, 4, 20)
    effects, verdicts = measure_effects(sweep_table([3, *random]))
    length = effects["length"]
    assert [each.steered.estimate for each in length.changes] == pytest.approx([-1, 2, 8, 11], 0.05)
    assert length.changes[-1].steered.low > 10 and length.plain == 69.5
    np.testing.assert_allclose([length.slope, *length.random_slopes], [3, *random], atol=0.02)
    assert verdicts["length"].outcome == Outcome.NOT_DETECTED
    assert verdicts["correct"].outcome == verdicts["coherence"].outcome == Outcome.NOT_APPLICABLE
    unlike = decide("steering.groups", Evidence(Interval(1.1, 0.8, 1.4, 40), 0.3, about=1))
    assert not measure_effects(sweep_table([-9, *random]), unlike)[1]["length"].found
    assert measure_effects(sweep_table([-9, *random]))[1]["length"].direction == -1


@pytest.mark.parametrize(("random", "prompts"), [(19, 40), (20, 7)])
def test_few_directions_or_prompts_give_no_verdict(random, prompts):
    _, verdicts = measure_effects(sweep_table([9] + [0] * random, prompts))
    assert verdicts["length"].outcome == Outcome.TOO_LITTLE_DATA


def test_each_chain_gets_the_state_of_another_prompt():
    prompts = np.repeat([*"abcde"], [1, 3, 2, 1, 4])
    given = prompts[donors(prompts)]
    assert (given != prompts).all() and set(given) == set(prompts)
