"""Chains graded under an earlier rule are graded again, from their text, as their run is opened."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxgeom.store.chain import GRADING_RULE, ChainRecord
from jaxgeom.tasks import TASKS, Assessment, Example, Task, assess
from jaxgeom.tasks.layouts import ISSUE_AREAS
from jaxgeom.tasks.letters import options_in
from jaxgeom.tasks.thinking import OPENS, after_thinking, began_thinking


def regraded(records: list[ChainRecord], identity: Mapping[str, Any]) -> list[ChainRecord]:
    """The records, all under today's rule. No file changes, and no generated code is run."""
    if all(record.grading_rule == GRADING_RULE for record in records):
        return records
    # A task of the user's own is not stored, so its golds decide the kind, as those of prompts do.
    task = replace(TASKS.get(identity["task"], TASKS["prompts"]), delimiter=identity["delimiter"])
    opened = began_thinking(record.text for record in records)
    return [
        record
        if record.grading_rule == GRADING_RULE
        else _regrade(task, record, OPENS * opened + record.text)
        for record in records
    ]


def example_of(task: Task, record: ChainRecord) -> Example:
    """What a record says of its problem: enough to grade any reply, but not to run its code."""
    example = Example(record.id, record.prompt, turns=record.turns, labels=record.labels)
    if task.answer_kind == "code":
        return replace(example, code_stub=record.prompt)
    choices = ISSUE_AREAS if task.name == "scotus" else tuple(options_in(record.prompt).values())
    return replace(example, gold=record.gold, choices=choices)


def _regrade(task: Task, record: ChainRecord, text: str) -> ChainRecord:
    record = replace(record, grading_rule=GRADING_RULE)
    if record.stop_reason == "non_finite" or record.correct_given:
        return record
    if task.answer_kind == "code":
        return replace(record, **_code_grade(task, record, text)._asdict())
    example = example_of(task, record)
    grade = assess(task, example, text)
    if after_thinking(text) is None:  # Whatever was read or forced then lay inside the thinking.
        record = replace(record, answer_token=None, answer_forced=False)
    elif record.answer_forced and grade.unreadable != "none":
        token = record.answer_token if grade.answer == record.answer else None
        record = replace(record, answer_token=token, answer_forced=False)
    elif record.answer_forced and record.answer is not None:
        # Of a forced reply, only the answer that was read from it is stored.
        grade = assess(task, example, f"{task.delimiter} {record.answer}")
    return replace(record, **grade._asdict())


def _code_grade(task: Task, record: ChainRecord, text: str) -> Assessment:
    """The stored result stands if the same program ran, and was not one that could be misjudged."""
    grade = assess(task, Example(record.id, code_stub=record.prompt), text)
    if grade.answer is None:
        return grade._replace(correct=None if record.correct is None else False)
    stands = grade.answer == record.answer and not re.search(r"exit|quit|__future__", grade.answer)
    return grade._replace(correct=record.correct if stands else None)
