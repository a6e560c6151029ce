import json
import sys
from pathlib import Path

import pytest

from experiments.presets import PRESETS
from experiments.run import app
from jaxgeom import JaxgeomError, Run
from jaxgeom.cli.app import run_app
from jaxgeom.pipeline.comparison.plan import StudyPlan


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["run", "study", *map(str, arguments)])
    with pytest.raises(SystemExit) as ending:
        run_app(app)
    return ending.value.code


def test_by_default_it_has_the_runs_of_the_papers_eight_presets():
    names = [f"{d}_{s}" for s in ("8b", "70b") for d in ("law", "math", "science", "code")]
    assert list(PRESETS["study"].collections().values()) == [PRESETS[n].collection for n in names]


def test_the_command_line_overrides_a_task_which_overrides_the_file():
    plan = StudyPlan.read(Path(__file__).parents[2] / "experiments/smollm2.toml")
    runs = plan.with_options({"limit": 4, "execute_code": True}).collections()
    law, code = (runs[f"SmolLM2-360M-Instruct-{task}"] for task in ("scotus", "humaneval"))
    assert len(runs) == 8
    assert (law.limit, law.batch_size, law.max_new_tokens, law.execute_code) == (4, 32, 256, False)
    assert (code.batch_size, code.max_prompt_tokens, code.execute_code) == (64, 7000, True)


def test_data_without_a_task_is_prompts_and_models_of_one_name_get_their_own_folders():
    options = {"model": ["/a/final", "/b/final"], "data": ["my rows.csv"]}
    runs = PRESETS["study"].with_options(options).collections()
    assert list(runs) == ["a-final-my_rows", "b-final-my_rows"]
    assert {(run.task, run.data) for run in runs.values()} == {("prompts", "my rows.csv")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("models = [", "cannot be read as TOML"),
        ('models = "m"', "is not a study"),
        ('models = ["m"]', "needs a model and a task"),
        ('models = ["m", "m"]\ntasks = ["arc"]', "only once"),
        ('models = ["m"]\n[tasks."../x"]', "folder's name"),
        ("[tasks.arc]\nlimt = 3", r"\[tasks.arc\] has no option limt"),
        ('limit = "3"', "give a whole number"),
        ("temperature = true", "give a number"),
        ("[tasks.humaneval]\nexecute_code = true", "add `execute_code=True`"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(JaxgeomError, match=cause):
        StudyPlan.read(tmp_path / "study.toml").collections()


def test_a_fault_in_any_run_is_found_before_the_first_is_collected(
    monkeypatch, tiny_model, tmp_path
):
    (tmp_path / "good.csv").write_text("prompt\nHello")
    files = ("--data", tmp_path / "good.csv", "--data", tmp_path / "absent.csv")
    assert "absent.csv" in command(
        monkeypatch, "--model", tiny_model, *files, "--out", tmp_path / "s"
    )
    assert not (tmp_path / "s").exists()


@pytest.mark.slow
def test_a_study_grows_by_a_model_and_keeps_its_finished_runs(
    monkeypatch, make_model, tmp_path, capsys
):
    small, large = make_model(0), make_model(1, hidden_size=128)
    config, out = tmp_path / "study.toml", tmp_path / "out"
    config.write_text(
        f'models = ["{small}"]\nlimit = 12\nmax_new_tokens = 6\noperators = false\n'
        '[tasks.easy]\ntask = "synthetic"\nsteps = 2\n'
    )
    assert command(monkeypatch, "--config", config, "--out", out) == 0
    kept = out / f"{small.name}-easy"
    measured = (kept / "results/geometry.json").stat().st_mtime_ns

    both = ("--config", config, "--out", out, "--model", small, "--model", large)
    assert command(monkeypatch, *both) == 0
    assert len(Run.open(kept).manifest["invocations"]) == 1
    assert (kept / "results/geometry.json").stat().st_mtime_ns == measured
    saved = json.loads((out / "results/study.json").read_text())
    (pair,) = saved["pairs"]
    assert (pair["shared"], pair["differences"]["d95_global"]["marks"]) == (12, "W")
    assert (out / saved["conditions"][1]["path"] / "report.html").exists()
    assert (
        "This compares" in capsys.readouterr().out
        and "Figure 10." in (out / "report.html").read_text()
    )
    assert "max_new_tokens was 6" in command(monkeypatch, *both, "--max-new-tokens", 7)


@pytest.mark.slow
def test_a_dry_run_plans_every_run(run_python, tiny_model, tmp_path):
    arguments = ["study", "--model", str(tiny_model), "--task", "arc", "--task", "gsm8k"]
    arguments += ["--limit", "4", "--dry-run", "--out", str(tmp_path / "out")]
    printed = run_python(f"from experiments.run import app; app({arguments})", devices=1)
    assert "2 of 2 runs fit" in printed and not (tmp_path / "out").exists()
