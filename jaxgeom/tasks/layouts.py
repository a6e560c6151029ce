"""How each data set's rows become examples."""

import random
from collections.abc import Sequence
from dataclasses import replace

from jaxgeom.tasks.cells import Row
from jaxgeom.tasks.conversations import read_conversation
from jaxgeom.tasks.numerals import plain_number
from jaxgeom.tasks.task import Example, Layout

# Classes are lettered because their names collide in the first token (Federalism, Federal ...).
LETTERS = tuple("ABCDEFGHIJKLM")

ISSUE_AREAS = (
    "Criminal Procedure",
    "Civil Rights",
    "First Amendment",
    "Due Process",
    "Privacy",
    "Attorneys",
    "Unions",
    "Economic Activity",
    "Judicial Power",
    "Federalism",
    "Interstate Relations",
    "Federal Taxation",
    "Miscellaneous",
)
_GPQA_OPTIONS = ("Correct Answer", *(f"Incorrect Answer {number}" for number in (1, 2, 3)))


def lettered(choices: Sequence[str]) -> str:
    """The choices, one a line, after their letters."""
    return "\n".join(f"{LETTERS[index]}. {choice}" for index, choice in enumerate(choices))


def _id(row: Row, column: str = "id") -> str:
    return (row.get(column) or row.get("id") or "").strip()


def _multiple_choice(id: str, question: str, choices: Sequence[str], right: int) -> Example:
    choices = tuple(choice.strip() for choice in choices)
    opening = f"{question.strip()}\n\n{lettered(choices)}"
    return Example(id, opening, gold=LETTERS[right], choices=choices)


def _read_prompt(row: Row, seed: int) -> Example:
    answer = row.get("answer")
    return replace(read_conversation(row), id=_id(row), gold=answer and answer.strip())


def _read_gsm8k(row: Row, seed: int) -> Example:
    gold = plain_number(row.text("answer").rpartition("####")[2])
    if gold is None:
        raise row.error("'answer' gives no number; write the number alone or end with '#### 42'")
    return Example(_id(row), row.text("question").strip(), gold=gold)


def _read_math(row: Row, seed: int) -> Example:
    problem, gold = row.text("problem").strip(), row.text("answer").strip()
    return Example(_id(row, "unique_id"), problem, gold=gold)


def _read_scotus(row: Row, seed: int) -> Example | None:
    if "text" not in row:
        return None
    if "label" not in row and "issueArea" in row:
        area = row.integer("issueArea", range(1, len(ISSUE_AREAS) + 1)) - 1
    else:
        area = row.integer("label", range(len(ISSUE_AREAS)))
    opinion = row.text("text").strip()
    return Example(_id(row, "case_id"), document=opinion, gold=LETTERS[area], choices=ISSUE_AREAS)


def _read_casehold(row: Row, seed: int) -> Example:
    endings = row.texts("endings")
    if len(endings) != 5:
        raise row.error(f"'endings' has {len(endings)} holdings; give five")
    return _multiple_choice(_id(row), row.text("context"), endings, row.integer("label", range(5)))


def _read_gpqa(row: Row, seed: int) -> Example:
    question = row.text("Question").strip()
    # Seeded by the question, so that its order is the same in any subset or order of rows.
    order = random.Random(f"{seed}/{question}").sample(range(4), 4)
    choices = [row.text(_GPQA_OPTIONS[index]) for index in order]
    return _multiple_choice(_id(row, "Record ID"), question, choices, order.index(0))


def _read_arc(row: Row, seed: int) -> Example:
    try:
        if "choices" in row:
            question, listed = row.text("question"), row.nested("choices")
            options = dict(zip(map(str, listed["label"]), listed["text"], strict=True))
        else:
            nested = row.nested("question")
            question = nested["stem"]
            options = {str(choice["label"]): choice["text"] for choice in nested["choices"]}
        well_formed = all(isinstance(text, str) for text in (question, *options.values()))
    except (KeyError, TypeError, ValueError):
        well_formed = False
    if not well_formed or not 2 <= len(options) <= 5:
        raise row.error(
            "give 'question' as text and 'choices' as "
            '{"text": [...], "label": [...]} with two to five choices'
        )
    key = row.text("answerKey").strip()
    if key not in options:
        raise row.error(f"'answerKey' is {key[:40]!r}; write one of {', '.join(options)}")
    return _multiple_choice(_id(row), question, list(options.values()), list(options).index(key))


def _read_humaneval(row: Row, seed: int) -> Example:
    stub = row.text("prompt")
    return Example(
        _id(row, "task_id"),
        f"```python\n{stub.strip()}\n```",
        code_stub=stub,
        code_test=f"{row.text('test')}\n\ncheck({row.text('entry_point').strip()})\n",
    )


PROMPTS = Layout(("prompt",), ("messages", "id", "answer"), _read_prompt)
GSM8K = Layout(("question", "answer"), ("id",), _read_gsm8k)
MATH = Layout(("problem", "answer"), ("unique_id", "id"), _read_math)
SCOTUS = Layout(("text",), ("label", "issueArea", "case_id", "id"), _read_scotus)
CASEHOLD = Layout(("context", "endings", "label"), ("id",), _read_casehold)
GPQA = Layout(("Question", *_GPQA_OPTIONS), ("Record ID", "id"), _read_gpqa)
ARC = Layout(("question", "answerKey"), ("choices", "id"), _read_arc)
HUMANEVAL = Layout(("prompt", "test", "entry_point"), ("task_id", "id"), _read_humaneval)
