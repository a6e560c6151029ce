import hashlib
import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxgeom
from jaxgeom import JaxgeomError, Recipe
from jaxgeom.models import Checkpoint
from jaxgeom.store.manifest import begun_with, read_manifest, require_same_run
from jaxgeom_models import digests
from tests.models import folders
from tests.models.folders import EMBEDDING, HEAD, WEIGHTS, edit_json, edit_weights, nudge


def revision(folder):
    return Checkpoint.open(folder).revision


def edit_vocabulary(folder):
    words = json.loads((folder / "tokenizer.json").read_text())
    del words["model"]["merges"][-1]
    edit_json(folder / "tokenizer.json", **words)


CHANGES = {
    "one bit": lambda folder: edit_weights(folder, nudge),
    "stop token": lambda folder: edit_json(folder / "generation_config.json", eos_token_id=9),
    "template": lambda folder: folders.set_template(folder, "<|eot_id|>\n"),
    "config": lambda folder: edit_json(folder / "config.json", rope_theta=1e4),
    "adapter": folders.save_adapter,
    "vocabulary": edit_vocabulary,
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_is_another_model(folder, change):
    before = Checkpoint.open(folder).identity
    CHANGES[change](folder)
    with pytest.raises(JaxgeomError, match="revision was"):
        require_same_run(folder, before, Checkpoint.open(folder).identity)


def test_saving_the_same_model_again_changes_nothing(make_model):
    folder = make_model(tie_word_embeddings=True)
    before = revision(folder)
    edit_weights(folder, lambda weights: weights.update({HEAD: weights[EMBEDDING]}))
    folders.into_shards(folder)
    edit_json(folder / "config.json", transformers_version="9", use_cache=False, rope_theta=500000)
    Checkpoint.open(folder).tokenizer().save_pretrained(folder)
    assert revision(folder) == before


def test_the_recipe_of_the_digest_stays_as_stored_runs_know_it(tmp_path):
    save_file({"w": np.arange(6, dtype=np.float32).reshape(2, 3)}, tmp_path / WEIGHTS)
    edit_json(tmp_path / "config.json", model_type="llama", eos_token_id=0)
    words = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
    edit_json(tmp_path / "tokenizer.json", model=words, added_tokens=[])
    assert revision(tmp_path) == "21a1cf6dbdab115d89a161b3391b0bfb6fa5da69"


def test_weights_are_read_once_until_they_are_written(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "_REMEMBERED_FROM_BYTES", 0)
    monkeypatch.setattr(digests, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(digests, "_SETTLED_SECONDS", np.inf)
    before = revision(folder)
    assert not (tmp_path / "cache").exists()
    monkeypatch.setattr(digests, "_SETTLED_SECONDS", -1)
    assert revision(folder) == before
    with monkeypatch.context() as patch:
        patch.setattr(digests, "_hash_tensor", lambda _: pytest.fail("read again"))
        assert revision(folder) == before
    for note in (tmp_path / "cache").rglob("*.json"):
        note.write_text("[[1")
    assert revision(folder) == before

    status = (folder / WEIGHTS).stat()
    with (folder / WEIGHTS).open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    os.utime(folder / WEIGHTS, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert revision(folder) != before


def first_revision(folder):
    """A folder's revision in the first release."""
    rows = hashlib.sha256()
    for name, weight in sorted(load_file(folder / WEIGHTS).items()):
        rows.update(name.encode() + (weight[:1] if weight.ndim > 1 else weight).tobytes())
    config = json.dumps(json.loads((folder / "config.json").read_text()), sort_keys=True)
    return hashlib.sha256(config.encode() + rows.digest()).hexdigest()[:40]


@pytest.fixture
def begin(tmp_path, make_run):
    """Start a run with the first release's identity; returns the call that checks its resuming."""
    from jaxgeom.pipeline.collection.job import prepare
    from jaxgeom.pipeline.collection.settings import Collection

    (tmp_path / "rows.jsonl").write_text('{"prompt": "Think  1 step"}\n{"prompt": "B"}\n')

    def start(folder, stop_tokens=(2, 3), tokenizer=None):
        settings, out = Collection(folder, data=tmp_path / "rows.jsonl"), tmp_path / "run"
        with pytest.MonkeyPatch.context() as patch:
            if tokenizer:
                patch.setattr(Checkpoint, "tokenizer", lambda _: tokenizer)
            identity = prepare(settings, {}).identity | {"revision": first_revision(folder)}
        del identity["model_digest"], identity["first_rows_digest"]
        make_run(out, [np.ones((2, 64))], identity)
        edit_json(out / "manifest.json", stop_tokens=list(stop_tokens))

        def resume():
            job = prepare(settings, begun_with(out))
            require_same_run(out, identity, job.identity)
            return job

        return resume

    return start


@pytest.mark.parametrize("change", ["stop token", "template", "config", "adapter"])
def test_an_old_run_refuses_what_it_can_know_has_changed(folder, begin, change):
    resume = begin(folder)
    resume()
    CHANGES[change](folder)
    with pytest.raises(JaxgeomError, match="another `out=`"):
        resume()


def test_an_old_run_that_ignored_the_head_is_not_mixed_with_new_chains(folder, begin):
    edit_json(folder / "config.json", tie_word_embeddings=True)
    with pytest.raises(JaxgeomError, match="revision was"):
        begin(folder)()


def test_an_old_run_keeps_its_stop_tokens(folder, begin):
    assert begin(folder, stop_tokens=[2])().stop_tokens == {2}


def test_an_old_run_keeps_the_ids_that_it_began_with(folder, begin):
    from transformers import AutoTokenizer

    plain = json.loads((folder / "tokenizer.json").read_text())["pre_tokenizer"]
    split = {"type": "Split", "pattern": {"String": "i"}, "behavior": "Isolated", "invert": False}
    steps = {"type": "Sequence", "pretokenizers": [split, plain]}
    edit_json(folder / "tokenizer.json", pre_tokenizer=steps)
    edit_json(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    former, now = AutoTokenizer.from_pretrained(folder), Checkpoint.open(folder).tokenizer()
    assert former.encode("Think") != now.encode("Think")
    prompt = begin(folder, tokenizer=former)().requests[0].prompt
    assert former.convert_tokens_to_ids("Think") in prompt


@pytest.mark.slow
def test_an_old_run_resumes_and_predicts_and_is_then_held_to_every_weight(
    folder, tmp_path, monkeypatch
):
    from jaxgeom.store import writer

    rows = [{"prompt": f"{i * 37 % 101}", "answer": "AB"[i % 2]} for i in range(60)]
    (data := tmp_path / "rows.json").write_text(json.dumps(rows))
    out, settings = tmp_path / "run", {"data": data, "delimiter": "Answer:", "max_new_tokens": 4}
    with monkeypatch.context() as patch:
        old = {"model": str(folder), "revision": first_revision(folder)}
        patch.setattr(Checkpoint, "identity", old)
        patch.setattr(writer, "COMMIT_BYTES", 1)
        jaxgeom.collect(folder, out, **settings)
        jaxgeom.train_operators(out, kinds=["ridge"], recipe=Recipe(epochs=2), seeds=1)
    shutil.rmtree(max((out / "shards").iterdir()))
    saved = out / "operators/before_answer/ridge"

    folder = folder.rename(tmp_path / "moved")
    assert len(jaxgeom.predict_answers(saved, data, model=folder).answers) == 60
    run = jaxgeom.collect(folder, out, **settings)
    assert len(jaxgeom.load_operator(saved).predict(run)) == 60
    assert read_manifest(out)["identity"]["revision"] == old["revision"]

    edit_weights(folder, nudge)
    assert first_revision(folder) == old["revision"]
    with pytest.raises(JaxgeomError, match="revision was"):
        jaxgeom.collect(folder, out, **settings)
    with pytest.raises(JaxgeomError, match="was trained on states of"):
        jaxgeom.predict_answers(saved, data, model=folder)
    with pytest.raises(JaxgeomError, match="is not the model that wrote"):
        jaxgeom.measure_topology(out, model=folder)
