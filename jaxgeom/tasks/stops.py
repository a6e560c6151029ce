"""Texts that end a chain, however its tokens divide them."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

_BYTES_OF_A_CHARACTER = 4


class StopTexts:
    """A `Request.stop`. It decodes only the last few tokens, so a long chain costs no more."""

    def __init__(self, tokenizer: Any, texts: Sequence[str]) -> None:
        self._tokenizer = tokenizer.backend_tokenizer
        # A shell passes "\n" on as two characters.
        spellings = [each for text in texts for each in (text, text.replace("\\n", "\n"))]
        self._pattern = re.compile("|".join(map(re.escape, spellings)))
        # No token is shorter than a byte, and decoding may drop the first one's space.
        self._reach = max(len(text.encode()) for text in texts) + 1

    def __call__(self, tokens: Sequence[int]) -> bool:
        for reach in range(self._reach, self._reach + _BYTES_OF_A_CHARACTER):
            text = self._decode(tokens[-reach:])
            if self._pattern.search(text):
                return True
            if not text.startswith("\ufffd"):  # Half a character can spoil the bytes after it.
                break
        return False

    def cut(self, text: str) -> str:
        """What precedes the first stop text."""
        return self._pattern.split(text, maxsplit=1)[0]

    def tokens_before(self, tokens: Sequence[int]) -> int:
        """How many tokens hold what precedes the stop text, its last spaces aside."""
        kept = self.cut(whole := self._decode(tokens))
        if kept == whole:
            return len(tokens)
        kept = kept.rstrip()
        counts = range(len(tokens))
        return bisect_left(counts, True, key=lambda n: self._decode(tokens[:n]).startswith(kept))

    def _decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(map(int, tokens)), skip_special_tokens=False)
