import json
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import psutil
import pytest

from experiments.presets import PRESETS
from experiments.run import app, default_folder
from jaxgeom import Run
from jaxgeom.cli.app import run_app

pytestmark = pytest.mark.slow


@pytest.fixture
def experiment(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["run", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            run_app(app)
        return ending.value.code

    return run


def test_the_papers_presets_are_listed(experiment, capsys):
    assert experiment("--list") == 0
    listed = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
    papers = {f"{d}_{s}" for d in ("law", "math", "science", "code") for s in ("8b", "70b")}
    assert listed >= papers | {"casehold_8b", "demo"}


def test_70b_on_a_small_machine_stops_before_any_download(experiment, monkeypatch, tmp_path):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=16e9))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: pytest.fail("hub"))
    message = experiment("law_70b", "--dtype", "bfloat16", "--out", tmp_path / "run")
    assert "needs 141.1 GB" in message and "demo" in message
    assert not (tmp_path / "run").exists()


def test_a_preset_runs_to_its_report_and_names_what_ran(experiment, tiny_model, tmp_path, capsys):
    data = tmp_path / "<script>opinions.jsonl"
    rows = [
        {"text": f"Case {n}. " + "The court holds. " * (4 + 90 * (n % 2)), "label": n}
        for n in range(4)
    ]
    data.write_text("\n".join(map(json.dumps, rows)))
    options = ["--max-prompt-tokens", 900, "--max-new-tokens", 12, "--out", tmp_path / "run"]
    assert experiment("law_70b", "--model", tiny_model, "--data", data, *options) == 0

    assert max(len(chain.prompt_tokens) for chain in Run.open(tmp_path / "run")) <= 900
    page = (tmp_path / "run/report.html").read_text()
    assert str(tiny_model) in page and "2 of 4 (50%)" in page and "<script>" not in page
    assert json.loads((tmp_path / "run/results/geometry.json").read_text())
    assert "2 with a shortened prompt" in " ".join(capsys.readouterr().out.split())


def test_a_changed_preset_does_not_take_the_presets_folder():
    assert default_folder("law_70b", {"batch_size": 4}) == Path("runs/law_70b")
    assert "SmolLM2" in default_folder("law_70b", {"model": PRESETS["demo"].collection.model}).name
    assert default_folder("law_70b", {"limit": 4}) != default_folder("law_70b", {"limit": 32})


def test_an_option_that_a_preset_would_ignore_is_refused(experiment):
    assert "--temperature" in experiment("hamiltonian_obqa", "--temperature", 1)


def test_help_and_kernels_import_nothing_heavy(run_python):
    printed = run_python("""
import sys, experiments.run
print("jax" in sys.modules)
import jaxgeom.kernels
print({"flax", "transformers", "pandas", "matplotlib"} & set(sys.modules))
""")
    assert printed.split() == ["False", "set()"]
