import json
import time
from dataclasses import replace
from datetime import date

import numpy as np
import pytest

import jaxgeom
from jaxgeom import JaxgeomError, Run
from jaxgeom.store import writer
from jaxgeom.store.results import read_result, write_result

STATES = [np.random.default_rng(n).normal(size=(n, 6)).astype(np.float32) for n in (3, 9, 2, 5)]


def test_chains_come_back_in_input_order_whatever_the_order_of_commits(make_run, tmp_path):
    make_run(tmp_path, STATES[:2], example=[3, 1])
    run = make_run(tmp_path, STATES[2:], example=[0, 2])
    expected = [STATES[index].astype(np.float16) for index in (2, 1, 3, 0)]
    for chain, states in zip(run, expected, strict=True):
        np.testing.assert_array_equal(chain.states, states, strict=True)
        assert len(chain.tokens) == len(states) - 1
    for name, t in {"start": 0, "second": 1, "end": -1}.items():
        np.testing.assert_array_equal(run.anchors(name), [states[t] for states in expected])
    assert [len(run.tokens(index)[1]) for index in range(4)] == [1, 8, 4, 2]
    assert run.lengths.tolist() == [2, 9, 5, 3]
    assert run.to_frame()["example"].tolist() == [0, 1, 2, 3]


def test_labels_are_columns_and_never_hide_a_record_field(make_run, tmp_path):
    labels = [{"by": "ada", "text": "theirs", "day": date(2020, 1, 2)}, {"level": np.int64(3)}]
    table = make_run(tmp_path, STATES[:2], labels=labels, text=["a", "b"]).to_frame()
    assert list(table["text"]) == ["a", "b"] and "labels" not in table
    assert list(table.loc[0, ["by", "label_text", "day"]]) == ["ada", "theirs", "2020-01-02"]
    assert table["level"].isna().tolist() == [True, False] and table["level"][1] == 3


def test_a_run_may_gain_chains_with_entropies_marks_and_turns(make_run, tmp_path):
    older = make_run(tmp_path, STATES[:1])
    record = replace(older[0].record, example=1, turns=(("system", "Be brief."),))
    more = {"entropies": np.float32([0.5, 2]), "marks": np.uint8([0, 3])}
    later = writer.RunWriter(tmp_path, older.manifest["identity"])
    with writer.sole_writer(tmp_path), later.committing() as add:
        add(lambda: replace(older[0], record=record, **more))
    run = Run.open(tmp_path)
    assert run[0].entropies is None and run.token_scores(0)[1] is None
    assert run[1].entropies.tolist() == run.token_scores(1)[1].tolist() == [0.5, 2]
    assert run.marks(0) is None and run.marks(1).tolist() == [0, 3] and run.records[1] == record


@pytest.mark.parametrize("scale", [1e5, 1e-7])
def test_states_that_float16_cannot_hold_are_stored_wider(make_run, tmp_path, scale):
    extreme = np.full((2, 6), scale, np.float32)
    run = make_run(tmp_path, [STATES[0], extreme])
    np.testing.assert_array_equal(run[1].states, extreme)
    np.testing.assert_array_equal(run.anchors("end")[1], extreme[1])
    np.testing.assert_array_equal(run[0].states, STATES[0].astype(np.float16))


def test_a_finished_chain_is_committed_without_waiting_for_the_next(
    make_run, tmp_path, monkeypatch
):
    source = make_run(tmp_path / "source", STATES)
    monkeypatch.setattr(writer, "COMMIT_SECONDS", 0.05)
    with writer.sole_writer(tmp_path / "run"):
        slow = writer.RunWriter(tmp_path / "run", source.manifest["identity"])
        slow.begin({}, {})
        with slow.committing() as add:
            add(lambda: source[0])
            patience = time.monotonic() + 60
            while not len(Run.open(tmp_path / "run")) and time.monotonic() < patience:
                time.sleep(0.02)
            assert len(Run.open(tmp_path / "run")) == 1


@pytest.mark.parametrize("name", ["states.npy", "index.npz", "anchors.npz", "records.jsonl"])
@pytest.mark.parametrize("damage", ["cut", "empty", "gone"])
def test_a_damaged_shard_is_named(make_run, tmp_path, name, damage):
    make_run(tmp_path, STATES)
    file = tmp_path / "shards" / "000001" / name
    file.write_bytes(file.read_bytes()[: -20 if damage == "cut" else 0])
    if damage == "gone":
        file.unlink()
    with pytest.raises(JaxgeomError, match="000001 is damaged"):
        list(Run.open(tmp_path))


def test_a_flipped_bit_in_the_states_is_noticed(make_run, tmp_path):
    make_run(tmp_path, STATES)
    file = tmp_path / "shards" / "000001" / "states.npy"
    content = file.read_bytes()
    file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(JaxgeomError, match="checksum"):
        Run.open(tmp_path)[3]


def test_a_newer_format_and_a_folder_without_a_run_are_refused(make_run, tmp_path):
    with pytest.raises(JaxgeomError, match="not a run folder"):
        Run.open(tmp_path)
    manifest = make_run(tmp_path, STATES).manifest | {"format_version": 99}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(JaxgeomError, match=r"version 99.*upgrade"):
        Run.open(tmp_path)


def test_results_are_strict_json(tmp_path):
    write_result(tmp_path, "stage", {"values": np.array([1.5, np.nan]), "n": np.int64(2)})
    assert read_result(tmp_path, "stage") == {"format_version": 2, "values": [1.5, None], "n": 2}


def test_a_run_stands_for_its_folder_and_a_slice_does_not(make_run, tmp_path):
    early = make_run(tmp_path, STATES[:2])
    make_run(tmp_path, STATES[2:], identity={"examples": 2}, example=[2, 3])
    assert (len(early), len(Run(early))) == (2, 4)
    assert jaxgeom.write_report(early) == tmp_path / "report.html"
    with pytest.raises(JaxgeomError, match=r"operators\.json is missing"):
        jaxgeom.predict(early, ["Why?"])
    with pytest.raises(JaxgeomError, match="slice"):
        jaxgeom.write_report(early[:1])


def test_a_misspelt_anchor_is_not_called_damage(make_run, tmp_path):
    with pytest.raises(JaxgeomError, match=r"is 'first'; choose from .*before_answer"):
        make_run(tmp_path, STATES).anchors("first")
