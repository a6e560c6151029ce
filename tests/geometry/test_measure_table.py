"""A row of the table, a user's function and a user's labels each reach every result."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from sklearn.metrics import roc_auc_score

import jaxgeom
from jaxgeom import Correctness, Geometry, JaxgeomError, Trajectories, kernels
from jaxgeom.analysis.geometry.table import MEASURES, RESERVED
from jaxgeom.analysis.geometry.user import user_columns

CHAINS = 24
CORRECT = np.arange(CHAINS) % 2 == 0
AWKWARD = "=reach </script><b> $x^$"


def reach(states):
    return np.linalg.norm(states - states[0], axis=1).max()


def browser_data(page):
    return json.loads(re.search('id="chain-data">(.*?)</script>', page.read_text())[1])


@pytest.fixture(scope="module")
def walks():
    """The correct chains take longer steps."""
    rng = np.random.default_rng(0)
    steps = [(1 + right) * rng.normal(size=(rng.integers(12, 17), 64)) for right in CORRECT]
    return [each.cumsum(0).astype(np.float32) for each in steps]


@pytest.fixture
def run(make_run, walks, tmp_path):
    return make_run(tmp_path / "run", walks, correct=CORRECT.tolist())


def test_a_row_and_a_users_function_reach_every_result(run):
    found = jaxgeom.analyze(run, measures={AWKWARD: reach})
    states = [chain.states.astype(float) for chain in run]
    expected = {
        "mean_step_length": [np.linalg.norm(np.diff(x, axis=0), axis=1).mean() for x in states],
        AWKWARD: [*map(reach, states)],
    }
    page = jaxgeom.write_report(run.path)
    saved = pd.read_parquet(run.path / "results/geometry.parquet")
    exported = pd.read_parquet(run.path / "exports/tables/geometry-measures.parquet")
    browser, scored = browser_data(page), Correctness.read(run.path).measures
    keys = {title: key for key, title in browser["perChain"].items()}
    for name, values in expected.items():
        measure, title = found.measures[name], found.rows[name].title
        np.testing.assert_allclose(saved[name], values, rtol=1e-5)
        assert measure.interval.low < np.mean(values) < measure.interval.high
        value = exported.set_index("Measure").loc[f"{title}, mean", "Value"]
        assert value == pytest.approx(np.mean(values))
        predictor = scored[f"geometry.{name}"]
        assert predictor.auroc.estimate == pytest.approx(roc_auc_score(CORRECT, values))
        assert predictor.verdict.found and predictor.verdict.direction == 1
        assert [each[keys[title]] for each in browser["chains"]] == pytest.approx(values, rel=1e-5)
    assert {f"geometry.{name}" for name in MEASURES} < set(scored)
    assert set(saved) - RESERVED == {AWKWARD}
    compared = jaxgeom.compare({"a": run, "b": run}).pairs[0]
    assert {*expected, "directness"} < {*compared.differences, *compared.controls}
    assert "</script><b>" not in page.read_text() + found._repr_html_()
    assert Geometry.read(run.path) == found and len(repr(found).splitlines()) < 6


def test_adding_a_measure_replaces_nothing_and_changing_one_does(run, walks, caplog):
    jaxgeom.analyze(run)
    for measures in {"reach": reach}, {"states seen": len}:
        result = jaxgeom.analyze(run, measures=measures)
    for table in result.table, pd.read_parquet(run.path / "results/geometry.parquet"):
        assert table["states seen"].tolist() == [*map(len, walks)] and "reach" in table
    assert "earlier" not in caplog.text and not (run.path / "earlier").exists()
    jaxgeom.analyze(run, measures={"reach": len})
    assert Geometry.read(next(run.path.glob("earlier/*"))).table["reach"].equals(table["reach"])


def test_later_calls_keep_the_users_columns_or_say_where_they_are(run, walks, make_run, caplog):
    first = jaxgeom.analyze(run, measures={"reach": reach})
    jaxgeom.analyze(run.path, measures={"states seen": len}, controls=False)
    assert Geometry.read(run.path).controls
    jaxgeom.analyze(run.path, seed=1)
    saved = Geometry.read(run.path)
    assert saved.table["reach"].equals(first.table["reach"]) and saved.measures["reach"].interval
    assert saved.table["states seen"].tolist() == [*map(len, walks)]
    assert "geometry.reach" in jaxgeom.measure_correctness(run).measures

    out = run.path.parent / "arrays"
    jaxgeom.analyze(Trajectories.from_arrays(walks), out, measures={"reach": reach}, controls=False)
    assert "reach" in jaxgeom.analyze(Trajectories.from_arrays(walks), out, controls=False).table
    other = jaxgeom.analyze(Trajectories.from_arrays(walks[::-1]), out, controls=False)
    assert "reach" not in other.table and "['reach'] were of other chains" in caplog.text
    assert "reach" in Geometry.read(next(out.glob("earlier/*"))).table


def test_a_function_gets_its_own_copy_of_each_finite_chain_without_padding():
    padded, seen = np.random.default_rng(0).normal(size=(4, 6, 3)).astype(jnp.bfloat16), []
    padded[2, 1] = np.nan

    def spoil(states):
        seen.append(states.copy())
        states[:] = 0
        return [1.0, np.inf, np.nan][len(seen) - 1]

    chains = Trajectories.from_arrays(padded, [6, 2, 3, 1])
    found = jaxgeom.measure_geometry(chains, False, measures={"x": spoil, "sum": jnp.sum})
    for states, index in zip(seen, (0, 1, 3), strict=True):
        np.testing.assert_array_equal(states, chains[index].astype(np.float32), strict=True)
    assert found.table["sum"][0] == pytest.approx(seen[0].sum())
    assert (found.measures["x"].value, found.measures["x"].n) == (1, 1)
    assert found.measures["x"].excluded == {"not finite": 1, "no value": 2}


def test_a_function_that_takes_a_length_compiles_once_for_similar_chains(walks):
    shapes = []

    @jax.jit
    def direct(states, length=None):
        shapes.append(states.shape)
        return kernels.directness(states, length)

    measures = {"direct": direct, "window": lambda states, length=3: len(states) * length}
    found = user_columns(Trajectories.from_arrays(walks), measures)
    travelled = [np.linalg.norm(np.diff(x, axis=0), axis=1).sum() for x in walks]
    expected = np.array([np.linalg.norm(x[-1] - x[0]) for x in walks]) / travelled
    np.testing.assert_allclose(found["direct"], expected, rtol=1e-5)
    assert len(shapes) == 1 and found["window"].tolist() == [3 * len(x) for x in walks]


@pytest.mark.parametrize(
    ("measures", "message"),
    [
        ({"coherence": reach}, "'coherence' is a measure or column already"),
        ({"level": reach}, "'level' is a measure or column already"),
        ({"x": 3}, "'x' must be a name in text, with a function"),
        (reach, "Give each measure a name"),
        ({"x": lambda states: states[4, 0]}, r"'x' failed on chain 1 \(id 'b'\).*IndexError"),
        ({"x": lambda states: states[0]}, r"'x' gave array.* for chain 0 \(id 'a'\)"),
        ({"x": lambda _: None}, "'x' gave None for chain 0"),
        ({"x": lambda _: "1.5"}, "'x' gave '1.5' for chain 0"),
    ],
)
def test_a_bad_measure_is_named_and_nothing_is_saved(measures, message, tmp_path):
    labels = {"id": ["a", "b"], "level": [1, 2]}
    chains = Trajectories.from_arrays([np.eye(5), np.eye(5)[:3]], labels=labels)
    with pytest.raises(JaxgeomError, match=message):
        jaxgeom.analyze(chains, tmp_path, measures=measures)
    assert not list(tmp_path.glob("results/*"))


@pytest.mark.parametrize(
    "grades",
    [
        [True, False, None],
        jnp.array([1, 0, np.nan]),
        np.array([b"Yes", b"wrong", b""]),
        pd.Series([True, False, pd.NA], [7, 3, 5], "boolean"),
        np.ma.array([1, 0, 1], mask=[0, 0, 1]),
        ["TRUE", 0, np.nan],
    ],
)
def test_grades_may_be_written_in_any_usual_way(grades):
    chains = Trajectories.from_arrays(np.eye(3)[:, None], correct=grades)
    assert chains.columns["correct"] == [True, False, None]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"correct": [1, 0, -1]}, "correct holds '-1'"),
        ({"correct": [1, 0]}, "correct needs one value for each of 3"),
        ({"labels": {"level": "abc"}}, "level needs one value for each of 3"),
        ({"labels": {"alignment": [1, 2, 3]}}, "cannot be named 'alignment'"),
    ],
)
def test_unclear_labels_are_refused(given, message):
    with pytest.raises(JaxgeomError, match=message):
        Trajectories.from_arrays(np.eye(3)[:, None], **given)


def test_arrays_with_grades_get_what_a_run_gets(run, walks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    states = [chain.states for chain in run]
    labels = {"text": ["easy", 2, None] * (CHAINS // 3)}
    chains = Trajectories.from_arrays(states, correct=CORRECT, labels=labels)
    found = jaxgeom.measure_correctness(jaxgeom.analyze(chains)).measures["geometry.directness"]
    assert [each.name for each in tmp_path.iterdir()] == ["run"]
    jaxgeom.analyze(run)
    assert found.auroc == Correctness.read(run.path).measures["geometry.directness"].auroc

    jaxgeom.analyze(chains, "out")
    assert Correctness.read("out").measures["geometry.directness"] == found
    shown = browser_data(jaxgeom.write_report("out"))["chains"]
    assert [each["correct"] for each in shown] == CORRECT.tolist()
    assert [each["labels"][0][1] for each in shown[:3]] == ["easy", "2", None]
    jaxgeom.analyze(Trajectories.from_arrays(states), "out")
    assert not (tmp_path / "out/results/correctness.json").exists()
    with pytest.raises(JaxgeomError, match="is a run"):
        jaxgeom.analyze(chains, run.path)


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_a_files_arrays_of_one_value_a_chain_are_labels(suffix, tmp_path):
    arrays = {"states": np.ones((3, 2, 4)), "correct": np.array([1, 0, np.nan])}
    arrays |= {"level": np.arange(3), "order": np.arange(3), "mean": np.ones(4)}
    path = tmp_path / f"x.{suffix}"
    np.savez(path, **arrays) if suffix == "npz" else save_file(arrays, path)
    chains = Trajectories.open(path)
    assert chains.columns == {"correct": [True, False, None], "level": [0, 1, 2]}
    assert chains.notes == ("Arrays not used: mean, order.",)
