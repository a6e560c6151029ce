import shutil
from itertools import product

import numpy as np
import pytest

from jaxgeom import JaxgeomError, Trajectories
from jaxgeom.analysis.energy.states import state_energies
from jaxgeom.analysis.geometry.layers import measure_layers
from jaxgeom.chains.views import RunView, stored_views
from jaxgeom.store.view import View

UNITS, PARTS = ("token", "line", "sentence"), ("all", "thinking", "answer")


def assert_reads(run, written, *view):
    chains = Trajectories.from_run(run, *view)
    expected = [each.rows(*view) for each in written]
    assert chains.lengths.tolist() == [len(rows) for rows in expected]
    np.testing.assert_allclose(np.concatenate(list(chains)), np.concatenate(expected), atol=1e-6)


def test_every_view_is_read_without_the_model(run, written):
    for view in product([None, 1, 3], UNITS, PARTS):
        assert_reads(run, written, *view)
    notes = Trajectories.from_run(run, part="answer").notes
    assert notes == ("1 chains have no answer, and so no states.",)


def test_a_run_without_marks_is_read_by_its_tokenizer(store, written, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    run = store(tmp_path / "run", marked=False, model=str(model))
    assert_reads(run, written, 3, "sentence", "answer")

    vocabulary = model / "tokenizer.json"
    swapped = vocabulary.read_text().replace('"d": ', '"T_": ').replace('"l": ', '"d": ')
    vocabulary.write_text(swapped.replace('"T_": ', '"l": '))
    with pytest.raises(JaxgeomError, match="which has changed"):
        Trajectories.from_run(run, unit="line")
    vocabulary.unlink()
    with pytest.raises(JaxgeomError, match="needs the tokenizer"):
        Trajectories.from_run(run, unit="line")
    assert_reads(run, written, 3, "token", "all")


def test_layers_pooled_by_sentence_give_sentences_and_lines(store, run, written, tmp_path):
    pooled = store(tmp_path / "pooled", pool_by="sentence")
    for view in product([1], UNITS[1:], PARTS):
        assert_reads(pooled, written, *view)
    assert_reads(pooled, written, None, "token", "all")
    assert View(1, "token") not in stored_views(pooled) and len(stored_views(pooled)) == 7
    scores = [measure_layers(each[:4]).table["coe_c"] for each in (pooled, run)]
    np.testing.assert_allclose(*scores, rtol=1e-4)


def test_a_layer_has_one_name(run):
    names = [Trajectories.from_run(run, layer).view.layer for layer in (4, -1, -2, np.int64(1))]
    assert names == [None, None, 3, 1]


@pytest.mark.parametrize(
    ("stored", "view", "message"),
    [
        ({}, {"layer": 2}, "holds the layers 1, 3.*`layers=2`"),
        ({}, {"layer": 5}, "0 to 4"),
        ({}, {"layer": "1"}, "one layer's number"),
        ({}, {"unit": "word"}, "token or line or sentence"),
        ({"pool_by": "line"}, {"layer": 1}, '`unit="line"`.*without `pool_by=`'),
        ({"pool_by": "line"}, {"layer": 1, "unit": "sentence"}, '`pool_by="sentence"`'),
        ({"pool_layers": True}, {"layer": 1, "unit": "line"}, "without `pool_layers=`"),
        ({}, {"part": "answer"}, "No chain .* has thinking"),
    ],
)
def test_what_was_not_stored_is_refused_by_its_option(store, tmp_path, stored, view, message):
    with pytest.raises(JaxgeomError, match=message):
        Trajectories.from_run(store(tmp_path, count=1, **stored), **view)


def test_anchors_are_rows_of_the_view(run, written):
    by_line, by_token = RunView(run, View(3, "line")), RunView(run, View(3))
    rows = [each.rows(3, "line") for each in written]
    # The answer lies in each chain's last line.
    for name, row in {"start": 0, "second": 1, "end": -1, "before_answer": -2}.items():
        np.testing.assert_allclose(by_line.anchors(name), [x[row] for x in rows], atol=1e-6)
    expected = [each.layers[-4, 1] for each in written]
    np.testing.assert_array_equal(by_token.anchors("before_answer"), expected)


@pytest.mark.parametrize("goal", ["question", "both"])
def test_energies_of_own_states(run, written, goal):
    chains = Trajectories.from_run(run, 1, "line", "answer")
    found = state_energies(chains, variant="equations", goal=goal)
    for index, each in enumerate(written):
        if not len(rows := each.rows(1, "line", "answer")):
            assert not len(found.steps[index]) and np.isnan(found.chains["relevance"][index])
            continue
        aim = rows[0] if goal == "question" else rows[0] + rows[-1]
        cosines = rows @ aim / np.linalg.norm(rows, axis=1) / np.linalg.norm(aim)
        energies = np.square(np.diff(rows, axis=0)).sum(1) / 2 + cosines[:-1]
        np.testing.assert_allclose(found.steps[index], energies, atol=1e-5)
        mean = energies[1:].mean() if len(rows) > 2 else np.nan
        np.testing.assert_allclose(found.chains["energy_equations"][index], mean, atol=1e-5)
        np.testing.assert_allclose(found.chains["relevance"][index], cosines[1:].mean(), atol=1e-5)
