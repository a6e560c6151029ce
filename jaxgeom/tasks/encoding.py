"""Turn examples into token ids under the model's chat template and a token budget."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache, lru_cache, partial
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.tasks.control_tokens import any_of, control_tokens, with_stand_ins
from jaxgeom.tasks.task import Example
from jaxgeom.tasks.thinking import after_thinking

# Set aside for the chat template whatever its real length, so that models which share a tokenizer
# but not a template (Llama 3 and 3.1) read the same text.
TEMPLATE_ALLOWANCE = 64
# It starts with a space, where tokenizers split, so the ids on either side join as they are.
CUT_MARK = " [...]"

_TEMPLATE_DATE = datetime(2024, 7, 26)  # The date that Llama 3.1's template has built in.
# Shadows the clock that templates are given. It is Jinja because they accept no Python functions.
_STOPPED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format | replace('%-', '%')"
    + "".join(f" | replace('%{c}', '{_TEMPLATE_DATE:%{c}}')" for c in "aAbBcdFHIjmMpSTxXyYzZ")
    + " }}{% endmacro %}\n"
)
_CHARACTERS_PER_TOKEN = 5  # A first guess at how much of a document is worth tokenizing.
_LONGEST_WORD_TOKENS = 16
_BATCH = 64


class Prompt(NamedTuple):
    """The ids the model reads, the user's message within them, and whether that was cut."""

    tokens: NDArray[np.int32]
    text: str
    cut: bool


class _Frame(NamedTuple):
    """What surrounds a document: its offset in the chat, its token budget, the ids after a cut."""

    start: int
    room: int
    ending: list[int]


class _Encoder(NamedTuple):
    """With the parts that `with_stand_ins` gives, a message's control tokens stay text."""

    tokenizer: Any
    swap: Callable[[str], str] = str
    real_ids: dict[int, int] | None = None

    def chat(self, message: str) -> str:
        return self.swap(_chat(self.tokenizer, self.swap(message)))

    def tokenize(self, texts: list[str]) -> list[Any]:
        # The template writes BOS itself.
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self.tokenizer(texts, **options).encodings

    def prompt(self, ids: list[int], text: str, cut: bool) -> Prompt:
        ids = [self.real_ids.get(id, id) for id in ids] if self.real_ids else ids
        return Prompt(np.array(ids, np.int32), text, cut)


def encode_prompts(
    tokenizer: Any, examples: Sequence[Example], *, max_prompt_tokens: int | None = None
) -> list[Prompt]:
    """Encode each example as one user message, ready for the assistant's reply.

    An example's document is cut at a word so that the whole prompt fits `max_prompt_tokens`.
    An example without a document is left whole, however long it is. A control token that is
    spelled out in a message is encoded as text.
    """
    if not tokenizer.chat_template:
        raise JaxgeomError(
            f"{tokenizer.name_or_path or 'The model'} has no chat template; use its "
            "instruction-tuned version, or add chat_template.jinja to its folder."
        )
    controls = control_tokens(tokenizer, _chat(tokenizer, "?"))
    spelled = any_of(token.content for token in controls.values())
    literal = cache(lambda: _Encoder(*with_stand_ins(tokenizer, controls)))
    prompts: list[Prompt] = []
    for spells, alike in groupby(examples, lambda example: bool(spelled.search(example.message))):
        encoder = literal() if spells else _Encoder(tokenizer)
        while batch := list(islice(alike, _BATCH)):
            prompts += _encode(encoder, batch, max_prompt_tokens)
    return prompts


def opens_thinking(tokenizer: Any) -> bool:
    """Whether the chat template writes `<think>` itself, so that a reply starts inside it."""
    has_template = bool(getattr(tokenizer, "chat_template", None))
    return has_template and _opens_thinking(tokenizer, tokenizer.get_chat_template())


@lru_cache(maxsize=8)
def _opens_thinking(tokenizer: Any, template: str) -> bool:
    # Only what follows the message counts: a system prompt may speak of the tags.
    return after_thinking(_chat(tokenizer, "[...]").rpartition("[...]")[2]) is None


def _chat(tokenizer: Any, message: str) -> str:
    try:
        return tokenizer.apply_chat_template(
            [{"role": "user", "content": message}],
            tokenize=False,
            add_generation_prompt=True,
            chat_template=_STOPPED_CLOCK + tokenizer.get_chat_template(),
        )
    except TemplateError as error:
        raise JaxgeomError(
            f"The model's chat template fails on a single user message ({error}); put one that "
            "takes it in the model's folder as chat_template.jinja."
        ) from error


def _frame(encoder: _Encoder, opening: str, closing: str, budget: int) -> _Frame:
    stand_in = "Document"
    message = opening + stand_in + CUT_MARK + closing
    chat = encoder.chat(message)
    start = chat.rindex(stand_in + CUT_MARK)
    in_chat, alone = encoder.tokenize([chat, message])
    first = in_chat.char_to_token(start)
    after = in_chat.char_to_token(start + len(stand_in) - 1) + 1
    fixed = max(len(in_chat), len(alone) + TEMPLATE_ALLOWANCE) - (after - first)
    if budget <= fixed:
        raise JaxgeomError(
            f"The instruction and the chat template take {fixed} tokens, which leaves none of "
            f"{budget} for the document; raise {option('max_prompt_tokens')}."
        )
    return _Frame(start, budget - fixed, in_chat.ids[after:])


def _encode(
    encoder: _Encoder, batch: list[Example], budget: int | None, reach: int = _CHARACTERS_PER_TOKEN
) -> Iterator[Prompt]:
    """Tokenize each prompt once, and of a document only `reach` characters per token to keep."""
    framed = cache(partial(_frame, encoder))
    frames = [
        framed(e.opening, e.closing, budget) if e.document and budget is not None else None
        for e in batch
    ]
    excerpts = [
        example.document[: frame and (frame.room + _LONGEST_WORD_TOKENS) * reach]
        for example, frame in zip(batch, frames, strict=True)
    ]
    chats = [encoder.chat(e.opening + x + e.closing) for e, x in zip(batch, excerpts, strict=True)]
    for parts in zip(batch, frames, excerpts, encoder.tokenize(chats), strict=True):
        if fitted := _fit(*parts):
            yield encoder.prompt(*fitted)
        else:
            yield from _encode(encoder, [parts[0]], budget, 2 * reach)


def _fit(
    example: Example, frame: _Frame | None, excerpt: str, encoding: Any
) -> tuple[list[int], str, bool] | None:
    """A prompt's parts within the budget; None if the excerpt is too short to find the cut."""
    if frame is not None:
        first = encoding.char_to_token(frame.start)
        stop, end = first + frame.room, frame.start + len(excerpt)
        # The excerpt's last word may be incomplete, so its tokens must not decide the cut.
        beyond = encoding.token_to_chars(min(stop + _LONGEST_WORD_TOKENS, len(encoding) - 1))
        if len(excerpt) < len(example.document) and beyond[0] >= end:
            return None
        if stop < len(encoding) and encoding.token_to_chars(stop)[0] < end:
            stop, length = _word_end(encoding, first, stop, frame.start, excerpt)
            text = example.opening + excerpt[:length] + CUT_MARK + example.closing
            return encoding.ids[:stop] + frame.ending, text, True
    return encoding.ids, example.message, False


def _word_end(encoding: Any, first: int, stop: int, start: int, text: str) -> tuple[int, int]:
    """Where to cut at or before token `stop`: the count of tokens, and of `text`'s characters.

    That is the end of a word, or in text without spaces the end of a character.
    """
    character_end = None
    for count in range(stop, first, -1):
        if character_end and stop - count > _LONGEST_WORD_TOKENS:
            break
        end = encoding.token_to_chars(count - 1)[1]
        splits_character = encoding.token_to_chars(count)[0] < end
        if splits_character or text[end - start - 1].isspace():
            continue
        if text[end - start].isspace():
            return count, end - start
        character_end = character_end or (count, end - start)
    return character_end or (first, 0)
