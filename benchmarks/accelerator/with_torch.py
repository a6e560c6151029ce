"""The peers' side. Each public function is meant for a process of its own."""

import gc
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from benchmarks.accelerator.plan import (
    COMPARED_CHAINS,
    Agreement,
    Chain,
    KernelRun,
    Ours,
    Plan,
    Theirs,
    Workload,
    best_batch,
    kernel_inputs,
    time_kernel,
)
from benchmarks.timing import REPEATS, Spread, measure


def describe(plan: Plan) -> tuple[str, float]:
    """The device's name, and the bytes per second, read and written, of a copy in its memory."""
    if plan.device == "cuda" and not torch.cuda.is_available():
        sys.exit("Error: torch sees no CUDA device; install its CUDA build, or add --miniature.")
    source = torch.randint(2**31, (plan.copy_bytes // 8,), device=plan.device)
    target = torch.empty_like(source)

    def copy_ten_times() -> float:
        for _ in range(10):
            target.copy_(source)
        return target[-1].item()  # waits for the device

    name = "CPU" if plan.device == "cpu" else torch.cuda.get_device_name()
    return name, 10 * 2 * plan.copy_bytes / Spread.of(measure(copy_ten_times, 5)).median


def generation(plan: Plan, folder: Path, ours: Sequence[Ours], compiled: bool) -> list[Theirs]:
    from benchmarks.generation_torch import load

    # cuDNN would build a plan for each new length of the cache, so at every step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    model = load(folder, "bfloat16", plan.device)
    runs = [_search_batch_sizes(model, workload) for workload in plan.workloads]
    static = [
        _with_static_cache(model, workload, seconds) if compiled else None
        for workload, (seconds, _) in zip(plan.workloads, runs, strict=True)
    ]
    _compute_in_float32(model)
    results = []
    for workload, (seconds, chains), our_run, other in zip(
        plan.workloads, runs, ours, static, strict=True
    ):
        agreement = partial(_agreement, model, workload.prompts(plan.config.vocab))
        results.append(Theirs(seconds, agreement(chains), agreement(our_run.chains), other))
    return results


def _search_batch_sizes(
    model: Any, workload: Workload
) -> tuple[dict[int, list[float]], list[Chain]]:
    """Start with all the prompts in one batch, halve it until that is slower, repeat the best."""
    from benchmarks.generation_torch import generate

    prompts, chains = workload.prompts(model.config.vocab_size), {}

    def run(size: int) -> float:
        gc.collect()
        torch.cuda.empty_cache()
        list(generate(model, prompts[:size], 2, size))  # warms up
        start = time.perf_counter()
        for index, tokens, states in generate(model, prompts, workload.new_tokens, size):
            if len(tokens) != workload.new_tokens:
                raise RuntimeError(f"Chain {index} ended early in transformers.")
            if index < COMPARED_CHAINS:
                chains[index] = Chain(tokens, states.copy())
        taken = time.perf_counter() - start
        print(f"transformers, {workload.name}, batch {size}: {taken:.2f} s", flush=True)
        return taken

    seconds: dict[int, list[float]] = {}
    size = workload.examples
    while size:
        try:
            seconds[size] = [run(size)]
        except torch.OutOfMemoryError:
            seconds[size] = []
        if seconds[size] and best_batch(seconds) != size:
            break
        size //= 2
    if not any(seconds.values()):
        raise MemoryError(f"transformers cannot decode one {workload.name} prompt on this card.")
    while len(seconds[size := best_batch(seconds)]) < REPEATS:
        seconds[size].append(run(size))
    return seconds, [chains[index] for index in sorted(chains)]


@torch.inference_mode()
def _with_static_cache(
    model: Any, workload: Workload, by_size: dict[int, list[float]]
) -> Spread | None:
    """The seconds once compiled, or None if out of memory. It keeps no states, which spares it."""
    size = best_batch(by_size)
    prompts = workload.prompts(model.config.vocab_size)
    padded = [[-1] * (workload.longest - len(each)) + each for each in prompts]
    batches = torch.tensor(padded, device=model.device).split(size)

    def generate(ids: Tensor, **options: Any) -> Tensor:
        return model.generate(
            ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            max_new_tokens=workload.new_tokens,
            do_sample=False,
            pad_token_id=0,
            cache_implementation="static",
            **options,
        ).cpu()

    def after_four_tokens(ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.full_like(ids[:, 0], ids.shape[1] >= workload.longest + 4, dtype=torch.bool)

    try:
        generate(batches[0], stopping_criteria=[after_four_tokens])  # compiles
        seconds = Spread.of(measure(lambda: [generate(ids) for ids in batches]))
        print(f"transformers, {workload.name}, static cache: {seconds.as_seconds()}", flush=True)
        return seconds
    except torch.OutOfMemoryError:
        return None
    finally:
        model._cache = None
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()


def _compute_in_float32(model: Any) -> None:
    """Widen each module only while it runs, so that the weights need no second card."""

    def widen(module: Any, _inputs: Any) -> None:
        module.float()

    def narrow(module: Any, _inputs: Any, _output: Any) -> None:
        module.bfloat16()

    for module in (model.model.embed_tokens, *model.model.layers, model.model.norm, model.lm_head):
        module.register_forward_pre_hook(widen)
        module.register_forward_hook(narrow)


@torch.inference_mode()
def _agreement(model: Any, prompts: list[list[int]], chains: list[Chain]) -> Agreement:
    from benchmarks.generation_torch import teacher_force

    errors, same = [], []
    for prompt, (tokens, states) in zip(prompts, chains, strict=False):
        # transformers' own chains have no state after their last token.
        exact = teacher_force(model, prompt, tokens)[: len(tokens)]
        difference = torch.tensor(states[: len(tokens)]).to(exact) - exact
        errors += (difference.norm(dim=1) / exact.norm(dim=1)).tolist()
        same += (model.lm_head(exact).argmax(1).cpu() == torch.tensor(tokens)).tolist()
    return Agreement(float(np.mean(errors)), float(np.mean(same)))


def _mle_dimension(x: Tensor) -> Tensor:
    distances = torch.cdist(x, x).topk(11, largest=False).values[:, 1:]
    return (1 / (distances[:, -1:] / distances[:, :-1]).log().mean(1)).quantile(0.5)


def _d95(x: Tensor) -> Tensor:
    x = x - x.mean(-2, keepdim=True)
    gram = x @ x.mT if x.shape[-2] < x.shape[-1] else x.mT @ x
    explained = torch.linalg.eigvalsh(gram).flip(-1).cumsum(-1)
    return (explained < 0.95 * explained[..., -1:]).sum(-1) + 1


def _coherence(paths: Tensor) -> Tensor:
    steps = paths.diff(dim=1)
    lengths = steps.norm(dim=2)
    return ((steps[:, 1:] * steps[:, :-1]).sum(2) / (lengths[:, 1:] * lengths[:, :-1])).mean(1)


def _alignment(moves: Tensor) -> Tensor:
    mean = moves.mean(0)
    return moves @ mean / (moves.norm(dim=1) * mean.norm())


def _silhouette(x: Tensor, labels: Tensor) -> Tensor:
    members = one_hot(labels.long(), 8).float()
    sums, sizes = torch.cdist(x, x) @ members, members.sum(0)
    own = (sums * members).sum(1) / (members @ sizes - 1)
    nearest = (sums / sizes).masked_fill(members > 0, torch.inf).amin(1)
    return ((nearest - own) / torch.maximum(nearest, own)).mean()


def _energy(paths: Tensor, goal: Tensor) -> Tensor:
    cosines = paths @ goal / (paths.norm(dim=2) * goal.norm())
    return paths.diff(dim=1).norm(dim=2).square() / 2 + cosines[:, :-1]


def _curvature(paths: Tensor) -> Tensor:
    velocity, acceleration = (paths[:, 2:] - paths[:, :-2]) / 2, paths.diff(n=2, dim=1)
    squares = velocity.norm(dim=2).square()
    along = (acceleration * velocity).sum(2) / squares
    return (acceleration - along[..., None] * velocity).norm(dim=2) / squares


KERNELS: dict[str, Callable[[dict[str, Tensor]], Tensor]] = {
    "d_mle": lambda a: _mle_dimension(a["starts"]),
    "global d95": lambda a: _d95(a["starts"]),
    "local d95": lambda a: _d95(a["paths"]),
    "coherence": lambda a: _coherence(a["paths"]),
    "alignment": lambda a: _alignment(a["ends"] - a["starts"]),
    "silhouette": lambda a: _silhouette(a["reduced"], a["labels"]),
    "energy": lambda a: _energy(a["paths"], a["goal"]),
    "curvature": lambda a: _curvature(a["paths"]),
}


def kernel_runs(plan: Plan, compiled: bool) -> dict[str, KernelRun]:
    torch.set_float32_matmul_precision("highest")
    inputs = {name: torch.tensor(x, device=plan.device) for name, x in kernel_inputs(plan).items()}

    def run(kernel: Callable[[Any], Tensor]) -> KernelRun:
        function = torch.compile(kernel, dynamic=False) if compiled else kernel
        return time_kernel(partial(function, inputs), lambda result: result.cpu().numpy())

    return {name: run(kernel) for name, kernel in KERNELS.items()}
