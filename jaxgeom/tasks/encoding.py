"""Turn examples into token ids under the model's chat template and a token budget."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.tasks.control_tokens import any_of, control_tokens, with_stand_ins
from jaxgeom.tasks.joining import ids_after
from jaxgeom.tasks.task import Example, Turn
from jaxgeom.tasks.templates import before_reply, is_raw, opens_thinking, prompt_text, require_roles
from jaxgeom.tasks.thinking import OPENS

# Set aside for the chat template whatever its real length, so that models which share a tokenizer
# but not a template (Llama 3 and 3.1) read the same text.
TEMPLATE_ALLOWANCE = 64
# It starts with a space, where tokenizers split, so the ids on either side join as they are.
CUT_MARK = " [...]"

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

    def chat(self, turns: Sequence[Turn], message: str) -> str:
        swapped = [(role, self.swap(text)) for role, text in turns]
        return self.swap(prompt_text(self.tokenizer, swapped, self.swap(message)))

    def tokenize(self, texts: list[str]) -> list[Any]:
        # The text has its BOS already.
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self.tokenizer(texts, **options).encodings

    def prompt(self, ids: list[int], text: str, cut: bool) -> Prompt:
        ids = [self.real_ids.get(id, id) for id in ids] if self.real_ids else ids
        return Prompt(np.array(ids, np.int32), text, cut)


def encode_prompts(
    tokenizer: Any, examples: Sequence[Example], *, max_prompt_tokens: int | None = None
) -> list[Prompt]:
    """Encode each example as a user's message after its earlier turns, ready for the reply.

    An example's document is cut at a word so that the whole prompt fits `max_prompt_tokens`.
    An example without a document is left whole, however long it is. A control token that is
    spelled out in a message is encoded as text. A tokenizer without a chat template encodes the
    text as it always does, control tokens included, since there the user writes the frame.
    """
    for roles in dict.fromkeys(tuple(role for role, _ in each.turns) for each in examples):
        require_roles(tokenizer, roles)
    encoder_for = _encoders(tokenizer)
    prompts: list[Prompt] = []
    for encoder, alike in groupby(
        examples, lambda each: encoder_for(each.message, *(text for _, text in each.turns))
    ):
        while batch := list(islice(alike, _BATCH)):
            prompts += _encode(encoder, batch, max_prompt_tokens)
    return prompts


def reply_tokens(tokenizer: Any, reply: str, end_of_turn: int | None) -> NDArray[np.int32]:
    """The chain that would have written `reply`: its tokens, and the token that ends the turn.

    That is EOS without a chat template. A `<think>` that the template has written is not repeated.
    """
    if opens_thinking(tokenizer) and reply.lstrip().startswith(OPENS):
        reply = reply.lstrip().removeprefix(OPENS).removeprefix("\n")
    end = tokenizer.eos_token_id if is_raw(tokenizer) or end_of_turn is None else end_of_turn
    if end is not None:  # Text that was saved with its special tokens has it already.
        reply = reply.removesuffix(tokenizer.convert_ids_to_tokens(end))
    encoder, (ending, space) = _encoders(tokenizer)(reply), before_reply(tokenizer)
    reply = space + reply.removeprefix(space)
    ids = ids_after(lambda text: encoder.tokenize([text])[0].ids, reply, encoder.swap(ending))
    return np.array(ids + [end] * (end is not None), np.int32)


@lru_cache(maxsize=2)
def _encoders_under(tokenizer: Any, template: str) -> Callable[..., _Encoder]:
    controls = control_tokens(tokenizer, prompt_text(tokenizer, (), "?")) if template else {}
    spelled = any_of(token.content for token in controls.values())
    usual = _Encoder(tokenizer)
    literal = cache(lambda: _Encoder(*with_stand_ins(tokenizer, controls)))
    return lambda *texts: literal() if any(map(spelled.search, texts)) else usual


def _encoders(tokenizer: Any) -> Callable[..., _Encoder]:
    """A function from the user's texts to the encoder under which they stay text."""
    return _encoders_under(tokenizer, "" if is_raw(tokenizer) else tokenizer.get_chat_template())


def _frame(
    encoder: _Encoder, turns: tuple[Turn, ...], opening: str, closing: str, budget: int
) -> _Frame:
    stand_in = "Document"
    message = opening + stand_in + CUT_MARK + closing
    chat = encoder.chat(turns, message)
    start = chat.rindex(stand_in + CUT_MARK)
    in_chat, alone = encoder.tokenize([chat, "".join(text for _, text in turns) + message])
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
        framed(e.turns, e.opening, e.closing, budget) if e.document and budget is not None else None
        for e in batch
    ]
    excerpts = [
        example.document[: frame and (frame.room + _LONGEST_WORD_TOKENS) * reach]
        for example, frame in zip(batch, frames, strict=True)
    ]
    chats = [
        encoder.chat(e.turns, e.opening + x + e.closing)
        for e, x in zip(batch, excerpts, strict=True)
    ]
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
