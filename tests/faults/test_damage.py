"""Wherever a stored file is damaged, a reader gives the right values or names the file."""

import contextlib
import errno
import json
import pickle
import shutil
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from jaxgeom import JaxgeomError, Run, Trajectories
from jaxgeom.models import Checkpoint, Decoder, ModelError
from jaxgeom.pipeline.energy.measure import energy
from jaxgeom.store.diagrams import read_diagrams, write_diagrams
from jaxgeom.store.journal import Journal
from jaxgeom.store.results import read_per_example, read_result, write_result
from jaxgeom.training import checkpoints

RANDOM = np.random.default_rng(0)
STATES = [RANDOM.normal(size=(n, 6)).astype(np.float32) for n in (3, 1500, 2)]


def damaged(file, flips):
    """Damage the file in place in one way after another, and mend it at the end."""
    whole, rng = file.read_bytes(), np.random.default_rng(0)
    versions = [b"", whole[: len(whole) // 2], whole[:-1], bytes(len(whole))]
    # Half of the flips go to the start, where one bit of a header changes every value.
    for place in rng.integers([min(len(whole), 128), len(whole)] * flips):
        flipped = whole[place] ^ 1 << rng.integers(8)
        versions.append(whole[:place] + bytes([flipped]) + whole[place + 1 :])
    versions += [whole.replace(b"<f", b">f", 1), whole.replace(b"<f", b"<i", 1)]
    versions += [whole.replace(b"(1502,)", b"(1402,)")]
    for version in versions:
        if version != whole:
            file.write_bytes(version)
            yield
    file.write_bytes(whole)


def assert_right_or_refused(read, file, flips, message):
    expected, refusals = read(), 0
    for _ in damaged(file, flips):
        try:
            found = read()
        except JaxgeomError as error:
            assert message in str(error) or "upgrade" in str(error)
            assert "\n" not in str(error) and "allow_pickle" not in str(error)
            refusals += 1
        else:
            np.testing.assert_equal(found, expected)
    return refusals


@pytest.mark.parametrize("name", ["states.npy", "index.npz", "anchors.npz", "records.jsonl"])
def test_a_shard(make_run, tmp_path, name):
    def read():
        run = Run.open(tmp_path)
        anchors = [run.anchors(each) for each in ("start", "second", "end", "before_answer")]
        return [vars(chain) for chain in run], anchors, run.lengths, run.width

    make_run(tmp_path, STATES, mean_logprob=[-1.25, -2.5, -0.75])
    assert assert_right_or_refused(read, tmp_path / "shards/000001" / name, 40, "000001 is damaged")


@pytest.mark.parametrize("name", ["stage.json", "stage.parquet"])
def test_a_result(tmp_path, name):
    def read():
        return read_result(tmp_path, "stage"), read_per_example(tmp_path, "stage").to_dict()

    values = RANDOM.normal(size=20)
    write_result(tmp_path, "stage", {"values": values}, pd.DataFrame({"x": values}))
    assert assert_right_or_refused(read, tmp_path / "results" / name, 40, "run the stage stage")


def test_a_table_is_never_shown_with_another_result(tmp_path):
    for name, value in ("old", 1), ("new", 2):
        write_result(tmp_path / name, "stage", {"x": value}, pd.DataFrame({"x": [value]}))
    shutil.copy(tmp_path / "old/results/stage.parquet", tmp_path / "new/results")
    with pytest.raises(JaxgeomError, match=r"stage\.parquet is missing or damaged"):
        read_per_example(tmp_path / "new", "stage")


def test_a_result_without_a_version_opens_and_a_newer_one_does_not(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/old.json").write_text('{"x": 1}')
    (tmp_path / "results/new.json").write_text('{"format_version": 99, "crc32": "of another kind"}')
    assert read_result(tmp_path, "old") == {"x": 1}
    with pytest.raises(JaxgeomError, match=r"new\.json has format version 99.*upgrade"):
        read_result(tmp_path, "new")


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 1}', '{"name": "a web app"}'])
def test_a_manifest(make_run, tmp_path, content):
    make_run(tmp_path, STATES)
    (tmp_path / "manifest.json").write_text(content)
    with pytest.raises(JaxgeomError, match=r"manifest\.json is damaged"):
        Run.open(tmp_path)


def test_diagrams_and_guided_records_count_as_absent(tmp_path):
    bars = [[RANDOM.random((3, 2)), RANDOM.random((1, 2))]]
    write_diagrams(tmp_path / "0-0.npz", "key", {"layer": bars, "rips": bars})
    journal = Journal(tmp_path, {})
    journal.write("arm", (0, 0), {"spent": 123456, "gains": RANDOM.random(9).tolist()})
    readers = {
        "0-0.npz": lambda: read_diagrams(tmp_path / "0-0.npz", "key"),
        "arm/0-0.json": lambda: journal.read("arm", (0, 0)),
    }
    for name, read in readers.items():
        expected = read()
        assert expected
        for _ in damaged(tmp_path / name, 200):
            if (found := read()) is not None:
                np.testing.assert_equal({key: found[key] for key in expected}, expected)


def test_a_checkpoint(tmp_path):
    def read():
        restored = checkpoints.restore_checkpoint(tmp_path, arrays)
        return np.asarray(restored["w"]), checkpoints.read_about(tmp_path)

    arrays = {"w": jnp.asarray(RANDOM.normal(size=4096), jnp.float32)}
    checkpoints.save_checkpoint(tmp_path, arrays, {"history": RANDOM.random(20).tolist()})
    files = [file for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size]
    assert sum(assert_right_or_refused(read, file, 2, "is damaged") for file in files)


def test_a_checkpoint_that_does_not_fit_leaves_the_earlier_one(tmp_path, monkeypatch):
    checkpoints.save_checkpoint(tmp_path, {"w": jnp.ones(2)}, {"epoch": 1})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4_000_000))
    with pytest.raises(JaxgeomError, match=r"has 4\.0 MB free.*free some space"):
        checkpoints.save_checkpoint(tmp_path, {"w": jnp.ones(2**20)}, {"epoch": 2})
    assert checkpoints.read_about(tmp_path) == {"epoch": 1}


def test_a_full_device_is_not_taken_for_a_damaged_checkpoint(tmp_path, monkeypatch):
    checkpoints.save_checkpoint(tmp_path, {"w": jnp.ones(2)}, {})
    monkeypatch.setattr(checkpoints.ocp.args, "StandardRestore", lambda _: np.empty(2**50))
    with pytest.raises(MemoryError):
        checkpoints.restore_checkpoint(tmp_path, {"w": jnp.ones(2)})


def test_a_checkpoint_that_may_not_be_read_is_not_taken_for_a_damaged_one(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    checkpoints.save_checkpoint(tmp_path, {"w": jnp.zeros(3)}, {})
    monkeypatch.setattr(checkpoints, "file_checksum", refuse)
    with pytest.raises(PermissionError):
        checkpoints.is_intact(tmp_path)


def test_one_runs_energies_never_go_into_another(make_run, tmp_path):
    first, second = (make_run(tmp_path / name, STATES).path for name in "ab")
    with pytest.raises(JaxgeomError, match="holds another run"):
        energy(first, second, model=tmp_path)


class Planted:
    """Unpickling this makes a folder."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return type(self.folder).mkdir, (self.folder,)


@pytest.mark.parametrize("name", ["objects.npy", "objects.npz", "pickle.npy", "pickle.pt"])
def test_pickled_states_are_refused_unread(tmp_path, name):
    objects = np.array([Planted(tmp_path / "ran")], object)
    np.save(tmp_path / "objects.npy", objects)
    np.savez(tmp_path / "objects.npz", states=objects)
    for suffix in ".npy", ".pt":
        (tmp_path / f"pickle{suffix}").write_bytes(pickle.dumps(objects))
    with pytest.raises(JaxgeomError, match=name) as refusal:
        Trajectories.open(tmp_path / name)
    assert not (tmp_path / "ran").exists() and "allow_pickle" not in str(refusal.value)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "zipped.npz", "a.safetensors"])
def test_a_damaged_array_file_never_ends_in_a_traceback(tmp_path, name):
    states = RANDOM.normal(size=(4, 3, 6)).astype(np.float32)
    np.save(tmp_path / "a.npy", states)
    np.savez(tmp_path / "a.npz", states=states)
    np.savez_compressed(tmp_path / "zipped.npz", states=states)
    save_file({"states": states}, tmp_path / "a.safetensors")
    refusals = 0
    for _ in damaged(tmp_path / name, 100):
        try:
            list(Trajectories.open(tmp_path / name))
        except JaxgeomError:
            refusals += 1
    assert refusals >= 4


@pytest.fixture
def model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"version": "1.0", "added_tokens": []}'])
@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors.index.json"])
def test_a_models_file(model, name, content):
    if name.endswith("index.json"):  # It is read only where there is no single file.
        (model / "model.safetensors").rename(model / "model-00001-of-00001.safetensors")
    (model / name).write_text(content)
    with pytest.raises(ModelError):
        Checkpoint.open(model).tokenizer()
        Decoder.load(model)


def test_a_models_pickle_and_code_are_never_run(model, tmp_path):
    (model / "model.safetensors").unlink()
    (model / "pytorch_model.bin").write_bytes(pickle.dumps(Planted(tmp_path / "ran")))
    (model / "own.py").write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})")
    own = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}}
    (model / "tokenizer_config.json").write_text(json.dumps(own))
    with pytest.raises(ModelError, match=r"pickled ones .* are never loaded"):
        Decoder.load(model)
    with contextlib.suppress(ModelError):
        Checkpoint.open(model).tokenizer()
    assert not (tmp_path / "ran").exists()
