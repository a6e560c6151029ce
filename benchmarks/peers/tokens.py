"""Fitting documents to a token budget the usual way: truncate, decode, apply the template."""

from pathlib import Path

from transformers import PreTrainedTokenizerFast

from benchmarks.case import Answer, Call
from benchmarks.features.collect import openings
from benchmarks.inputs import DECODER, read_lines

TEMPLATE_TOKENS = 64


def cut(folder: Path, budget: int) -> Call:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(DECODER, model_max_length=10**9)
    examples = read_lines(folder / "examples.jsonl")
    opening, closing = examples[0]["opening"], examples[0]["closing"]

    def call(out: Path) -> Answer:
        room = budget - TEMPLATE_TOKENS - len(tokenizer.tokenize(opening + closing))
        documents = [example["document"] for example in examples]
        kept = tokenizer(documents, add_special_tokens=False, truncation=True, max_length=room)
        chats = [
            [{"role": "user", "content": opening + text + closing}]
            for text in tokenizer.batch_decode(kept["input_ids"])
        ]
        encoded = tokenizer.apply_chat_template(chats, add_generation_prompt=True)
        return openings(encoded["input_ids"], budget)

    return call
