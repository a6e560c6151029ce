"""The stages that read a run's inner layers: the logit lens, and geometry in another view."""

from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.case import Case, Size, stage_case


def deep_run(folder: Path, sources: inputs.Sources, *, count: int, tokens: int) -> None:
    inputs.gsm8k_run(folder, sources, count, tokens, layers="all")


def _cases(size: Size, count: int, tokens: int) -> list[Case]:
    made = partial(deep_run, count=count, tokens=tokens)
    title = f"{count} of GSM8K × {tokens} tokens, every layer"
    return [
        stage_case("Logit lens", title, size, made, "lens"),
        stage_case("Layer 15 by line", title, size, made, "analyze", layer=15, unit="line"),
    ]


CASES = [*_cases("small", 12, 64), *_cases("large", 120, 160)]
