"""The Llama 8B shape against transformers, and the kernels against torch, on one card.

This process never touches the card: each side gets all of it in a process of its own.
"""

import importlib
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import BadParameter, Option

from benchmarks.accelerator.plan import (
    FULL,
    MINIATURE,
    KernelRun,
    Ours,
    Plan,
    Theirs,
    Workload,
    best_batch,
)
from benchmarks.processes import drop_overrides, in_new_process
from benchmarks.timing import Spread, print_table
from jaxgeom.portability.checks import relative_error

PARTS = ("short", "long", "kernels")
# jaxgeom may be this many times as far from float32 as transformers' own bfloat16 is.
STATE_ERROR_RATIO = 2.0
KERNEL_TOLERANCE = 1e-3
D95_TOLERANCE = 1e-2  # a count, which rounding can move by one at a near tie


def main(
    only: Annotated[list[str] | None, Option(help="short, long or kernels; repeatable.")] = None,
    miniature: Annotated[bool, Option(help="Try the benchmark itself, on the CPU.")] = False,
    torch_compile: Annotated[bool, Option(help="Also time the peers compiled.")] = True,
) -> None:
    """Time jaxgeom against transformers and torch on one GPU. Exits with 1 if answers differ."""
    parts = only or PARTS
    if not set(parts) <= set(PARTS):
        raise BadParameter(f"choose from {', '.join(PARTS)}.", param_hint="--only")
    plan = MINIATURE if miniature else FULL
    plan = plan._replace(workloads=tuple(each for each in plan.workloads if each.name in parts))
    drop_overrides()
    # Without this, a growing cache fragments torch's memory and costs it batch size.
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")

    device, bandwidth = _side("with_torch", "describe", plan)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("jax", "torch", "transformers"))
    print(f"{device}, copying at {bandwidth / 1e9:,.0f} GB/s; {libraries}", flush=True)
    print("Each timing is a median, with its range.", flush=True)
    if miniature:
        print("A miniature: its figures say nothing about a GPU or a real model.", flush=True)

    differing, torch_compile = [], torch_compile and not miniature
    if plan.workloads:
        with tempfile.TemporaryDirectory() as folder:
            ours = _side("with_jax", "generation", plan, Path(folder))
            theirs = _side("with_torch", "generation", plan, Path(folder), ours, torch_compile)
        differing += print_generation(plan, bandwidth, ours, theirs)
    if "kernels" in parts:
        runs = _side("with_jax", "kernel_runs", plan)
        peers = {"torch": _side("with_torch", "kernel_runs", plan, False)}
        if torch_compile:
            peers["torch.compile"] = _side("with_torch", "kernel_runs", plan, True)
        differing += print_kernels(runs, peers)
    if differing:
        sys.exit(f"Error: the answers differ for {', '.join(differing)}; those times do not count.")


def _side(module: str, function: str, *arguments: Any) -> Any:
    return in_new_process(_call, module, function, *arguments)


def _call(module: str, function: str, *arguments: Any) -> Any:
    """Imported here, so that a process loads only what its own side needs."""
    side = importlib.import_module(f"benchmarks.accelerator.{module}")
    return getattr(side, function)(*arguments)


def print_generation(
    plan: Plan, bandwidth: float, ours: list[Ours], theirs: list[Theirs]
) -> list[str]:
    """Print a column for each workload, and return the names of those whose states differ."""
    runs = list(zip(plan.workloads, ours, theirs, strict=True))
    columns = [_column(bandwidth, *run) for run in runs]
    print()
    print_table(
        ("", *(workload.name for workload in plan.workloads)),
        ((row, *(column[row] for column in columns)) for row in columns[0]),
    )
    return [
        f"{workload.name} prompts"
        for workload, _, peer in runs
        if not peer.our_agreement.state_error <= STATE_ERROR_RATIO * peer.agreement.state_error
    ]


def _column(bandwidth: float, workload: Workload, ours: Ours, theirs: Theirs) -> dict[str, str]:
    size, static = best_batch(theirs.seconds), theirs.compiled_seconds
    best = min(filter(None, (Spread.of(theirs.seconds[size]), static)))
    tokens = workload.examples * workload.new_tokens
    lengths = " to ".join(f"{n:,}" for n in sorted({workload.shortest, workload.longest}))
    mine, peers = theirs.our_agreement, theirs.agreement
    return {
        "Prompts": f"{workload.examples} of {lengths} tokens, {workload.new_tokens} new",
        "jaxgeom, tokens/s": f"{tokens / ours.seconds.median:,.0f} at batch {ours.batch_size}",
        "transformers, tokens/s": f"{tokens / best.median:,.0f} at batch {size}",
        "jaxgeom is": best.over(ours.seconds).text("×"),
        "jaxgeom is, counting its compilation": best.over(ours.first_seconds).text("×"),
        "jaxgeom": ours.seconds.as_seconds(),
        "jaxgeom, decoding alone": ours.decode_seconds.as_seconds(),
        "Decoding, share of the bandwidth ceiling": (
            f"{ours.decode_bytes / bandwidth / ours.decode_seconds.median:.0%}"
        ),
        "transformers, by batch (the slower ones ran once)": "; ".join(
            f"{size}: {Spread.of(runs).as_seconds() if runs else 'out of memory'}"
            for size, runs in theirs.seconds.items()
        ),
        "transformers with a compiled static cache": (
            static.as_seconds() if static else "not run, or out of memory"
        ),
        "State error: jaxgeom, transformers": f"{mine.state_error:.2%}, {peers.state_error:.2%}",
        "Tokens as in float32: likewise": f"{mine.same_tokens:.1%}, {peers.same_tokens:.1%}",
    }


def print_kernels(ours: dict[str, KernelRun], peers: dict[str, dict[str, KernelRun]]) -> list[str]:
    """Print each kernel beside its fastest peer, and return the names of those that differ."""
    rows, differing = [], []
    for name, run in ours.items():
        others = [peer[name] for peer in peers.values()]
        error = float(np.max([relative_error(run.value, other.value) for other in others]))
        alone = min(other.seconds for other in others).over(run.seconds).text("×")
        streamed = min(other.streamed for other in others).over(run.streamed).text("×")
        times = (f"{r.seconds.as_seconds()}; {r.streamed.as_seconds()}" for r in (run, *others))
        rows.append((name, *times, f"{alone}; {streamed}", f"{error:.0e}"))
        if not error <= (D95_TOLERANCE if "d95" in name else KERNEL_TOLERANCE):
            differing.append(name)
    print("\nOne call with its result on the host; then each of many calls in a row.")
    print_table(("", "jaxgeom", *peers, "jaxgeom is", "Difference"), rows)
    return differing
