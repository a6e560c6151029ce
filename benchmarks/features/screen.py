"""Screening a run's final states by token, line and sentence. No other tool does, so no peer."""

from functools import partial
from pathlib import Path

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import Call, Case, Size
from jaxgeom.chains.steps import Steps
from jaxgeom.store.chain import Chain, ChainRecord

REPLIES = 4


def marked(folder: Path, sources: inputs.Sources, *, prompts: int) -> None:
    """GSM8K's solutions over generated states, four to a prompt and graded at random."""
    tokenizer = jaxgeom.models.Checkpoint.open(inputs.DECODER).tokenizer()
    steps, rng, n = Steps(tokenizer, ()), np.random.default_rng(0), REPLIES * prompts

    def chain(index: int, row: dict[str, str], states: np.ndarray) -> Chain:
        tokens, prompt = (
            np.resize(tokenizer.encode(row["answer"]), len(states) - 1),
            np.ones(1, int),
        )
        logprobs, name = (
            -rng.exponential(0.3, len(tokens)).astype(np.float32),
            str(index // REPLIES),
        )
        record = ChainRecord(
            *(index, 0, str(index), name, name, tokenizer.decode(tokens), "stop"),
            correct=bool(rng.random() < 0.5),
            correct_given=True,
            mean_logprob=float(logprobs.mean()),
        )
        marks = steps.marks(tokens, prompt)
        return Chain(states, prompt, tokens, logprobs, states[-2], record, marks=marks)

    rows, states = inputs.task_rows("gsm8k", sources, n), inputs.chain_states(n, 200, 576, 1.1)
    inputs.write_run(folder / "run", [*map(chain, range(n), rows, states)], inputs.DECODER)


def screen(folder: Path) -> Call:
    return lambda out: {"auroc": jaxgeom.screen(out).baseline.estimate}


def _case(size: Size, prompts: int) -> Case:
    made, title = partial(marked, prompts=prompts), f"{prompts} × {REPLIES} chains ≤ 200 × 576"
    return Case("Screen", title, size, made, partial(screen), ["screen", "{out}"])


CASES = [_case("small", 60), _case("large", 600)]
