"""What both sides are given, and what they hand back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import Spread, measure
from jaxgeom_models.decoder_config import KNOWN_MODELS, DecoderConfig

COMPARED_CHAINS = 4


class Workload(NamedTuple):
    """No chain stops early. That is the best case for transformers, whose batches are fixed."""

    name: str
    examples: int
    shortest: int
    longest: int
    new_tokens: int

    def prompts(self, vocab: int) -> list[list[int]]:
        rng = np.random.default_rng(0)
        lengths = rng.integers(self.shortest, self.longest, self.examples, endpoint=True)
        return [rng.integers(0, vocab, length).tolist() for length in lengths]


class Plan(NamedTuple):
    device: str  # in torch's spelling
    config: DecoderConfig
    workloads: tuple[Workload, ...]
    points: int
    chains: int
    states: int
    copy_bytes: int  # for measuring the bandwidth; far more than any cache holds


FULL = Plan(
    device="cuda",
    config=KNOWN_MODELS["meta-llama/Meta-Llama-3-8B-Instruct"],
    workloads=(Workload("short", 512, 64, 192, 256), Workload("long", 32, 7000, 7000, 256)),
    points=5000,
    chains=64,
    states=513,
    copy_bytes=2**31,
)
MINIATURE = Plan(
    device="cpu",
    config=DecoderConfig(128, 2, 4, 1, 32, 448, 1024, 8192),
    workloads=(Workload("short", 16, 16, 48, 16), Workload("long", 4, 700, 700, 16)),
    points=200,
    chains=4,
    states=33,
    copy_bytes=2**27,
)


class Chain(NamedTuple):
    tokens: list[int]
    states: np.ndarray


class Ours(NamedTuple):
    first_seconds: Spread  # with compilation
    seconds: Spread
    decode_seconds: Spread
    batch_size: int
    decode_bytes: int  # the least that decoding at this batch size reads from memory
    chains: list[Chain]  # the first few


class Agreement(NamedTuple):
    """One side's chains against transformers in float32, teacher-forced on that side's tokens."""

    state_error: float  # the mean of ‖difference‖ / ‖state‖
    same_tokens: float  # the share that float32 would have chosen too


class Theirs(NamedTuple):
    seconds: dict[int, list[float]]  # each run, by batch size; none where it ran out of memory
    agreement: Agreement
    our_agreement: Agreement
    compiled_seconds: Spread | None = None  # with a static cache, at the best of those sizes


class KernelRun(NamedTuple):
    seconds: Spread  # one call, until the host has its result
    streamed: Spread  # each of many calls in a row, of which the host waits for the last alone
    value: np.ndarray


def best_batch(seconds: dict[int, list[float]]) -> int:
    return min((Spread.of(runs).median, size) for size, runs in seconds.items() if runs)[1]


def time_kernel(call: Callable[[], Any], fetch: Callable[[Any], np.ndarray]) -> KernelRun:
    value = fetch(call())  # compiles
    alone = Spread.of(measure(lambda: fetch(call()), 5))
    calls = 20 if alone.median < 0.01 else 2
    rows = measure(lambda: fetch([call() for _ in range(calls)][-1]), 5)
    return KernelRun(alone, Spread.of([seconds / calls for seconds in rows]), value)


def kernel_inputs(plan: Plan) -> dict[str, np.ndarray]:
    """States whose variance falls off along their axes, as that of real ones does."""
    rng, width = np.random.default_rng(0), plan.config.width
    spread = np.arange(1, width + 1, dtype=np.float32) ** -0.5
    starts, ends = rng.standard_normal((2, plan.points, width), np.float32) * spread
    labels = np.arange(plan.points, dtype=np.int32) % 8
    return {
        "starts": starts,
        "ends": ends + spread,
        "reduced": starts[:, :50] + labels[:, None].astype(np.float32),
        "labels": labels,
        "paths": rng.standard_normal((plan.chains, plan.states, width), np.float32) * spread,
        "goal": spread,
    }
