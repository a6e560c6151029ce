"""`steer` from end to end, on a tiny model with a planted direction."""

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxgeom
from jaxgeom import Engine, JaxgeomError, Steering, edits, kernels
from jaxgeom.cli.app import app
from jaxgeom.models import Decoder
from jaxgeom.store.journal import Journal

SMALL = {"layer": 1, "limit": 12, "strengths": [-1, 1]}
AXIS = np.eye(64)[0]


@pytest.fixture(scope="module")
def steered(planted_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("steered")
    words = f"steer {planted_run.path} --by correct --layer 1 --out {out} --limit 12"
    done = CliRunner().invoke(app, [*words.split(), "--strengths", "-1,1"], catch_exceptions=False)
    assert done.exit_code == 0 and "Steering" in done.output
    return out


@pytest.mark.slow
def test_a_planted_direction_is_found_on_other_prompts(planted_run, planted_model, steered):
    result, model = Steering.read(steered), Decoder.load(planted_model)
    assert result.verdicts["correct"].direction == 1
    right = result.effects["correct"].plain
    changes = [each.steered.estimate for each in result.effects["correct"].changes]
    assert 0 < right < 1 and changes == pytest.approx([-right, 1 - right])

    others = [chain for chain in planted_run if chain.record.example not in {*result.table.example}]
    rows = [[*chain.prompt_tokens, *chain.tokens] for chain in others]
    layer = np.array(
        model(np.array([np.resize(row, 80) for row in rows]), layers=[1]).layers[:, :, 0]
    )
    means = np.array([own[: len(row)][-6:] for own, row in zip(layer, rows, strict=True)])
    correct = np.array([chain.record.correct for chain in others])
    expected = means[correct].mean((0, 1)) - means[~correct].mean((0, 1))
    np.testing.assert_allclose(result.direction.vector, expected, atol=1e-4)
    assert "Steering" in (steered / "report.html").read_text()


@pytest.mark.slow
def test_collect_takes_the_saved_direction_and_gives_the_measured_chains(
    planted_run, planted_model, steered, teacher_force, tmp_path
):
    table = Steering.read(steered).table.query("direction == 0 and strength == 1")
    rows = [planted_run.records[example].prompt for example in table.example]
    options = {"max_new_tokens": 6, "edits": steered / "steering" / "strength+1.safetensors"}
    pushed = jaxgeom.collect(planted_model, tmp_path, data=rows, delimiter="Answer:", **options)
    assert [record.text for record in pushed.records] == table.text.tolist()
    for chain, row in zip(pushed, table.itertuples(), strict=True):
        logprobs = teacher_force(planted_model, [*chain.prompt_tokens, *chain.tokens])[1][-7:-1]
        assert row.fluency == pytest.approx(logprobs[range(6), chain.tokens].mean(), abs=1e-3)
    states = jax.numpy.asarray(chain.states, "float32")
    assert row.directness == pytest.approx(float(kernels.directness(states)), abs=0.01)
    assert table.fluency.min() < -5


@pytest.mark.slow
def test_a_given_direction_is_found_and_random_ones_are_not(planted_run, steered, tmp_path):
    def found(name, **source):
        result = jaxgeom.steer(planted_run, tmp_path / name, **SMALL, **source)
        assert any(each.tested for each in result.verdicts.values())
        return {name for name, each in result.verdicts.items() if each.found}

    saved = steered / "steering" / "strength+1.safetensors"
    random = np.random.default_rng(0).normal(size=64)
    random *= np.linalg.norm(edits.load(saved)[0].vector) / np.linalg.norm(random)
    assert "correct" in found("given", vector=saved)
    assert not found("random", vector=random)
    assert not found("coin", by="coin")


@pytest.mark.slow
def test_it_resumes_and_a_stored_layer_gives_the_same_direction(
    planted_run, planted_model, steered, tmp_path, monkeypatch
):
    rows = [{"prompt": record.prompt, "answer": record.gold} for record in planted_run.records]
    options = {"delimiter": "Answer:", "max_new_tokens": 6, "layers": [0, 1]}
    run = jaxgeom.collect(planted_model, tmp_path / "run", data=rows, **options)
    write, generate, asked = Journal.write, Engine.generate, []

    def killed(journal, section, key, record):
        write(journal, section, key, record)
        if len(list((tmp_path / "out/steering/steering").iterdir())) == 5:
            raise KeyboardInterrupt

    def watched(engine, requests):
        asked.append(len(requests))
        return generate(engine, requests)

    monkeypatch.setattr(Engine, "generate", watched)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "write", killed)
        jaxgeom.steer(run, tmp_path / "out", by="correct", **SMALL)
    result, whole = (
        jaxgeom.steer(run, tmp_path / "out", by="correct", **SMALL),
        Steering.read(steered),
    )
    assert asked == [12 * 43, 7 * 43]
    np.testing.assert_allclose(result.direction.vector, whole.direction.vector, atol=1e-3)
    ours, theirs = (each.table.query("direction == 0").text for each in (result, whole))
    assert ours.tolist() == theirs.tolist()

    monkeypatch.setattr(Decoder, "load", None)
    assert jaxgeom.steer(run, tmp_path / "out", by="correct", **SMALL).table.equals(result.table)
    with pytest.raises(JaxgeomError, match="steering layer was 1 and is now 0"):
        jaxgeom.steer(run, tmp_path / "out", by="correct", **SMALL | {"layer": 0})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either `by=`"),
        ({"by": "correct", "vector": AXIS}, "either `by=`"),
        ({"by": "corect"}, "no column 'corect'.*: correct"),
        ({"by": "same"}, "only the value 'one'"),
        ({"by": "colour"}, r"3 values \(blue, green, red\).*`group=`"),
        ({"by": "colour", "group": "pink"}, "No chain has colour = pink"),
        ({"by": "rare"}, "Only 1 prompt"),
        ({"by": "correct", "layer": 3}, "no layer 3"),
        ({"by": "correct", "strengths": [0]}, "other than 0"),
        ({"by": "correct", "strengths": [1, np.inf]}, "finite"),
        ({"by": "correct", "max_new_tokens": 9000}, "context"),
        ({"vector": AXIS[:8]}, r"\[8\].*\[64\]"),
        ({"vector": AXIS * np.nan}, "NaN"),
        ({"vector": AXIS * 0}, "all zeros"),
        ({"vector": "absent.npy"}, "does not exist"),
    ],
)
def test_bad_input_is_refused_before_the_weights_load(
    planted_run, no_weights, tmp_path, options, message
):
    with pytest.raises(JaxgeomError, match=message):
        jaxgeom.steer(planted_run, tmp_path / "out", **{"layer": 1} | options)
    assert not list(tmp_path.glob("out/*/*/*"))


def test_a_users_file_of_edits_is_not_replaced(planted_run, no_weights, tmp_path):
    edits.save(tmp_path / "steering" / "strength+1.safetensors", [edits.Add(0, AXIS)])
    with pytest.raises(JaxgeomError, match="in the way"):
        jaxgeom.steer(planted_run, tmp_path, layer=1, by="correct")


@pytest.mark.slow
def test_a_replayed_run_is_steered_by_its_labels(planted_model, tmp_path):
    rows = [
        {"prompt": "zy"[n % 2] * 40 + f"{n:b}", "reply": "abcdefg"[n % 3 :], "letter": "zy"[n % 2]}
        for n in range(40)
    ]
    run = jaxgeom.replay(planted_model, tmp_path, data=rows)
    result = jaxgeom.steer(run, run.path, by="letter", max_new_tokens=6, **SMALL)
    assert result.direction.vector.argmax() == 0 and result.direction.groups.found
    assert not result.verdicts["correct"].tested
    assert all(
        text.endswith("000") for text in result.table.query("direction == 0 and strength > 0").text
    )
    assert "letter = z" in jaxgeom.write_report(run).read_text()
