"""Replaying given texts, from loading the model to having states and log-probabilities on disk."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import DTYPES, Answer, Call, Case, Peer, Size, settings
from benchmarks.features.collect import LARGER

ROWS = "replies.jsonl"
_A_THIRD_OF_LARGER = 1.14  # GB, of its weights in bfloat16
_REPLY_WORDS = 150


def solutions(
    folder: Path, sources: inputs.Sources, *, questions: int, each: int, model: str
) -> None:
    """`each` of the four marked solutions of the first questions."""
    from experiments.solutions import download_solutions, solution_rows

    inputs.fetch_model(model)
    rows = solution_rows(sources.solutions or download_solutions(folder), questions)
    inputs.write_lines(
        folder / ROWS, [row for n, row in enumerate(rows) if (n + n // 4) % 4 < each]
    )


def opinions(folder: Path, sources: inputs.Sources, *, count: int, tokens: int) -> None:
    """Each opinion is cut to a prompt, and its last words are the reply."""
    inputs.prompts(folder, sources, count=count, task="scotus", first=0, max_prompt_tokens=tokens)
    whole = [row["text"].split() for row in inputs.read_lines(folder / "rows.jsonl")]
    pairs = zip(inputs.messages(folder), whole, strict=True)
    rows = [{"prompt": prompt, "reply": " ".join(words[-_REPLY_WORDS:])} for prompt, words in pairs]
    inputs.write_lines(folder / ROWS, rows)


def answer_of(tokens: Sequence[Any], logprobs: Sequence[Any], ends: Sequence[Any]) -> Answer:
    """`ends` are each chain's first and last state."""
    return {
        "tokens": np.concatenate(tokens),
        "logprobs": np.concatenate(logprobs),
        "states": np.array(ends, np.float32),
    }


def saved(out: Path) -> Answer:
    chains = [(c.tokens, c.logprobs, c.states[[0, -1]]) for c in jaxgeom.Run.open(out)]
    return answer_of(*zip(*chains, strict=True))


def replay(folder: Path, model: str, **options: Any) -> Call:
    return lambda out: saved(jaxgeom.replay(model, out, folder / ROWS, **options).path)


def _case(size: Size, title: str, made: partial[None], peers: Sequence[Peer], **given: Any) -> Case:
    given = {"model": made.keywords.get("model", inputs.DECODER), **given}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]
    return Case(
        f"Replay in {given['dtype']}",
        title,
        size,
        made,
        partial(replay, **given),
        ["replay", "--data", f"{{inputs}}/{ROWS}", "--out", "{out}", *flags],
        saved,
        peers=peers,
        tolerance={"states": 2e-3, "logprobs": 1e-3},  # States are stored in float16.
        in_bfloat16={"tokens": 0, "logprobs": 0.05, "states": 0.05},
        only=["first command"] if size == "target" else (),
    )


def _torch(*batch_sizes: int, dtype: str = "bfloat16") -> list[Peer]:
    name = f"transformers, {dtype}"
    return settings(name, "peers.llama:replay", dtype=[dtype], batch_size=batch_sizes)


def _solutions(questions: int, each: int, model: str = inputs.DECODER) -> partial[None]:
    return partial(solutions, questions=questions, each=each, model=model)


_TARGETS = [
    ("512 solutions", _solutions(128, 4), _torch(4, 8, 16)),
    ("128 solutions that share no question", _solutions(128, 1), _torch(4, 8, 16)),
    ("3 opinions of up to 3,000 tokens", partial(opinions, count=3, tokens=3000), _torch(1, 3)),
]
_UNCAPPED = Peer("jaxgeom, uncapped", "features.replay:replay", {"device_memory": None})

CASES = [
    _case("small", "8 solutions", _solutions(2, 4), _torch(4, 8), dtype="bfloat16"),
    _case("small", "8 solutions", _solutions(2, 4), _torch(8, dtype="float32"), dtype="float32"),
    *(_case("target", *target, dtype=dtype) for target in _TARGETS for dtype in DTYPES),
    _case(
        "target", "20 solutions, 1.7B", _solutions(20, 1, LARGER), _torch(4, 8), dtype="bfloat16"
    ),
    _case(
        "target",
        f"20 solutions, 1.7B in {_A_THIRD_OF_LARGER} GB",
        _solutions(20, 1, LARGER),
        [_UNCAPPED],
        dtype="bfloat16",
        device_memory=_A_THIRD_OF_LARGER,
    ),
]
