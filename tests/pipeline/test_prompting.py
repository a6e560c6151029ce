"""System messages, raw prompts, stop texts, truncated sampling, labels and edits, through a run."""

import hashlib
import json
import shutil
import sys
from dataclasses import asdict

import numpy as np
import pytest

import jaxgeom
from jaxgeom import JaxgeomError, Run, edits
from jaxgeom.cli.app import main
from jaxgeom.engine import Completion
from jaxgeom.models import Checkpoint, Decoder
from jaxgeom.pipeline.collection.job import prepare
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.collection.setup import Setup, recorded_settings
from jaxgeom.pipeline.comparison.plan import StudyPlan
from jaxgeom.store.manifest import begun_with, require_same_run
from jaxgeom.tasks import load_examples

ROWS = [{"id": id, "prompt": f"What is {id}?", "level": n} for n, id in enumerate("abcd")]
OPTIONS = {"data": ROWS, "max_new_tokens": 20, "batch_size": 4}
PUSH = np.random.default_rng(0).normal(size=64)
BY_ID = {"b": [edits.Add(1, PUSH, "generated")], "d": [edits.Remove(0, PUSH), edits.Add(2, PUSH)]}


@pytest.fixture(scope="module")
def plain(tiny_model, tmp_path_factory):
    return jaxgeom.collect(tiny_model, tmp_path_factory.mktemp("plain"), **OPTIONS)


@pytest.fixture(scope="module")
def edited(tiny_model, tmp_path_factory):
    return jaxgeom.collect(tiny_model, tmp_path_factory.mktemp("edited"), **OPTIONS, edits=BY_ID)


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(Decoder, "load", lambda *_, **__: pytest.fail("the weights were loaded"))


@pytest.fixture
def command(monkeypatch, tiny_model, tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))

    def run(*arguments):
        words = ["--model", tiny_model, "--data", tmp_path / "rows.json", "--out", tmp_path / "run"]
        words += ["--max-new-tokens", 20, "--batch-size", 4, *arguments]
        monkeypatch.setattr(sys, "argv", ["jaxgeom", "collect", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        assert ending.value.code == 0
        return Run(tmp_path / "run")

    return run


def test_a_run_keeps_labels_and_entropies(plain, tiny_model):
    assert plain.to_frame().level.tolist() == [0, 1, 2, 3]
    chain = plain[0]
    logits = Decoder.load(tiny_model)(np.r_[chain.prompt_tokens, chain.tokens][None]).logits
    weights = np.exp(np.asarray(logits[0, len(chain.prompt_tokens) - 1 : -1], float))
    p = weights / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(chain.entropies, -(p * np.log(p)).sum(1), atol=1e-3)


def test_a_run_from_before_labels_resumes_without_them(tiny_model):
    examples, first_release = load_examples("prompts", ROWS).examples, hashlib.sha256()
    for example in examples:
        first_release.update(json.dumps(dict(list(asdict(example).items())[:9])).encode())
    bare = [{"id": row["id"], "prompt": row["prompt"]} for row in ROWS]
    earlier = prepare(Collection(tiny_model, data=bare), {}).identity
    assert earlier["data_hash"] == first_release.hexdigest()[:16]
    assert not {"system", "raw", "stop", "top_p", "edits", "labels_hash"} & earlier.keys()
    assert prepare(Collection(tiny_model, data=ROWS), earlier).identity == earlier


@pytest.mark.parametrize(
    "change",
    [
        {"system": "Be brief."},
        {"raw": True},
        {"stop": "Q:"},
        {"top_p": 0.9, "temperature": 1.0},
        {"top_k": 5, "temperature": 1.0},
        {"edits": BY_ID},
        {"quantize": "int8"},
        {"pool_by": "line", "layers": "all"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_option_is_part_of_the_identity(plain, tiny_model, no_weights, change):
    with pytest.raises(JaxgeomError, match=f"{next(iter(change))} was None and is now"):
        jaxgeom.collect(tiny_model, plain.path, **OPTIONS | change)


def test_an_identity_gives_back_the_settings_that_made_it(tiny_model):
    options = {"system": "S", "raw": True, "stop": "Q:", "temperature": 1, "top_p": 0.5, "top_k": 9}
    identity = json.loads(
        json.dumps(prepare(Collection(tiny_model, data=ROWS, **options), {}).identity)
    )
    again = prepare(Collection(tiny_model, data=ROWS, **recorded_settings(identity)), identity)
    assert again.identity == identity and again.requests[0].stop


def test_changed_labels_are_another_run(plain, tiny_model):
    settings = Collection(tiny_model, **OPTIONS | {"data": [row | {"level": 9} for row in ROWS]})
    job = prepare(settings, begun_with(plain.path))
    with pytest.raises(JaxgeomError, match="labels_hash was"):
        require_same_run(plain.path, plain.manifest["identity"], job.identity)


def test_a_rows_system_message_goes_before_the_runs(tiny_model):
    rows = [{"prompt": "Why?"}, {"prompt": "Why?", "system": "Own."}]
    workload = prepare(Collection(tiny_model, data=rows, system="All."), {}).workload
    first, second = (workload.tokenizer.decode(prompt.tokens) for prompt in workload.prompts)
    assert first == "<s><|system|>All.<|eot_id|><|user|>Why?<|eot_id|><|assistant|>"
    assert second == first.replace("All.", "Own.") and len(set(workload.prompt_hashes)) == 2


def test_a_model_without_a_template_reads_raw_prompts(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "base")
    settings = json.loads((model / "tokenizer_config.json").read_text())
    (model / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": None}))
    job = prepare(Collection(model, data=["Q: Why?\nA:"]), {})
    assert job.requests[0].prompt.tolist() == Checkpoint.open(model).tokenizer().encode(
        "Q: Why?\nA:"
    )
    assert job.identity == prepare(Collection(model, data=["Q: Why?\nA:"], raw=True), {}).identity


def test_a_stop_text_ends_the_chain_at_its_last_token(plain, command):
    decode, tokens = Setup.of(plain).tokenizer.decode, plain[0].tokens
    pairs = [decode(tokens[end - 2 : end]) for end in range(2, len(tokens))]
    text = next(pair for pair in pairs if pair.isascii() and "\0" not in pair)
    chain = command("--stop", "never written", "--stop", text)[0]
    np.testing.assert_array_equal(chain.tokens, tokens[: pairs.index(text) + 2])
    assert chain.record.stop_reason == "stop" and len(chain.states) == len(chain.tokens) + 1
    assert chain.record.text == plain[0].record.text.partition(text)[0]


def test_a_stop_text_is_neither_graded_nor_kept_before_a_forced_answer(tiny_model):
    rows = [{"prompt": "Q: 1 + 2?", "answer": 3}]
    job = prepare(Collection(tiny_model, data=rows, delimiter="Final:", stop="\nFinal: 8"), {})
    (request,), tokenizer = job.requests, job.workload.tokenizer

    def completion(text):
        tokens = np.array(tokenizer.encode(text, add_special_tokens=False))
        return Completion(0, tokens, np.ones((len(tokens) + 1, 64)), tokens * 0.0, "stop")

    record = job.workload.chain(request, completion("Final: 3\n\nFinal: 8")).record
    assert (record.text, record.answer, record.correct) == ("Final: 3\n", "3", True)
    forced = request.then(completion("Add them.\nFinal: 8")).prompt[len(request.prompt) :]
    assert tokenizer.decode(forced) == "Add them.\n\nFinal:"


@pytest.mark.slow
@pytest.mark.parametrize("truncation", [("--top-k", 1), ("--top-p", 1e-6)])
def test_sampling_among_one_token_is_greedy(plain, command, truncation):
    for chain, greedy in zip(command("--temperature", 5, *truncation), plain, strict=True):
        np.testing.assert_array_equal(chain.tokens, greedy.tokens)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["generate", "replay"])
def test_layers_pooled_by_step_are_the_means_of_each_steps_tokens(tiny_model, way):
    rows = [{"prompt": "Why?", "reply": "ab\n\ncd\nx", "correct": "yes"}]
    data = load_examples("prompts", rows, replies=True)
    job = prepare(Collection(tiny_model, layers=[1], pool_by="line"), {}, data)
    (done,) = getattr(job.engine(model := Decoder.load(tiny_model)), way)(job.requests)
    chain = job.workload.chain(job.requests[0], done)
    assert len(chain.tokens) == 9 and chain.record.correct and chain.record.correct_given
    layers = model(np.r_[chain.prompt_tokens, chain.tokens][None], layers=[1]).layers
    steps = np.split(np.asarray(layers[0, len(chain.prompt_tokens) - 1 :]), [1, 5, 8])
    np.testing.assert_allclose(chain.layers, [step.mean(0) for step in steps], atol=1e-2)


@pytest.mark.slow
def test_each_prompt_runs_under_its_own_edits(edited, plain, tiny_model):
    model = Decoder.load(tiny_model)
    for index in (0, 2):
        np.testing.assert_array_equal(edited[index].tokens, plain[index].tokens)
    start = len(edited[1].prompt_tokens)
    for index, own in {1: [edits.Add(1, PUSH, range(start, 999))], 3: BY_ID["d"]}.items():
        chain = edited[index]
        out = model(np.r_[chain.prompt_tokens, chain.tokens][None], edits=own)
        np.testing.assert_allclose(chain.states, out.states[0, start - 1 :], atol=1e-2)
        assert chain.tokens.tolist() != plain[index].tokens.tolist()


@pytest.mark.slow
def test_a_runs_edits_read_back_and_resume_it_in_any_form(edited, plain, command, tmp_path):
    stored = edits.load(edited)
    assert list(map(len, stored)) == [0, 1, 0, 2] and edits.load(plain) == []
    assert stored[1][0][:4] == BY_ID["b"][0][:4]
    np.testing.assert_array_equal(stored[3][1].vector, PUSH.astype(np.float32))
    shutil.copytree(edited.path, tmp_path / "run")
    for form in (stored, BY_ID):
        edits.save(tmp_path / "edits.safetensors", form)
        assert len(command("--edits", tmp_path / "edits.safetensors").manifest["invocations"]) == 1


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([edits.Add(1, np.ones(5))], r"shape \[5\] and the model's states have \[64\]"),
        ({"a": [edits.Add(3, PUSH)]}, "layer"),
        ([[], [], [], [edits.Add(1, PUSH * np.inf)]], "NaN or infinity"),
        ([edits.Replace(1, 500, PUSH)], "no position 500"),
        ({"e": [edits.Add(1, PUSH)]}, "names the id 'e'"),
        ([[edits.Add(1, PUSH)]], "lists for 1 prompts, and there are 4"),
        (edits.Add(1, PUSH), "Give the edits as a list"),
        ("missing.safetensors", "Cannot read the edits"),
        (__file__, "damaged or holds no edits"),
    ],
)
def test_bad_edits_are_refused_before_the_weights(tiny_model, tmp_path, no_weights, given, cause):
    with pytest.raises(JaxgeomError, match=cause):
        jaxgeom.collect(tiny_model, tmp_path, **OPTIONS, edits=given)


@pytest.mark.slow
def test_a_stored_run_gives_the_job_that_writes_it_again(edited, tmp_path):
    setup = Setup.of(edited)
    job = setup.job()
    for done in job.engine(setup.load(job.requests)).generate(job.requests):
        again = job.workload.chain(job.requests[done.index], done).record
        stored = edited.records[done.index]
        assert asdict(again) | {"mean_logprob": 0} == asdict(stored) | {"mean_logprob": 0}
    copy = shutil.copytree(edited.path, tmp_path / "run")
    edits.save(copy / "edits.safetensors", [])
    with pytest.raises(JaxgeomError, match="is not what the run was made with"):
        Setup.of(Run(copy))


@pytest.mark.slow
def test_topology_reads_an_edited_run_under_its_edits(tiny_model, tmp_path):
    from jaxgeom.analysis.topology.options import TopologyOptions
    from jaxgeom.pipeline.collection.collect import collect_run
    from jaxgeom.pipeline.topology.recording import DiagramRecorder

    settings = Collection(tiny_model, **OPTIONS, edits=[edits.Add(0, PUSH, "generated")])
    with DiagramRecorder(tmp_path / "watched", TopologyOptions(rips_chains=0)) as recorder:
        collect_run(settings, tmp_path / "watched", recorder)
    collect_run(settings, tmp_path / "read")
    watched, read = (
        jaxgeom.measure_topology(tmp_path / name, rips_chains=0).table.total_persistence
        for name in ("watched", "read")
    )
    np.testing.assert_allclose(read, watched, rtol=1e-3)


def test_a_study_file_takes_the_options(tmp_path):
    (tmp_path / "study.toml").write_text(
        'models = ["m"]\nsystem = "Be brief."\nstop = ["Q:", "\\n\\n"]\ntemperature = 0.6\n'
        "top_p = 0.9\n[tasks.gsm8k]\ntemplate_options = { enable_thinking = false }\n"
    )
    (settings,) = StudyPlan.read(tmp_path / "study.toml").collections().values()
    typed = Collection("m", template_options=["enable_thinking=False"]).template_values
    assert typed == {"enable_thinking": False}
    expected = {"system": "Be brief.", "stop": ["\n\n", "Q:"], "top_p": 0.9}
    assert settings.when_set() == expected | {"template_options": typed}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"top_p": 0.9}, "no effect on greedy"),
        ({"top_p": 0, "temperature": 1}, "give a share"),
        ({"top_k": 0, "temperature": 1}, "at least 1"),
        ({"stop": [""]}, "give a text"),
        ({"template_options": "enable_thinking"}, "NAME=VALUE"),
        ({"template_options": {"a": 1}, "raw": True}, "uses no template"),
        ({"pool_by": "line"}, "no layers to pool"),
        ({"quantize": "int4"}, "int8 or fp8"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(JaxgeomError, match=cause):
        Collection("m", **options)
