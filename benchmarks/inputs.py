"""The real rows and the generated states that inputs are made from."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxgeom
from jaxgeom.store.chain import Chain

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "google-bert/bert-base-uncased"
UNSEEN = 5000  # the first of the GSM8K rows that nothing was tuned on


class Sources(NamedTuple):
    """Files of GSM8K's training split, opinions, eOBQA and marked solutions; None downloads one."""

    gsm8k: Path | None
    scotus: Path | None
    eobqa: Path | None
    solutions: Path | None


def task_rows(task: str, sources: Sources, count: int, first: int = 0) -> list[dict[str, Any]]:
    if path := getattr(sources, task):
        return read_lines(path)[first : first + count]

    import datasets

    from jaxgeom.tasks import TASKS

    hub = TASKS[task].hub
    assert hub
    rows = datasets.load_dataset(hub.repository, hub.config, split=hub.split)
    return list(rows.select(range(first, first + count)))


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_lines(path: Path, rows: list[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def fetch_model(name: str) -> None:
    """Timed processes run offline."""
    from jaxgeom.models import Checkpoint

    Checkpoint.open(name).tensors()


def prompts(
    folder: Path,
    sources: Sources,
    *,
    count: int,
    task: str = "gsm8k",
    first: int = UNSEEN,
    max_prompt_tokens: int = 7000,
    model: str = DECODER,
) -> None:
    """rows.jsonl in the task's columns, and prompts.jsonl with the messages made of them."""
    from jaxgeom.models import Checkpoint
    from jaxgeom.tasks import encode_prompts, load_examples

    fetch_model(model)
    write_lines(folder / "rows.jsonl", task_rows(task, sources, count, first))
    examples = load_examples(task, folder / "rows.jsonl").examples
    tokenizer = Checkpoint.open(model).tokenizer()
    encoded = encode_prompts(tokenizer, examples, max_prompt_tokens=max_prompt_tokens)
    write_lines(folder / "prompts.jsonl", [{"prompt": prompt.text} for prompt in encoded])


def gsm8k_run(
    folder: Path, sources: Sources, count: int, tokens: int, **options: Any
) -> "jaxgeom.Run":
    """The run that a later stage starts from."""
    write_lines(rows := folder / "rows.jsonl", task_rows("gsm8k", sources, count, UNSEEN))
    options |= {"task": "gsm8k", "data": rows, "max_new_tokens": tokens, "dtype": "bfloat16"}
    return jaxgeom.collect(DECODER, folder / "run", **options)


def messages(folder: Path) -> list[str]:
    return [row["prompt"] for row in read_lines(folder / "prompts.jsonl")]


def solutions(folder: Path, sources: Sources, *, questions: int) -> None:
    """chains.jsonl: each question with its own first steps, and with one of another's."""
    fetch_model(ENCODER)
    rows = task_rows("gsm8k", sources, questions, UNSEEN)
    parts = [re.sub("<<.*?>>", "", row["answer"]).split("\n#### ") for row in rows]
    steps = [solution.splitlines() for solution, _ in parts]
    chains = [
        {
            "question": row["question"].split(". ")[-1],
            "answer": parts[index][1],
            "steps": [steps[index][0], steps[index - 1][0]] if wrong else steps[index][:3],
            "label": not wrong,
        }
        for index, row in enumerate(rows)
        for wrong in (0, 1)
    ]
    write_lines(folder / "chains.jsonl", chains)


def write_run(folder: Path, chains: Sequence[Chain], model: str, task: str = "prompts") -> None:
    """A run folder of generated chains."""
    from jaxgeom.store.writer import RunWriter, sole_writer

    identity = {"model": model, "revision": "generated", "dtype": "float32", "task": task}
    sizes = {"examples": len(chains), "max_prompt_tokens": 7000, "max_new_tokens": 512}
    decoding = {"delimiter": None, "samples": 1, "temperature": 0, "seed": 0}
    with sole_writer(folder):
        writer = RunWriter(folder, {**identity, **sizes, **decoding})
        writer.begin({"task_title": task, "data_source": "generated", "rows_skipped": 0}, {})
        with writer.committing() as add:
            for chain in chains:
                add(partial(replace, chain))


def states(n: int, d: int, decay: float, seed: int = 0) -> np.ndarray:
    """Points off the origin whose variance along axis i is i^-decay."""
    x = np.random.default_rng(seed).standard_normal((n, d), np.float32)
    x *= np.arange(1, d + 1, dtype=np.float32) ** (-decay / 2)
    return x + 0.1


def chain_states(n: int, longest: int, d: int, decay: float, seed: int = 0) -> list[np.ndarray]:
    """float16, as runs store them. A quarter reach the limit; the rest stop earlier."""
    rng, pool = np.random.default_rng(1 + seed), states(8192, d, decay, seed).astype(np.float16)
    lengths = np.minimum(rng.integers(longest // 8, 13 * longest // 10, n), longest)
    chains = [pool[rng.choice(np.arange(n, len(pool)), length, False)] for length in lengths]
    for index, chain in enumerate(chains):
        chain[0], chain[-1] = pool[index], chain[-1] + 0.03
    return chains


def save_chains(path: Path, chains: list[np.ndarray]) -> None:
    np.savez(path, states=np.concatenate(chains), lengths=list(map(len, chains)))


def load_chains(path: Path) -> list[np.ndarray]:
    with np.load(path) as saved:
        return np.split(saved["states"], saved["lengths"].cumsum()[:-1])


def chains(
    folder: Path, sources: Sources, *, n: int, longest: int, d: int, decay: float, seed: int = 0
) -> None:
    save_chains(folder / "chains.npz", chain_states(n, longest, d, decay, seed))
