import errno
import json
import re
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest

import jaxgeom
from jaxgeom import JaxgeomError, Run
from jaxgeom.cli.app import main
from jaxgeom.models import Checkpoint, Decoder
from jaxgeom.store import shard, writer

OPTIONS = {"task": "synthetic", "limit": 12, "max_new_tokens": 20, "batch_size": 4}


@pytest.fixture(scope="module")
def whole(tiny_model, tmp_path_factory):
    return jaxgeom.collect(tiny_model, tmp_path_factory.mktemp("whole"), **OPTIONS)


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(Decoder, "load", lambda *_, **__: pytest.fail("the weights were loaded"))


@pytest.fixture
def refusal(monkeypatch, tiny_model, tmp_path):
    """The one sentence with which `jaxgeom collect` exits."""

    def run(*arguments, model=tiny_model):
        command = ["jaxgeom", "collect", "--model", model, "--out", tmp_path / "run", *arguments]
        monkeypatch.setattr(sys, "argv", list(map(str, command)))
        with pytest.raises(SystemExit) as ending:
            main()
        assert ending.value.code.startswith("Error: ") and "\n" not in ending.value.code
        return ending.value.code

    return run


def assert_same_run(run, expected):
    assert len(run) == len(expected)
    for chain, other in zip(run, expected, strict=True):
        np.testing.assert_array_equal(chain.tokens, other.tokens)
        np.testing.assert_allclose(chain.states, other.states, rtol=2e-3, atol=1e-4)
        assert (chain.record.id, chain.record.answer) == (other.record.id, other.record.answer)


def test_a_run_holds_each_chain_and_names_its_model(whole, tiny_model):
    head = np.asarray(Decoder.load(tiny_model).embedding_and_head.head[...])
    assert whole.manifest["identity"]["model"] == str(tiny_model)
    assert [record.example for record in whole.records] == list(range(12))
    for chain in whole:
        assert chain.states.shape == (len(chain.tokens) + 1, 64)
        logits = chain.states[:-1].astype(np.float32) @ head.T
        chosen = logits[np.arange(len(logits)), chain.tokens]
        np.testing.assert_allclose(chosen, logits.max(axis=1), atol=1e-2)  # float16 states


def test_a_missing_answer_is_forced_outside_the_trajectory(whole, tiny_model):
    checkpoint = Checkpoint.open(tiny_model)
    tokenizer, chain = checkpoint.tokenizer(), whole[0]
    assert chain.record.answer_forced and "Final:" not in chain.record.text
    prompt = [
        *chain.prompt_tokens,
        *chain.tokens[: -1 if chain.record.stop_reason == "stop" else None],
    ]
    prompt += tokenizer.encode("\n\nFinal:", add_special_tokens=False)
    (fresh,) = jaxgeom.Engine(Decoder.load(checkpoint)).generate([jaxgeom.Request(prompt, 16)])
    place = next(t for t, token in enumerate(fresh.tokens) if tokenizer.decode([token]).strip())
    np.testing.assert_allclose(chain.before_answer, fresh.states[place], atol=5e-3)


def test_a_config_that_asks_for_sampling_is_still_greedy(whole, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.6}')
    assert_same_run(jaxgeom.collect(model, tmp_path / "run", **OPTIONS), whole)


@pytest.mark.slow
def test_kill_9_then_the_same_command_gives_the_uninterrupted_run(whole, tiny_model, tmp_path):
    # The third shard hangs half written, which is the worst moment to be killed at.
    script = f"""
import time, numpy, jaxgeom
from jaxgeom.store import writer
writer.COMMIT_BYTES = 1
save = numpy.savez
numpy.savez = lambda path, **k: time.sleep(600) if "000003" in str(path) else save(path, **k)
jaxgeom.collect({str(tiny_model)!r}, {str(tmp_path)!r}, dtype="float32", **{OPTIONS})
"""
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while process.poll() is None and not list(tmp_path.glob("shards/.partial*3/states.npy")):
            time.sleep(0.05)
        try:
            with pytest.raises(JaxgeomError, match="Another process is writing"):
                jaxgeom.collect(tiny_model, tmp_path, **OPTIONS)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL and len(Run.open(tmp_path)) == 2
    committed = (tmp_path / "shards/000001/states.npy").read_bytes()
    assert_same_run(jaxgeom.collect(tiny_model, tmp_path, **OPTIONS | {"batch_size": 1}), whole)
    assert (tmp_path / "shards/000001/states.npy").read_bytes() == committed
    assert not list(tmp_path.glob("shards/.partial*"))


def test_a_full_disk_loses_no_committed_chain(whole, tiny_model, tmp_path, monkeypatch):
    def fill_up(path, **arrays):
        if "000004" in str(path):
            raise OSError(errno.ENOSPC, "No space left on device")
        save(path, **arrays)

    save = np.savez
    with monkeypatch.context() as patch:
        patch.setattr(writer, "COMMIT_BYTES", 1)
        patch.setattr(shard.np, "savez", fill_up)
        with pytest.raises(JaxgeomError, match=r"No space left.*resume"):
            jaxgeom.collect(tiny_model, tmp_path, **OPTIONS)
    assert len(Run.open(tmp_path)) == 3
    assert_same_run(jaxgeom.collect(tiny_model, tmp_path, **OPTIONS), whole)


def test_ctrl_c_commits_what_is_finished(tiny_model, tmp_path, monkeypatch):
    def interrupted(*arguments, generate=jaxgeom.Engine.generate):
        completions = generate(*arguments)
        yield from (next(completions) for _ in range(3))
        raise KeyboardInterrupt

    monkeypatch.setattr(jaxgeom.Engine, "generate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jaxgeom.collect(tiny_model, tmp_path, **OPTIONS)
    assert len(Run.open(tmp_path)) == 3


def test_a_finished_run_loads_no_weights(whole, tiny_model, no_weights):
    assert len(jaxgeom.collect(tiny_model, whole.path, **OPTIONS)) == 12


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"max_new_tokens": 21}, "max_new_tokens was 20 and is now 21"),
        ({"limit": 13}, "examples was 12 and is now 13"),
        ({"steps": 9}, "data_hash"),
        ({"temperature": 0.5}, "temperature"),
        ({"dtype": "bfloat16"}, "dtype was float32"),
    ],
)
def test_a_different_run_is_refused_by_name(whole, tiny_model, no_weights, change, named):
    with pytest.raises(JaxgeomError, match=named):
        jaxgeom.collect(tiny_model, whole.path, **OPTIONS | change)


def test_other_weights_are_refused(whole, make_model, no_weights):
    with pytest.raises(JaxgeomError, match="revision was"):
        jaxgeom.collect(make_model(seed=1), whole.path, **OPTIONS)


def test_a_non_finite_chain_is_recorded_and_the_rest_go_on(make_model, tiny_model, tmp_path):
    (bad,) = Checkpoint.open(tiny_model).tokenizer().encode("~", add_special_tokens=False)

    def poison(weights):
        weights["model.embed_tokens.weight"][bad] = np.inf
        weights["lm_head.weight"][bad] = 0

    data = tmp_path / "prompts.csv"
    data.write_text("id,prompt\na,fine\nb,not ~ fine\nc,also fine\n")
    run = jaxgeom.collect(make_model(edit=poison), tmp_path / "run", data=data, max_new_tokens=4)
    assert [record.stop_reason == "non_finite" for record in run.records] == [False, True, False]
    assert np.isfinite(run.anchors("start")).all(axis=1).tolist() == [True, False, True]
    assert run[1].states.shape == (0, 64) and run[2].record.prompt == "also fine"


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('{"question": "Why?"}', "prompt"),
        ("", "no rows"),
        (json.dumps({"id": "long-one", "prompt": "q" * 9000}), "long-one.*context of 8,192"),
        (json.dumps({"id": "vast", "prompt": "q" * 10**6}), "vast has 1,000,000 characters"),
    ],
    ids=["no column", "empty", "long", "vast"],
)
def test_bad_rows_are_refused_before_the_weights_load(
    refusal, tmp_path, no_weights, content, named
):
    (tmp_path / "rows.jsonl").write_text(content)
    assert re.search(named, refusal("--data", tmp_path / "rows.jsonl"))


def test_too_little_disk_is_refused_before_the_weights_load(refusal, monkeypatch, no_weights):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "free some space" in refusal("--task", "synthetic")


def test_a_gated_model_says_how_to_get_access(refusal, monkeypatch):
    def refuse(*_, **__):
        response = SimpleNamespace(headers={}, request=None)
        raise huggingface_hub.errors.GatedRepoError("403", response=response)

    monkeypatch.setattr(huggingface_hub, "repo_info", refuse)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    assert "hf auth login" in refusal("--task", "synthetic", model="someone/gated")


@pytest.mark.parametrize(
    "arguments", [("--samples", 3), ("--mesh", "8"), ("--limit", 0), ("--dtype", "int4")]
)
def test_options_that_cannot_work_are_named(refusal, arguments):
    assert arguments[0] in refusal("--task", "synthetic", *arguments)


def test_a_new_commit_on_the_hub_does_not_strand_a_run(tiny_model, tmp_path, monkeypatch):
    commits = ["a" * 40]

    def snapshot(_, revision, **__):
        return shutil.copytree(tiny_model, tmp_path / (revision or commits[-1]), dirs_exist_ok=True)

    monkeypatch.setattr(huggingface_hub, "repo_info", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    jaxgeom.collect("someone/model", tmp_path / "run", **OPTIONS)
    commits.append("b" * 40)
    run = jaxgeom.collect("someone/model", tmp_path / "run", **OPTIONS)
    assert run.manifest["identity"]["revision"] == commits[0]
