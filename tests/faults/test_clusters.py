"""What a cluster's file systems, scheduler and processors do differently, each by a stand-in."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import jaxgeom
from experiments.presets import PRESETS
from jaxgeom import JaxgeomError
from jaxgeom.engine import cgroups, hosts, memory
from jaxgeom.store.files import write_bytes
from jaxgeom.store.provenance import claim
from jaxgeom.store.writer import sole_writer


def failing(number):
    def call(*_):
        raise OSError(number, os.strerror(number))

    return call


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_killed_writers_file_is_named(number, monkeypatch, tmp_path):
    monkeypatch.setattr(fcntl, "flock", failing(number))
    (tmp_path / ".lock").touch()  # left by a machine that has flock
    with sole_writer(tmp_path), sole_writer(tmp_path):
        (marker,) = set(tmp_path.iterdir()) - {tmp_path / ".lock"}
    assert not marker.exists()
    marker.write_text("4242\nanother-node\n")
    with pytest.raises(JaxgeomError, match=f"remove {marker}"), sole_writer(tmp_path):
        pass
    marker.unlink()
    with sole_writer(tmp_path):
        assert marker.exists()


def test_a_flat_bucket_is_refused_before_the_weights_load(tiny_model, monkeypatch, tmp_path):
    def rename(source, target, usual=os.replace):
        (failing(errno.EMFILE) if Path(source).is_dir() else usual)(source, target)

    monkeypatch.setattr(os, "replace", rename)
    monkeypatch.setattr("jaxgeom.pipeline.collection.filling.load_placed", None)
    for fill in (jaxgeom.collect, jaxgeom.replay):
        row = {"prompt": "Hello"} | ({"reply": "Hi"} if fill is jaxgeom.replay else {})
        with pytest.raises(JaxgeomError, match=r"cannot rename a folder.*rename-dir-limit"):
            fill(tiny_model, tmp_path, data=[row])
    for stage in ("operators", "classifier"):
        with pytest.raises(JaxgeomError, match="cannot rename"), claim(tmp_path, [stage]):
            pass
    with claim(tmp_path, ["geometry"]):  # It writes only files.
        assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def test_a_folder_that_cannot_be_flushed_is_written_to(monkeypatch, tmp_path):
    def flush(descriptor):
        if Path(f"/dev/fd/{descriptor}").is_dir():
            failing(errno.EINVAL)()

    monkeypatch.setattr(os, "fsync", flush)
    write_bytes(tmp_path / "file", b"kept")
    assert (tmp_path / "file").read_bytes() == b"kept"


@pytest.mark.parametrize(("looks", "seen"), [(1, True), (3, True), (10**9, False)])
def test_a_host_that_remembers_a_missing_folder_looks_again(looks, seen, monkeypatch, tmp_path):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(hosts, "is_alone", lambda: False)
    monkeypatch.setattr(hosts, "_POLL_SECONDS", 0)
    monkeypatch.setattr(hosts, "STALE_FOLDER_SECONDS", 60 if seen else 0)
    with monkeypatch.context() as stale:
        stale.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
        stale.setattr(Path, "exists", lambda _: listed.count(tmp_path) >= looks)
        if seen:
            hosts.require_shared(tmp_path / "runs/out")
        else:
            with pytest.raises(JaxgeomError, match="all hosts share"):
                hosts.require_shared(tmp_path / "runs/out")
    assert not list((tmp_path / "runs/out").iterdir())


def test_a_pod_without_a_coordinator_and_a_coordinator_without_a_cluster_are_refused(monkeypatch):
    def undetected(*_, **__):
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr("jax.distributed.initialize", undetected)
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    with pytest.raises(JaxgeomError, match="outside SLURM"):
        hosts.join("auto", None, None)
    monkeypatch.setattr("jax.process_count", lambda: 4)
    with pytest.raises(JaxgeomError, match=r"one of 4 hosts.*auto"), hosts.together():
        pass


JOB = "system.slice/slurmstepd.scope/job_7"
LIMITS = {
    "SLURM, version 2": (
        f"0::/{JOB}/step_0/user/task_0",
        {
            f"{JOB}/step_0/user/task_0/memory.max": "max\n",
            f"{JOB}/step_0/memory.max": "9000000\n",
            f"{JOB}/step_0/memory.stat": "anon 1000\n",
            f"{JOB}/memory.max": "9000\n",
            f"{JOB}/memory.stat": "anon 3000\nfile 5000\nshmem 1000\n",
        },
    ),
    "SLURM, version 1": (
        "5:cpu,cpuacct:/\n4:memory:/slurm/uid_1/job_7/step_0\n0::/",
        {
            "memory/memory.limit_in_bytes": "9223372036854771712\n",
            "memory/slurm/uid_1/job_7/memory.limit_in_bytes": "9000\n",
            "memory/slurm/uid_1/job_7/memory.stat": "rss 0\ntotal_rss 4000\ntotal_cache 5000\n",
        },
    ),
    "a container": ("0::/not/mounted", {"memory.max": "6000\n", "memory.stat": "anon 1000\n"}),
}


@pytest.mark.parametrize("name", LIMITS)
def test_memory_is_sized_to_the_job(name, monkeypatch, tmp_path):
    membership, files = LIMITS[name]
    for path, text in {"membership": membership, **files}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "GROUPS", tmp_path)
    assert memory.free_host_bytes() == 5000


def test_only_arm_linux_goes_without_gudhi():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (gudhi,) = (Requirement(line) for line in project["dependencies"] if line.startswith("gudhi"))
    machines = ("x86_64", "arm64", "aarch64")
    assert [gudhi.marker.evaluate({"platform_machine": m}) for m in machines] == [True, True, False]


def test_what_needs_gudhi_says_so_before_any_work(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "gudhi", None)
    attention, preset = [[[1, 0], [0.75, 0.25]]], PRESETS["collapse_7b"]
    (diagram,) = jaxgeom.attention_persistence(attention, max_dimension=0)
    np.testing.assert_array_equal(diagram.h0, [[0, 0.25], [0, np.inf]])
    absent = tmp_path / "no model"
    for needs in (
        lambda: jaxgeom.layer_persistence(attention),
        lambda: diagram.bottleneck(diagram),
        lambda: jaxgeom.guide(absent, tmp_path / "out"),
        lambda: jaxgeom.guided_generate(absent, ["Hello"], tau=1),
        lambda: preset.run(preset.with_options({"model": absent}), tmp_path / "out"),
    ):
        with pytest.raises(JaxgeomError, match="needs GUDHI"):
            needs()
    assert not list(tmp_path.iterdir())


def test_no_module_imports_gudhi_on_loading():
    sources = (Path(jaxgeom.__file__).parent).rglob("*.py")
    lines = [line for path in sources for line in path.read_text().splitlines()]
    assert not [line for line in lines if line.startswith(("from gudhi", "import gudhi"))]


# `system` stands for a step on the devices: no Python handler runs until it returns.
STOPPED = """
import os, signal
from jaxgeom import termination
termination.GRACE_SECONDS = {grace}
with termination.stopping_cleanly():
    try:
        os.system(f"kill {{os.getpid()}}; exec sleep {step} >&- 2>&-")
        print("went on")
    finally:
        signal.raise_signal(signal.SIGTERM)
        print("saved")
"""


@pytest.mark.parametrize(("step", "grace", "said"), [(0, 600, "saved\n"), (20, 0, "")])
def test_sigterm_unwinds_once_and_ends_even_a_stuck_process(step, grace, said):
    command = [sys.executable, "-c", STOPPED.format(step=step, grace=grace)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (128 + signal.SIGTERM, said)
