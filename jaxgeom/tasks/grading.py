"""The grading rule: set the thinking aside, find the one answer, and compare it with the gold."""

import re
from typing import Literal, NamedTuple

from jaxgeom.tasks.execution import passes_tests
from jaxgeom.tasks.kinds import Kind, kind_of
from jaxgeom.tasks.letters import Letters, YesOrNo
from jaxgeom.tasks.phrases import Phrases
from jaxgeom.tasks.programs import programs_in
from jaxgeom.tasks.quantities import read_quantity
from jaxgeom.tasks.statements import LONE_ANSWERS, Found, sentences, shifted, statements
from jaxgeom.tasks.task import Example, Task
from jaxgeom.tasks.thinking import after_thinking

# A reply with more spellings of its answer than this has several. Each may take seconds to check.
_MOST_SPELLINGS = 4


class Grade(NamedTuple):
    """The answer that a reply commits to (None: to none or several) and whether it is right."""

    answer: str | None
    correct: bool | None


class Assessment(NamedTuple):
    """A grade, and why there is no answer if there is none."""

    answer: str | None
    correct: bool | None
    unreadable: Literal["none", "several"] | None = None


class Commitment(NamedTuple):
    """An answer, with the offsets of the statement that gives it and of the answer itself."""

    statement: int
    start: int
    value: str


def grade(task: Task, example: Example, text: str, *, execute_code: bool = False) -> Grade:
    """Grade the reply `text`; safe to call from any thread.

    `correct` is None without a gold. Generated code is run only if `execute_code` is set, and is
    otherwise left ungraded.
    """
    return Grade(*assess(task, example, text, execute_code=execute_code)[:2])


def assess(task: Task, example: Example, text: str, *, execute_code: bool = False) -> Assessment:
    """As `grade`, and says whether a reply without an answer commits to none or to several."""
    if task.answer_kind == "code":
        return _assess_code(example, text, execute_code)
    if example.gold is None and task.delimiter is None:
        return Assessment(None, None)
    kind, gold = kind_of(task, example)
    wrong = None if gold is None else False
    answers = list(dict.fromkeys(found.value for found in commitments(task, example, text)))
    if not answers:
        return Assessment(None, wrong, "none")
    if len(answers) > _MOST_SPELLINGS or not all(kind.same(answers[0], a) for a in answers[1:]):
        return Assessment(None, wrong, "several")
    return Assessment(answers[0], None if gold is None else kind.same(gold, answers[0]))


def commitments(task: Task, example: Example, text: str) -> list[Commitment]:
    """Every answer that the reply commits to after its thinking, in order.

    Those are the answers under its firmest kind of mark, and any that it marks after them.
    """
    start = after_thinking(text)
    if start is None or task.answer_kind == "code":
        return []
    reply, (kind, _) = text[start:], kind_of(task, example)
    firmest = 3
    found: list[Commitment] = []
    for rank, offset, statement in statements(reply, task.delimiter):
        if rank > firmest and isinstance(kind, Phrases):
            continue  # Any words read as a text answer, so a later remark would seem a second one.
        if answers := shifted(kind.read(statement), start + offset):
            made = [Commitment(start + offset, *answer) for answer in answers]
            found = made if rank < firmest else found + made
            firmest = min(firmest, rank)
    if found:
        return found
    return [Commitment(at, at, value) for at, value in shifted(_unmarked(task, kind, reply), start)]


def _unmarked(task: Task, kind: Kind, reply: str) -> list[Found]:
    """Where a delimiter is asked for, a reply without any mark must be an answer and no more."""
    if task.delimiter is None:
        listed = LONE_ANSWERS.match(reply)
        return kind.read(listed[0]) if listed else kind.conclude(reply)
    if len(pieces := sentences(reply)) != 1 or isinstance(kind, Phrases):
        return []
    ((start, sentence),) = pieces
    found = shifted(kind.read(sentence), start)
    if isinstance(kind, Letters | YesOrNo):
        return found if found and not re.search(r"\w", reply[: found[0].start]) else []
    return found if read_quantity(sentence) else []


def _assess_code(example: Example, text: str, execute_code: bool) -> Assessment:
    """Programs are the same answer if the tests cannot tell them apart."""
    start = after_thinking(text)
    programs = [] if start is None else programs_in(text[start:], example.code_stub)
    wrong = False if execute_code else None
    if not programs:
        return Assessment(None, wrong, "none")
    if not execute_code:
        return Assessment(programs[-1], None)
    if len(programs) <= _MOST_SPELLINGS:
        passed = {passes_tests(example, program) for program in programs}
        if len(passed) == 1:
            return Assessment(programs[-1], passed.pop())
    return Assessment(None, wrong, "several")
