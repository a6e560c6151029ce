"""Nothing is lost or mixed: not a user's files, not other results, and not stale ones."""

import json
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import jaxgeom
from experiments.workflows import geometry_experiment
from jaxgeom import JaxgeomError, Run
from jaxgeom.cli.app import app
from jaxgeom.cli.terminal import print_results
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.comparison import compare
from jaxgeom.pipeline.energy import measure as energy
from jaxgeom.pipeline.geometry import analyze as geometry
from jaxgeom.pipeline.geometry.paths import refresh_paths
from jaxgeom.report import page
from jaxgeom.store.earlier import write_answers
from jaxgeom.store.exports import write_exports
from jaxgeom.store.journal import Journal
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import Standing
from jaxgeom.store.results import has_result, read_per_example, read_result, write_result
from jaxgeom.store.writer import sole_writer
from tests.energy.conftest import WORDS, make_bert, planted_chains, tiny_bert  # noqa: F401
from tests.sections import sections_of

pytestmark = pytest.mark.slow

STATES = np.random.default_rng(0).normal(size=(48, 16, 24)).cumsum(1)
CORRECT = np.arange(48) % 2 == 0
MINE = '{"mine": true}'


@pytest.fixture
def collect(make_run, tmp_path):
    """Add these of the 48 chains to a run."""

    def add(rows=range(48), name="run", states=STATES, **fields):
        rows = list(rows)
        words = [np.random.default_rng(row).choice(WORDS, 6) for row in rows]
        texts = ["{} {}. {} {}. {} {}.".format(*each) for each in words]
        fields = {"example": rows, "correct": CORRECT[rows].tolist(), "text": texts} | fields
        return make_run(tmp_path / name, states[rows], {"examples": 48}, **fields)

    return add


@pytest.fixture
def array(tmp_path):
    np.save(tmp_path / "x.npy", STATES)
    return tmp_path / "x.npy"


def put(path, text=MINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def refused(folder, message):
    """Before anything is measured, and with no file made or changed."""
    before = contents(folder)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(JaxgeomError, match=message):
        patch.setattr(geometry, "measure_geometry", lambda *_, **__: pytest.fail("measured first"))
        patch.setattr(energy, "measure_energy", None)
        patch.setattr(compare.conditions, "read_condition", None)
        yield
    assert contents(folder) == before


def save_values(run, stage, column, folder=None):
    """A stage's result whose one measure tells the grades."""
    table = run.to_frame()[["example", "sample"]].assign(**{column: run.to_frame()["correct"]})
    write_result(folder or run.path, stage, {}, table, Origin((Input.of(run),)))


def scored_stages(folder):
    return {each["stage"] for each in read_result(folder, "correctness")["measures"].values()}


COMMANDS = {
    "analyze": lambda run, **_: jaxgeom.analyze(run),
    "energy": lambda run, **_: jaxgeom.energy(run),
    "topology": lambda run, **_: jaxgeom.measure_topology(run),
    "operators": lambda run, **_: jaxgeom.train_operators(run),
    "classifier": lambda run, bert: jaxgeom.train_classifier(run, run, model=bert),
    "correctness": lambda run, **_: jaxgeom.measure_correctness(run),
    "report": lambda run, **_: refresh_paths(run),
    "preset": lambda run, **_: geometry_experiment(Collection("never/opened"), run),
}


@pytest.mark.parametrize(
    ("command", "file"),
    [
        *(("analyze", f"results/geometry.{suffix}") for suffix in ("json", "parquet", "npz")),
        ("analyze", "results/paths.json"),
        ("analyze", "results"),
        ("energy", "results/energy.parquet"),
        ("energy", "results/correctness.json"),
        ("topology", "results/topology.json"),
        ("topology", "diagrams"),
        ("operators", "results/operators.json"),
        ("operators", "operators/end/mlp/notes.txt"),
        ("operators", "operators/training/log.txt"),
        ("classifier", "classifier/weights/mine.bin"),
        ("classifier", "classifier/tokenizer.json"),
        ("correctness", "results/correctness.json"),
        ("report", "results/paths.parquet"),
        ("preset", "operators/end"),
    ],
)
def test_a_users_file_in_the_way_is_refused_first(collect, tiny_bert, command, file):  # noqa: F811
    run = collect().path
    put(run / file)
    with refused(run, f"{file} is in the way"):
        COMMANDS[command](run, bert=tiny_bert)


def test_a_users_archive_is_no_diagram_and_their_manifest_no_journal(collect):
    run = collect().path
    (run / "diagrams").mkdir()
    np.savez(run / "diagrams/0-0.npz", mine=np.ones(3))
    with refused(run, r"0-0\.npz is in the way"):
        jaxgeom.measure_topology(run)
    put(run / "guided/manifest.json")
    with refused(run, "not jaxgeom's"):
        Journal(run / "guided", {})


def test_a_users_files_beside_ours_stay_and_are_not_read(array, tmp_path, monkeypatch):
    names = ["report.html", ".lock", "results/.partial-notes", "exports/tables/geometry-rows.csv"]
    names += [f"results/{stage}.json" for stage in ("layers", "correctness", "energy")]
    mine = [put(tmp_path / "mine" / name) for name in names]
    command = ["analyze", str(array), "--out", str(tmp_path / "mine"), "--no-controls"]
    done = CliRunner().invoke(app, command)
    assert done.exit_code == 0, done.output
    assert [path.read_text() for path in mine] == [MINE] * len(mine)
    assert "Coherence" in (tmp_path / "mine/jaxgeom-report.html").read_text()
    assert "jaxgeom-report.html" in done.output


def test_an_edited_export_is_neither_replaced_nor_removed(tmp_path):
    write_exports(tmp_path, {f"tables/{name}.csv": b"old" for name in "abcd"})
    for name in "ac":
        put(tmp_path / f"exports/tables/{name}.csv", "edited")
    write_exports(tmp_path, {f"tables/{name}.csv": b"new" for name in "ab"})
    found = {path.stem: path.read_text() for path in tmp_path.glob("exports/tables/*")}
    assert found == {"a": "edited", "b": "new", "c": "edited"}


def test_predict_replaces_no_file_of_the_users_and_keeps_other_answers(tmp_path):
    out = put(tmp_path / "answers.jsonl", '{"id": "1", "prompt": "?", "answer": "A"}\n')
    done = CliRunner().invoke(app, ["predict", str(tmp_path / "no-run"), "--out", str(out)])
    assert "answers.jsonl is in the way" in str(done.exception)
    out.unlink()
    rows = [{"id": "1", "answer": answer, "token": 3, "fitted_on": False} for answer in "AAB"]
    for row in rows:
        write_answers(out, json.dumps(row).encode())
    assert [json.loads(path.read_text()) for path in sorted(tmp_path.iterdir())] == rows[1:]


def test_our_own_damaged_or_lone_files_are_made_again(array):
    results = array.with_name("x-geometry") / "results"
    jaxgeom.analyze(array, controls=False)
    (results / "geometry.json").unlink()
    put(results / "paths.json", (results / "paths.json").read_text()[:40])
    put(results / "paths.parquet", "rubbish")
    jaxgeom.analyze(array, controls=False)
    assert len(read_per_example(results.parent, "paths")) == 48


def test_results_of_another_source_are_refused(array, collect, tmp_path):
    out, run = tmp_path / "x-geometry", collect()
    jaxgeom.analyze(array, controls=False)
    np.savez(tmp_path / "x.npz", states=STATES[::-1])
    (tmp_path / "other").mkdir()
    np.save(tmp_path / "other/x.npy", STATES[::-1])
    for source, given in (
        (tmp_path / "x.npz", None),
        (tmp_path / "other/x.npy", out),
        (run.path, out),
    ):
        with refused(out, r"holds the geometry of .*x\.npy"):
            jaxgeom.analyze(source, given)
    with refused(out, "give the run a folder of its own"):
        collect(name="x-geometry")

    save_values(run, "energy", "energy_published")
    rows = put(tmp_path / "chains.jsonl", '{"question": "?", "steps": ["a", "b"]}')
    with refused(run.path, "holds the energy of"):
        jaxgeom.energy(rows, run.path)


def test_a_run_whose_states_were_deleted_keeps_its_results_and_manifest(collect, make_run):
    run = collect()
    save_values(run, "energy", "energy_published")
    shutil.rmtree(run.path / "shards")
    with refused(run.path, "holds a different run"):
        make_run(run.path, STATES[:2])


def test_other_options_or_a_changed_file_keep_the_earlier_result(array):
    out = array.with_name("x-geometry")
    for _ in range(2):
        jaxgeom.analyze(array, controls=False)
    assert not (out / "earlier").exists()
    first = contents(out / "results")
    jaxgeom.analyze(array, controls=False, k=5)
    (kept,) = (out / "earlier").iterdir()
    for name in "geometry.json", "geometry.parquet", "geometry.npz":
        assert (kept / "results" / name).read_bytes() == first[out / "results" / name]
    second = read_result(out, "geometry")
    np.save(array, STATES**2)
    jaxgeom.analyze(array, controls=False, k=5)
    assert second in [read_result(each, "geometry") for each in (out / "earlier").iterdir()]
    assert read_result(out, "geometry") != second


def test_leaving_out_the_controls_loses_nothing(collect, monkeypatch):
    run = collect()
    jaxgeom.analyze(run.path)
    before = contents(run.path)
    assert not jaxgeom.analyze(run.path, controls=False).controls
    with monkeypatch.context() as patch:
        wrong = [replace(record, correct=False) for record in run.records]
        patch.setattr("jaxgeom.store.run.regraded", lambda *_: wrong)
        jaxgeom.analyze(run.path, controls=False)
    assert contents(run.path) == before

    verdicts = read_result(run.path, "correctness")
    jaxgeom.analyze(run.path, controls=False, variance=0.5)
    (kept,) = (run.path / "earlier").iterdir()
    assert (
        read_result(kept, "geometry")["controls"] and read_result(kept, "correctness") == verdicts
    )
    assert list(Standing(run.path, run).stale) == ["correctness"]
    assert list(sections_of(kept, page.STAGES)[0]) == ["geometry", "correctness"]


def test_a_study_may_gain_runs_but_not_lose_them(collect, tmp_path):
    a, b, c = (collect(name=str(n), states=STATES**n).path for n in (1, 2, 3))
    out = tmp_path / "study"
    for _ in range(2):
        jaxgeom.compare([a, b], out)
    assert not (out / "earlier").exists()
    with refused(out, "holds the comparison of .*2"):
        jaxgeom.compare([a, c], out)
    jaxgeom.compare([a, b, c], out)
    (kept,) = (out / "earlier").iterdir()
    assert [len(read_result(each, "study")["conditions"]) for each in (kept, out)] == [2, 3]


@pytest.mark.parametrize("apart", [False, True])
def test_results_from_before_a_run_grew_are_named_and_left_out(collect, tmp_path, caplog, apart):
    out = tmp_path / ("out" if apart else "run")
    part = collect(range(0, 48, 3))
    save_values(part, "energy", "energy_published", out)
    save_values(part, "topology", "h1_bars", out)
    run = collect(row for row in range(48) if row % 3)
    jaxgeom.analyze(run.path, out)
    assert scored_stages(out) == {"baseline", "geometry"}
    named = "grown to 48 chains. Out of date: the energy on 16 (`jaxgeom energy`), the topology on"
    assert named in caplog.text
    modules, note = sections_of(out, page.STAGES)
    assert named in note and not {"energy", "topology"} & set(modules) and "geometry" in modules

    save_values(run, "energy", "energy_published", out)
    jaxgeom.analyze(run.path, out)
    assert scored_stages(out) == {"baseline", "geometry", "energy"}


def test_the_page_the_browser_and_compare_leave_stale_results_out(collect):
    part = collect(range(40))
    jaxgeom.analyze(part.path, controls=False)
    save_values(part, "energy", "energy_published")
    run = collect(range(40, 48))
    refresh_paths(run.path)
    text = jaxgeom.write_report(run.path).read_text()
    assert '"perChain":{"mean_logprob":"Mean log-probability"}' in text
    assert "the geometry on 40" in text and 'id="geometry"' not in text and 'id="paths"' in text

    study = jaxgeom.compare([run])
    assert any("the energy on 40" in note for note in study.notes)
    (condition,) = study.conditions
    assert condition.geometry.chains == 48
    assert "energy" not in {each.stage for each in condition.correctness.measures.values()}


def test_other_grades_or_other_chains_make_results_stale(collect):
    run = collect()
    for stage, column in ("geometry", "alignment"), ("energy", "energy_published"):
        save_values(run, stage, column)
    moved = Run.open(run.path.rename(run.path.with_name("moved")))
    assert Standing(moved.path, moved).current == ["geometry", "energy"]
    moved.records[3] = replace(moved.records[3], correct=True)
    assert Standing(moved.path, moved).stale == {"energy": "on other grades"}

    shutil.rmtree(moved.path / "shards")
    anew = collect(name="moved", states=STATES + 1)
    assert set(Standing(anew.path, anew).stale.values()) == {"on other chains"}


def test_energy_enters_the_verdict_whatever_the_ids(collect, tiny_bert):  # noqa: F811
    run = collect(id=["same"] * 48)
    jaxgeom.energy(run.path, model=tiny_bert)
    values = read_per_example(run.path, "energy")["energy_published"]
    found = read_result(run.path, "correctness")["measures"]["energy.energy_published"]["auroc"]
    assert found["n"] == 48 and found["estimate"] == pytest.approx(roc_auc_score(CORRECT, values))


def test_weights_of_other_options_or_fewer_chains_are_kept(collect, tiny_bert):  # noqa: F811
    run, recipe = collect(range(40)), jaxgeom.Recipe(epochs=1)
    for seed in 0, 0, 1:
        jaxgeom.train_classifier(run.path, run.path, model=tiny_bert, recipe=recipe, seed=seed)
        if not seed:
            chains = [jaxgeom.TextChain("ban?", ["kit.", "sum."])]
            first = jaxgeom.ChainClassifier.load(run.path).predict(chains)
    (kept,) = run.path.glob("earlier/classifier-*")
    assert jaxgeom.ChainClassifier.load(kept).predict(chains) == first

    def train():
        jaxgeom.train_operators(run.path, kinds=["ridge"], targets=["end"], seeds=1)
        return jaxgeom.load_operator(run.path / "operators/end/ridge").predict(STATES[:2, 0])

    before = train()
    collect(range(40, 48))
    assert not np.allclose(train(), before)
    (kept,) = run.path.glob("earlier/operators-*/operators/end/ridge")
    print_results(kept.parents[2], "operators")
    np.testing.assert_array_equal(jaxgeom.load_operator(kept).predict(STATES[:2, 0]), before)


def test_the_browsers_data_is_written_only_with_the_lock(collect):
    run, taken, done = collect(range(4)), threading.Event(), threading.Event()

    def write():
        with sole_writer(run.path):
            taken.set()
            done.wait(60)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        taken.wait(60)
        refresh_paths(run.path)
        with pytest.raises(JaxgeomError, match="Another process"):
            refresh_paths(run.path, ["1"])
        assert not has_result(run.path, "paths")
    finally:
        done.set()
        writer.join()
    refresh_paths(run.path)
    assert has_result(run.path, "paths")


def test_a_run_that_was_opened_before_it_grew_is_measured_whole(collect):
    earlier = collect(range(0, 48, 3))
    collect(row for row in range(48) if row % 3)
    assert jaxgeom.analyze(earlier, controls=False).chains == 48
    assert jaxgeom.measure_correctness(earlier).graded == 48
