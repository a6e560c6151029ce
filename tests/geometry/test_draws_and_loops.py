"""What must not move a result (row order, copies), and what must be named (loops, old verdicts)."""

import numpy as np
import pytest

import jaxgeom
from jaxgeom import Trajectories, measure_geometry
from jaxgeom.analysis.geometry.displacements import Displacements
from jaxgeom.analysis.geometry.draws import fingerprints, number_draws
from jaxgeom.analysis.geometry.gaussian import clouds
from jaxgeom.analysis.geometry.loops import states_loop, tokens_loop
from jaxgeom.report.blocks import Text
from jaxgeom.report.geometry import section as report
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_result, write_result

RNG = np.random.default_rng(0)
WORDS = RNG.integers(1000, size=60)
EMBEDDING = RNG.normal(size=(1000, 24))


def draws(states, prompts=None):
    chains = Trajectories.from_arrays(list(states), prompts=prompts)
    keys = np.array([fingerprints(each) for each in chains], np.uint64)
    return number_draws(chains, keys, np.ones(len(chains), bool), np.arange(len(chains))).tolist()


def test_copies_and_samples_of_one_prompt_are_one_draw():
    a, b, c = np.random.default_rng(0).normal(size=(3, 20, 4)).astype(np.float32)
    sample_of_a = np.vstack([a[:1], c[1:]])
    assert draws([a, b, a.astype(float), sample_of_a]) == [0, 1, 0, 0]
    assert draws([a, b, a, sample_of_a, c], prompts=list("vwxyx")) == [0, 1, 0, 2, 0]
    assert draws([each - each[0] for each in (a, b, a, c)]) == [0, 1, 0, 2]


@pytest.mark.parametrize(
    ("tokens", "loops"),
    [
        (WORDS, False),
        ([*WORDS, *WORDS[-15:]], False),
        ([*WORDS, *WORDS[-15:], *WORDS[-15:], *WORDS[-15:-8]], True),
        ([*WORDS[:30], *[5, 6] * 12, 2], True),
        ([*WORDS[:30], *[5] * 8], False),
        ([*WORDS[:20], *(word for count in range(4) for word in (count, *WORDS[-14:]))], True),
        ([*[5, 6] * 12, *WORDS], False),
        ([7] * 5, False),
    ],
)
def test_a_loop_is_told_from_tokens_and_from_states(tokens, loops):
    tokens = np.array(tokens)
    states = EMBEDDING[tokens] + np.random.default_rng(0).normal(0, 0.2, (len(tokens), 24))
    assert tokens_loop(tokens) == states_loop(states) == loops


def test_noise_and_walks_do_not_loop():
    noise = np.random.default_rng(0).normal(size=(100, 90, 8))
    assert not any(map(states_loop, [*noise, *noise.cumsum(1), *noise.cumsum(1).cumsum(1)]))


def test_gaussian_clouds_keep_the_principal_variances():
    points = np.random.default_rng(0).normal(3, 1, (10, 30))
    (cloud,) = clouds(points, 1, seed=0)
    expected = np.linalg.svdvals(points - points.mean(0))[:9]
    np.testing.assert_allclose(np.linalg.svdvals(cloud - cloud.mean(0)), expected, rtol=1e-5)


def test_each_side_of_a_split_has_its_own_mean_direction():
    starts, ends = np.random.default_rng(0).normal(size=(2, 12, 5)).astype(np.float32)
    rows, split = np.arange(12)[::-1], np.arange(12) < 4
    found = Displacements(starts, ends, rows).split_alignments(rows, split[None])[:, 0]
    for value, moves in zip(found, np.split((ends - starts)[rows], [4]), strict=True):
        units = [x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (moves, moves.mean(0))]
        assert value == pytest.approx((units[0] @ units[1]).mean(), abs=1e-6)


def half_in_loops():
    """24 walks with a common drift, of which every other one ends between two states."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(24, 32, 12)).cumsum(1)
    states[::2, 8:] = np.tile(states[::2, 6:8], (12, 1)) + rng.normal(0, 0.1, (12, 24, 12))
    states[:, 0] -= 20
    return states.astype(np.float32)


def numbers(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers(part)]
    return [value] if isinstance(value, int | float) else []


@pytest.mark.slow
def test_no_result_depends_on_the_order_of_the_rows():
    states = np.vstack([half_in_loops(), half_in_loops()[:6]])
    reasons = np.where(np.arange(30) % 24 < 10, "stop", "length")
    order = np.random.default_rng(1).permutation(30)
    first, second = (
        measure_geometry(Trajectories.from_arrays(states[rows], stop_reasons=reasons[rows]))
        for rows in (np.arange(30), order)
    )
    assert first.prompts == 24 and "30 chains count as 24" in str(first)
    assert all(control.verdict.tested for control in first.controls.values())
    found, expected = (numbers(plain(each)) for each in (second, first))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    np.testing.assert_array_equal(second.table["draw"], first.table["draw"][order])


@pytest.mark.slow
def test_the_report_names_loops_and_opens_with_what_a_control_reproduces(tmp_path, make_run):
    np.save(tmp_path / "x.npy", half_in_loops())
    found = jaxgeom.analyze(tmp_path / "x.npy")
    assert found.table["looping"].tolist() == [True, False] * 12
    assert found.controls["coherence_loops"].verdict.direction == -1
    blocks = report.tables(jaxgeom.Geometry.read(tmp_path / "x-geometry"))
    said = {each.strength: each.sentence for each in report.SECTION.findings(found)[:2]}
    assert "paired at random" in said["explained by its control"]
    walks = found.table["coherence"][1::2].mean()
    note = "A repetition loop ends 12 of the 24 chains, which stay in every measure. Without them"
    texts = [block.text for block in blocks if isinstance(block, Text)]
    assert any(text.startswith(f"{note}, coherence is {walks:.3f}") for text in texts)

    # Earlier versions saved a sentence, from a faulty test, and no verdict.
    saved = read_result(tmp_path / "x-geometry", "geometry")
    for control in saved["controls"].values():
        del control["verdict"], control["lead"]
    write_result(tmp_path / "old", "geometry", saved)
    shown = str(report.tables(jaxgeom.Geometry.read(tmp_path / "old")))
    assert "run the stage again" in shown and "is higher than" not in shown

    tokens = [np.arange(31) % (3 if index < 2 else 31) for index in range(24)]
    run = make_run(tmp_path / "run", half_in_loops(), tokens=tokens)
    assert measure_geometry(run).table["looping"].tolist() == [True] * 2 + [False] * 22
