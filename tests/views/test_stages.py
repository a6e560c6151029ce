import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxgeom
from jaxgeom import JaxgeomError, Recipe, Trajectories
from jaxgeom.analysis.geometry.result import Paths
from jaxgeom.cli.app import app
from jaxgeom.pipeline.comparison import conditions
from jaxgeom.pipeline.correctness.columns import correctness_of
from jaxgeom.store.provenance import Standing, saved_views
from jaxgeom.store.view import View

VIEW = {"layer": 3, "unit": "line"}


def step_lengths(chains, *view):
    steps = [np.diff(each.rows(*view), axis=0) for each in chains]
    return [np.linalg.norm(x, axis=1).mean() if len(x) >= 3 else np.nan for x in steps]


def test_a_view_has_its_own_results(run, written):
    found = jaxgeom.analyze(run, controls=False, measures={"rows": len}, **VIEW)
    folder = run.path / "views/layer-3-line"
    assert not (run.path / "results").exists()
    assert found.table["rows"].tolist() == [len(each.ends["line"]) + 1 for each in written]
    assert found.coherence.excluded == {"under 4 states": 1}
    assert found.labels == ["writer", "label_order"]
    saved = json.loads((folder / "results/geometry.json").read_text())
    assert saved["view"] == {"layer": 3, "unit": "line", "part": "all"}
    assert "layer 3, by line" in repr(jaxgeom.Geometry.read(folder))
    assert saved_views(run.path) == [(folder, View(**VIEW), ["geometry", "paths"], [])]
    bounds = np.array([0, *written[5].ends["line"]])
    logprobs = Paths.read(folder).table.set_index("chain")["logprob"][5]
    np.testing.assert_allclose(logprobs, -(bounds[:-1] + bounds[1:] - 1) / 2)


def test_a_folder_holds_one_view(run, tmp_path):
    jaxgeom.analyze(run, tmp_path / "out", controls=False, **VIEW)
    before = (tmp_path / "out/results/geometry.json").read_bytes()
    for other in {}, {"layer": 1, "unit": "line"}:
        with pytest.raises(JaxgeomError, match=r"another view \(layer 3, by line\)"):
            jaxgeom.analyze(run, tmp_path / "out", **other)
    assert (tmp_path / "out/results/geometry.json").read_bytes() == before


def test_only_a_run_has_views(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((3, 4, 5)))
    with pytest.raises(JaxgeomError, match="is not a run"):
        jaxgeom.analyze(tmp_path / "x.npy", layer=1)
    with pytest.raises(JaxgeomError, match="is not a run"):
        jaxgeom.compare([tmp_path / "x.npy"] * 2, unit="line")
    with pytest.raises(JaxgeomError, match="has no states"):
        jaxgeom.energy(tmp_path / "x.npy", tmp_path / "out", unit="line")


def test_the_number_of_steps_is_held_fixed(make_run, tmp_path):
    """Chains of one length are right if they have many lines, and a measure counts the lines."""
    rng = np.random.default_rng(0)
    lines = rng.integers(2, 12, 80)
    run = make_run(tmp_path, np.ones((80, 13, 2)), correct=(lines > 6).tolist())
    run.marks = lambda index: (np.arange(12) >= 12 - lines[index]).astype(np.uint8)
    table = pd.DataFrame({"directness": lines + rng.normal(0, 0.01, 80)})
    found = [
        correctness_of(run, {"geometry": table}, view=view).measures["geometry.directness"].predicts
        for view in (View(), View(unit="line"))
    ]
    assert found == [True, False]


def test_a_label_does_not_pass_for_one_of_the_stages_columns(make_run, tmp_path):
    rng = np.random.default_rng(0)
    grades, table = rng.random(40) < 0.5, pd.DataFrame({"kinetic": rng.normal(size=40)})
    found = [
        correctness_of(
            make_run(tmp_path / name, np.ones((40, 3, 2)), correct=grades.tolist(), labels=labels),
            {"energy": table},
        ).measures["energy.kinetic"]
        for name in ("writer", "draw")
        for labels in [[{name: index % 2} for index in range(40)]]
    ]
    assert repr(found[0]) == repr(found[1])


@pytest.mark.slow
def test_views_stand_side_by_side_and_go_out_of_date(store, written, tmp_path):
    run = store(tmp_path, count=40)
    jaxgeom.analyze(run, controls=False)
    before = {path: path.read_bytes() for path in tmp_path.glob("results/*")}
    geometry, energy = jaxgeom.analyze(run, **VIEW), jaxgeom.energy(run, **VIEW)
    jaxgeom.energy(run, layer=-1, limit=3)
    assert {path: path.read_bytes() for path in tmp_path.glob("results/*")} == before
    assert not list(tmp_path.rglob("earlier")) and not Standing(tmp_path, run).stale
    assert [each.folder.name for each in saved_views(tmp_path)] == ["layer-3-line", "final-token"]

    expected = step_lengths(written[:40], 3, "line")
    np.testing.assert_allclose(geometry.table["mean_step_length"], expected, rtol=1e-4)
    assert energy.counts["one_step"] == 1 and energy.sound and energy.view == View(**VIEW)
    assert energy.table["writer"].tolist() == ["a", "b"] * 20
    verdicts = jaxgeom.measure_correctness(run, **VIEW)
    assert {each.stage for each in verdicts.measures.values()} == {"baseline", "geometry", "energy"}
    assert verdicts.view == View(**VIEW)
    with pytest.raises(JaxgeomError, match="`model=` is for chains of text"):
        jaxgeom.energy(run, model="bert", **VIEW)

    (tmp_path / "shards/000001").rename(tmp_path / "fewer")
    store(tmp_path)
    assert saved_views(tmp_path)[0].stale == ["geometry", "energy", "paths", "correctness"]
    page = jaxgeom.write_report(tmp_path / "views/layer-3-line").read_text()
    assert "jaxgeom analyze --layer 3 --unit line" in page and "Coherence" not in page


@pytest.mark.slow
def test_compare_by_a_label_in_a_view(run, written, monkeypatch):
    jaxgeom.energy(run, **VIEW)
    study = jaxgeom.compare(run, by="writer", **VIEW)
    assert [each.name for each in study.conditions] == ["writer=a", "writer=b"]
    (pair,) = study.pairs
    a, b = np.reshape(step_lengths(written[2:], 3, "line"), (-1, 2)).T
    assert pair.shared == 24 and study.view == View(**VIEW)
    assert pair.differences["mean_step_length"].first == pytest.approx(a.mean(), 1e-4)
    assert pair.differences["mean_step_length"].second == pytest.approx(b.mean(), 1e-4)
    energies = pd.read_parquet(run.path / "views/layer-3-line/results/energy.parquet")["kinetic"]
    assert pair.differences["energy.kinetic"].second == pytest.approx(energies[3::2].mean())

    arrays = Trajectories.from_arrays(
        list(Trajectories.from_run(run, **VIEW)), labels={"w": [0, 1, None] * 16}
    )
    assert "16 chains have no w" in jaxgeom.compare(arrays, by="w").notes[-1]
    pairs = jaxgeom.compare([arrays, arrays], by="w").pairs
    assert [(pair.first, pair.second) for pair in pairs] == [(0, 2), (1, 3), (0, 1), (2, 3)]
    for column, message in ("author", "choose from .*writer"), ("id", "24 different"):
        with pytest.raises(JaxgeomError, match=message):
            jaxgeom.compare(run, by=column)

    jaxgeom.analyze(run, **VIEW)
    monkeypatch.delattr(conditions, "measure_geometry")
    study = jaxgeom.compare([run, run.path / "views/layer-3-line"], **VIEW)
    assert study.pairs[0].differences["alignment"].first == pytest.approx(
        study.pairs[0].differences["alignment"].second
    )


@pytest.mark.slow
def test_an_operator_reads_its_own_view(tiny_model, tmp_path):
    rows = [{"prompt": f"{i * 37 % 101}", "answer": "AB"[i % 2]} for i in range(60)]
    settings = {"data": rows, "delimiter": "Answer:", "max_new_tokens": 4, "layers": [1]}
    run = jaxgeom.collect(tiny_model, tmp_path, **settings)
    recipe = Recipe(learning_rate=1e-2, epochs=10)
    training = {"kinds": ["ridge", "ridge_velocity"], "recipe": recipe, "seeds": 1, "layer": 1}
    for unit in "token", "line":
        jaxgeom.train_operators(run, unit=unit, targets=["end"], **training)
    assert not (tmp_path / "operators").exists()

    saved = tmp_path / "views/layer-1-token/operators/end/ridge_velocity"
    operator = jaxgeom.load_operator(saved)
    inner = np.array([run.layer_states(index)[:2, 0] for index in range(60)])
    states = operator.predict(inner[:, 0], inner[:, 1])
    np.testing.assert_array_equal(operator.predict(run), states)
    second, best = np.sort(operator.probes["own"].logits(states))[:, -2:].T
    clear, expected = best - second > 0.01, operator.answer_tokens(states)
    given = jaxgeom.predict(run, rows, layer=1, kind="ridge_velocity").to_frame()["token"]
    assert len(set(expected[clear])) > 1 and given[clear].tolist() == expected[clear].tolist()

    by_line = tmp_path / "views/layer-1-line"
    assert jaxgeom.predict(by_line, rows[:3]).operator.startswith("ridge for")
    for folder, options, message in [
        (by_line, {"kind": "ridge_velocity"}, "whole first line"),
        (saved, {"layer": 0}, "another view"),
        (run, {"unit": "sentence"}, "train-operators --unit sentence"),
    ]:
        with pytest.raises(JaxgeomError, match=message):
            jaxgeom.predict(folder, rows, **options)


@pytest.mark.slow
def test_the_commands_say_their_view_and_the_page_leads_to_it(run):
    def command(*words):
        done = CliRunner().invoke(app, [words[0], str(run.path), *words[1:]])
        assert done.exit_code == 0, done.output
        return done.output

    assert "layer 3, by line" in command("analyze", "--layer", "3", "--unit", "line")
    command("compare", "--by", "writer", "--layer", "3", "--unit", "line")
    page = (run.path / "report.html").read_text()
    for name in "layer-3-line", "layer-3-line-by-writer":
        assert f'href="views/{name}/report.html"' in page
        assert "layer 3, by line" in (run.path / "views" / name / "report.html").read_text()
    rows = pd.read_csv(run.path / "views/layer-3-line/exports/tables/geometry-rows.csv")
    assert set(rows["view"]) == {"layer 3, by line"} and set(rows["writer"]) == {"a", "b"}
