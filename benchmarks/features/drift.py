"""The check of a quantised run against the exact weights."""

from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.case import Case, Size, stage_case


def quantised_run(folder: Path, sources: inputs.Sources, *, count: int, tokens: int) -> None:
    inputs.gsm8k_run(folder, sources, count, tokens, quantize="int8", drift_chains=0)


def _case(size: Size, count: int, tokens: int) -> Case:
    made = partial(quantised_run, count=count, tokens=tokens)
    return stage_case("Drift", f"{count} chains of {tokens} tokens in int8", size, made, "drift")


CASES = [_case("small", 12, 16), _case("large", 64, 96)]
