"""Topology-guided decoding, and what watching the attention adds to plain decoding."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxgeom
from benchmarks import inputs
from benchmarks.case import DTYPES, OWN_SECONDS, Answer, Call, Case, Peer, Size, settings
from jaxgeom.store.results import read_per_example


def answer_of(texts: list[str]) -> Answer:
    return {
        "texts": texts,
        "openings": [text[:8] for text in texts],
        "characters": float(sum(map(len, texts))),
    }


def saved(out: Path) -> Answer:
    return answer_of(read_per_example(out, "guided").query("arm == 'guided'")["text"].tolist())


def guided(folder: Path, interval: int, **options: Any) -> Call:
    options |= {"interval": interval, "window": interval, "max_rewrites": 1}
    generate = partial(jaxgeom.guided_generate, inputs.DECODER, inputs.messages(folder), **options)
    return lambda out: answer_of([each.text for each in generate()])


def decoding(folder: Path, length: int, watched: bool) -> Call:
    """Greedy decoding with no stop token. Prefill and compilation are not timed."""
    from jaxgeom.analysis.topology.monitor import Monitor
    from jaxgeom.analysis.topology.options import GuideOptions
    from jaxgeom.pipeline.topology.guidance import generate_monitored
    from jaxgeom.tasks import encode_prompts, load_examples

    checkpoint = jaxgeom.models.Checkpoint.open(inputs.DECODER)
    engine = jaxgeom.Engine(jaxgeom.models.Decoder.load(checkpoint), attention=watched)
    examples = load_examples("prompts", folder / "prompts.jsonl").examples
    prompts = encode_prompts(checkpoint.tokenizer(), examples, max_prompt_tokens=1000)
    requests = [jaxgeom.Request(prompt.tokens, length) for prompt in prompts]
    longest, layers = max(each.positions for each in requests), engine.decoder.config.layers
    rows = [np.zeros((layers, count + 1), np.float32) for count in range(longest)]
    for count in range(longest, 0, -32) if watched else ():
        Monitor(1).diagram(rows[:count])

    def call(out: Path) -> Answer:
        ends: list[float] = []

        def on_step(read: int, generated: int) -> None:
            if generated:
                ends.append(time.perf_counter())

        if watched:
            done = [
                c
                for c, _ in generate_monitored(
                    engine, requests, GuideOptions(tau=0), on_step=on_step
                )
            ]
        else:
            done = list(engine.generate(requests, on_step))
        tokens = [each.tokens for each in sorted(done, key=lambda each: each.index)]
        return {"tokens": tokens, OWN_SECONDS: ends[-1] - ends[0]}

    return call


def _guided(size: Size, count: int) -> Case:
    files = ["--model", inputs.DECODER, "--data", "{inputs}/prompts.jsonl", "--out", "{out}"]
    options = ["--max-new-tokens", "24", "--tau", "1000", "--interval", "12", "--window", "12"]
    return Case(
        "Guided decoding",
        f"{count} × 24 tokens, one rewrite",
        size,
        partial(inputs.prompts, count=count),
        partial(guided, max_new_tokens=24, interval=12, tau=1000),
        ["guide", *files, *options, "--max-rewrites", "1", "--no-controls"],
        saved,
        peers=settings("transformers, GUDHI", "peers.attention:guided", dtype=DTYPES),
        # Rounding can choose another beam. The same code in float32 must give every text.
        in_bfloat16={"openings": 0.5, "characters": 0.3},
    )


def _monitoring(count: int, length: int) -> Case:
    return Case(
        "Monitored decoding",
        f"{count} × {length} tokens",
        "target",
        partial(inputs.prompts, count=count, first=0),
        partial(decoding, length=length, watched=True),
        peers=[Peer("plain decoding", "features.guided:decoding", {"watched": False})],
        only=["warm"],
    )


CASES = [
    _guided("small", 1),
    _guided("large", 10),
    _monitoring(1, 256),
    _monitoring(32, 128),
]
