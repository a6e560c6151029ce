"""GSM8K's test questions, each with four models' marked solutions (Cobbe et al. 2021, MIT)."""

import json
from pathlib import Path
from typing import Any

from jaxgeom.errors import JaxgeomError
from jaxgeom.store.downloads import download

NAME = "example_model_solutions.jsonl"
URL = (
    f"https://raw.githubusercontent.com/openai/grade-school-math/HEAD/grade_school_math/data/{NAME}"
)
SOLUTIONS, CORRECT = 5276, 2001


def download_solutions(folder: Path) -> Path:
    return download("GSM8K's marked solutions", URL, folder / NAME, _require_whole)


def solution_rows(path: Path, questions: int | None = None) -> list[dict[str, Any]]:
    """A row to replay for each solution of the first `questions`, labelled with its `writer`."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, ValueError) as error:
        raise JaxgeomError(f"{path} cannot be read ({error}); give a copy of {URL}.") from error
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    rows = []
    for number, line in filled[:questions]:
        if not (found := _rows_of(number, line)):
            raise JaxgeomError(
                f"Line {number} of {path} is not a `question` with each writer's `solution` and "
                f"`is_correct`, as in {NAME}; for rows of other kinds, run `jaxgeom replay` and "
                "then `jaxgeom screen`."
            )
        rows += found
    return rows


def _rows_of(number: int, line: str) -> list[dict[str, Any]]:
    try:
        record = json.loads(line)
        return [
            {"id": f"{number}-{writer}", "prompt": record["question"], "writer": writer}
            | {"reply": each["solution"], "correct": each["is_correct"]}
            for writer, each in record.items()
            if isinstance(each, dict)
        ]
    except (ValueError, KeyError, AttributeError):
        return []


def _require_whole(path: Path) -> None:
    grades = [row["correct"] for row in solution_rows(path)]
    if (len(grades), sum(grades)) != (SOLUTIONS, CORRECT):
        raise JaxgeomError(f"it does not hold {SOLUTIONS:,} solutions, {CORRECT:,} of them right")
