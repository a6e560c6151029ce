"""The check of a quantised run against the exact weights."""

from functools import partial
from pathlib import Path

import jaxgeom
from benchmarks import inputs
from benchmarks.case import Case


def quantised_run(folder: Path, sources: inputs.Sources, *, count: int) -> None:
    inputs.write_lines(rows := folder / "rows.jsonl", inputs.task_rows("gsm8k", sources, count))
    options = {"task": "gsm8k", "data": rows, "max_new_tokens": 16, "dtype": "bfloat16"}
    jaxgeom.collect(inputs.DECODER, folder / "run", quantize="int8", drift_chains=0, **options)


CASES = [
    Case(
        "Drift",
        "12 chains of 16 tokens in int8",
        "small",
        partial(quantised_run, count=12),
        command=["drift", "{out}"],
        only=["first command"],  # A second would find the result saved.
    )
]
