"""The short table of docs/performance.md: a few cases, each with the timing that suits it."""

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.case import Case, Timed
from benchmarks.features.geometry import BEST

_NARROW, _CACHED = "transformers, bfloat16", "transformers, cached"

# A case's title, what is timed, and its peers if not all.
ROWS: list[tuple[str, Sequence[Timed], Sequence[str]]] = [
    ("Collect in bfloat16, 128 of GSM8K × 192 tokens", ["first command"], []),
    ("Collect in float32, 128 of GSM8K × 192 tokens", ["first command"], [_NARROW]),
    ("Collect in bfloat16, 16 of GSM8K × 128 tokens, batch 16", ["first command"], []),
    ("Collect in bfloat16, 3 opinions of 3,000 tokens × 32", ["first command"], []),
    ("Replay in bfloat16, 512 solutions", ["first command"], []),
    ("Replay in bfloat16, 20 solutions, 1.7B in 1.14 GB", ["first command"], []),
    ("Fork at every line, 24 of GSM8K × 256 tokens", ["first command"], [_CACHED]),
    ("Fork at every line, 2 of GSM8K × 256 tokens", ["first command"], [_CACHED]),
    ("Edits, 128 of GSM8K × 96 tokens", ["first command"], []),
    ("Decoder's reading in bfloat16, 6 × 200 tokens", ["warm"], []),
    ("Decoder's gradient in bfloat16, 1 × 40 tokens", ["warm"], []),
    ("Geometry with controls, 90 chains ≤ 110 × 960", ["first command", "command again"], []),
    ("Geometry with controls, 900 chains ≤ 110 × 960", ["warm"], []),
    ("Geometry suite, 5,000 × 4,096 starts", ["warm"], [BEST]),
    ("Compare, 2 × 560 chains ≤ 80 × 640", ["command again"], []),
    ("Energy in bfloat16, 140 chains", ["warm"], []),
    ("Energy in float32, 140 chains", ["warm"], []),
    ("Operators, one epoch, 1,000 chains × 576", ["warm"], []),
    ("Rips persistence, 30 layers × 256 tokens", ["warm"], ["GUDHI"]),
]


def summary_cases(cases: Sequence[Case]) -> list[Case]:
    by_title, chosen = {case.title: case for case in cases}, []
    for title, only, names in ROWS:
        peers = [peer for peer in by_title[title].peers if not names or peer.name in names]
        chosen.append(replace(by_title[title], only=only, peers=peers))
    return chosen
