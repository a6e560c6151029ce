import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.accelerator.compare import print_generation, print_kernels
from benchmarks.accelerator.plan import FULL, Agreement, KernelRun, Ours, Theirs
from benchmarks.accelerator.with_jax import least_bytes
from benchmarks.timing import Spread
from jaxgeom.engine import Request
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.sharding import make_mesh


def test_the_ceiling_counts_the_8b_weights_and_the_live_cache():
    decoder = Decoder.abstract(FULL.config, make_mesh(1, 1), "bfloat16")
    weights, per_token = 2 * (8_030_261_248 - 128_256 * 4096), 128 * 1024
    requests = [Request([0] * 100, 1)] * 4
    assert least_bytes(decoder, requests, 4) == 2 * weights + 4 * (100 + 101) * per_token
    assert least_bytes(decoder, requests, 2) == 4 * weights + 4 * (100 + 101) * per_token


@pytest.mark.parametrize("error", [0.03, np.nan])
def test_the_peers_best_batch_counts_and_wrong_states_are_named(error, capsys):
    ours = Ours(Spread(8, 8, 8), Spread(2, 1, 4), Spread(1, 1, 1), 512, 1500, [])
    sound = Theirs({512: [], 256: [6, 4, 12], 128: [9]}, Agreement(0.01, 1), Agreement(0.01, 1))
    wrong = sound._replace(our_agreement=Agreement(error, 1))
    assert print_generation(FULL, 3000, [ours, ours], [sound, wrong]) == ["long prompts"]
    printed = capsys.readouterr().out
    assert all(
        part in printed
        for part in ("3.00× (1.00–12.00)", "0.75×", "at batch 256", "50%", "512: out of")
    )
    print_generation(
        FULL, 3000, [ours, ours], [sound._replace(compiled_seconds=Spread(5, 5, 5))] * 2
    )
    assert "2.50×" in capsys.readouterr().out


def test_the_fastest_torch_counts_and_a_wrong_kernel_is_named(capsys):
    def runs(seconds, second_value):
        return {
            "a": KernelRun(Spread.of([seconds]), Spread.of([1]), np.ones(2)),
            "b": KernelRun(Spread.of([seconds]), Spread.of([1]), np.full(2, second_value)),
        }

    assert print_kernels(runs(1, 1.0), {"eager": runs(5, 1.0), "compiled": runs(3, 1.1)}) == ["b"]
    assert "3.00× (3.00–3.00); 1.00×" in capsys.readouterr().out


@pytest.mark.parity
def test_the_miniature_runs_and_both_sides_agree():
    command = [sys.executable, "-m", "benchmarks.accelerator", "--miniature"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "share of the bandwidth ceiling" in done.stdout and "| d_mle |" in done.stdout
