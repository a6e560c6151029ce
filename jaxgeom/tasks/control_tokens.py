"""Keep a control token's spelling as text where a message, and not the template, wrote it."""

import re
from copy import deepcopy
from functools import cached_property
from typing import Any

from jaxgeom.tasks import thinking

_PRIVATE_USE = 0x100000


class ControlTokens:
    """A tokenizer's special tokens, and the other added ones that its template puts in `chat`.

    The chat has to be tokenized whole, as pieces of it would give other ids at their edges. So the
    template's control tokens are given stand-ins, which a copy of the tokenizer reads in their
    place. A stand-in is as long as its token, so that offsets hold.
    """

    def __init__(self, tokenizer: Any, chat: str) -> None:
        self._tokenizer = tokenizer
        tags = (thinking.OPENS, thinking.CLOSES)
        self._tokens = {
            id: token
            for id, token in tokenizer.added_tokens_decoder.items()
            if token.special
            or (token.content in chat and token.content.strip() and token.content not in tags)
        }
        self._stand_ins = {
            token.content: chr(_PRIVATE_USE + place) * len(token.content)
            for place, token in enumerate(self._tokens.values())
        }
        self._swaps = self._stand_ins | {new: old for old, new in self._stand_ins.items()}

    def occur_in(self, message: str) -> bool:
        return self._spelled.search(message) is not None

    def swap(self, text: str) -> str:
        """Exchange control tokens and their stand-ins. Twice gives `text` back."""
        return self._either.sub(lambda match: self._swaps[match[0]], text)

    @cached_property
    def literal_tokenizer(self) -> Any:
        """Reads control tokens as text, and their stand-ins as tokens."""
        from tokenizers import AddedToken

        copy = deepcopy(self._tokenizer)
        backend = copy.backend_tokenizer
        for token in self._tokens.values():
            backend.add_special_tokens([AddedToken(token.content, special=True)])
            edges = {name: getattr(token, name) for name in ("lstrip", "rstrip", "normalized")}
            backend.add_tokens([AddedToken(self._stand_ins[token.content], **edges)])
        copy.split_special_tokens = True
        return copy

    @cached_property
    def real_ids(self) -> dict[int, int]:
        """The control token's id for that of each stand-in."""
        find = self.literal_tokenizer.backend_tokenizer.token_to_id
        return {find(self._stand_ins[token.content]): id for id, token in self._tokens.items()}

    @cached_property
    def _spelled(self) -> re.Pattern[str]:
        return _any_of(list(self._stand_ins))

    @cached_property
    def _either(self) -> re.Pattern[str]:
        return _any_of(list(self._swaps))


def _any_of(texts: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
