import logging
import shutil

import numpy as np
import pytest

import jaxgeom
from jaxgeom import Drift, JaxgeomError, Trajectories
from jaxgeom.analysis.drift.measure import drift_between
from jaxgeom.edits import Add
from jaxgeom.models import Decoder
from jaxgeom.pipeline.drift import measure
from jaxgeom.report.drift import SECTION

pytestmark = pytest.mark.slow
OPTIONS = {"task": "synthetic", "limit": 10, "max_new_tokens": 11, "quantize": "int8"}
EDIT = Add(1, np.linspace(-1, 1, 64))


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("int8")
    return jaxgeom.collect(tiny_model, out, **OPTIONS, edits=[EDIT])


def test_a_quantised_run_is_set_beside_the_exact_model_with_the_same_edits(run, tiny_model):
    drift = Drift.read(run)
    assert (drift.quantize, drift.chains, drift.of_chains) == ("int8", 10, 10)
    longest = int(run.lengths.argmax())
    chain, row = run[longest], drift.table.set_index("chain").loc[longest]
    prompt, reply = run.tokens(longest)
    exact = Decoder.load(tiny_model)(np.r_[prompt, reply][None], edits=[EDIT]).states
    exact = np.asarray(exact)[0, len(prompt) - 1 :]
    errors = np.linalg.norm(chain.states - exact, axis=1) / np.linalg.norm(exact, axis=1)
    steps = np.linalg.norm(np.diff(exact, axis=0), axis=1)
    assert row["state_error"] == pytest.approx(errors.mean(), rel=0.02) and errors.mean() > 0.005
    assert row["mean_step_length_exact"] == pytest.approx(steps.mean(), rel=1e-4)
    assert "Drift from the exact weights" in jaxgeom.write_report(run).read_text()


def test_the_same_call_loads_nothing_and_another_precision_is_refused(run, tiny_model, monkeypatch):
    monkeypatch.setattr(Decoder, "load", lambda *_, **__: pytest.fail("the weights were loaded"))
    jaxgeom.collect(tiny_model, run.path, **OPTIONS, edits=[EDIT])
    for other in (None, "fp8"):
        with pytest.raises(JaxgeomError, match="quantize"):
            jaxgeom.collect(tiny_model, run.path, **OPTIONS | {"quantize": other}, edits=[EDIT])


def test_a_replay_that_fails_leaves_the_run_and_says_what_to_do(
    run, tiny_model, tmp_path, monkeypatch, caplog
):
    def refuse(*_):
        raise JaxgeomError("There is no room; make some.")

    folder = shutil.copytree(run.path, tmp_path / "copy", ignore=shutil.ignore_patterns("results"))
    monkeypatch.setattr(measure, "replay_placement", refuse)
    with caplog.at_level(logging.WARNING):
        jaxgeom.collect(tiny_model, folder, **OPTIONS, edits=[EDIT], drift_chains=0)
        assert not caplog.text
        assert len(jaxgeom.collect(tiny_model, folder, **OPTIONS, edits=[EDIT])) == 10
    assert "There is no room" in caplog.text and "jaxgeom drift" in caplog.text


def test_nothing_moves_between_equal_states_and_a_planted_move_is_given_its_size():
    walks = np.random.default_rng(0).normal(size=(40, 12, 64)).cumsum(1).astype(np.float32)
    whole, sample = Trajectories.from_arrays(walks), np.arange(0, 40, 4)

    def drift(scale):
        exact = Trajectories.from_arrays(walks[sample] / np.float32(scale))
        return drift_between(whole, sample, exact, "int8", "float32")

    same, stretched = drift(1), drift(1.25)

    assert same.state_error.estimate == 0 and not any(shift.share for shift in same.by_share)
    assert SECTION.findings(same)[1].sentence.startswith("None of")
    steps = np.linalg.norm(np.diff(walks, axis=1), axis=2).mean(1)
    shift = stretched.shifts["mean_step_length"]
    assert stretched.state_error.estimate == pytest.approx(0.25, rel=1e-4)
    assert shift.moved.low < shift.moved.estimate < shift.moved.high
    assert shift.moved.estimate == pytest.approx(0.2 * steps[sample].mean(), rel=1e-4)
    assert shift.margin == pytest.approx(2.02 * steps.std(ddof=1) / 40**0.5, rel=0.1)
    assert SECTION.findings(stretched)[1].sentence.startswith("1 of")
