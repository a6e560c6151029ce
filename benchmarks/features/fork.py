"""Forcing the answer after every line of a run's chains."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import Answer, Call, Case, Size, settings
from jaxgeom.store.results import read_per_example

NEW_TOKENS = 256


def collected(
    folder: Path,
    sources: inputs.Sources,
    *,
    count: int,
    into: str = "run",
) -> None:
    """A run; and for the peers, forks.jsonl with each chain's tokens, cuts, delimiters and gold."""
    from jaxgeom.chains.views import run_step_ends
    from jaxgeom.pipeline.collection.setup import Setup
    from jaxgeom.pipeline.forks.chain import ForkedChain
    from jaxgeom.tasks.forced import answer_ids

    inputs.prompts(folder, sources, count=count)
    options = {"max_new_tokens": NEW_TOKENS, "dtype": "bfloat16"}
    rows = folder / "rows.jsonl"
    run = jaxgeom.collect(inputs.DECODER, folder / into, task="gsm8k", data=rows, **options)
    setup, ends = Setup.of(run), run_step_ends(run, "line")
    chains = [
        {
            "tokens": [*chain.prompt.tolist(), *chain.tokens.tolist()],
            "cuts": [len(chain.prompt) + kept for kept in chain.kept],
            "forcings": chain.forcings,
            "gold_ids": answer_ids(setup.tokenizer, setup.task, str(chain.replies.gold)),
            "prompt": chain.record.prompt,
            "gold": chain.record.gold,
        }
        for chain in (ForkedChain(setup, index, ends(index)) for index in range(len(run)))
    ]
    inputs.write_lines(folder / "forks.jsonl", chains)


def repeated(folder: Path, sources: inputs.Sources, *, count: int, times: int) -> None:
    """A replayed run, in which each reply is a collected one written so many times."""
    collected(folder, sources, count=count, into="collected")
    rows = [
        {"prompt": each.prompt, "reply": "\n".join([each.text] * times), "answer": each.gold}
        for each in jaxgeom.Run(folder / "collected").records
    ]
    jaxgeom.replay(inputs.DECODER, folder / "run", data=rows, delimiter="Final:", dtype="bfloat16")


def answer_of(answers: Sequence[Any], probabilities: Any, golds: Any) -> Answer:
    return {
        "answers": [each if isinstance(each, str) else "" for each in answers],
        "probability": np.nan_to_num(np.array(probabilities, float)),
        "gold_logprob": np.log(np.array(golds, float)),
    }


def saved(out: Path) -> Answer:
    table = read_per_example(out, "forks")
    return answer_of(table["answer"], table["probability"], table["gold_probability"])


def fork(folder: Path, dtype: str) -> Call:
    def call(out: Path) -> Answer:
        jaxgeom.fork(out, dtype=dtype)
        return saved(out)

    return call


def _case(size: Size, title: str, made: partial[None], **fields: Any) -> Case:
    return Case(
        "Fork at every line",
        title,
        size,
        made,
        partial(fork, dtype="bfloat16"),
        ["fork", "{out}"],
        saved,
        # Rounding decides between answers that nearly tie. In float32 the tests find all equal.
        in_bfloat16={"answers": 0.35, "gold_logprob": 0.03},
        only=() if size == "small" else ["first command", "command again"],
        **fields,
    )


def _against_peers(size: Size, count: int, afresh: Sequence[int], cached: Sequence[int]) -> Case:
    peers = [
        *settings("transformers, afresh", "peers.forks:fork", reuse=[False], batch_size=afresh),
        *settings("transformers, cached", "peers.forks:fork", reuse=[True], batch_size=cached),
    ]
    made = partial(collected, count=count)
    return _case(size, f"{count} of GSM8K × {NEW_TOKENS} tokens", made, peers=peers)


CASES = [
    _against_peers("small", 2, [16], [2]),
    _against_peers("target", 24, [16, 48], [4, 12]),
    *(
        _case("target", f"4 replies written {times}×", partial(repeated, count=4, times=times))
        for times in (1, 10)
    ),
]
