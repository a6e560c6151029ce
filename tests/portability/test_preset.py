import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments.run import app
from jaxgeom import kernels
from jaxgeom.cli.app import run_app
from jaxgeom.portability import inputs, kernel_checks, model_checks
from jaxgeom.portability.checks import Check, load_references, run_check


@pytest.fixture
def run_preset(monkeypatch, tmp_path):
    """The command with only the alignment kernel to check; gives its exit status and result."""

    def run():
        monkeypatch.setattr(
            kernel_checks, "KERNELS", {"alignment": kernel_checks.KERNELS["alignment"]}
        )
        monkeypatch.setattr(model_checks, "model_checks", lambda *_: [])
        monkeypatch.setattr(sys, "argv", ["run", "portability", "--out", str(tmp_path)])
        with pytest.raises(SystemExit) as ending:
            run_app(app)
        return ending.value.code, json.loads((tmp_path / "results/portability.json").read_text())

    return run


def test_a_sound_kernel_passes_where_a_plain_product_would_not(run_preset, tmp_path):
    status, result = run_preset()
    assert status == 0 and result["passed"]
    assert result["plain_product_errors"]["low precision"] > kernel_checks.TOLERANCE
    assert result["machine"]["libraries"]["jax"] == jax.__version__
    assert "2 of 2 checks passed" in (tmp_path / "report.html").read_text()


def test_a_kernel_that_leaves_precision_to_the_default_fails(run_preset, monkeypatch, tmp_path):
    def careless(starts, ends):
        moves, mean = ends - starts, (ends - starts).mean(0)
        return moves @ mean / jnp.linalg.norm(moves, axis=1) / jnp.linalg.norm(mean)

    monkeypatch.setattr(kernels, "alignment", jax.jit(careless))
    status, result = run_preset()
    assert "checks failed" in status and "alignment" in status and not result["passed"]
    assert not next(c["passed"] for c in result["checks"] if c["setting"] == "low precision")
    assert "FAILED" in (tmp_path / "report.html").read_text()


def test_what_a_backend_cannot_run_is_reported_as_a_failure(run_preset, monkeypatch, tmp_path):
    def unsupported(*_):
        raise NotImplementedError("no rule for <b>this</b> platform")

    monkeypatch.setattr(kernels, "alignment", unsupported)
    assert "2 of 2 checks failed" in run_preset()[0]
    assert "no rule for &lt;b&gt;this" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("runs", [([1, np.nan], [1, 1]), ([1, 1], [1, 1.001]), ([1], [1])])
def test_a_nan_a_second_run_that_differs_and_a_wrong_shape_fail(runs):
    values = iter(runs)
    check = Check("kernels", "", lambda: {"x": next(values)}, {"x": 1e-4})
    assert not run_check(check, {"x": np.ones(2)})[0].passed


def test_every_stored_reference_is_compared_with_something():
    references = load_references()
    checks = [*kernel_checks.kernel_checks(), *model_checks.model_checks(references["tokens"])]
    assert {name for check in checks for name in check.tolerances} == set(references)


@pytest.mark.slow
def test_damaged_weights_fail_the_decoder_in_both_dtypes_and_training(monkeypatch):
    sound, references = inputs.weight, load_references()
    damaged = ("model.layers.1.self_attn.k_proj.weight", "network 0")
    monkeypatch.setattr(
        inputs, "weight", lambda name, shape: sound(name, shape) * (1.5 if name in damaged else 1)
    )
    for check in model_checks.model_checks(references["tokens"]):
        outcomes = [each for each in run_check(check, references) if each.name != "tokens"]
        assert all(each.error > each.tolerance for each in outcomes), outcomes


@pytest.mark.slow
def test_the_whole_preset_passes_on_several_devices(run_python, tmp_path):
    arguments = ["run", "portability", "--out", str(tmp_path)]
    start = "runpy.run_module('experiments.run', run_name='__main__')"
    run_python(f"import runpy, sys; sys.argv = {arguments}; {start}", devices=8)
    result = json.loads((tmp_path / "results/portability.json").read_text())
    assert result["passed"] and len(result["machine"]["devices"]) == 8
    settings = {check["setting"] for check in result["checks"] if check["group"] == "decoder"}
    assert settings == {f"{t}, mesh {m}" for t in ("float32", "bfloat16") for m in ("1x8", "8x1")}
