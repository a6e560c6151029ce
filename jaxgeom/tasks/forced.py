"""The reply to a forced delimiter: when it is complete, and the answer that it gives."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from jaxgeom.tasks import thinking
from jaxgeom.tasks.answers import decode, forcing_tokens
from jaxgeom.tasks.grading import assess, commitments
from jaxgeom.tasks.joining import ids_after
from jaxgeom.tasks.kinds import kind_of
from jaxgeom.tasks.statements import statements
from jaxgeom.tasks.task import Example, Task

# A line of one letter or number may still belong to the statement, as one of a list.
_ANOTHER_LINE = re.compile(r"\n.*(?:\w\w|\w\W+\w)")


def forcings(
    tokenizer: Any, task: Task, tokens: Sequence[int], counts: Sequence[int]
) -> Iterator[list[int]]:
    """`forcing_tokens` after each of these increasing counts of tokens, which end steps.

    Only the latest step and the latest that has a thinking tag are read, so the cost is linear.
    """
    tagged: list[int] = []
    for start, end in pairwise([0, *counts]):
        step = list(tokens[start:end])
        yield forcing_tokens(tokenizer, task, tagged + step)
        if any(tag in decode(tokenizer, step) for tag in thinking.TAGS):
            tagged = step


def answer_ids(tokenizer: Any, task: Task, answer: str) -> list[int]:
    """The tokens of a space and this answer, as they follow the delimiter."""
    encode = partial(tokenizer.encode, add_special_tokens=False)
    return ids_after(encode, f" {answer}", task.delimiter or ":")


class ForcedReplies:
    """Reads what the model writes after the delimiter, for one example.

    The answer is that of the first statement which gives one, whatever the chain said before.
    """

    def __init__(self, tokenizer: Any, task: Task, example: Example) -> None:
        self._tokenizer, self._task, self._example = tokenizer, task, example
        self._kind, self.gold = kind_of(task, example)
        self._anchor = tokenizer.encode(":", add_special_tokens=False)
        self._skipped = len(decode(tokenizer, self._anchor))
        self._answers: dict[tuple[int, ...], str | None] = {}
        self._spellings: dict[str, str] = {}

    def is_complete(self, tokens: Sequence[int]) -> bool:
        """A `Request.stop`: whether a line has begun that is no part of the answer's statement."""
        text = self._text(tokens)
        if not _ANOTHER_LINE.search(text):
            return False
        if not (found := commitments(self._task, self._example, text)):
            return False
        made = statements(text, self._task.delimiter)
        ends = [each.start + len(each.text) for each in made if each.start <= found[-1].start]
        return bool(_ANOTHER_LINE.search(text, max(ends, default=len(text))))

    def has_line(self, tokens: Iterable[int]) -> bool:
        """Whether a line of text has been ended, so that no limit has cut it short."""
        return "\n" in decode(self._tokenizer, tokens).lstrip()

    def answer(self, tokens: Sequence[int]) -> str | None:
        if (key := tuple(tokens)) not in self._answers:
            self._answers[key] = assess(self._task, self._example, self._text(key)).answer
        return self._answers[key]

    def length(self, tokens: Sequence[int]) -> int:
        """The fewest of the tokens that give the same answer as all."""
        answer = self.answer(tokens)
        return next(n for n in range(len(tokens) + 1) if self.answer(tokens[:n]) == answer)

    def spelling(self, answer: str | None) -> str | None:
        """One spelling for all answers that are the same, such as 0.5 and 1/2."""
        if answer is not None and answer not in self._spellings:
            known = dict.fromkeys(self._spellings.values())
            self._spellings[answer] = next((k for k in known if self._kind.same(k, answer)), answer)
        return None if answer is None else self._spellings[answer]

    def is_correct(self, answer: str | None) -> bool | None:
        return None if self.gold is None else bool(answer and self._kind.same(self.gold, answer))

    def _text(self, tokens: Sequence[int]) -> str:
        """Decoded by itself, a reply could lose its first space."""
        reply = decode(self._tokenizer, [*self._anchor, *tokens])[self._skipped :]
        return f"{self._task.delimiter}{reply}"
