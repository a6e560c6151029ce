"""A model's tokenizer, and the token with which its chat template ends a reply."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxgeom_models.errors import ModelError

# transformers otherwise warns that torch is missing, and we only want its tokenizers.
os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")

TOKENIZER = "tokenizer.json"
VOCABULARIES = (TOKENIZER, "vocab.json", "vocab.txt", "tokenizer.model")

# The special tokens that each of transformers' classes implies where the files name none.
_IMPLIED = {
    "bert": {f"{role}_token": f"[{role.upper()}]" for role in ("cls", "sep", "pad", "unk", "mask")},
    "gpt2": dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>"),
    "llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "qwen": {"eos_token": "<|endoftext|>"},
}
_REPLY, _NEXT_MESSAGE = "Reply0", "Message1"


def load_tokenizer(name: str, folder: Path, family: str, by_label: bool = False) -> Any:
    """A transformers tokenizer that gives the ids of the folder's tokenizer.json, if it has one.

    Without one, or `by_label`, AutoTokenizer builds it anew as the class that its config names.
    That imports torch, and drops whatever the class does not expect, such as byte-level spaces.
    """
    missing = ModelError(
        f"{name} has no vocabulary that can be loaded without running its code; put the "
        "model's tokenizer.json and tokenizer_config.json, undamaged, beside its weights."
    )
    # Left alone, transformers only warns that the later Mistrals' files split text wrongly.
    repairs = {"fix_mistral_regex": True} if family == "mistral" else {}
    if (folder / TOKENIZER).exists() and not by_label:
        from transformers import PreTrainedTokenizerFast as Loader
    else:
        from transformers import AutoTokenizer as Loader
    try:
        tokenizer = Loader.from_pretrained(folder, trust_remote_code=False, **repairs)
        _imply_special_tokens(tokenizer, folder / "tokenizer_config.json", family)
    except Exception as error:  # `tokenizers` reports a damaged file as a bare Exception.
        raise missing from error
    # Without tokenizer files, transformers may make one that reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise missing
    return tokenizer


def end_of_turn(tokenizer: Any) -> int | None:
    """The first control token that the chat template writes after a reply, if there is one."""
    turns = (("user", "Message0"), ("assistant", _REPLY), ("user", _NEXT_MESSAGE))
    chat = [{"role": role, "content": content} for role, content in turns]
    added = tokenizer.added_tokens_decoder
    # Some templates leave the last turn open, and some refuse a second question.
    for messages in (chat[:2], chat):
        after = ""
        with suppress(Exception):  # What is wrong with a template is said when a prompt needs it.
            text = tokenizer.apply_chat_template(messages, tokenize=False)
            after = text.partition(_REPLY)[2].partition(_NEXT_MESSAGE)[0].strip()
        for token in tokenizer.encode(after, add_special_tokens=False):
            if token in added and (added[token].special or after.startswith(added[token].content)):
                return token
    return None


def _imply_special_tokens(tokenizer: Any, settings: Path, family: str) -> None:
    stated = json.loads(settings.read_bytes()) if settings.exists() else {}
    label = (stated.get("tokenizer_class") or family).lower()
    implied = next((tokens for kind, tokens in _IMPLIED.items() if kind in label), {})
    for role, token in implied.items():
        unnamed = role not in stated and role not in tokenizer.special_tokens_map
        if unnamed and tokenizer.backend_tokenizer.token_to_id(token) is not None:
            tokenizer.add_special_tokens({role: token})
