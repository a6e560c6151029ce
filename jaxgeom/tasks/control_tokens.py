"""Keep a control token's spelling as text where a message, and not the template, wrote it.

The chat has to be tokenized whole, as pieces of it would give other ids at their edges. So the
template's control tokens are given stand-ins, which a copy of the tokenizer reads in their place.
A stand-in is as long as its token, so that offsets hold.
"""

import re
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from jaxgeom.tasks.thinking import TAGS

_PRIVATE_USE = 0x100000


def control_tokens(tokenizer: Any, chat: str) -> dict[int, Any]:
    """By id, the special tokens, and the other added ones that the template puts in `chat`."""
    return {
        id: token
        for id, token in tokenizer.added_tokens_decoder.items()
        if token.special
        or (token.content in chat and token.content.strip() and token.content not in TAGS)
    }


def with_stand_ins(
    tokenizer: Any, controls: dict[int, Any]
) -> tuple[Any, Callable[[str], str], dict[int, int]]:
    """That copy; a function that exchanges tokens and stand-ins; and each stand-in's real id."""
    from tokenizers import AddedToken

    copy, swaps, real_ids = deepcopy(tokenizer), dict[str, str](), {}
    copy.split_special_tokens, backend = True, copy.backend_tokenizer
    for place, (id, token) in enumerate(controls.items()):
        stand_in = chr(_PRIVATE_USE + place) * len(token.content)
        edges = {name: getattr(token, name) for name in ("lstrip", "rstrip", "normalized")}
        backend.add_special_tokens([AddedToken(token.content, special=True)])
        backend.add_tokens([AddedToken(stand_in, **edges)])
        swaps |= {token.content: stand_in, stand_in: token.content}
        real_ids[backend.token_to_id(stand_in)] = id
    either = any_of(swaps)
    return copy, lambda text: either.sub(lambda match: swaps[match[0]], text), real_ids


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
