"""What else differs between two conditions, and could pass for a difference of geometry."""

from collections.abc import Iterator, Mapping

import numpy as np

from jaxgeom.analysis.comparison.matching import Matching
from jaxgeom.analysis.comparison.result import Flag

SHARE_GAP = 0.05
LENGTH_RATIO = 1.1
_LONGEST_VALUE = 40  # characters; a system message may be pages long


def flags(matching: Matching) -> Iterator[Flag]:
    first, second = (side.condition for side in matching.sides)
    if all(side.has_prompts for side in matching.sides):
        yield from _prompts(matching)
    unfinished = [
        f"{each.name} has {each.chains:,} of its {each.planned:,} chains"
        for each in (first, second)
        if each.chains < (each.planned or 0)
    ]
    if unfinished:
        yield Flag("U", f"{' and '.join(unfinished)}, and short chains finish first.")
    if len({first.max_new_tokens, second.max_new_tokens} - {None}) > 1:
        limits = f"{first.max_new_tokens:,} and {second.max_new_tokens:,}"
        yield Flag("T", f"The token limits are {limits}.")
    if matching.prompts:
        yield from _endings(matching)
    if len({first.decoding, second.decoding} - {None}) > 1:
        yield Flag("D", f"Decoding is {first.decoding} in one and {second.decoding} in the other.")
    if len({first.precision, second.precision} - {None}) > 1:
        precisions = (
            f"The precision is {first.precision} in one and {second.precision} in the other"
        )
        yield Flag("Q", f"{precisions}, which moves the states.")
    if first.settings is not None and second.settings is not None:
        yield from _settings(first.settings, second.settings)
    if (a := first.geometry.width) != (b := second.geometry.width):
        widths = f"The states are {a:,} and {b:,} wide"
        yield Flag("W", f"{widths}, and a wider one has room for more dimensions.")


def _settings(first: Mapping[str, str], second: Mapping[str, str]) -> Iterator[Flag]:
    def shown(value: str | None) -> str:
        value = value or "not set"
        return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}…"

    if changes := [
        f"{name} is {shown(first.get(name))} in one and {shown(second.get(name))} in the other"
        for name in sorted({*first, *second})
        if first.get(name) != second.get(name)
    ]:
        yield Flag("S", f"The settings differ: {'; '.join(changes)}.")


def _prompts(matching: Matching) -> Iterator[Flag]:
    first, second = (set(map(str, side.columns["prompt_key"])) for side in matching.sides)
    if first != second:
        sentence = (
            f"The prompts differ: of {len(first):,} and {len(second):,}, {len(first & second):,} "
            f"are the same, and {matching.prompts:,} of each are compared."
        )
        if (by_id := matching.shared - len(first & second)) > 0:
            sentence += f" {by_id:,} are paired by id."
        yield Flag("P", sentence)


def _endings(matching: Matching) -> Iterator[Flag]:
    for mark, column, value, fate in (
        ("C", "stop_reason", "length", "were cut at the limit"),
        ("R", "looping", True, "are stuck in a repetition loop"),
    ):
        a, b = (matching.values(column) == value).mean(1) if matching.has(column) else (0, 0)
        if abs(a - b) >= SHARE_GAP:
            yield Flag(mark, f"{a:.0%} and {b:.0%} of the chains {fate}.")
    a, b = np.median(matching.values("states"), 1)
    if max(a, b) >= LENGTH_RATIO * min(a, b):
        yield Flag("L", f"The median chains have {a:g} and {b:g} states, which bounds local d95.")
