"""A different edit for each prompt of a batch, and the commands that are built on edits."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import Call, Case, Peer, Size, settings, stage_case
from benchmarks.features.collect import IN_BFLOAT16, saved

LAYER, WIDTH = 15, 576
SCALE = 1.5  # enough to move the start states by several times the tolerance


def pushes(folder: Path, sources: inputs.Sources, *, count: int) -> None:
    """Prompts and a vector for each: as an array for the peer, and as files of edits."""
    inputs.prompts(folder, sources, count=count)
    vectors = SCALE * np.random.default_rng(0).standard_normal((count, WIDTH), np.float32)
    np.save(folder / "vectors.npy", vectors)
    add, save = partial(jaxgeom.edits.Add, LAYER), jaxgeom.edits.save
    save(folder / "all.safetensors", [[add(each)] for each in vectors])
    save(folder / "generated.safetensors", [[add(each, "generated")] for each in vectors])


def collect(folder: Path, positions: str | None, **options: Any) -> Call:
    options |= {"data": folder / "prompts.jsonl"}
    options |= {"edits": folder / f"{positions}.safetensors"} if positions else {}
    return lambda out: saved(jaxgeom.collect(inputs.DECODER, out, **options).path)


def _cases(size: Size, count: int, tokens: int, batch_sizes: list[int]) -> list[Case]:
    made, title = partial(pushes, count=count), f"{count} of GSM8K × {tokens} tokens"
    options: dict[str, Any] = {"max_new_tokens": tokens, "dtype": "bfloat16"}
    words = f"collect --model {inputs.DECODER} --max-new-tokens {tokens} --dtype bfloat16"
    files = "--data {inputs}/prompts.jsonl --edits {inputs}/all.safetensors --out {out}"
    against_hooks = Case(
        "Edits",
        title,
        size,
        made,
        partial(collect, positions="all", **options),
        f"{words} {files}".split(),
        saved,
        peers=settings("transformers, hooks", "peers.hooks:collect", batch_size=batch_sizes),
        in_bfloat16=IN_BFLOAT16,
        only=["first command"],
    )
    # An edit of the prompt also costs the sharing of the instruction, which no engine could keep.
    against_plain = [
        Case(
            f"Edits at {positions} positions",
            title,
            size,
            made,
            partial(collect, positions=positions, **options),
            peers=[Peer("no edits", "features.edits:collect", {"positions": None})],
            in_bfloat16={"generated": 0.05},  # Other texts, but the same amount of work.
            only=["new process"],
        )
        for positions in ("generated", "all")
    ]
    return [against_hooks, *against_plain]


def trained_run(folder: Path, sources: inputs.Sources, *, count: int, tokens: int) -> None:
    run = inputs.gsm8k_run(folder, sources, count, tokens)
    jaxgeom.train_operators(run, kinds=["ridge"], targets=["before_answer"], seeds=1)


def _stages(size: Size, count: int, tokens: int, steered: int) -> list[Case]:
    made = partial(trained_run, count=count, tokens=tokens)
    options = {"by": "mean_logprob", "layer": LAYER, "limit": steered, "strengths": "1"}
    title = f"{steered} prompts × 22 chains of {tokens} tokens"
    return [
        stage_case("Steer", title, size, made, "steer", out="{out}", **options),
        stage_case("Patch", f"a run of {count} chains × {tokens} tokens", size, made, "patch"),
    ]


CASES = [
    *_cases("small", 3, 24, [3]),
    *_cases("target", 128, 96, [64, 128]),
    *_stages("small", 40, 8, 2),
    *_stages("large", 140, 32, 12),
]
