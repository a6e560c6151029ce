"""The text that a model reads: a conversation under its chat template, or as it is written."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime
from functools import lru_cache
from typing import Any

from jinja2 import Environment, TemplateError, nodes

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.tasks.task import Turn
from jaxgeom.tasks.thinking import after_thinking

_TEMPLATE_DATE = datetime(2024, 7, 26)  # The date that Llama 3.1's template has built in.
# Shadows the clock that templates are given. It is Jinja because they accept no Python functions.
_STOPPED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format | replace('%-', '%')"
    + "".join(f" | replace('%{c}', '{_TEMPLATE_DATE:%{c}}')" for c in "aAbBcdFHIjmMpSTxXyYzZ")
    + " }}{% endmacro %}\n"
)
_NOT_OPTIONS = {"messages", "add_generation_prompt", "raise_exception", "strftime_now"}
_NOT_OPTIONS |= {"bos_token", "eos_token", *Environment().globals}
_TEMPLATE_FAULTS = TemplateError, TypeError, ValueError
_MESSAGE, _REPLY = "[...]", "Reply0"


def set_up_tokenizer(
    tokenizer: Any, raw: bool = False, template_options: Mapping[str, Any] | None = None
) -> Any:
    """A tokenizer that writes prompts in this way, and so also knows how their replies begin."""
    if not (raw or template_options):
        return tokenizer
    tokenizer = copy(tokenizer)
    if raw:
        tokenizer.chat_template = None
    if template_options:
        prompt_text(tokenizer, (), "?")  # refuses a template that cannot be parsed
        known = [] if is_raw(tokenizer) else _options_of(tokenizer.get_chat_template())
        if unknown := [name for name in template_options if name not in known]:
            others = f"choose from {', '.join(known)}, or " if known else ""
            raise JaxgeomError(
                f"No chat template in use has the option {unknown[0]!r}; {others}leave "
                f"{option('template_options')} out."
            )
        tokenizer.template_options = dict(template_options)
    return tokenizer


def is_raw(tokenizer: Any) -> bool:
    return not getattr(tokenizer, "chat_template", None)


def prompt_text(tokenizer: Any, turns: Sequence[Turn], message: str) -> str:
    """All that precedes the reply to `message`."""
    if is_raw(tokenizer):
        return _raw_text(tokenizer, turns, message)
    roles = [role for role, _ in turns]
    try:
        return _chat(tokenizer, [*turns, ("user", message)], opens_reply=True)
    except _TEMPLATE_FAULTS as error:
        asked = f"the turns {', '.join(roles)}, user" if turns else "a single user message"
        raise JaxgeomError(
            f"The model's chat template fails on {asked} ({error}); give {option('raw', True)}, "
            "or put one that takes it in the model's folder as chat_template.jinja."
        ) from error


def require_roles(tokenizer: Any, roles: Sequence[str]) -> None:
    """Some templates drop the turns that they do not expect, and say nothing."""
    turns = [(role, f"Turn{number}.") for number, role in enumerate(roles)]
    text = prompt_text(tokenizer, turns, "?")
    if lost := [role for role, mark in turns if mark not in text]:
        raise JaxgeomError(
            f"The model's chat template leaves out a {lost[0]} message; put its text in the "
            "user's message instead."
        )


def opens_thinking(tokenizer: Any) -> bool:
    """Whether the chat template writes `<think>` itself, so that a reply starts inside it."""
    # Only what follows the message counts: a system prompt may speak of the tags.
    return after_thinking(before_reply(tokenizer)[0]) is None


def before_reply(tokenizer: Any) -> tuple[str, str]:
    """What the template writes after the user's message, and any space that a reply then gets."""
    return (
        ("", "") if is_raw(tokenizer) else _before_reply(tokenizer, tokenizer.get_chat_template())
    )


@lru_cache(maxsize=8)
def _before_reply(tokenizer: Any, template: str) -> tuple[str, str]:
    ending, space = prompt_text(tokenizer, (), _MESSAGE).rpartition(_MESSAGE)[2], ""
    with suppress(*_TEMPLATE_FAULTS):
        chat = _chat(tokenizer, [("user", _MESSAGE), ("assistant", _REPLY)], opens_reply=False)
        space = chat.rpartition(_MESSAGE + ending)[2].partition(_REPLY)[0]
    return ending, space if space.isspace() else ""


def _chat(tokenizer: Any, turns: Sequence[Turn], opens_reply: bool) -> str:
    return tokenizer.apply_chat_template(
        [{"role": role, "content": text} for role, text in turns],
        tokenize=False,
        add_generation_prompt=opens_reply,
        chat_template=_STOPPED_CLOCK + tokenizer.get_chat_template(),
        **getattr(tokenizer, "template_options", {}),
    )


def _raw_text(tokenizer: Any, turns: Sequence[Turn], message: str) -> str:
    """Turns are paragraphs, and after worked examples the reply starts one of its own."""
    text = "\n\n".join([*(text for _, text in turns), message])
    text += "\n\n" * any(role == "assistant" for role, _ in turns)
    opening = _opening(tokenizer)
    return opening + text.removeprefix(opening)


@lru_cache(maxsize=8)
def _opening(tokenizer: Any) -> str:
    """What the tokenizer puts before a text: BOS, or nothing. What it puts after would end it."""
    encoding = tokenizer.backend_tokenizer.encode("a")
    return "".join(encoding.tokens[: encoding.sequence_ids.index(0)])


def _options_of(template: str) -> list[str]:
    """The names that the template reads, less its own variables that never have a default."""
    plain = re.sub(r"{%-?\s*(end)?generation\s*-?%}", "", template)  # transformers' own tag
    tree = Environment(extensions=["jinja2.ext.loopcontrols"]).parse(plain)
    names = list(tree.find_all(nodes.Name))
    tested = {
        getattr(test.node, "name", None) for test in tree.find_all((nodes.Test, nodes.Filter))
    }
    own = {name.name for name in names if name.ctx != "load"} - tested
    return sorted({name.name for name in names} - own - _NOT_OPTIONS - {"loop"})
