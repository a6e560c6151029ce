"""A row's `prompt`, `system`, `messages` and `reply`, as one conversation."""

from dataclasses import replace
from typing import Any

from jaxgeom.tasks.cells import Row
from jaxgeom.tasks.task import Example, Turn
from jaxgeom.tasks.thinking import CLOSES, OPENS

_ROLES = ("system", "developer", "user", "assistant", "tool")
_FORM = '[{"role": "user", "content": "..."}, ...]'


def read_conversation(row: Row) -> Example:
    """The user's last message, the turns before it, and the assistant's turn if one follows."""
    listed = isinstance(row.cells.get("prompt"), list)
    if "messages" not in row and not listed:
        return Example("", row.text("prompt"))
    column = "messages" if "messages" in row else "prompt"
    turns = _turns(row, column)
    # Data sets often repeat a message as their prompt.
    asked = [text.strip() for role, text in turns if role == "user"]
    if "prompt" in row and column != "prompt" and row.text("prompt").strip() not in asked:
        raise row.error("'prompt' is not among the user's 'messages'; keep one of the two columns")
    reply = turns.pop()[1] if turns[-1][0] == "assistant" else None
    if not turns or turns[-1][0] != "user" or not turns[-1][1].strip():
        raise row.error(f"'{column}' must end with a user's message, or with one and its reply")
    return Example("", turns[-1][1], turns=tuple(turns[:-1]), reply=reply)


def with_system(example: Example, row: Row) -> Example:
    if (system := row.get("system")) is None or example.turns[:1] == (("system", system),):
        return example
    if example.has_system:
        raise row.error("'system' differs from the system message of 'messages'; keep one")
    return example.under(system)


def with_reply(example: Example, row: Row) -> Example:
    """With the text to replay, and the row's own grade of it."""
    reply = row.get("reply") or example.reply
    if reply is None or not reply.strip():
        raise row.error(
            "there is no reply; fill in 'reply', end 'messages' with the assistant's turn, or "
            "remove the row"
        )
    if example.reply and example.reply.strip() != reply.strip():
        raise row.error("'reply' differs from the last turn of 'messages'; keep one of them")
    return replace(example, reply=reply, correct=row.flag("correct") if "correct" in row else None)


def _turns(row: Row, column: str) -> list[Turn]:
    messages = row.nested(column)
    if not (isinstance(messages, list) and messages and all(type(m) is dict for m in messages)):
        raise row.error(f"'{column}' is not a list of messages; write it as {_FORM}")
    return [_turn(row, column, number, message) for number, message in enumerate(messages, 1)]


def _turn(row: Row, column: str, number: int, message: dict[str, Any]) -> Turn:
    name, content = f"message {number} of '{column}'", message.get("content")
    if (role := str(message.get("role")).strip().lower()) not in _ROLES:
        raise row.error(f"{name} has none of the roles {', '.join(_ROLES)}; write {_FORM}")
    parts = content if isinstance(content, list) else [{"text": content}]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if content is None and not message.get("tool_calls"):
        raise row.error(f"{name} has no 'content'; add its text, or remove the message")
    if None in texts or message.get("tool_calls"):
        raise row.error(f"{name} is not just text; write all that it says as its 'content'")
    text = "".join(row.as_text(column, each) for each in texts)
    if thinking := message.get("reasoning_content"):
        text = f"{OPENS}\n{row.as_text(column, thinking).strip()}\n{CLOSES}\n\n{text}"
    return role, text
