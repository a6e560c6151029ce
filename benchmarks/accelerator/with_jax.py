"""jaxgeom's side. Each public function is meant for a process of its own."""

import gc
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.accelerator.plan import (
    COMPARED_CHAINS,
    Chain,
    KernelRun,
    Ours,
    Plan,
    Workload,
    kernel_inputs,
    time_kernel,
)
from benchmarks.accelerator.weights import write_checkpoint
from benchmarks.timing import REPEATS, Spread
from jaxgeom import kernels
from jaxgeom.engine import Engine, Request
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.sharding import make_mesh

KERNELS: dict[str, Callable[[dict[str, Any]], jax.Array]] = {
    "d_mle": lambda a: kernels.mle_dimension(a["starts"]),
    "global d95": lambda a: kernels.pca_dimension(a["starts"]),
    "local d95": lambda a: jax.vmap(kernels.pca_dimension)(a["paths"]),
    "coherence": lambda a: jax.vmap(kernels.coherence)(a["paths"]),
    "alignment": lambda a: kernels.alignment(a["starts"], a["ends"]),
    "silhouette": lambda a: kernels.silhouette(a["reduced"], a["labels"]),
    "energy": lambda a: jax.vmap(kernels.hamiltonian, (0, None))(a["paths"], a["goal"]).total,
    "curvature": lambda a: jax.vmap(kernels.curvature)(a["paths"]),
}


def _start(plan: Plan) -> None:
    # Named, so that a missing CUDA plugin is an error and not a day's run on the CPU.
    jax.config.update("jax_platforms", "cpu" if plan.device == "cpu" else "cuda,cpu")
    jax.config.update("jax_enable_compilation_cache", False)


def generation(plan: Plan, folder: Path) -> list[Ours]:
    """Write the checkpoint into `folder`, then decode each workload from it."""
    _start(plan)
    write_checkpoint(plan.config, folder)
    decoder = Decoder.load(folder, mesh=make_mesh(1, 1), dtype="bfloat16")
    jax.block_until_ready(jax.tree.leaves(decoder))
    return [_time_workload(decoder, workload) for workload in plan.workloads]


def _time_workload(decoder: Decoder, workload: Workload) -> Ours:
    prompts = workload.prompts(decoder.config.vocab)
    requests = [Request(prompt, workload.new_tokens) for prompt in prompts]
    runs = []
    for _ in range(REPEATS):
        jax.clear_caches()
        engine = Engine(decoder)
        gc.collect()
        batch_size = engine.plan(requests).rows
        first = _decode(engine, requests)[0]
        seconds, decoding, chains = _decode(engine, requests)
        print(f"jaxgeom, {workload.name}: {seconds:.2f} s ({first:.2f} s at first)", flush=True)
        runs.append((first, seconds, decoding))
    firsts, later, steps = map(Spread.of, zip(*runs, strict=True))
    least = least_bytes(decoder, requests, batch_size)
    return Ours(firsts, later, steps, batch_size, least, chains)


def _decode(engine: Engine, requests: list[Request]) -> tuple[float, float, list[Chain]]:
    """The seconds in all and in decoding steps, the host's work included, and the first chains."""
    gc.collect()  # the last run's cache must be gone before this one's is sized
    moments, decoding, chains = [time.perf_counter()], [], {}

    def on_step(read: int, generated: int) -> None:
        moments.append(time.perf_counter())
        decoding.append(not read)

    for done in engine.generate(requests, on_step):
        if done.stop_reason != "length":
            raise RuntimeError(f"Chain {done.index} ended early, as {done.stop_reason}.")
        if done.index < COMPARED_CHAINS:
            chains[done.index] = Chain(done.tokens.tolist(), done.states)
    seconds = time.perf_counter() - moments[0]
    return seconds, float(np.diff(moments)[decoding].sum()), [chains[i] for i in sorted(chains)]


def least_bytes(decoder: Decoder, requests: list[Request], batch_size: int) -> int:
    """Each step reads the weights, less the embedding table, and every live key and value once."""
    config, steps = decoder.config, requests[0].max_new_tokens + 1
    weights = sum(weight.size for weight in jax.tree.leaves(decoder))
    weights -= 0 if config.tied_head else config.vocab * config.width
    positions = sum(steps * len(each.prompt) + math.comb(steps, 2) for each in requests)
    cached = positions * 2 * config.layers * config.kv_heads * config.head_dim
    weight_reads = math.ceil(len(requests) * steps / batch_size)
    return (weight_reads * weights + cached) * decoder.dtype.itemsize


def kernel_runs(plan: Plan) -> dict[str, KernelRun]:
    _start(plan)
    inputs = jax.block_until_ready(jax.device_put(kernel_inputs(plan)))
    return {
        name: time_kernel(partial(jax.jit(kernel), inputs), np.asarray)
        for name, kernel in KERNELS.items()
    }
