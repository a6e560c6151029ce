"""`python -m benchmarks.quantized [MODEL]`: tokens a second in eight bits, beside bfloat16."""

import statistics
import sys
import time

import numpy as np

from jaxgeom import Engine, Request
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.engine.memory import bytes_per_device
from jaxgeom.models import Decoder

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
ROWS, STEPS, READ, REPEATS = 16, 4, 576, 3


def decoding(decoder: Decoder) -> float:
    """From the end of the first step to the end of the last."""
    ends: list[float] = []

    def on_step(read: int, generated: int) -> None:
        if generated:
            ends.append(time.perf_counter())

    requests = [Request(np.array([100 + row]), STEPS) for row in range(ROWS)]
    list(Engine(decoder, batch_size=ROWS).generate(requests, on_step))
    return ROWS * (len(ends) - 1) / (ends[-1] - ends[0])


def reading(decoder: Decoder) -> float:
    tokens, start = 100 + np.arange(READ), time.perf_counter()
    list(Engine(decoder).replay([Request(tokens[:-1], 1, reply=tokens[-1:])]))
    return READ / (time.perf_counter() - start)


def row(model: str, quantize: str | None) -> str:
    decoder = Decoder.load(model, dtype="bfloat16", quantize=quantize)
    # The first round compiles.
    _, *rounds = ([decoding(decoder), reading(decoder)] for _ in range(1 + REPEATS))
    rates = " | ".join(f"{statistics.median(each):,.0f}" for each in zip(*rounds, strict=True))
    size = bytes_per_device(decoder) / 1e9
    return f"| {quantize or 'bfloat16'} | {size:.2f} GB | {rates} |"


if __name__ == "__main__":
    use_compilation_cache()
    print(f"| Weights | Size | Decoding {ROWS} chains | Reading |\n{'|---' * 4}|")
    for quantize in (None, "int8", "fp8"):
        print(row(sys.argv[1] if sys.argv[1:] else MODEL, quantize), flush=True)
