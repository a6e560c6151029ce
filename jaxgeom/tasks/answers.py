"""A reply's answer in tokens: where it stands, its id, and how a missing one is forced."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sized
from functools import lru_cache, partial
from typing import Any

from jaxgeom.tasks import thinking
from jaxgeom.tasks.grading import Commitment, commitments
from jaxgeom.tasks.joining import ids_after
from jaxgeom.tasks.kinds import kind_of
from jaxgeom.tasks.statements import Found, end_of, statements
from jaxgeom.tasks.task import Example, Task
from jaxgeom.tasks.templates import opens_thinking

_NO_EXAMPLE = Example("")
_DECORATION = r"\s|[*_`$\"]|\\[$(\[]|\\(?:boxed|text|textbf|mathbf|mathrm)\{"
_MARKUP = re.compile(f"(?:{_DECORATION})*+")
# A bracket before a label is decoration; before mathematics it belongs to the answer.
_LABEL_MARKUP = re.compile(rf"(?:{_DECORATION}|[(\[<])*+")


def decode(tokenizer: Any, tokens: Iterable[int]) -> str:
    """The text of a reply as it was generated, without control tokens but with thinking tags."""
    hidden = _hidden_ids(tokenizer)
    shown = [token for token in map(int, tokens) if token not in hidden]
    return tokenizer.decode(shown, skip_special_tokens=False, clean_up_tokenization_spaces=False)


def reply_text(tokenizer: Any, tokens: Iterable[int]) -> str:
    """The text to grade: `decode`, after `<think>` if the chat template has written that."""
    return thinking.OPENS * opens_thinking(tokenizer) + decode(tokenizer, tokens)


def locate_answer(
    tokenizer: Any, task: Task, tokens: Iterable[int], example: Example = _NO_EXAMPLE
) -> int | None:
    """The index of the answer token: the first that is not markup in the answer's statement.

    The search is made in decoded text, so it does not matter how the delimiter was tokenized.
    `example` gives the choices, and the kind of a user's own answer.
    """
    return _index_of(partial(_stated, task, example), tokenizer, list(tokens))


def answer_position(
    tokenizer: Any, task: Task, tokens: Iterable[int], example: Example = _NO_EXAMPLE
) -> int | None:
    """The index of the token where the answer itself begins: at 14 in "Final: Ben has 14"."""
    return _index_of(partial(_final_commitment, task, example), tokenizer, list(tokens))


def forcing_tokens(tokenizer: Any, task: Task, tokens: Iterable[int]) -> list[int]:
    """Ids that close any thinking and put the delimiter on a new line.

    They follow a chain less its stop token.
    """
    if task.delimiter is None:
        return []
    forcing = _forcing(task.delimiter, reply_text(tokenizer, tokens))
    return ids_after(partial(tokenizer.encode, add_special_tokens=False), forcing)


def forcing_reserve(task: Task, encode: Callable[[str], Sized]) -> int:
    """The most tokens that forcing an answer and decoding it add to any chain."""
    if task.delimiter is None:
        return 0
    return len(encode(_forcing(task.delimiter, thinking.OPENS))) + task.max_answer_tokens


def _forcing(delimiter: str, reply: str) -> str:
    on_new_line = reply.endswith("\n")
    if thinking.after_thinking(reply) is None:
        return "\n" * (not on_new_line) + f"{thinking.CLOSES}\n\n{delimiter}"
    return delimiter if on_new_line else f"\n\n{delimiter}"


def answer_token(
    tokenizer: Any, task: Task, tokens: Iterable[int], example: Example = _NO_EXAMPLE
) -> int | None:
    """The id of a chain's answer token, respelled so that it compares with `gold_token`.

    " B", "B" and "(B" are three tokens and one answer; all give the id of " B".
    """
    found = _stated(task, example, reply_text(tokenizer, tokens))
    return None if found is None else first_token(tokenizer, task, found.value)


def gold_token(tokenizer: Any, task: Task, example: Example) -> int | None:
    """The answer token of a chain that ends with the delimiter, a space and the gold answer."""
    gold = kind_of(task, example)[1]
    if task.delimiter is None or gold is None:
        return None
    return first_token(tokenizer, task, gold)


def _final_commitment(task: Task, example: Example, text: str) -> Commitment | None:
    """Where the reply's last answer is first given."""
    found = commitments(task, example, text)
    return next((each for each in found if each.value == found[-1].value), None)


def _stated(task: Task, example: Example, text: str) -> Found | None:
    """How the statement of the answer begins; without an answer, what follows the delimiter."""
    start = thinking.after_thinking(text)
    if start is None or task.delimiter is None:
        return None
    markup = _LABEL_MARKUP if task.labels else _MARKUP
    if given := _final_commitment(task, example, text):
        first = end_of(markup, text, given.statement, len(text))
        return Found(first, given.value if first == given.start else text[first:])
    for rank, offset, _ in reversed(list(statements(text[start:], task.delimiter))):
        first = end_of(markup, text, start + offset, len(text))
        if rank == 0 and first < len(text):
            return Found(first, text[first:])
    return None


def first_token(tokenizer: Any, task: Task, answer: str | None) -> int | None:
    """The token that begins this answer after the delimiter and a space, whatever its markup."""
    line, mark = _MARKUP.sub("", answer or "", count=1).partition("\n")[0], task.delimiter or ":"
    ids = tokenizer.encode(f"{mark} {line}", add_special_tokens=False)
    index = _token_at(tokenizer, ids, len(f"{mark} "))
    return None if index is None else ids[index]


def _index_of(find: Callable[[str], Any], tokenizer: Any, ids: list[int]) -> int | None:
    """The index of the token at the start of what `find` finds in the reply's text."""
    found = find(reply_text(tokenizer, ids))
    return found and _token_at(tokenizer, ids, found.start - len(reply_text(tokenizer, [])))


def _token_at(tokenizer: Any, ids: list[int], offset: int) -> int | None:
    """The index of the token that holds this character of the decoded text."""
    before = decode(tokenizer, ids)[:offset]

    def reaches(index: int) -> bool:
        decoded = decode(tokenizer, ids[: index + 1])
        return len(decoded) > len(before) and decoded.startswith(before)

    index = bisect_left(range(len(ids)), True, key=reaches)
    return index if index < len(ids) else None


@lru_cache(maxsize=8)
def _hidden_ids(tokenizer: Any) -> frozenset[int]:
    added = getattr(tokenizer, "added_tokens_decoder", {})
    return frozenset(i for i, t in added.items() if t.special and t.content not in thinking.TAGS)
