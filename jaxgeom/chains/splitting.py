"""Dividing a written-out chain into steps."""

import re
from collections.abc import Iterator
from typing import Literal, get_args

from jaxgeom.errors import require

Split = Literal["sentences", "lines", "paragraphs"]

_SENTENCE_END = re.compile(r"[.!?][\"'”’)]*\s+(?=[\"'“‘(*]*[^\W\d_])|[。！？]")
_NO_END = re.compile(
    r"(^[\W_]*(step )?\d+|(?<![\w'’])([a-z]|mr|mrs|ms|dr|prof|st|vs|inc|co|corp|fig|eq))\.$", re.I
)


def split_steps(text: str, split: Split = "sentences") -> list[str]:
    """The steps of a written-out chain. Pieces without a letter or digit (rules, fences) go.

    >>> split_steps("1. Dr. Lee has 2.5 kg. She eats half.\\nFinal: 1.25")
    ['1. Dr. Lee has 2.5 kg.', 'She eats half.', 'Final: 1.25']
    """
    require(split in get_args(Split), "split", split, "choose sentences, lines or paragraphs")
    pieces = re.split(r"\n\s*\n", text) if split == "paragraphs" else text.splitlines()
    if split == "sentences":
        pieces = [sentence for line in pieces for sentence in _sentences(line)]
    return [piece.strip() for piece in pieces if any(map(str.isalnum, piece))]


def _sentences(line: str) -> Iterator[str]:
    start = 0
    for end in _SENTENCE_END.finditer(line):
        if not _NO_END.search(line[start : end.start() + 1]):
            yield line[start : end.end()]
            start = end.end()
    yield line[start:]
