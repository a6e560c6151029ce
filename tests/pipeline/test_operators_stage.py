import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

from jaxgeom import JaxgeomError, Recipe, Run, load_operator, train_operators, write_report
from jaxgeom.cli.app import app
from jaxgeom.report.blocks import Text
from jaxgeom.report.operators.section import tables
from jaxgeom.store.provenance import saved_origin
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_per_example, read_result, write_result
from jaxgeom.training import checkpoints, fitting, loop
from jaxgeom.training.splits import split_by_group
from jaxgeom_models.checkpoint import Checkpoint

pytestmark = pytest.mark.slow

PROMPTS, WIDTH = 60, 64
RECIPE = Recipe(learning_rate=1e-2, batch_size=32, epochs=12)
OPTIONS = {"kinds": ["turbo"], "targets": ["before_answer"], "recipe": RECIPE, "seeds": 2}


@pytest.fixture(scope="module")
def planted(tiny_model, make_run):
    """Writes runs of two chains per prompt, in which h0 decides between the answers 30 and 40."""
    head = load_file(tiny_model / "model.safetensors")["lm_head.weight"]
    model = Checkpoint.open(tiny_model)

    def make(folder, prompts=PROMPTS, identity=None, **changes):
        rng = np.random.default_rng(0)
        example = np.repeat(np.arange(prompts), 2)
        answers = np.where(example % 3, 30, 40)
        states = 0.3 * rng.normal(size=(2 * prompts, 4, WIDTH)) + (answers == 30)[:, None, None]
        fields = {
            "example": example.tolist(),
            "sample": [0, 1] * prompts,
            "answer_token": answers.tolist(),
            "before_answer": 5 * head[answers] + 0.05 * rng.normal(size=(2 * prompts, WIDTH)),
        }
        fields |= {
            name: v if isinstance(v, list) else [v] * len(states) for name, v in changes.items()
        }
        known = {"model": model.name, "revision": model.revision, "delimiter": "Answer:"}
        return make_run(folder, list(states), known | (identity or {}), **fields)

    return make


@pytest.fixture(scope="module")
def trained(planted, tmp_path_factory):
    return planted(tmp_path_factory.mktemp("run")).path


@pytest.fixture(scope="module")
def results(trained):
    return train_operators(Run.open(trained), **OPTIONS)


def said(results):
    return " ".join(block.text for block in tables(results) if isinstance(block, Text))


def test_the_stage_scores_saves_and_reports(results, trained):
    target = results.targets["before_answer"]
    assert target.rows == {"train": 84, "validation": 18, "test": 18, "excluded": 0}
    assert results.table.groupby(["predictor", "id"]).size().eq(2).all()
    assert target.scores["turbo"].probes["own"].accuracy.estimate == 1
    assert target.scores["ridge_velocity"].frozen_accuracy.estimate == 1
    assert target.scores["identity"].frozen_accuracy.estimate < 0.5
    assert len({seed.test_mse for seed in target.trainings["turbo"]}) == 2
    assert "No probe for the gold answer" in said(results)
    assert repr(results).startswith("OperatorResults: before_answer: Turbo has the least")
    assert results.to_frame().loc[("before_answer", "mean"), "gain.mean.estimate"] == 0
    page = write_report(trained).read_text()
    assert "Lift over raw inputs" in page
    assert "Validation (solid)" in page


def test_the_saved_operator_is_the_best_seed_and_the_same_in_a_new_process(
    results, trained, run_python
):
    run, folder = Run.open(trained), trained / "operators/before_answer/turbo"
    operator = load_operator(folder)
    predicted = operator.predict(run)
    test = split_by_group([record.prompt_hash for record in run.records]).test
    seeds = results.targets["before_answer"].trainings["turbo"]
    error = np.mean((predicted - run.anchors("before_answer"))[test] ** 2)
    assert error == pytest.approx(min(seeds, key=lambda s: s.validation_mse).test_mse)

    printed = run_python(
        f"""
import jaxgeom
operator = jaxgeom.load_operator({str(folder)!r})
states = operator.predict(jaxgeom.Run.open({str(run.path)!r}))
print([states.tolist(), operator.answer_tokens(states).tolist()])
""",
        devices=1,
    )
    states, tokens = json.loads(printed)
    np.testing.assert_allclose(states, predicted, atol=1e-5)
    assert tokens == operator.answer_tokens(predicted).tolist()


def test_another_models_states_are_refused(results, trained, planted, tmp_path):
    operator = load_operator(trained / "operators/before_answer/turbo")
    states = np.zeros((2, WIDTH))
    with pytest.raises(JaxgeomError, match="revision 11111111"):
        operator.predict(planted(tmp_path / "tuned", 2, {"revision": "1" * 40}))
    with pytest.raises(JaxgeomError, match="not another/model"):
        operator.predict(states, states, model="another/model")
    with pytest.raises(JaxgeomError, match="width 8"):
        operator.predict(states[:, :8], states[:, :8])
    with pytest.raises(JaxgeomError, match="non-finite"):
        operator.predict(states, states * np.nan)
    assert operator.predict(planted(tmp_path / "moved", 2, {"model": "moved"})).shape == (4, WIDTH)


def test_an_interrupted_stage_resumes_to_the_same_result(results, planted, tmp_path, monkeypatch):
    run, save, saved = planted(tmp_path), checkpoints.save_checkpoint, []

    def save_then_stop(folder, *contents):
        save(folder, *contents)
        saved.append(folder.name)
        if saved[-1] == "turbo-0":
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save_checkpoint", save_then_stop)
    monkeypatch.setattr(fitting, "WORTH_SAVING", 0)
    with pytest.raises(KeyboardInterrupt):
        train_operators(run.path, **OPTIONS)
    assert plain(train_operators(run.path, **OPTIONS)) == plain(results)
    assert saved.count("turbo-0") == saved.count("turbo-1") == 1
    assert not (run.path / "operators/training").exists()


def test_finished_work_is_reused_until_the_run_grows(
    results, trained, planted, tmp_path, monkeypatch
):
    def no_training(*_):
        raise InterruptedError

    monkeypatch.setattr(loop, "epoch_order", no_training)
    assert plain(train_operators(trained, **OPTIONS)) == plain(results)
    grown = planted(tmp_path, PROMPTS + 1)
    for part in ("results", "operators"):
        shutil.copytree(trained / part, grown.path / part)
    with pytest.raises(InterruptedError):
        train_operators(grown.path, **OPTIONS)
    assert load_operator(grown.path / "operators/before_answer/turbo").probes


def test_other_options_replace_trained_operators_only_on_request(results, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    other = OPTIONS | {"kinds": ["ridge_velocity"]}
    assert plain(train_operators(folder)) == plain(results)
    with pytest.raises(JaxgeomError, match="replace=True"):
        train_operators(folder, **other)
    (folder / "results/operators.parquet").unlink()
    with pytest.raises(JaxgeomError, match="part of them is damaged"):
        train_operators(folder)
    train_operators(folder, **other, replace=True)
    assert [path.name for path in folder.glob("operators/*/*")] == ["ridge_velocity"]


def test_operators_saved_without_verdicts_are_kept_until_replaced(planted, tmp_path):
    folder, options = planted(tmp_path).path, OPTIONS | {"kinds": ["ridge_velocity"]}
    assert "Its fit is higher than the mean's" in repr(train_operators(folder, **options))
    saved, origin = read_result(folder, "operators"), saved_origin(folder, "operators")
    for comparison in saved["targets"].values():
        del comparison["verdicts"]
    write_result(folder, "operators", saved, read_per_example(folder, "operators"), origin)
    kept = repr(train_operators(folder, **options))
    assert "run the stage again" in kept and "higher than" not in kept
    assert "higher than" in repr(train_operators(folder, **options, replace=True))


def test_answers_that_share_a_token_or_miss_the_test_rows_are_pointed_out(planted, tmp_path):
    rows = np.arange(2 * PROMPTS)
    test = split_by_group((rows // 2).astype(str)).test
    tokens = [None if row in test else 30 + row % 2 for row in rows.tolist()]
    run = planted(tmp_path, gold=[str(row % 4) for row in rows], gold_token=tokens)
    printed = said(train_operators(run.path, **OPTIONS | {"kinds": ["ridge_velocity"]}))
    assert "4 different gold answers begin with only 2" in printed
    assert "no test chain has such an answer token" in printed


@pytest.mark.parametrize(
    ("changes", "message", "measured"),
    [
        ({"prompts": 19}, "Too few examples to split", []),
        ({"answer_token": None}, "No chain has an answer after the delimiter", ["end"]),
        ({"answer_forced": True}, "No delimiter 'Answer:' was found in 120 of 120", None),
        ({"answer_token": 30}, "single answer class", None),
        ({"identity": {"revision": "1" * 40}}, "Frozen-unembedding accuracy is not", None),
    ],
)
def test_what_is_not_measurable_is_said(planted, tmp_path, changes, message, measured):
    run = planted(tmp_path, **changes)
    results = train_operators(run.path, kinds=["ridge"], recipe=RECIPE, seeds=1)
    assert message in said(results)
    assert list(results.targets) == (["end", "before_answer"] if measured is None else measured)


def test_the_command_passes_its_options_on(planted, tmp_path):
    run = planted(tmp_path, 5)
    options = "--operator mlp --target end --epochs 3 --seeds 1 --equal-parameters --mesh 1x1"
    done = CliRunner().invoke(app, ["train-operators", str(run.path), *options.split()])
    assert "not measurable" in " ".join(done.output.split())
    saved = json.loads((run.path / "results/operators.json").read_text())["options"]
    assert (saved["kinds"], saved["targets"], saved["recipe"]["epochs"]) == (["mlp"], ["end"], 3)
    assert saved["equal_parameters"]
