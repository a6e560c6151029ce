"""Persistence of real attention, and the topology stage of a run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import DTYPES, Answer, Call, Case, Peer, Size, settings
from jaxgeom.store.results import read_per_example

COMPARED = ("total_persistence", "persistence_gain", "total_persistence_without_first")


def attention(folder: Path, sources: inputs.Sources, *, first: int) -> None:
    """Every layer's attention over 512 tokens of solved problems."""
    chat = [
        {"role": role, "content": row[column]}
        for row in inputs.task_rows("gsm8k", sources, 20, first)
        for role, column in (("user", "question"), ("assistant", "answer"))
    ]
    tokenizer = jaxgeom.models.Checkpoint.open(inputs.DECODER).tokenizer()
    ids = tokenizer.apply_chat_template(chat)["input_ids"][:512]
    np.save(folder / "attention", next(jaxgeom.read_attention(inputs.DECODER, [ids])))


def load_attention(folder: Path, tokens: int) -> np.ndarray:
    return np.array(np.load(folder / "attention.npy", mmap_mode="r")[:, :tokens, :tokens])


def bars_of(diagrams: Sequence[Sequence[np.ndarray]]) -> Answer:
    return {
        f"H{k} of layer {layer}": bars.reshape(-1, 2)
        for layer, diagram in enumerate(diagrams)
        for k, bars in enumerate(diagram)
    }


def persistence(folder: Path, tokens: int) -> Call:
    weights = load_attention(folder, tokens)
    return lambda out: bars_of(jaxgeom.attention_persistence(weights))


def collected(folder: Path, sources: inputs.Sources, *, count: int) -> None:
    """A run, and for the peer its tokens."""
    inputs.prompts(folder, sources, count=count)
    run = jaxgeom.collect(
        inputs.DECODER, folder / "run", data=folder / "prompts.jsonl", max_new_tokens=32
    )
    rows = [{"prompt": c.prompt_tokens.tolist(), "reply": c.tokens.tolist()} for c in run]
    inputs.write_lines(folder / "tokens.jsonl", rows)


def _compared(frame: Any) -> Answer:
    return {name: frame[name].to_numpy() for name in COMPARED}


def saved(out: Path) -> Answer:
    return _compared(read_per_example(out, "topology"))


def stage(folder: Path) -> Call:
    return lambda out: _compared(jaxgeom.measure_topology(out, rips_chains=0).to_frame())


def _persistence(size: Size, tokens: int) -> Case:
    aim = size == "target"
    peers = settings("GUDHI", "peers.persistence:gudhi", collapses=[1, 2, 3])
    if aim:
        peers.append(Peer("ripser.py", "peers.persistence:ripser"))
    made = partial(attention, first=0 if aim else inputs.UNSEEN)
    python, title = partial(persistence, tokens=tokens), f"30 layers × {tokens} tokens"
    return Case("Rips persistence", title, size, made, python, peers=peers, unordered=True)


def _stage(size: Size, count: int, batch_sizes: Sequence[int]) -> Case:
    return Case(
        "Topology of a run",
        f"{count} chains",
        size,
        partial(collected, count=count),
        partial(stage),
        ["topology", "{out}", "--rips-chains", "0"],
        saved,
        peers=settings(
            "transformers, GUDHI", "peers.attention:stage", dtype=DTYPES, batch_size=batch_sizes
        ),
        # Rounding moves a few weights across the threshold, and the gain is a small difference.
        in_bfloat16=dict.fromkeys(COMPARED, 0.05) | {"persistence_gain": 0.2},
    )


CASES = [
    _persistence("small", 90),
    _persistence("large", 350),
    _stage("small", 2, [2]),
    _stage("large", 20, [1, 4, 10]),
    *(_persistence("target", tokens) for tokens in (128, 256, 512)),
]
