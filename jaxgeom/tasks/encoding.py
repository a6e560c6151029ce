"""Turn examples into token ids under the model's chat template and a token budget."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.tasks.control_tokens import ControlTokens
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
    """With `controls`, it encodes as text those that a message spells out."""

    tokenizer: Any
    controls: ControlTokens | None = None

    def chat(self, message: str) -> str:
        if self.controls is None:
            return _chat(self.tokenizer, message)
        return self.controls.swap(_chat(self.tokenizer, self.controls.swap(message)))

    def tokenize(self, texts: list[str]) -> list[Any]:
        tokenizer = self.controls.literal_tokenizer if self.controls else self.tokenizer
        # The template writes BOS itself.
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return tokenizer(texts, **options).encodings

    def real_ids(self, ids: NDArray[np.int32]) -> NDArray[np.int32]:
        if self.controls is None:
            return ids
        return np.array([self.controls.real_ids.get(id, id) for id in ids.tolist()], np.int32)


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
    controls = ControlTokens(tokenizer, _chat(tokenizer, "?"))
    spells = [controls.occur_in(example.message) for example in examples]
    usual = [example for example, spelled in zip(examples, spells, strict=True) if not spelled]
    prompts = iter(_encode(_Encoder(tokenizer), usual, max_prompt_tokens))
    others = iter(
        _encode(_Encoder(tokenizer, controls), list(compress(examples, spells)), max_prompt_tokens)
    )
    return [next(others if spelled else prompts) for spelled in spells]


def opens_thinking(tokenizer: Any) -> bool:
    """Whether the chat template writes `<think>` itself, so that a reply starts inside it."""
    return bool(getattr(tokenizer, "chat_template", None)) and _opens_thinking(
        tokenizer, tokenizer.get_chat_template()
    )


@lru_cache(maxsize=8)
def _opens_thinking(tokenizer: Any, template: str) -> bool:
    # Only what follows the message counts: a system prompt may speak of the tags.
    return (
        after_thinking(_chat(tokenizer, CUT_MARK.strip()).rpartition(CUT_MARK.strip())[2]) is None
    )


def _encode(encoder: _Encoder, examples: list[Example], budget: int | None) -> list[Prompt]:
    frames: dict[tuple[str, str], _Frame] = {}
    if budget is not None:
        surroundings = {(e.opening, e.closing) for e in examples if e.document}
        frames = {pair: _frame(encoder, *pair, budget) for pair in surroundings}
    prompts = []
    for first in range(0, len(examples), _BATCH):
        batch = examples[first : first + _BATCH]
        framed = [(e, frames.get((e.opening, e.closing)) if e.document else None) for e in batch]
        prompts += _encode_batch(encoder, framed, _CHARACTERS_PER_TOKEN)
    return [prompt._replace(tokens=encoder.real_ids(prompt.tokens)) for prompt in prompts]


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


def _encode_batch(
    encoder: _Encoder, batch: list[tuple[Example, _Frame | None]], characters_per_token: int
) -> list[Prompt]:
    """Tokenize each prompt once, and of a long document little more than will be kept."""
    excerpts = [
        example.document[: (frame.room + _LONGEST_WORD_TOKENS) * characters_per_token]
        if frame
        else example.document
        for example, frame in batch
    ]
    chats = [
        encoder.chat(example.opening + excerpt + example.closing)
        for (example, _), excerpt in zip(batch, excerpts, strict=True)
    ]
    prompts = []
    encodings = encoder.tokenize(chats)
    for (example, frame), excerpt, encoding in zip(batch, excerpts, encodings, strict=True):
        prompt = _fit(example, frame, excerpt, encoding)
        if prompt is None:
            (prompt,) = _encode_batch(encoder, [(example, frame)], 2 * characters_per_token)
        prompts.append(prompt)
    return prompts


def _fit(example: Example, frame: _Frame | None, excerpt: str, encoding: Any) -> Prompt | None:
    """The prompt within its budget, or None if the excerpt ends too soon to tell where to cut."""
    if frame is not None:
        first = encoding.char_to_token(frame.start)
        stop = first + frame.room
        overflow = encoding.token_to_chars(stop) if stop < len(encoding) else None
        overflows = overflow is not None and overflow[0] < frame.start + len(excerpt)
        if len(excerpt) < len(example.document):
            # The excerpt's last word may be incomplete, so its tokens must not decide the cut.
            beyond = encoding.token_to_chars(min(stop + _LONGEST_WORD_TOKENS, len(encoding) - 1))
            if beyond[0] >= frame.start + len(excerpt):
                return None
        if overflows:
            stop, length = _word_end(encoding, first, stop, frame.start, excerpt)
            text = example.opening + excerpt[:length] + CUT_MARK + example.closing
            return Prompt(np.array(encoding.ids[:stop] + frame.ending, np.int32), text, True)
    return Prompt(np.array(encoding.ids, np.int32), example.message, False)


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
