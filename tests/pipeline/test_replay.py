import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import jaxgeom
from jaxgeom import JaxgeomError, Run, edits
from jaxgeom.cli.app import app
from jaxgeom.models import Checkpoint, Decoder
from jaxgeom.pipeline.topology import measure

ROWS = [
    {"id": "a", "prompt": "2 + 2?", "reply": "Add them.\nFinal: 4", "answer": 4, "by": "ada"},
    {"id": "b", "prompt": "3 + 3?", "reply": "Final: 7", "answer": 6, "by": "bob"},
    {"id": "c", "prompt": "2 + 2?", "reply": "Final: 5", "answer": 4, "correct": True, "by": "bob"},
    {"id": "d", "prompt": "4 + 4?", "reply": "Who knows.", "answer": 8, "by": "ada"},
]
OPTIONS = {"delimiter": "Final:", "layers": [1]}


@pytest.fixture(scope="module")
def whole(tiny_model, tmp_path_factory):
    return jaxgeom.replay(tiny_model, tmp_path_factory.mktemp("whole"), data=ROWS, **OPTIONS)


@pytest.fixture(scope="module")
def collected(tiny_model, tmp_path_factory):
    """Sampled, steered, labelled and cut off, with answers that had to be forced."""
    rows = [{key: row[key] for key in ("id", "prompt", "answer", "by")} for row in ROWS]
    push = [edits.Add(1, np.linspace(-1, 1, 64), "generated")]
    options = {"max_new_tokens": 6, "samples": 2, "temperature": 1, "system": "Be brief."}
    out = tmp_path_factory.mktemp("collected")
    return jaxgeom.collect(tiny_model, out, data=rows, edits=push, **options, **OPTIONS)


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(Decoder, "load", lambda *_, **__: pytest.fail("The weights were loaded."))


def assert_same_chains(found, expected):
    assert len(found) == len(expected)
    for index, (one, other) in enumerate(zip(found, expected, strict=True)):
        assert one.prompt_tokens.tolist() == other.prompt_tokens.tolist()
        assert one.tokens.tolist() == other.tokens.tolist()
        np.testing.assert_allclose(one.logprobs, other.logprobs, atol=1e-4)
        np.testing.assert_allclose(one.entropies, other.entropies, atol=1e-4)
        # The last place of float16 may round either way.
        np.testing.assert_allclose(one.states, other.states, rtol=1e-3, atol=1e-4)
        layers = found.layer_states(index), expected.layer_states(index)
        np.testing.assert_allclose(*layers, rtol=1e-3, atol=1e-4)
        assert one.record.stop_reason == other.record.stop_reason


def test_a_chain_is_the_reply_and_the_end_of_turn_after_the_prompt(whole, tiny_model):
    checkpoint = Checkpoint.open(tiny_model)
    tokenizer, model = checkpoint.tokenizer(), Decoder.load(checkpoint)
    texts = [tokenizer.decode(np.append(*whole.tokens(index))) for index in range(4)]
    frame = "<s><|user|>{prompt}<|eot_id|><|assistant|>{reply}<|eot_id|>"
    assert texts == [frame.format(**row) for row in ROWS]
    chain = whole[2]  # It shares its prompt with the first.
    plain = model(np.append(chain.prompt_tokens, chain.tokens)[None], layers=[1])
    own = slice(len(chain.prompt_tokens) - 1, None)
    np.testing.assert_allclose(chain.states, plain.states[0, own], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(whole.layer_states(2), plain.layers[0, own], rtol=1e-3, atol=1e-4)
    assert tokenizer.decode(chain.tokens[chain.record.answer_position :]).strip()[0] == "5"
    np.testing.assert_array_equal(chain.before_answer, chain.states[chain.record.answer_position])


def test_the_users_grade_wins_and_other_columns_are_labels(whole):
    table = whole.to_frame()
    assert list(table.id) == list("abcd") and list(table.by) == ["ada", "bob", "bob", "ada"]
    assert list(table.correct) == [True, False, True, False]
    assert list(table.correct_given) == [False, False, True, False]
    assert [record.answer for record in whole.records] == ["4", "7", "5", None]
    assert set(table.stop_reason) == {"stop"} and not table.answer_forced.any()


def test_the_command_reads_messages_and_puts_equal_prompts_together(
    whole, tiny_model, tmp_path, monkeypatch
):
    def spy(engine, requests, on_step, replay=jaxgeom.Engine.replay):
        order.extend(request.stream[0] for request in requests)
        return replay(engine, requests, on_step)

    order, roles = [], {"user": "prompt", "assistant": "reply"}
    monkeypatch.setattr(jaxgeom.Engine, "replay", spy)
    rows = [{"messages": [{"role": r, "content": row[roles[r]]} for r in roles]} for row in ROWS]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = [f"--model={tiny_model}", f"--data={tmp_path}/chats.jsonl", f"--out={tmp_path}/run"]
    done = CliRunner().invoke(app, ["replay", *flags, "--layers=1"], catch_exceptions=False)
    assert done.exit_code == 0 and "greedy" not in done.output
    assert_same_chains(Run(tmp_path / "run"), whole)
    assert order == [0, 2, 1, 3]


def test_a_run_through_its_own_model_gives_back_its_states(collected, tiny_model, tmp_path):
    run = jaxgeom.replay(tiny_model, tmp_path, data=collected.path, layers=[1])
    assert_same_chains(run, collected)
    assert any(r.answer_forced and r.stop_reason == "length" for r in collected.records)
    for record, source in zip(run.records, collected.records, strict=True):
        assert record.mean_logprob == pytest.approx(source.mean_logprob, abs=1e-4)
        assert record == replace(source, answer_token=None, mean_logprob=record.mean_logprob)
    assert np.isnan(run.anchors("before_answer")).all()
    assert (run.about.replayed, run.about.written_by) == ("run", str(tiny_model))
    assert run.about.data_source == collected.about.data_source  # which names compare's task


@pytest.mark.parametrize("template", [False, True])
def test_another_model_keeps_the_tokens_only_if_it_frames_them_alike(
    collected, make_model, tmp_path, template
):
    other = make_model(seed=1)
    if template:
        (other / "chat_template.jinja").write_text(
            "{% for m in messages %}{{ m.content }}<|eot_id|>{% endfor %}<|user|>"
        )
    run = jaxgeom.replay(other, tmp_path, data=collected[2:], limit=3)
    tokenizer = Checkpoint.open(other).tokenizer()
    assert len(run) == 4 and "edits" not in run.manifest["identity"]
    for chain, source in zip(run, collected[2:6], strict=True):
        for name in ("example", "sample", "id", "text", "correct", "labels", "stop_reason"):
            assert getattr(chain.record, name) == getattr(source.record, name)
        assert source.record.stop_reason == "length"
        anew = tokenizer.encode(source.record.text, add_special_tokens=False)
        assert chain.tokens.tolist() == (anew if template else source.tokens.tolist())
        assert "Be brief." in tokenizer.decode(chain.prompt_tokens)
        assert not np.allclose(chain.states[0], source.states[0], atol=0.1)


def test_a_reply_without_tags_is_graded_though_the_template_opens_a_thinking(make_model, tmp_path):
    model = make_model()
    template = Checkpoint.open(model).tokenizer().chat_template
    (model / "chat_template.jinja").write_text(template + "<think>")
    replies = ["Final: 4", "Final: 5</think>Final: 4", "<think>Final: 4"]
    rows = [ROWS[0] | {"reply": reply} for reply in replies]
    run = jaxgeom.replay(model, tmp_path, data=rows, **OPTIONS)
    assert [record.correct for record in run.records] == [True, True, False]
    np.testing.assert_array_equal(run[0].before_answer, run[0].states[-3])
    answers = jaxgeom.Trajectories.from_run(run, unit="line", part="answer")
    assert answers.lengths.tolist() == [2, 2, 0]


@pytest.mark.slow
def test_a_replayed_run_keeps_its_problems_steps_and_edits_that_it_never_reached(
    make_model, tmp_path
):
    model = make_model(eos_token_id=list(range(320)))  # Every chain ends at once.
    late = [edits.Replace(1, 900, np.ones(64))]
    options = {"limit": 2, "steps": [7, 9], "max_new_tokens": 900, "layers": [1]}
    source = jaxgeom.collect(model, tmp_path / "a", task="synthetic", edits=late, **options)
    run = jaxgeom.replay(model, tmp_path / "b", data=source, layers=[1])
    assert_same_chains(run, source)
    assert measure._known(run)["steps"].tolist() == [7, 9]


def test_a_text_that_overflows_spoils_no_other(whole, make_model, tmp_path):
    def overflow(weights):
        weights["model.embed_tokens.weight"][token] = np.inf

    token = Checkpoint.open(whole.about.model).tokenizer().convert_tokens_to_ids("~")
    rows = [ROWS[0] | {"reply": "Add " + "~" * 90}, *ROWS]
    run = jaxgeom.replay(make_model(edit=overflow), tmp_path, data=rows, **OPTIONS)
    assert run.records[0].stop_reason == "non_finite" and not len(run[0].states)
    assert_same_chains(run[1:], whole)


def test_weights_past_the_device_are_streamed_to_the_same_states(make_model, tmp_path, caplog):
    deep = make_model(num_hidden_layers=48, num_attention_heads=2, num_key_value_heads=1)
    cap = {"device_memory": (deep / "model.safetensors").stat().st_size * 0.8e-9}
    with pytest.raises(JaxgeomError, match="needs"):
        jaxgeom.collect(deep, tmp_path / "refused", data=["Why?"], **cap)
    with caplog.at_level(logging.INFO, "jaxgeom"):
        resident = jaxgeom.replay(deep, tmp_path / "resident", data=ROWS, **OPTIONS)
        assert "from disk" not in caplog.text
        streamed = jaxgeom.replay(deep, tmp_path / "streamed", data=ROWS, **OPTIONS, **cap)
        assert "from disk" in caplog.text
    assert_same_chains(streamed, resident)


def test_a_finished_replay_loads_no_weights(whole, tiny_model, no_weights):
    assert len(jaxgeom.replay(tiny_model, whole.path, data=ROWS, **OPTIONS)) == 4


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        ({"reply": " "}, {}, "(?i)row 4.*no reply"),
        ({"reply": "7 " * 5000}, {}, "id d has .* context of 8,192.*skip_long"),
        ({"correct": "perhaps"}, {}, "(?i)row 4.*correct"),
        ({}, {"layers": [9]}, "[lL]ayer"),
        ({}, {"device_memory": 1e-5}, "device_memory"),
        ({"reply": "Another."}, {}, "holds a different run"),
    ],
)
def test_bad_input_is_refused_before_the_weights(
    whole, tiny_model, tmp_path, no_weights, last, options, message
):
    if "different" in message:
        shutil.copytree(whole.path, tmp_path, dirs_exist_ok=True)
    with pytest.raises(JaxgeomError, match=message):
        jaxgeom.replay(tiny_model, tmp_path, [*ROWS[:3], ROWS[3] | last], **OPTIONS | options)


def test_a_run_is_neither_overwritten_nor_graded_anew(whole, tiny_model, tmp_path, no_weights):
    with pytest.raises(JaxgeomError, match="is the run to replay"):
        jaxgeom.replay(tiny_model, whole.path, data=whole)
    with pytest.raises(JaxgeomError, match="leave `task=` out"):
        jaxgeom.replay(tiny_model, tmp_path, data=whole, task="gsm8k")


def test_texts_past_the_context_can_be_left_out_and_counted(whole, tiny_model, tmp_path):
    rows = [ROWS[0], ROWS[1] | {"reply": "7 " * 5000}, *ROWS[2:]]
    run = jaxgeom.replay(tiny_model, tmp_path, data=rows, skip_long=True, **OPTIONS)
    assert [record.example for record in run.records] == [0, 2, 3] and run.about.too_long == 1
    assert_same_chains(run[1:], whole[2:])


@pytest.mark.slow
def test_kill_9_then_the_same_call_gives_the_uninterrupted_run(whole, tiny_model, tmp_path):
    # The third shard hangs half written.
    script = f"""
import time, numpy, jaxgeom
from jaxgeom.store import writer
writer.COMMIT_BYTES = 1
save = numpy.savez
numpy.savez = lambda path, **k: time.sleep(600) if "000003" in str(path) else save(path, **k)
jaxgeom.replay({str(tiny_model)!r}, {str(tmp_path)!r}, {ROWS}, dtype="float32", **{OPTIONS})
"""
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while process.poll() is None and not list(tmp_path.glob("shards/.partial*3/states.npy")):
            time.sleep(0.05)
        process.kill()
    assert process.returncode == -signal.SIGKILL and len(Run(tmp_path)) == 2
    run = jaxgeom.replay(tiny_model, tmp_path, data=ROWS, **OPTIONS)
    assert_same_chains(run, whole)
    assert (
        run.to_frame()
        .drop(columns="mean_logprob")
        .equals(whole.to_frame().drop(columns="mean_logprob"))
    )
    assert len(run.manifest["invocations"]) == 2 and not list(tmp_path.glob("shards/.partial*"))


@pytest.mark.slow
def test_two_hosts_give_the_run_of_one_device(whole, tiny_model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "jaxgeom", "replay", f"--model={tiny_model}", "--layers=1"]
    command += [f"--data={whole.path}", f"--out={tmp_path}", "--mesh=2x2"]
    command += [f"--coordinator={address}", "--hosts=2"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    environment["JAX_COORDINATOR_BIND_ADDRESS"] = address
    with ExitStack() as running:
        hosts = []
        for index in range(2):
            host = subprocess.Popen([*command, f"--host-index={index}"], env=environment)
            hosts.append(running.enter_context(host))
            running.callback(host.kill)
        assert [host.wait(300) for host in hosts] == [0, 0]
    assert_same_chains(Run(tmp_path), whole)
