"""Chains from rows, a collected run or a list."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxgeom.chains.splitting import Split, split_steps
from jaxgeom.chains.text import TextChain, TextChains
from jaxgeom.errors import JaxgeomError, require
from jaxgeom.store.chain import ChainRecord
from jaxgeom.store.run import Run
from jaxgeom.tasks import TASKS, Example, grade
from jaxgeom.tasks.cells import FLAGS, Row
from jaxgeom.tasks.rows import Data, read_rows, source_name

_LIST = re.compile(r"\s*\[\s*[\"'\]]")

ChainSource = Data | Run | TextChains


def load_chains(
    source: ChainSource, *, split: Split = "sentences", limit: int | None = None
) -> TextChains:
    """The first `limit` chains of some rows, a run or its folder, or a list of `TextChain`s.

    Rows have the columns `question` and `steps` (a list, or a text to be divided as `split`
    says), and may have `answer`, `label` and `id`; or they have eOBQA's. In a run, the question is
    the prompt, the answer is the model's own, and the label is whether that was correct.
    """
    require(limit is None or limit >= 1, "limit", limit, "make it at least 1")
    if isinstance(source, str | Path) and Path(source).is_dir():
        source = Run.open(source)
    if isinstance(source, Run):
        source = _from_run(source, split)
    elif isinstance(source, Iterator):
        source = list(source)
    if isinstance(source, list | tuple) and all(isinstance(x, TextChain) for x in source):
        source = TextChains(source, "a list")
    chains = source if isinstance(source, TextChains) else _from_rows(source, split)
    if not len(chains):
        raise JaxgeomError(f"Found no chains in {chains.source}; give at least one TextChain.")
    return dataclasses.replace(chains, chains=chains.chains[:limit])


def _from_rows(data: Data, split: Split) -> TextChains:
    optional = ("steps", "answer", "label", "id", "Fact1", "Fact2", "Turk", "QID", "Chain#")
    table, name = read_rows(data, ["question"], optional), source_name(data)
    if not any("steps" in row or "Fact1" in row for row in table.rows):
        raise JaxgeomError(f"{name} has no column 'steps' with a value; add or rename it.")
    return TextChains([_from_row(row, split) for row in table.rows], Path(name).name, table.skipped)


def _from_run(run: Run, split: Split) -> TextChains:
    chains = [
        TextChain(
            record.prompt,
            split_steps(record.text, split),
            _own_answer(record, run.manifest["identity"]) or "",
            record.correct,
            record.name,
        )
        for record in run.records
    ]
    return TextChains(chains, f"the run {run.path.resolve().name}")


def _own_answer(record: ChainRecord, identity: dict[str, Any]) -> str | None:
    if identity["task"] != "prompts":
        return record.answer
    # Grading stores a right free-text answer in the gold's words, and a wrong one in full. That
    # would give the label away, so the reply is read again without the gold.
    task = dataclasses.replace(TASKS["prompts"], delimiter=identity["delimiter"])
    return grade(task, Example(record.id), record.text).answer


def _from_row(row: Row, split: Split) -> TextChain:
    if "steps" not in row:
        facts = [row.get(name) or "" for name in ("Fact1", "Fact2")]
        steps = facts if "Fact1" in row or "Fact2" in row else []
    elif isinstance(row.value("steps"), str) and not _LIST.match(row.text("steps")):
        steps = split_steps(row.text("steps"), split)
    else:
        steps = row.texts("steps")
    if not steps and "question" not in row:
        raise row.error("there is neither a question nor steps; add them or remove the row")
    label = row.flag("label") if "label" in row else None
    if label is None and "Turk" in row:
        label = FLAGS.get(row.text("Turk").strip().lower(), False)  # also "fact1", "?", ...
    name = row.get("id") or "/".join(row.text(key) for key in ("QID", "Chain#") if key in row)
    return TextChain(row.get("question") or "", steps, row.get("answer") or "", label, name or None)
