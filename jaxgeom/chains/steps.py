"""The steps of a chain of tokens, and the marks by which a stored run remembers them."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from jaxgeom.chains.splitting import Split, step_cuts
from jaxgeom.store.view import Unit
from jaxgeom.tasks.thinking import OPENS, TAGS, after_thinking

Tokens = Sequence[int] | np.ndarray

# The bits of a token's mark. They are stored, so their values never change.
ENDS = {"line": 1, "sentence": 2}
IS_THINKING = 4

_SPLITS: dict[str, Split] = {"line": "lines", "sentence": "sentences"}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# A byte-level vocabulary writes printable bytes as themselves, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
_PROMPT_TAIL = 8  # tokens, enough for an opening tag and its line break


class Steps:
    """Finds steps in the tokens of one tokenizer. Keep it: it remembers each token's text.

    Args:
      tokenizer: a transformers tokenizer.
      stop_tokens: these have no text, like the tokenizer's special tokens.
    """

    def __init__(self, tokenizer: Any, stop_tokens: Iterable[int] = ()) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.items()
        special = [token for token, each in added if each.special and each.content not in TAGS]
        self._pieces = dict.fromkeys([*special, *stop_tokens], b"")

    def ends(self, tokens: Tokens, unit: Unit) -> np.ndarray:
        """The increasing counts of tokens at which steps end. The last is `len(tokens)`.

        More tokens can change only the last two.
        """
        return step_ends(self.pieces(tokens), unit)

    def marks(self, tokens: Tokens, prompt: Tokens = ()) -> np.ndarray:
        """A byte for each token: whether it ends a line or a sentence, and is thinking."""
        pieces, marks = self.pieces(tokens), np.zeros(len(tokens), np.uint8)
        for unit, bit in ENDS.items():
            marks[step_ends(pieces, unit) - 1] |= bit
        opened = _text(self.pieces(prompt[-_PROMPT_TAIL:])).rstrip().endswith(OPENS)
        marks[: _thinking_tokens(pieces, opened, marked_ends(marks, "line"))] |= IS_THINKING
        return marks

    def pieces(self, tokens: Tokens) -> list[bytes]:
        """Each token's bytes, which may be only a part of a character."""
        ids = np.asarray(tokens, int).tolist()
        for token in set(ids).difference(self._pieces):
            self._pieces[token] = self._piece(token)
        return [self._pieces[token] for token in ids]

    def _piece(self, token: int) -> bytes:
        name = self._tokenizer.convert_ids_to_tokens(token)
        if name is None:  # A model may have more rows than its tokenizer has tokens.
            return b""
        # Decoders drop the space that begins a text, so the token is read after itself.
        once, twice = (
            self._tokenizer.decode([token] * count, clean_up_tokenization_spaces=False)
            for count in (1, 2)
        )
        if "\ufffd" in once:
            if byte := _BYTE_TOKEN.fullmatch(name):
                return bytes.fromhex(byte[1])
            if _BYTES.keys() >= set(name):
                return bytes(_BYTES[letter] for letter in name)
        return twice[len(once) :].encode()


def mean_by_step(rows: np.ndarray, ends: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
    """The float32 means of the steps that end at these counts of rows.

    Rows that are means themselves have the `sizes` of what they are means of.
    """
    # Slices add up whole rows at a time, which `reduceat` along the first axis does not.
    rows, steps = np.asarray(rows, np.float32), [slice(*x) for x in pairwise([0, *ends.tolist()])]
    if sizes is None:
        return np.array([rows[step].sum(0) / (step.stop - step.start) for step in steps])
    return np.array([np.average(rows[x], 0, sizes[x].astype(np.float32)) for x in steps])


def step_ends(pieces: Sequence[bytes], unit: str) -> np.ndarray:
    """The counts of tokens at which steps end, given each token's bytes.

    >>> step_ends([b"One", b".", b" Two", b".\\n", b"\\n", b"Three", b""], "sentence").tolist()
    [2, 5, 7]
    """
    if unit == "token" or not pieces:
        return np.arange(1, len(pieces) + 1)
    text = _text(pieces)
    ends = [0, *_tokens_until(step_cuts(text, _SPLITS[unit]), text, pieces).tolist(), len(pieces)]
    # A token may hold a step's end and all the text of the next, whose other tokens are blank.
    starts = [start for start, end in pairwise(ends) if _text(pieces[start:end]).strip()]
    return np.array([*starts[1:], len(pieces)])


def marked_ends(marks: np.ndarray, unit: str) -> np.ndarray:
    """What `Steps.ends` gave for the chain that has these marks."""
    return (
        np.arange(1, len(marks) + 1) if unit == "token" else (marks & ENDS[unit]).nonzero()[0] + 1
    )


def _thinking_tokens(pieces: Sequence[bytes], opened: bool, line_ends: np.ndarray) -> int:
    """The thinking takes in its closing tag, and the blank lines after that."""
    text = _text(pieces)
    closed = after_thinking(text)
    if closed is None or (opened and not closed):
        return len(pieces)
    if not closed:
        return 0
    return line_ends[np.searchsorted(line_ends, _tokens_until([closed], text, pieces)[0])]


def _text(pieces: Sequence[bytes]) -> str:
    return b"".join(pieces).decode(errors="surrogateescape")


def _tokens_until(cuts: list[int], text: str, pieces: Sequence[bytes]) -> np.ndarray:
    """How many tokens it takes to write `text` up to each cut."""
    sizes = [len(text[a:b].encode(errors="surrogateescape")) for a, b in pairwise([0, *cuts])]
    written = np.fromiter(map(len, pieces), int, len(pieces)).cumsum()
    return np.searchsorted(written, np.cumsum(sizes)) + 1
