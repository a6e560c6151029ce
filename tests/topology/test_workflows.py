"""The studies and guided decoding from end to end, on a tiny random model."""

import json
import shutil
import sys

import numpy as np
import pytest

import jaxgeom
from experiments import run as experiments
from jaxgeom import Engine, JaxgeomError, Request, Run
from jaxgeom.analysis.topology import persistence
from jaxgeom.cli.app import app, run_app
from jaxgeom.engine.memory import bytes_per_device
from jaxgeom.models import Checkpoint, Decoder
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_per_example, read_result
from jaxgeom.tasks import Example, encode_prompts

pytestmark = pytest.mark.slow

QUESTIONS = [f"What is {n} and {n * n}?" for n in range(8)]
SHORT = {"max_new_tokens": 20, "interval": 6, "window": 6, "beam_width": 2, "threshold": 0.15}


def command(application, *arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
        patch.setattr(sys, "argv", ["jaxgeom", *map(str, arguments)])
        run_app(application)
    return ending.value.code


def flags(options):
    return [part for name in options for part in (f"--{name.replace('_', '-')}", options[name])]


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(Decoder, "load", lambda *_, **__: pytest.fail("loaded the weights"))


@pytest.fixture(scope="module")
def collapse_run(tiny_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("collapse")
    options = {"model": tiny_model, "limit": 4, "max_new_tokens": 6, "out": out}
    steps = ["--steps", 1, "--steps", 2]
    assert command(experiments.app, "collapse_7b", *flags(options), *steps) == 0
    return out


def test_a_preset_stores_diagrams_and_reports_them(collapse_run, tiny_model, teacher_force):
    table = read_per_example(collapse_run, "topology")
    assert table[["example", "sample", "steps"]].values.tolist() == [
        [example, 0, 1 + example % 2] for example in range(4)
    ]
    for chain, row in zip(Run.open(collapse_run), table.itertuples(), strict=True):
        by_head = []
        teacher_force(tiny_model, [*chain.prompt_tokens, *chain.tokens], by_head)
        attention, prompt = np.mean(by_head, axis=1), len(chain.prompt_tokens)
        total = jaxgeom.layer_persistence(attention).total_persistence
        before = jaxgeom.layer_persistence(attention[:, :prompt, :prompt]).total_persistence
        assert row.total_persistence == total > 0
        assert row.persistence_gain == pytest.approx((total - before) / len(chain.tokens))
    assert table.rips_persistence.notna().tolist() == [True, True, False, False]
    page = (collapse_run / "report.html").read_text()
    assert "not measurable" in page and "topology-collapse" in page and page.count("<img") == 6


def test_missing_or_damaged_diagrams_are_read_from_the_model_again(collapse_run, tmp_path):
    copy = shutil.copytree(collapse_run, tmp_path / "run")
    (copy / "diagrams/2-0.npz").unlink()
    (copy / "diagrams/3-0.npz").write_bytes(b"PK\x03\x04 cut short")
    again = jaxgeom.measure_topology(copy).to_frame()
    first = read_per_example(collapse_run, "topology")
    assert again.total_persistence.tolist() == first.total_persistence.tolist()


def test_long_chains_skip_rips_without_the_first_token(collapse_run, tmp_path, monkeypatch):
    monkeypatch.setattr(persistence, "MAX_UNCONED_RIPS_TOKENS", 10)
    copy = shutil.copytree(collapse_run, tmp_path / "run")
    for name in ("0-0", "1-0"):
        (copy / f"diagrams/{name}.npz").unlink()
    counts = jaxgeom.measure_topology(copy).counts
    assert (counts["rips"], counts["rips_without_first"]) == (2, 0)
    assert "the 0 among them" in jaxgeom.write_report(copy).read_text()


def test_diagrams_are_reused_only_under_the_same_options(collapse_run, no_weights, make_model):
    assert jaxgeom.measure_topology(collapse_run).counts["chains"] == 4
    other = make_model(seed=1)
    for change in ({"threshold": 0.1}, {"heads": [2]}, {"rips_chains": 3}):
        with pytest.raises(JaxgeomError, match="is not the model that wrote"):
            jaxgeom.measure_topology(collapse_run, model=other, **change)


@pytest.mark.parametrize("preset", ["collapse_7b", "guided_gsm8k_7b"])
def test_chains_past_the_limit_are_refused_before_the_weights(
    preset, tiny_model, no_weights, tmp_path
):
    options = {"model": tiny_model, "task": "synthetic", "max_new_tokens": 1500, "limit": 2}
    message = command(experiments.app, preset, *flags(options), "--out", tmp_path)
    assert "past 1,536" in message and "--max-new-tokens" in message


def test_attention_of_any_text_comes_in_order(tiny_model, teacher_force):
    texts = ["A longer text than the other. " * 4, [1, 0, 5]]
    ids = [Checkpoint.open(tiny_model).tokenizer().encode(texts[0]), texts[1]]
    for tokens, attention in zip(ids, jaxgeom.read_attention(tiny_model, texts), strict=True):
        by_head = []
        teacher_force(tiny_model, tokens, by_head)
        np.testing.assert_allclose(attention, np.mean(by_head, axis=1), atol=1e-5)


@pytest.fixture(scope="module")
def greedy(tiny_model):
    checkpoint = Checkpoint.open(tiny_model)
    examples = [Example(question, question) for question in QUESTIONS]
    prompts = encode_prompts(checkpoint.tokenizer(), examples, max_prompt_tokens=100)
    engine = Engine(Decoder.load(checkpoint), checkpoint.stop_tokens())
    done = engine.generate([Request(prompt.tokens, 20) for prompt in prompts])
    return [each.tokens.tolist() for each in sorted(done, key=lambda each: each.index)]


def test_a_tau_of_zero_gives_the_greedy_text_and_a_huge_one_still_ends(tiny_model, greedy):
    watched = jaxgeom.guided_generate(tiny_model, QUESTIONS, tau=0, **SHORT)
    assert [each.tokens.tolist() for each in watched] == greedy
    assert all(each.gains and not each.rewrites for each in watched)
    rewritten = jaxgeom.guided_generate(tiny_model, QUESTIONS, tau=1e9, **SHORT)
    assert [each.tokens.tolist() for each in rewritten] != greedy
    assert {len(each.rewrites) for each in rewritten if len(each.tokens) == 20} == {2}


@pytest.fixture(scope="module")
def evaluation(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guided")
    rows = [{"prompt": question, "answer": "7"} for question in QUESTIONS * 2]
    rows[8:] = [{"prompt": f"<script>{n}", "answer": "7"} for n in range(8)]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"data": folder / "rows.jsonl", "held_out": 8, **SHORT}
    assert command(app, "guide", "--model", tiny_model, "--out", folder, *flags(options)) == 0
    return folder, options


def test_the_evaluation_calibrates_apart_and_matches_its_controls(evaluation, tiny_model, greedy):
    folder, _ = evaluation
    result, rows = read_result(folder, "guided"), read_per_example(folder, "guided")
    arms, tau = result["arms"], result["options"]["tau"]
    held_out = [f"<script>{n}" for n in range(8)]
    direct = jaxgeom.guided_generate(tiny_model, QUESTIONS, calibration=held_out, **SHORT)
    assert direct[0].tau == tau
    assert rows.text[rows.arm == "guided"].tolist() == [each.text for each in direct]
    assert rows.length[rows.arm == "greedy"].tolist() == list(map(len, greedy))
    assert 0 < arms["guided"]["chains_rewritten"] < 8
    assert arms["random"]["rewrites"] == arms["guided"]["rewrites"]
    assert arms["greedy"]["tokens"] < arms["guided"]["tokens"]
    assert 0 <= arms["voting"]["tokens"] - arms["guided"]["tokens"] < 20
    assert "not measurable" in (folder / "report.html").read_text()


def test_a_given_tau_holds_nothing_out_and_ungraded_rows_get_no_controls(tiny_model, tmp_path):
    (tmp_path / "rows.csv").write_text("\n".join(["prompt", *QUESTIONS]))
    result = jaxgeom.evaluate_guidance(
        tiny_model, tmp_path, data=tmp_path / "rows.csv", tau=0, **SHORT
    )
    assert result.to_frame().arm.value_counts().to_dict() == {"greedy": 8, "guided": 8}
    assert "no chain is graded" in jaxgeom.write_report(tmp_path).read_text()


def test_the_evaluation_resumes_and_refuses_other_options(evaluation, tiny_model, no_weights):
    folder, options = evaluation
    before = read_result(folder, "guided")
    jaxgeom.evaluate_guidance(tiny_model, folder, **options)
    assert read_result(folder, "guided") == before
    with pytest.raises(JaxgeomError, match="window was 6 and is now 5"):
        jaxgeom.evaluate_guidance(tiny_model, folder, **options | {"window": 5})


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "either tau or"), ({"tau": -1}, "`tau=` is -1"), ({"tau": 1, "window": 0}, "`window=`")],
)
def test_bad_guidance_is_refused(tiny_model, no_weights, options, cause):
    with pytest.raises(JaxgeomError, match=cause):
        jaxgeom.guided_generate(tiny_model, QUESTIONS, **options)


def test_results_read_back_as_they_were_and_show_themselves(collapse_run, evaluation, tiny_model):
    folder, options = evaluation
    results = {
        collapse_run: jaxgeom.topology(collapse_run),
        folder: jaxgeom.guide(tiny_model, folder, **options),
    }
    for place, result in results.items():
        read = type(result).read(place)
        assert plain(read) == plain(result) and read.table.shape == result.table.shape
        assert repr(read) == repr(result) and len(repr(result).splitlines()) == 2
        assert read._repr_html_() == result._repr_html_()
    assert len(result.plot()) == 1


@pytest.mark.parametrize("stage", ["topology", "guide"])
def test_a_cap_on_memory_reaches_the_engine(stage, collapse_run, tiny_model, tmp_path, monkeypatch):
    """The larger cap holds the weights but no chain, and the smaller not even the weights."""
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # so that it is put back
    if stage == "topology":
        given = [shutil.copytree(collapse_run, tmp_path / "run"), "--threshold", 0.3]
    else:
        given = flags({"model": tiny_model, "task": "synthetic", "tau": 1, "out": tmp_path})
    weights = bytes_per_device(Decoder.load(tiny_model)) / 1e9
    assert "raise --device-memory" in command(app, stage, *given, "--device-memory", weights / 2)
    assert "GB of cache" in command(app, stage, *given, "--device-memory", weights * 1.001)


def test_a_table_is_not_read_as_its_column_names(tiny_model):
    import pandas as pd

    with pytest.raises(JaxgeomError, match="a table's column"):
        next(jaxgeom.read_attention(tiny_model, pd.DataFrame({"prompt": ["Why?"]})))
