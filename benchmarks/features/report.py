"""Drawing a report from saved results. No other tool writes it, so it has no peer."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import Call, Case, Size
from jaxgeom.store.chain import Chain, ChainRecord


def analysed(folder: Path, sources: inputs.Sources, *, n: int) -> None:
    inputs.chains(folder, sources, n=n, longest=60, d=192, decay=1.1)
    jaxgeom.analyze(folder / "chains.npz", folder / "run")


def whole_split(folder: Path, sources: inputs.Sources, *, n: int) -> None:
    """GSM8K's questions and solutions, repeated to a chain's length, over generated states."""
    checkpoint = jaxgeom.models.Checkpoint.open(inputs.DECODER)
    tokenizer, rng = checkpoint.tokenizer(), np.random.default_rng(0)

    def chain(index: int, row: dict[str, str], states: np.ndarray) -> Chain:
        tokens = np.resize(tokenizer.encode(row["answer"]), len(states) - 1)
        logprobs = -rng.exponential(0.3, len(tokens)).astype(np.float32)
        record = ChainRecord(
            *(index, 0, str(index), str(index), row["question"], tokenizer.decode(tokens)),
            stop_reason="length" if len(tokens) == 512 else "stop",
            correct=bool(rng.random() < 0.8),
            mean_logprob=float(logprobs.mean()),
        )
        prompt = np.array(tokenizer.encode(row["question"]))
        return Chain(states, prompt, tokens, logprobs, states[-2], record)

    rows, states = inputs.task_rows("gsm8k", sources, n), inputs.chain_states(n, 513, 32, 1.1)
    chains = [*map(chain, range(n), rows, states)]
    inputs.write_run(folder / "run", chains, str(checkpoint.folder), "gsm8k")
    jaxgeom.analyze(folder / "run")


def report(folder: Path) -> Call:
    return lambda out: {"bytes": jaxgeom.write_report(out).stat().st_size}


def _case(size: Size, n: int) -> Case:
    made, title = partial(analysed, n=n), f"geometry of {n:,} chains"
    return Case("Report", title, size, made, partial(report), ["report", "{out}"])


_RUN = replace(
    _case("target", 7473), input="a run of 7,473 chains", inputs=partial(whole_split, n=7473)
)
CASES = [_case("small", 150), _case("large", 1500), _RUN]
