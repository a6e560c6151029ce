"""What else differs between two conditions, and could pass for a difference of geometry."""

from collections.abc import Iterator

import numpy as np

from jaxgeom.analysis.comparison.matching import Matching, Sides
from jaxgeom.analysis.comparison.result import TITLES, Flag

SHARE_GAP = 0.05
LENGTH_RATIO = 1.1

MEANINGS = {
    "P": "the prompts differ",
    "U": "a run is unfinished",
    "T": "the token limits differ",
    "C": "the shares of cut-off chains differ",
    "R": "the shares of chains in a repetition loop differ",
    "L": "the chains differ in length",
    "D": "the decoding differs",
    "W": "the widths differ",
}
_ALL = tuple(TITLES)
# The start states precede decoding, so nothing that happens later can move their measures.
_OF_PATHS = ("d95_local", "gl_ratio", "alignment", "coherence")
_BY_ENDING = ("alignment_finished", "alignment_cut")
_WITHOUT_LOOPS = ("alignment_no_loop", "coherence_no_loop")
_OF_LIKE_PATHS = (*_BY_ENDING, "d95_local_equal_length")
_DIMENSIONS = ("d_mle", "d95_global", "d95_local", "gl_ratio", "d95_local_equal_length")


def flags(sides: Sides, matching: Matching) -> Iterator[Flag]:
    first, second = (side.condition for side in sides)
    if all(side.has_prompts for side in sides):
        yield from _prompts(sides, matching)
    unfinished = [
        f"{each.name} has {each.chains:,} of its {each.planned:,} chains"
        for each in (first, second)
        if each.chains < (each.planned or 0)
    ]
    if unfinished:
        yield Flag("U", f"{' and '.join(unfinished)}, and short chains finish first.", _ALL)
    if _known_to_differ(first.max_new_tokens, second.max_new_tokens):
        limits = f"{first.max_new_tokens:,} and {second.max_new_tokens:,}"
        yield Flag("T", f"The token limits are {limits}.", _OF_PATHS + _BY_ENDING + _WITHOUT_LOOPS)
    if matching.prompts:
        yield from _endings(sides, matching)
    if _known_to_differ(first.decoding, second.decoding):
        sentence = f"Decoding is {first.decoding} in one and {second.decoding} in the other."
        yield Flag("D", sentence, _OF_PATHS + _OF_LIKE_PATHS + _WITHOUT_LOOPS)
    a, b = (side.starts.shape[1] for side in sides)
    if a != b:
        sentence = (
            f"The states are {a:,} and {b:,} wide, and a wider one has room for more dimensions."
        )
        yield Flag("W", sentence, _DIMENSIONS)


def _known_to_differ(first: object, second: object) -> bool:
    return first is not None and second is not None and first != second


def _prompts(sides: Sides, matching: Matching) -> Iterator[Flag]:
    first, second = (set(map(str, side.columns["prompt_key"])) for side in sides)
    if first != second:
        sentence = (
            f"The prompts differ: of {len(first):,} and {len(second):,}, {len(first & second):,} "
            f"are the same, and {matching.prompts:,} of each are compared."
        )
        if (by_id := matching.shared - len(first & second)) > 0:
            sentence += f" {by_id:,} are paired by id."
        yield Flag("P", sentence, _ALL)


def _endings(sides: Sides, matching: Matching) -> Iterator[Flag]:
    if all("stop_reason" in side.columns for side in sides):
        a, b = (matching.values(sides, "stop_reason") == "length").mean(1)
        if abs(a - b) >= SHARE_GAP:
            sentence = f"{a:.0%} and {b:.0%} of the chains were cut at the limit."
            yield Flag("C", sentence, _OF_PATHS + _WITHOUT_LOOPS)
    if all("looping" in side.columns for side in sides):
        a, b = matching.values(sides, "looping").mean(1)
        if abs(a - b) >= SHARE_GAP:
            sentence = f"{a:.0%} and {b:.0%} of the chains are stuck in a repetition loop."
            yield Flag("R", sentence, _OF_PATHS + _OF_LIKE_PATHS)
    a, b = np.median(matching.values(sides, "states"), 1)
    if max(a, b) >= LENGTH_RATIO * min(a, b):
        sentence = f"The median chains have {a:g} and {b:g} states, which bounds local d95."
        yield Flag("L", sentence, ("d95_local", "gl_ratio"))
