import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxgeom
from jaxgeom import JaxgeomError, Recipe, collect, load_operator, predict_answers, train_operators
from jaxgeom.cli.app import app
from jaxgeom.training.splits import split_by_group

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    rows = [{"prompt": f"{i * 37 % 101}", "answer": "AB"[i % 2]} for i in range(60)]
    (folder / "rows.json").write_text(json.dumps(rows))
    settings = {"data": folder / "rows.json", "delimiter": "Answer:", "max_new_tokens": 4}
    run = collect(tiny_model, folder / "run", **settings)
    recipe = Recipe(learning_rate=1e-2, epochs=10)
    train_operators(run.path, kinds=["ridge", "ridge_velocity"], recipe=recipe, seeds=1)
    return run


@pytest.mark.parametrize(("kind", "steps"), [("ridge", 0), ("ridge_velocity", 1)])
def test_answers_are_the_probes_on_the_first_states(run, kind, steps, monkeypatch):
    from jaxgeom import Engine

    generate, decoded = Engine.generate, []

    def watched(engine, requests):
        decoded.extend(request.max_new_tokens for request in requests)
        return generate(engine, requests)

    monkeypatch.setattr(Engine, "generate", watched)
    saved = run.path / "operators/before_answer" / kind
    predictions = predict_answers(saved, run.path.parent / "rows.json")

    operator = load_operator(saved)
    states = operator.predict(run)
    expected = operator.answer_tokens(states)
    # The run's states are rounded to float16, which can turn a near tie.
    second, best = np.sort(operator.probes["own"].logits(states))[:, -2:].T
    clear = best - second > 0.01
    assert len(set(expected[clear])) > 1 and clear.mean() > 0.8
    given = np.array([answer.token for answer in predictions.answers])
    np.testing.assert_array_equal(given[clear], expected[clear])
    assert decoded == [steps] * 60
    assert predictions.speed_up is None


def test_scores_cover_only_new_prompts_and_agree_with_the_stored_chains(run):
    rows = pd.read_json(run.path.parent / "rows.json", dtype=False)
    predictions = jaxgeom.predict(run.path, rows, probe="gold", compare=True)
    test = split_by_group([record.prompt_hash for record in run.records]).test
    given = np.array([answer.token for answer in predictions.answers])[test]
    own, gold = np.array([(r.answer_token, r.gold_token) for r in run.records])[test].T

    assert np.flatnonzero(~predictions.to_frame()["fitted_on"]).tolist() == test.tolist()
    assert 0 < predictions.accuracy.estimate == pytest.approx(np.mean(given == gold))
    assert predictions.agreement.estimate == pytest.approx(np.mean(given == own))
    assert predictions.chain_accuracy.estimate == pytest.approx(np.mean(own == gold))
    chain_answers = [predictions.answers[row].chain_answer for row in test]
    assert chain_answers == [run.records[row].answer for row in test]
    assert "speed-up" in repr(predictions) and "speed-up" in predictions._repr_html_()
    drawn = [line.get_xdata()[1] for line in predictions.plot()[0].axes[0].lines]
    assert len(drawn) == 7 and drawn[0] == pytest.approx(100 * predictions.accuracy.estimate)


def test_the_command_saves_every_answer(run, tmp_path):
    data, out = run.path.parent / "rows.json", tmp_path / "answers.jsonl"
    done = CliRunner().invoke(app, ["predict", str(run.path), f"--data={data}", f"--out={out}"])
    assert "9 new prompts" in done.output
    assert len(out.read_text().splitlines()) == 60
    for wrong in (data, tmp_path):
        done = CliRunner().invoke(
            app, ["predict", str(run.path), f"--data={data}", f"--out={wrong}"]
        )
        assert "name a new .jsonl file" in str(done.exception)


def test_another_model_or_a_missing_operator_is_refused(run, make_model):
    data = run.path.parent / "rows.json"
    with pytest.raises(JaxgeomError, match="was trained on states of"):
        predict_answers(run.path, data, model=make_model(seed=1))
    with pytest.raises(JaxgeomError, match="no such operator"):
        predict_answers(run.path, data, kind="mlp")


def test_new_prompts_are_written_as_the_runs_were(run, monkeypatch):
    saved = run.path / "operators/before_answer/ridge"
    trained, generate, read = load_operator(saved), jaxgeom.Engine.generate, []

    def watched(engine, requests):
        read.extend(request.prompt.tolist() for request in requests)
        return generate(engine, requests)

    monkeypatch.setattr(jaxgeom.Engine, "generate", watched)
    monkeypatch.setattr("jaxgeom.pipeline.operators.predict.load_operator", lambda _: trained)
    trained.source.update(raw=True, system="Be brief.")
    predict_answers(saved, ["Why?"])
    tokenizer = jaxgeom.models.Checkpoint.open(run.about.model).tokenizer()
    assert read == [tokenizer.encode("Be brief.\n\nWhy?")]
    trained.source.update(edits="0" * 16)
    with pytest.raises(JaxgeomError, match="a run with edits"):
        predict_answers(saved, ["Why?"])
