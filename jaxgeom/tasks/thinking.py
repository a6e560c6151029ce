"""The thinking that comes before a reply, and is never graded."""

from collections.abc import Iterable

TAGS = OPENS, CLOSES = "<think>", "</think>"


def after_thinking(text: str) -> int | None:
    """Where the reply proper starts, or None if `text` ends inside its thinking.

    A closing tag is enough, as some chat templates write the opening one themselves.
    """
    closed = text.rfind(CLOSES)
    if text.rfind(OPENS) > closed:
        return None
    return 0 if closed < 0 else closed + len(CLOSES)


def began_thinking(replies: Iterable[str]) -> bool:
    """Whether their template wrote the opening tag. A run stores no template, but they show it."""
    return any(CLOSES in reply and OPENS not in reply for reply in replies)
