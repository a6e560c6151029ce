"""The operators' test, on a tiny model whose answer follows from its start state."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

import jaxgeom
from jaxgeom import JaxgeomError, Patching, Recipe, tasks
from jaxgeom.cli.app import app
from jaxgeom.models import Checkpoint, Decoder
from jaxgeom.pipeline.patching.answers import grade_anew
from tests.sections import sections_of

QUICK = {"kinds": ["ridge"], "seeds": 1, "recipe": Recipe(epochs=1)}


@pytest.mark.slow
def test_the_answer_survives_a_good_prediction_and_not_its_controls(
    planted_run, planted_model, tmp_path, monkeypatch
):
    # A bare number is an answer only where the gold is one. The other answers are forced.
    golds = "3", "3", "three"
    rows = [{"prompt": "zy"[n % 2] * 40 + f"{n:b}", "answer": golds[n % 3]} for n in range(300)]
    options = {"delimiter": "Answer:", "max_new_tokens": 6, "layers": [1]}
    run = jaxgeom.collect(planted_model, tmp_path, data=rows, **options)
    trained = jaxgeom.train_operators(run, targets=["before_answer"], **QUICK)
    done = CliRunner().invoke(app, ["patch", str(run.path)], catch_exceptions=False)
    assert done.exit_code == 0 and "survives" in done.output.lower()
    result = Patching.read(run)
    assert set(result.table.id) == set(trained.table.id) and 0 < result.forced < result.chains
    rates = {name: each.answer.estimate for name, each in result.survival.items()}
    assert rates.pop("predicted") == rates.pop("true") == 1 and max(rates.values()) < 0.7
    assert [each.direction for each in result.verdicts.values()] == [1, 1, 1]

    # The head alone decides the token that follows the last layer.
    head, tested = load_file(planted_model / "model.safetensors")["lm_head.weight"], result.table
    states, examples = run.anchors("before_answer"), tested.example.unique()
    token = (head @ np.delete(states, examples, 0).mean(0)).argmax()
    first = Checkpoint.open(planted_model).tokenizer().decode([token])
    assert all(text.startswith(first) for text in tested.text[tested.state == "mean"])

    jaxgeom.train_operators(run, layer=1, targets=["before_answer"], **QUICK)
    inner = jaxgeom.patch(run, layer=1)
    assert inner.layer == 1 and not inner.forced and inner.survival["other"].answer.estimate < 0.7
    assert inner.survival["predicted"].answer.estimate == 1

    with monkeypatch.context() as patch:
        patch.setattr(Decoder, "load", None)
        assert jaxgeom.patch(run).table.equals(result.table)
        with pytest.raises(JaxgeomError, match="is mlp; the run has ridge"):
            jaxgeom.patch(run, kind="mlp")
    jaxgeom.train_operators(run, targets=["end"], replace=True, **QUICK)
    shown, left_out = sections_of(run.path, ["patching"])
    assert "patching" not in shown and "earlier result of the operators" in left_out
    with pytest.raises(JaxgeomError, match="no operator for the state before the answer"):
        jaxgeom.patch(run)


def test_a_run_without_operators_or_answers_is_refused(planted_run, no_weights, make_run, tmp_path):
    with pytest.raises(JaxgeomError, match="`jaxgeom train-operators` first"):
        jaxgeom.patch(shutil.copytree(planted_run.path, tmp_path / "untrained"))
    with pytest.raises(JaxgeomError, match="without a delimiter"):
        jaxgeom.patch(make_run(tmp_path / "plain", [np.ones((2, 4))]))


@pytest.mark.parametrize(
    ("kept", "written", "answer"),
    [
        ("The answer is 14.\nFinal:", " 14", "14"),
        ("The answer is 14.\nFinal: ", "14", "14"),
        ("The answer is 14.\nFinal:", " 15", "15"),
        ("The answer is 14.\nFinal:", "", None),
        ("The answer is 14.\nFinal:", " the the", None),
        ("", "14", "14"),
    ],
)
def test_an_answer_survives_only_if_it_is_written_anew(tiny_model, kept, written, answer):
    tokenizer = Checkpoint.open(tiny_model).tokenizer()
    tokens = (tokenizer.encode(text, add_special_tokens=False) for text in (kept, written))
    task, example = tasks.TASKS["gsm8k"], tasks.Example("", gold="14")
    assert tasks.grade(task, example, kept + written).answer == (answer or "14")
    assert grade_anew(tokenizer, task, example, *tokens) == (answer, answer == "14")
