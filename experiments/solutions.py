"""GSM8K's test questions, each with four models' marked solutions (Cobbe et al. 2021, MIT)."""

from itertools import islice
from pathlib import Path
from typing import Any

from jaxgeom.errors import JaxgeomError
from jaxgeom.store.downloads import download
from jaxgeom.tasks.rows import json_records

NAME = "example_model_solutions.jsonl"
URL = (
    f"https://raw.githubusercontent.com/openai/grade-school-math/HEAD/grade_school_math/data/{NAME}"
)
SOLUTIONS, CORRECT = 5276, 2001


def download_solutions(folder: Path) -> Path:
    return download("GSM8K's marked solutions", URL, folder / NAME, _require_whole)


def solution_rows(path: Path, questions: int | None = None) -> list[dict[str, Any]]:
    """A row to replay for each solution of the first `questions`, labelled with its `writer`."""
    records = ((place, dict(pairs)) for place, pairs in json_records(path))
    rows = []
    for number, (place, record) in enumerate(islice(records, questions), 1):
        own = [
            {"id": f"{number}-{writer}", "prompt": record.get("question"), "writer": writer}
            | {"reply": each.get("solution"), "correct": each.get("is_correct")}
            for writer, each in record.items()
            if isinstance(each, dict)
        ]
        if not own or any(value in (None, "") for row in own for value in row.values()):
            raise JaxgeomError(
                f"{path}, {place}: this is not a `question` with each writer's `solution` and "
                f"`is_correct`, as in {NAME}; for rows of other kinds, run `jaxgeom replay` and "
                "then `jaxgeom screen`."
            )
        rows += own
    if not rows:
        raise JaxgeomError(f"{path} has no rows; give a copy of {URL}.")
    return rows


def _require_whole(path: Path) -> None:
    grades = [row["correct"] for row in solution_rows(path)]
    if (len(grades), grades.count(True)) != (SOLUTIONS, CORRECT):
        raise JaxgeomError(f"it does not hold {SOLUTIONS:,} solutions, {CORRECT:,} of them right")
