"""What a process imports and configures as it starts."""

import shutil

import pytest

from tests.contract.sources import ROOT

HEAVY = {"jax", "numpy", "scipy", "pandas", "matplotlib", "transformers"}
CACHE_OF = "import jax; print(jax.config.jax_compilation_cache_dir)"


@pytest.fixture
def imported_by(run_python):
    def run(*words):
        code = (
            f"import atexit, runpy, sys; sys.argv = {['jaxgeom', *map(str, words)]}\n"
            "atexit.register(lambda: print('\\n', *sys.modules))\n"
            "runpy.run_module('jaxgeom', run_name='__main__')"
        )
        return set(run_python(code, devices=1).splitlines()[-1].split())

    return run


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", raising=False)
    return tmp_path / "jaxgeom" / "compiled"


def test_help_imports_nothing_heavy(imported_by):
    imported = imported_by("--help")
    assert "typer" in imported and not HEAVY & imported


@pytest.mark.slow
def test_collect_imports_no_analysis(imported_by, tiny_model, tmp_path):
    small = "--task=synthetic", "--limit=2", "--max-new-tokens=2"
    imported = imported_by("collect", "--model", tiny_model, "--out", tmp_path, *small)
    analysis = {name for name in imported if name.startswith("jaxgeom.analysis.")}
    # The other commands' options are the defaults in their help.
    features = "topology", "energy", "operators", "forks", "lens", "steering"
    light = {f"jaxgeom.analysis.{x}{y}" for x in features for y in ("", ".options")}
    assert analysis <= light
    assert "jax" in imported and not {"scipy.stats", "matplotlib"} & imported


@pytest.mark.slow
def test_a_report_needs_no_jax(imported_by, tmp_path):
    run = shutil.copytree(ROOT / "tests/store/every_stage/run", tmp_path / "run")
    imported = imported_by("report", run)
    assert "matplotlib" in imported and "jax" not in imported


@pytest.mark.slow
def test_no_section_of_the_page_imports_jax(run_python):
    code = """
import importlib, pkgutil, sys, jaxgeom.report
for module in pkgutil.walk_packages(jaxgeom.report.__path__, "jaxgeom.report."):
    importlib.import_module(module.name)
    assert "jax" not in sys.modules, module.name
"""
    run_python(code)


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        "jaxgeom.measure_geometry(jaxgeom.Trajectories.from_arrays(states), controls=False)",
        "list(jaxgeom.Engine(jaxgeom.models.Decoder.load(model)).generate([request]))",
    ],
)
def test_a_workflow_uses_the_commands_cache_and_a_kernel_does_not(
    run_python, cache, tiny_model, start
):
    code = f"""
import numpy as np, jaxgeom.kernels
states = np.random.default_rng(0).normal(size=(12, 12, 4))
jaxgeom.kernels.coherence(states[0]); {CACHE_OF}
model, request = {str(tiny_model)!r}, jaxgeom.Request([1, 7], 1)
{start}; {CACHE_OF}
"""
    assert run_python(code, devices=1).split() == ["None", str(cache)] and any(cache.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "import jax"])
def test_a_cache_of_the_users_own_is_kept(run_python, cache, monkeypatch, tmp_path, first):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "mine"))
    code = "from jaxgeom.compilation import use_compilation_cache as use; use()"
    assert run_python(f"{first}\n{code}; {CACHE_OF}").split() == [str(tmp_path / "mine")]
