"""Collecting and replaying states, and answering from the prefill, with transformers' Llama."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from transformers import PreTrainedTokenizerFast

from benchmarks import generation_torch
from benchmarks.case import Answer, Call
from benchmarks.features import replay as replaying
from benchmarks.features.collect import answer_of
from benchmarks.inputs import DECODER, messages, read_lines
from benchmarks.peers.onednn import with_onednn


def load(texts: list[str], dtype: str, name: str = DECODER) -> tuple[Any, Any, list[list[int]]]:
    """The model, its tokenizer and the texts as prompts' tokens."""
    model = with_onednn(generation_torch.load(Path(name), dtype))
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name)  # the ids of tokenizer.json
    chats = [[{"role": "user", "content": message}] for message in texts]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    return model, tokenizer, prompts


def collect(folder: Path, model: str, max_new_tokens: int, batch_size: int, dtype: str) -> Call:
    def call(out: Path) -> Answer:
        network, tokenizer, prompts = load(messages(folder), dtype, model)
        stops, generated = [tokenizer.eos_token_id], {}
        chains = generation_torch.generate(network, prompts, max_new_tokens, batch_size, stops)
        for index, tokens, states in chains:
            generated[index] = tokens, states[0].copy()
            np.save(out / f"{index}.npy", states)
        replies, starts = zip(*(generated[index] for index in range(len(prompts))), strict=True)
        return answer_of(replies, starts, max_new_tokens)

    return call


def length_sorted(prompts: list[list[int]], batch_size: int) -> Iterator[tuple[np.ndarray, Any]]:
    """Each batch's places in the input and its tokens. Causal attention ignores right padding."""
    order = np.argsort([len(prompt) for prompt in prompts])
    for rows in np.split(order, range(batch_size, len(order), batch_size)):
        batch = [torch.tensor(prompts[row]) for row in rows]
        yield rows, torch.nn.utils.rnn.pad_sequence(batch, batch_first=True)


def replay(folder: Path, model: str, batch_size: int, dtype: str) -> Call:
    """Logits are computed for the replies alone, a text at a time, and give no entropies."""

    @torch.inference_mode()
    def call(out: Path) -> Answer:
        rows, read = read_lines(folder / replaying.ROWS), {}
        network, tokenizer, prompts = load([row["prompt"] for row in rows], dtype, model)
        texts = [row["reply"] + tokenizer.eos_token for row in rows]
        replies = tokenizer(texts, add_special_tokens=False)["input_ids"]
        wholes = [prompt + reply for prompt, reply in zip(prompts, replies, strict=True)]
        for places, ids in length_sorted(wholes, batch_size):
            batch = network.model(ids, use_cache=False).last_hidden_state
            for place, padded in zip(places, batch, strict=True):
                states = padded[len(prompts[place]) - 1 : len(wholes[place])]
                logits, reply = network.lm_head(states[:-1]).float(), torch.tensor(replies[place])
                logprobs = -cross_entropy(logits, reply, reduction="none").numpy()
                kept = states.half().numpy()
                np.savez(out / f"{place}.npz", states=kept, logprobs=logprobs)
                read[place] = logprobs, kept[[0, -1]]
        return replaying.answer_of(replies, *zip(*map(read.get, range(len(rows))), strict=True))

    return call


def predict(folder: Path, batch_size: int, dtype: str) -> Call:
    """The operator and its probe are one affine map here, which is handed over ready made."""

    @torch.inference_mode()
    def call(out: Path) -> Answer:
        model, _, prompts = load(messages(folder), dtype)
        starts = np.empty((len(prompts), model.config.hidden_size), np.float32)
        for rows, ids in length_sorted(prompts, batch_size):
            states = model.model(ids, use_cache=False).last_hidden_state.float()
            starts[rows] = states[range(len(rows)), [len(prompts[row]) - 1 for row in rows]]
        with np.load(folder / "readout.npz") as saved:
            return {"tokens": saved["tokens"][(starts @ saved["weight"] + saved["bias"]).argmax(1)]}

    return call
