"""Collecting trajectories, from loading the model to having the states on disk."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import Answer, Call, Case, Peer, Size, settings

LARGER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# Greedy chains in bfloat16 part at the first near tie. Until then they must agree, and in all they
# must be about as long, or one side did less work.
IN_BFLOAT16 = {"starts": 0.05, "openings": 0.5, "generated": 0.15}


def padded(chains: Sequence[Any], length: int) -> np.ndarray:
    return np.array([np.pad(each, (0, length - len(each)), constant_values=-1) for each in chains])


def answer_of(tokens: Sequence[Any], starts: Sequence[np.ndarray], limit: int) -> Answer:
    table = padded(tokens, limit)
    return {
        "tokens": table,
        "openings": table[:, :4],
        "generated": float((table >= 0).sum()),
        "starts": np.array(starts, np.float32),
    }


def saved(out: Path) -> Answer:
    run = jaxgeom.Run.open(out)
    tokens, starts = zip(*((chain.tokens, chain.states[0].copy()) for chain in run), strict=True)
    return answer_of(tokens, starts, run.manifest["identity"]["max_new_tokens"])


def collect(folder: Path, model: str, **options: Any) -> Call:
    data = folder / "prompts.jsonl"
    return lambda out: saved(jaxgeom.collect(model, out, data=data, **options).path)


def opinions(folder: Path, sources: inputs.Sources, *, count: int) -> None:
    """Whole opinions, and for the peer the words before and after each."""
    from jaxgeom.tasks import load_examples

    inputs.prompts(folder, sources, count=count, task="scotus", first=0)
    examples = load_examples("scotus", folder / "rows.jsonl").examples
    inputs.write_lines(folder / "examples.jsonl", [vars(example) for example in examples])


def cut(folder: Path, budget: int) -> Call:
    """jaxgeom cuts at a word and the peer at a token, so the first nine tenths are compared."""
    from jaxgeom.tasks import encode_prompts, load_examples

    tokenizer = jaxgeom.models.Checkpoint.open(inputs.DECODER).tokenizer()
    examples = load_examples("scotus", folder / "rows.jsonl").examples
    encode = partial(encode_prompts, tokenizer, examples, max_prompt_tokens=budget)
    return lambda out: openings([prompt.tokens for prompt in encode()], budget)


def openings(prompts: Sequence[Any], budget: int) -> Answer:
    length = 9 * budget // 10
    return {"tokens": padded([tokens[:length] for tokens in prompts], length)}


def _cases(
    size: Size,
    title: str,
    made: partial[None],
    batch_sizes: Sequence[int],
    model: str = inputs.DECODER,
    **options: int,
) -> Iterator[Case]:
    """Each dtype against transformers in bfloat16, its default, and float32 against float32 too."""
    peers: list[Peer] = []
    for dtype in ("bfloat16", "float32"):
        name = f"transformers, {dtype}"
        given: dict[str, Any] = {"model": model, "dtype": dtype, **options}
        peers += settings(name, "peers.llama:collect", dtype=[dtype], batch_size=batch_sizes)
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]
        yield Case(
            f"Collect in {dtype}",
            title,
            size,
            made,
            partial(collect, **given),
            ["collect", "--data", "{inputs}/prompts.jsonl", "--out", "{out}", *flags],
            saved,
            peers=tuple(peers),
            tolerance={"starts": 2e-3},  # stored in float16
            in_bfloat16=IN_BFLOAT16,
            only=["first command"] if size == "target" else (),
        )


def _gsm8k(
    size: Size, count: int, tokens: int, batch_sizes: Sequence[int], note: str = "", **options: Any
) -> Iterator[Case]:
    made = partial(inputs.prompts, count=count, model=options.get("model", inputs.DECODER))
    title = f"{count} of GSM8K × {tokens} tokens{note}"
    return _cases(size, title, made, batch_sizes, max_new_tokens=tokens, **options)


CASES = [
    *_gsm8k("small", 3, 48, [3]),
    *_gsm8k("large", 30, 48, [15, 30]),
    Case(
        "Cutting prompts",
        "60 opinions to 5,000 tokens",
        "large",
        partial(opinions, count=60),
        partial(cut, budget=5000),
        peers=[Peer("transformers", "peers.tokens:cut")],
    ),
    *_gsm8k("target", 128, 192, [64, 128]),
    *_gsm8k("target", 16, 128, [16], ", batch 16", batch_size=16),
    *_gsm8k("target", 2, 128, [1], ", batch 1", batch_size=1),
    *_gsm8k("target", 16, 32, [16], ", 1.7B", model=LARGER),
    *_cases(
        "target",
        "3 opinions of 3,000 tokens × 32",
        partial(inputs.prompts, count=3, task="scotus", first=0, max_prompt_tokens=3000),
        [1, 3],
        max_new_tokens=32,
    ),
]
