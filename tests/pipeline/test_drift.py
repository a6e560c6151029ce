import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest

import jaxgeom
from experiments.presets import PRESETS
from jaxgeom import Drift, JaxgeomError, Trajectories
from jaxgeom.analysis.drift.measure import drift_between
from jaxgeom.edits import Add
from jaxgeom.engine import hosts
from jaxgeom.models import Decoder
from jaxgeom.pipeline.collection.collect import collect_run
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.comparison import study
from jaxgeom.pipeline.drift import measure
from jaxgeom.report.drift import SECTION
from jaxgeom_models import quantized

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


def test_collecting_again_keeps_a_larger_drift_and_enlarges_a_smaller(run, tiny_model, tmp_path):
    folder = shutil.copytree(run.path, tmp_path / "copy", ignore=shutil.ignore_patterns("results"))
    assert jaxgeom.drift(str(folder), chains=8).chains == 8
    saved = (folder / "results" / "drift.json").read_bytes()
    jaxgeom.collect(tiny_model, folder, **OPTIONS, edits=[EDIT], drift_chains=4)
    assert (folder / "results" / "drift.json").read_bytes() == saved
    jaxgeom.collect(tiny_model, folder, **OPTIONS, edits=[EDIT], drift_chains=9)
    (earlier,) = (folder / "earlier").iterdir()
    assert (Drift.read(folder).chains, Drift.read(earlier).chains) == (9, 8)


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


def test_a_host_that_fails_alone_in_the_replay_ends_so_that_none_waits_for_it(
    run, tiny_model, tmp_path, monkeypatch
):
    def full_disk(*_):
        monkeypatch.setattr(hosts, "is_alone", lambda: False)
        raise OSError(28, "No space left on device")

    folder = shutil.copytree(run.path, tmp_path / "copy", ignore=shutil.ignore_patterns("results"))
    monkeypatch.setattr(measure._Exact, "add", full_disk)
    with pytest.raises(JaxgeomError, match="No space left"):
        jaxgeom.collect(tiny_model, folder, **OPTIONS, edits=[EDIT])


def test_an_fp8_run_is_not_resumed_on_a_device_that_multiplies_otherwise(
    tiny_model, tmp_path, monkeypatch
):
    options = OPTIONS | {"limit": 1, "max_new_tokens": 2, "quantize": "fp8", "dtype": "bfloat16"}
    jaxgeom.collect(tiny_model, tmp_path, **options, drift_chains=0)
    monkeypatch.setattr(quantized, "has_fp8_products", lambda device: True)
    with pytest.raises(JaxgeomError, match="begun on a device that does not multiply in fp8"):
        jaxgeom.collect(tiny_model, tmp_path, **options, drift_chains=0)


def test_a_study_that_was_stopped_before_a_drift_measures_it_on_resuming(
    tiny_model, tmp_path, monkeypatch
):
    def stop(*_):
        raise KeyboardInterrupt

    given = {name: value for name, value in OPTIONS.items() if name != "task"}
    plan = PRESETS["study"].with_options(
        given | {"model": [str(tiny_model)], "task": ["synthetic"]}
    )
    ((name, settings),) = plan.collections().items()
    collect_run(replace(settings, drift_chains=0), tmp_path / name)
    monkeypatch.setattr(study, "analyze", stop)
    with pytest.raises(KeyboardInterrupt):
        study.run_study(plan, tmp_path)
    assert Drift.read(tmp_path / name).quantize == "int8"


def test_a_study_without_the_check_leaves_it_out_of_its_crossing_too():
    plan = PRESETS["study"].with_options({"quantize": "int8", "drift_chains": 0})
    assert {plan.reader(name).drift_chains for name in plan.collections()} == {0}


def test_hosts_compare_whether_they_make_the_check(run, tiny_model, monkeypatch):
    compared = []
    monkeypatch.setattr(hosts, "require_same", compared.append)
    for count in (0, 64):
        jaxgeom.collect(tiny_model, run.path, **OPTIONS, edits=[EDIT], drift_chains=count)
    assert compared[0] != compared[1]


def test_a_later_stage_keeps_the_quantisation_and_advises_only_what_it_can_change(run):
    assert Setup.of(run).candidates[0].quantize == "int8"
    with pytest.raises(
        JaxgeomError, match=r"raise \S*device_memory\S*, or use more or larger devices.$"
    ):
        Setup.of(run, device_memory=1e-6).load([])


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
