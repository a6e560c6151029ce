"""Ranking candidate chains by their energy."""

from functools import partial
from pathlib import Path
from typing import Any

import jaxgeom
from benchmarks import inputs
from benchmarks.case import Answer, Call, Case, Size
from benchmarks.features.energy import bert_settings


def _in_input_order(rows: list[dict[str, Any]]) -> Answer:
    return {"energy": [row["energy"] for row in sorted(rows, key=lambda row: row["position"])]}


def saved(output: Path) -> Answer:
    return _in_input_order(inputs.read_lines(output))


def rank(folder: Path) -> Call:
    encoder, path = jaxgeom.models.TextEncoder.load(), folder / "chains.jsonl"
    return lambda out: _in_input_order([*map(vars, jaxgeom.rank_chains(path, model=encoder))])


def _case(size: Size, questions: int) -> Case:
    return Case(
        "Rank",
        f"{2 * questions:,} chains",
        size,
        partial(inputs.solutions, questions=questions),
        partial(rank),
        ["rank", "{inputs}/chains.jsonl"],
        saved,
        prints=True,
        peers=bert_settings("transformers, NumPy", "rank"),
        in_bfloat16={"energy": 0.02},
    )


CASES = [_case("small", 4), _case("large", 40)]
