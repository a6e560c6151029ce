"""Real processes joined by gloo, with their coordinator on 127.0.0.1."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest

import jaxgeom
from jaxgeom import Run
from jaxgeom.engine.hosts import LOST_HOST_SECONDS
from jaxgeom.models import Decoder

pytestmark = pytest.mark.slow

OPTIONS = {"task": "synthetic", "limit": 24, "max_new_tokens": 20, "batch_size": 4}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
# Commits each chain, or with HOLD none before the end. With STALL it holds still after the third.
SCRIPT = """
import os, time
import jaxgeom
from experiments.run import app, run_app
from jaxgeom import Engine
from jaxgeom.engine import hosts
from jaxgeom.recipe import Recipe
from jaxgeom.store import writer
writer.COMMIT_BYTES, writer.COMMIT_SECONDS = (2**30 if os.environ.get("HOLD") else 1), 600
hosts.STALE_FOLDER_SECONDS = 0
def stalling(*arguments, generate=Engine.generate):
    for count, completion in enumerate(generate(*arguments)):
        if count == 3 and os.environ.get("STALL"):
            print("stalled", flush=True)
            time.sleep(600)
        yield completion
def train_briefly(out):
    from jaxgeom.pipeline.operators.train import train_operators
    recipe = Recipe(epochs=2, batch_size=8, learning_rate=0.01)
    train_operators(out, kinds=["linear"], targets=["end"], seeds=1, recipe=recipe)
Engine.generate, jaxgeom.train_operators = stalling, train_briefly
run_app(app)
"""
STUDY = """
import jaxgeom
from experiments.run import app, run_app
from jaxgeom.pipeline.comparison import study
jaxgeom.write_report = study.write_report = str  # Drawing takes most of the time.
run_app(app)
"""
STREAMED_DRIFT = """
from jaxgeom.cli.app import app, run_app
from jaxgeom.pipeline.drift import measure
measure.replay_placement = lambda candidates, *_: (candidates[0], True)
run_app(app)
"""
# After the preset, each host does by itself what a program of the user's might.
PORTABILITY = """
import contextlib, pathlib, sys
import jax, jaxgeom
from experiments.run import app, run_app
from jaxgeom.pipeline.portability import check_portability
from jaxgeom.portability import kernel_checks, model_checks
from jaxgeom.training.checkpoints import restore_checkpoint, save_checkpoint
kernel_checks.kernel_checks, jaxgeom.write_report = list, str
every = model_checks.model_checks
model_checks.model_checks = lambda *given: [c for c in every(*given) if "32, mesh 1x" in c.setting]
with contextlib.suppress(SystemExit):
    run_app(app)
out = pathlib.Path(next(word for word in sys.argv if word.startswith("--out="))[6:])
if jax.process_index():
    assert check_portability(out / "alone").passed
else:
    for step in range(2):
        save_checkpoint(out / "weights", [jax.numpy.arange(3), jax.numpy.int32(step)], {})
    row, step = restore_checkpoint(out / "weights", [jax.numpy.zeros(3, int), jax.numpy.int32(0)])
    assert isinstance(row, jax.Array) and (row.tolist(), step) == ([0, 1, 2], 1)
"""


@pytest.fixture(scope="module")
def expected(tiny_model, tmp_path_factory):
    run = jaxgeom.collect(tiny_model, tmp_path_factory.mktemp("one"), **OPTIONS)
    return [chain.tokens.tolist() for chain in run]


@pytest.fixture
def launch():
    with ExitStack() as running:

        def two_hosts(script, words, folders, stall=None, **variables):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = f"127.0.0.1:{probe.getsockname()[1]}"
            processes = []
            for index, folder in enumerate(folders):
                command = [sys.executable, "-c", script, *words, f"--out={folder}"]
                environment = os.environ | {
                    "JAX_PLATFORMS": "cpu",
                    "JAX_NUM_CPU_DEVICES": "1",
                    "JAX_COORDINATOR_BIND_ADDRESS": address,
                    "STALL": "1" if index == stall else "",
                }
                process = subprocess.Popen(
                    [*command, f"--coordinator={address}", "--hosts=2", f"--host-index={index}"],
                    env=environment | variables,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    text=True,
                )
                processes.append(running.enter_context(process))
                running.callback(process.kill)
            return processes

        yield two_hosts


@pytest.fixture
def start(launch, tiny_model):
    def demo(folders, mesh, **options):
        words = ["demo", f"--model={tiny_model}", f"--mesh={mesh}", *FLAGS]
        return launch(SCRIPT, words, folders, JAX_NUM_CPU_DEVICES="2", **options)

    return demo


def finish(processes):
    printed, errors = zip(*(process.communicate(timeout=900) for process in processes), strict=True)
    assert [process.returncode for process in processes] == [0, 0], "\n".join(errors)
    return printed


def test_two_hosts_survive_sigterm_and_resume_to_the_whole_report(start, expected, tmp_path):
    out, cache = tmp_path / "run", tmp_path / "cache"
    caching = {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    caching["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    first, second = start([out] * 2, "2x2", stall=0, HOLD="1", **caching)
    assert "stalled\n" in first.stdout, first.stderr.read()
    assert not (out / "shards").exists()
    second.terminate()  # It is left in a step that the first never takes.
    first.terminate()
    assert "Finished work is saved" in first.communicate(timeout=LOST_HOST_SECONDS)[1]
    second.communicate(timeout=LOST_HOST_SECONDS)
    assert first.returncode == 143 and second.returncode != 0
    assert len(Run.open(out)) == 3
    assert not list(cache.glob("*")), "a second start would find programs on one host only"

    printed = finish(start([out] * 2, "2x2"))
    assert [chain.tokens.tolist() for chain in Run.open(out)] == expected
    assert "Report:" in printed[0] and "Report:" not in printed[1]
    assert "operators" in (out / "report.html").read_text().lower()
    operator = jaxgeom.load_operator(out / "operators/end/linear")
    assert np.isfinite(operator.predict(Run.open(out)[0].states[:1])).all()


def test_two_hosts_run_a_study_with_its_crossing(launch, tiny_model, make_model, tmp_path):
    (tmp_path / "study.toml").write_text(
        f'models = ["{tiny_model}", "{make_model(1)}"]\noperators = false\nmesh = "1x2"\n'
        "[tasks.synthetic]\nlimit = 6\nmax_new_tokens = 8\n"
    )
    out = tmp_path / "study"
    finish(launch(STUDY, ["study", f"--config={tmp_path / 'study.toml'}"], [out] * 2))
    runs = [Run.open(path.parent) for path in out.glob("**/shards")]
    assert [(len(run), run.manifest["invocations"][0]["mesh"]) for run in runs] == [(6, "1x2")] * 4
    assert len(json.loads((out / "results/crossing.json").read_text())["pairs"]) == 1


def test_two_hosts_collect_in_int8_and_stream_the_exact_weights(launch, tiny_model, tmp_path):
    words = ["collect", f"--model={tiny_model}", "--task=synthetic", "--limit=4"]
    words += ["--max-new-tokens=8", "--quantize=int8", "--mesh=1x2"]
    finish(launch(STREAMED_DRIFT, words, [tmp_path] * 2))
    run, table = Run.open(tmp_path), jaxgeom.Drift.read(tmp_path).table
    prompt, reply = run.tokens(int(table["chain"][0]))
    exact = Decoder.load(tiny_model)(np.r_[prompt, reply][None]).states[0, len(prompt) - 1 :]
    steps = np.linalg.norm(np.diff(exact, axis=0), axis=1)
    assert table["mean_step_length_exact"][0] == pytest.approx(steps.mean(), rel=1e-3)
    assert 0.002 < table["state_error"][0] < 0.2


def test_portability_runs_across_hosts_and_on_one_that_is_joined_to_another(launch, tmp_path):
    finish(launch(PORTABILITY, ["portability"], [tmp_path] * 2))
    for folder, mesh in {".": "1x2", "host-1": "1x2", "alone/host-1": "1x1"}.items():
        result = json.loads((tmp_path / folder / "results/portability.json").read_text())
        assert result["passed"] and result["checks"][0]["setting"] == f"float32, mesh {mesh}"


@pytest.mark.parametrize(("victim", "mesh"), [(0, "2x2"), (1, "1x4")])
def test_a_killed_host_ends_the_other_and_one_host_resumes(
    start, expected, tiny_model, tmp_path, victim, mesh
):
    processes = start([tmp_path] * 2, mesh, stall=victim)
    while not (tmp_path / "shards/000003").exists():
        assert all(process.poll() is None for process in processes)
        time.sleep(0.1)
    processes[victim].kill()
    processes[1 - victim].communicate(timeout=3 * LOST_HOST_SECONDS)
    assert processes[1 - victim].returncode != 0
    assert 3 <= len(Run.open(tmp_path)) < len(expected)
    run = jaxgeom.collect(tiny_model, tmp_path, **OPTIONS)
    assert [chain.tokens.tolist() for chain in run] == expected
    assert [each["mesh"] for each in run.manifest["invocations"]] == [mesh, "1x1"]


def test_a_folder_that_is_not_shared_is_refused_by_both(start, tmp_path):
    for process in start([tmp_path / "a", tmp_path / "b"], "2x2"):
        assert "all hosts share" in process.communicate(timeout=900)[1]
        assert process.returncode == 1
    assert not list(tmp_path.glob("*/*"))
