import os
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest

from jaxgeom.pipeline.collection import dry_run as planning
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom_models.attention.backend import Backend

pytestmark = pytest.mark.slow


def dry_run(tmp_path, *arguments):
    command = [sys.executable, "-m", "experiments.run", *arguments, "--dry-run"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "COLUMNS": "200"}
    done = subprocess.run(command, env=offline, cwd=tmp_path, capture_output=True, text=True)
    assert not (tmp_path / "runs").exists()
    return done, dict(re.findall(r"^(\S.*?)  +(\S+)", done.stdout, re.MULTILINE))


def test_70b_fits_eight_cards(tmp_path):
    done, plan = dry_run(tmp_path, "law_70b", "--device-memory=80")
    assert done.returncode == 0, done.stdout + done.stderr
    assert plan["Mesh (data × model)"] == "1x8"
    assert float(plan["Weights per device"]) == pytest.approx(70.55 * 2 / 8, abs=0.01)
    one_opinion = 7512 * 80 * 2 * 8 * 128 * 2 / 1e9
    held = 8 * float(plan["Cache per device"]) / one_opinion
    assert int(plan["Batch size"]) == pytest.approx(held, rel=0.02)
    assert "estimate" in done.stdout
    assert float(plan["Disk for the download"]) == pytest.approx(70.55 * 2, abs=0.01)


@pytest.mark.parametrize(("devices", "card"), [(1, 141), (2, 80)])
def test_70b_in_int8_fits_one_large_card_or_two(tmp_path, devices, card):
    options = f"--mesh=1x{devices}", f"--device-memory={card}", "--quantize=int8"
    done, plan = dry_run(tmp_path, "law_70b", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    ends = 2 * 128256 * 8192 / 1e9  # the embedding and the head, which stay in bfloat16
    assert devices * float(plan["Weights per device"]) == pytest.approx(70.55 + ends, abs=0.1)
    assert 15 < int(plan["Batch size"]) < 30


def test_each_of_sixteen_small_chips_holds_one_key_value_head(tmp_path):
    done, plan = dry_run(tmp_path, "law_70b", "--mesh=1x16", "--device-memory=16")
    assert done.returncode == 0, done.stdout + done.stderr
    one_head = 7512 * 80 * 2 * 128 * 2 / 1e9
    assert int(plan["Batch size"]) == float(plan["Cache per device"]) // one_head == 16


@pytest.mark.parametrize(
    ("here", "kind"), [("tpu", "TPU chips"), ("gpu", "cards"), ("cpu", "cards")]
)
def test_simulated_devices_are_tuned_as_the_machines_own(
    tiny_model, tmp_path, monkeypatch, here, kind
):
    started, compiled = SimpleNamespace(update=lambda *_: None), []
    host = SimpleNamespace(default_backend=lambda: here, devices=jax.devices, config=started)
    monkeypatch.setattr(planning, "jax", host)
    monkeypatch.setattr(
        planning, "programs", lambda engine, _: compiled.append(engine.tuning) or {}
    )
    settings = Collection(tiny_model, "synthetic", limit=4, device_memory=16)
    assert f"16 GB {kind}" in str(planning.dry_run(settings, tmp_path).blocks)
    (tuning,) = compiled
    assert (tuning.fixed_decoding, tuning.attention) == (here != "tpu", Backend())


@pytest.mark.parametrize(("mesh", "cause"), [("1x1", "weights alone"), ("1x2", "longest chain")])
def test_what_does_not_fit_says_why(tmp_path, mesh, cause):
    done, _ = dry_run(tmp_path, "law_70b", f"--mesh={mesh}", "--device-memory=78")
    assert done.returncode == 1 and cause in done.stdout, done.stdout + done.stderr
