import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks import runner
from benchmarks.__main__ import FEATURES, cases_of
from benchmarks.case import Case, Peer, settings
from benchmarks.sides import our_side, peer_sides
from benchmarks.summary import summary_cases
from benchmarks.table import print_timings
from jaxgeom.cli.app import app

ROOT = Path(__file__).parents[2]
CASES = cases_of(FEATURES)


def python(*arguments, **settings):
    command, environment = [sys.executable, *arguments], os.environ | settings
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def case_with(peers, job="job", **fields):
    return Case(
        job, "x", "small", None, partial(print, job=job), peers=peers, only=["warm"], **fields
    )


def save(side, seconds, **answer):
    side.folder.mkdir(parents=True, exist_ok=True)
    for each in seconds:
        side.add_run({"seconds": {"warm": each}, "peak_gb": 1, "blas": ["openblas Zen"]})
    np.savez(side.folder / "answer.npz", **answer)


def test_every_command_is_timed_and_every_case_has_its_own_folder(tmp_path):
    commands = {each.callback.__name__.replace("_", "-") for each in app.registered_commands}
    assert commands <= {case.command[0] for case in CASES if case.command}
    assert len({case.title for case in CASES}) == len(CASES)
    folders = [
        f for case in CASES for f in {our_side(case, t, tmp_path).folder for t in case.timed}
    ]
    assert len(set(folders)) == len(folders)
    assert all(case.peers for case in summary_cases(CASES))


def test_medians_and_ranges_count_with_the_peers_fastest_setting(tmp_path, capsys):
    cases = [case_with(settings("other", "f", batch=[1, 2]), job) for job in ("ahead", "behind")]
    for case, seconds in zip(cases, ([1, 2, 8], [8, 8, 8]), strict=True):
        save(our_side(case, "warm", tmp_path), seconds, value=1.0)
        lucky_once, steady = peer_sides(case, tmp_path)["other"]
        save(lucky_once, [1, 9, 9], value=1.0)
        save(steady, [4, 6, 2], value=1.0)
    assert print_timings(cases, tmp_path) == []
    printed = capsys.readouterr().out
    behind, ahead = printed.splitlines()[2:4]
    assert behind.endswith("| other (batch 2) | 4.00 s (2.00–6.00) | **0.50× (0.25–0.75)** |")
    assert "| 2.00 s (1.00–8.00) |" in ahead and ahead.endswith("| 2.00× (0.25–6.00) |")
    assert "of 3 runs" in printed and "openblas Zen" in printed


def test_a_setting_that_led_by_luck_gives_way_and_old_runs_are_replaced(tmp_path, monkeypatch):
    case = case_with(settings("other", "f", batch=[1, 2, 3]))
    sides, seconds = peer_sides(case, tmp_path)["other"], {1: [1, 9], 2: [4, 4, 4], 3: [8]}
    save(sides[2], [0.1])
    monkeypatch.setattr(
        runner,
        "_time_function",
        lambda _, side, __: save(side, [seconds[side.options["batch"]].pop(0)]),
    )
    runner.Runner(tmp_path, 3, jaxgeom=False).time_case(case, tmp_path)
    assert [side.seconds("warm") for side in sides] == [[1, 9], [4, 4, 4], [8]]


@pytest.mark.parametrize(
    ("dtype", "theirs", "agrees"),
    [
        ("float32", {"value": [1.0, 2.0]}, True),
        ("float32", {"value": [1, 2.01]}, False),
        ("float32", {"value": [1.0]}, False),
        ("float32", {"other": [1.0, 2.0]}, False),
        ("bfloat16", {"value": [1, 2.01], "tokens": [1, 2, 3, 0]}, True),
        ("bfloat16", {"value": [1, 2.1], "tokens": [1, 2, 3, 4]}, False),
        ("bfloat16", {"value": [1, np.nan], "tokens": [1, 2, 3, 4]}, False),
        ("bfloat16", {"value": [1.0, 2.0], "tokens": [1, 2, 0, 0]}, False),
    ],
)
def test_no_ratio_is_shown_for_another_answer(tmp_path, capsys, dtype, theirs, agrees):
    case = case_with(
        [Peer("peer", "f", {"dtype": dtype})], in_bfloat16={"value": 0.02, "tokens": 0.3}
    )
    save(our_side(case, "warm", tmp_path), [1], value=[1.0, 2.0], tokens=[1, 2, 3, 4])
    save(peer_sides(case, tmp_path)["peer"][0], [1], **theirs)
    assert (print_timings([case], tmp_path) == []) == agrees
    assert ("1.00×" in capsys.readouterr().out) == agrees


@pytest.mark.slow
def test_a_case_runs_with_the_blas_kernel_and_threads_of_the_machine(tmp_path):
    command = ["-m", "benchmarks", "kernels", "--out", str(tmp_path), "--repeats", "1"]
    command += ["--size", "small", "--match", "Alignment"]
    timed = python(*command, OPENBLAS_CORETYPE="Nehalem", OPENBLAS_NUM_THREADS="1")
    assert timed.returncode == 0, timed.stderr
    assert "| Alignment | 230 × 960 | warm |" in timed.stdout
    assert "BLAS: openblas" in timed.stdout and "Nehalem" not in timed.stdout
    assert f"on {min(len(os.sched_getaffinity(0)), 64)} threads" in timed.stdout
    assert python(*command, "--only", "table").stdout == timed.stdout


@pytest.mark.parity
def test_peers_exist_and_pay_for_no_import_of_jax():
    names = {peer.function for case in CASES for peer in case.peers if "peers." in peer.function}
    found = python(
        "-c",
        f"import pkgutil, sys; [pkgutil.resolve_name('benchmarks.' + n) for n in {names}]; "
        "import benchmarks.peers.energy, jaxgeom.analysis.energy.paper; "
        "assert 'jax' not in sys.modules",
    )
    assert found.returncode == 0, found.stderr
