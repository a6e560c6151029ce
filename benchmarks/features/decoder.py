"""Calling the decoder from one's own code, and taking a gradient with respect to an edit."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import DTYPES, Call, Case, Size, settings
from benchmarks.features.edits import LAYER, WIDTH


def texts(folder: Path, sources: inputs.Sources, *, count: int, tokens: int) -> None:
    inputs.prompts(folder, sources, count=count)
    tokenizer = jaxgeom.models.Checkpoint.open(inputs.DECODER).tokenizer()
    rows = [np.resize(tokenizer.encode(text), tokens) for text in inputs.messages(folder)]
    np.save(folder / "tokens.npy", rows)


def reading(folder: Path, dtype: str) -> Call:
    """An inner layer and the logits, of which the last position's are compared."""
    model = jaxgeom.models.Decoder.load(inputs.DECODER, dtype=dtype)
    tokens = np.load(folder / "tokens.npy")

    def call(out: Path) -> dict[str, np.ndarray]:
        found = model(tokens, layers=[LAYER])
        return {
            "layer": np.asarray(found.layers)[:, -1, 0],
            "logits": np.asarray(found.logits)[:, -1],
        }

    return call


def gradient(folder: Path, dtype: str) -> Call:
    """Of the texts' surprise, with respect to a vector that is added to a layer."""
    import jax
    import optax

    model = jaxgeom.models.Decoder.load(inputs.DECODER, dtype=dtype)
    tokens, zero = np.load(folder / "tokens.npy"), np.zeros(WIDTH, np.float32)

    @jax.jit
    @jax.grad
    def slope(vector: jax.Array, model: Any, tokens: jax.Array) -> jax.Array:
        logits = model(tokens, edits=[jaxgeom.edits.Add(LAYER, vector)]).logits
        return optax.softmax_cross_entropy_with_integer_labels(logits[:, :-1], tokens[:, 1:]).mean()

    return lambda out: {"gradient": np.asarray(slope(zero, model, tokens))}


def _cases(size: Size, count: int, tokens: int, dtype: str) -> list[Case]:
    jobs = {reading: {"layer": 0.05, "logits": 0.05}, gradient: {"gradient": 0.15}}
    return [
        Case(
            f"Decoder's {job.__name__} in {dtype}",
            f"{count} × {tokens} tokens",
            size,
            partial(texts, count=count, tokens=tokens),
            partial(job, dtype=dtype),
            peers=settings(f"transformers, {dtype}", f"peers.hooks:{job.__name__}"),
            tolerance={"layer": 2e-3, "logits": 1e-3},
            in_bfloat16=allowed,
        )
        for job, allowed in jobs.items()
    ]


CASES = [
    case
    for dtype in DTYPES
    for case in (*_cases("small", 1, 40, dtype), *_cases("large", 6, 200, dtype))
]
