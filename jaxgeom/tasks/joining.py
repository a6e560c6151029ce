"""Text that goes on from other text.

SentencePiece puts a space before a text, which is wrong for the next part of a longer one.
"""

from collections.abc import Callable

# No text merges with both. Unlike a line break, a digit moves no split in the text after it.
_ANCHORS = ("0", "\n")


def ids_after(encode: Callable[[str], list[int]], text: str, before: str = "") -> list[int]:
    """The ids of `text` after `before`, or after something else if it would merge with that."""
    for anchor in filter(None, (before, *_ANCHORS)):
        head, whole = encode(anchor), encode(anchor + text)
        if whole[: len(head)] == head:
            return whole[len(head) :]
    return encode(text)
