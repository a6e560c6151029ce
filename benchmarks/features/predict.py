"""Amortised inference: answers from the prefill, a saved operator and its probe."""

from functools import partial
from pathlib import Path

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import DTYPES, Answer, Call, Case, Size, settings

OPERATOR = Path("trained", "operators", "end", "ridge")


def trained(folder: Path, sources: inputs.Sources, *, count: int) -> None:
    """New prompts and an operator; for the peer, the affine map that it and its probe make."""
    inputs.prompts(folder, sources, count=count)
    inputs.write_lines(folder / "seen.jsonl", inputs.task_rows("gsm8k", sources, 24))
    run = jaxgeom.collect(
        inputs.DECODER,
        folder / "trained",
        task="gsm8k",
        data=folder / "seen.jsonl",
        max_new_tokens=2,
    )
    jaxgeom.train_operators(run.path, kinds=["ridge"], targets=["end"], seeds=1)
    operator = jaxgeom.load_operator(folder / OPERATOR)
    probe, corners = operator.probes["own"], np.eye(run.width + 1, run.width, -1)
    logits = np.asarray(probe.logits(operator.predict(corners)))  # type: ignore[arg-type]
    arrays = {"weight": logits[1:] - logits[0], "bias": logits[0], "tokens": probe.tokens[...]}
    np.savez(folder / "readout.npz", allow_pickle=False, **arrays)


def saved(out: Path) -> Answer:
    return {"tokens": [row["token"] for row in inputs.read_lines(out / "answers.jsonl")]}


def predict(folder: Path) -> Call:
    def call(out: Path) -> Answer:
        predictions = jaxgeom.predict_answers(folder / OPERATOR, folder / "rows.jsonl")
        return {"tokens": [answer.token for answer in predictions.answers]}

    return call


def _case(size: Size, count: int) -> Case:
    files = ["--data", "{inputs}/rows.jsonl", "--out", "{out}/answers.jsonl"]
    return Case(
        "Predict",
        f"{count} prompts",
        size,
        partial(trained, count=count),
        partial(predict),
        ["predict", f"{{inputs}}/{OPERATOR}", *files],
        saved,
        peers=settings("transformers", "peers.llama:predict", dtype=DTYPES, batch_size=[8, 32]),
        in_bfloat16={"tokens": 0.35},
    )


CASES = [_case("small", 3), _case("large", 30)]
