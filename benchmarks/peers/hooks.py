"""Collecting states in transformers while a hook adds each prompt's own vector to a layer."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import generation_torch
from benchmarks.case import Answer, Call
from benchmarks.features.collect import answer_of
from benchmarks.features.edits import LAYER
from benchmarks.inputs import messages
from benchmarks.peers.llama import load


def _add(vectors: torch.Tensor, _module: Any, given: tuple[Any, ...]) -> tuple[Any, ...]:
    return given[0] + vectors[:, None], *given[1:]


def collect(folder: Path, positions: str, max_new_tokens: int, batch_size: int, dtype: str) -> Call:
    assert positions == "all"

    def call(out: Path) -> Answer:
        network, tokenizer, prompts = load(messages(folder), dtype)
        vectors = torch.from_numpy(np.load(folder / "vectors.npy")).to(network.dtype)
        stops, generated = [tokenizer.eos_token_id], {}
        order = np.argsort([len(prompt) for prompt in prompts], kind="stable")
        for rows in np.split(order, range(batch_size, len(order), batch_size)):
            batch, hook = [prompts[row] for row in rows], partial(_add, vectors[rows])
            with network.model.layers[LAYER].register_forward_pre_hook(hook):
                chains = generation_torch.generate(network, batch, max_new_tokens, len(rows), stops)
                for place, tokens, states in chains:
                    generated[rows[place]] = tokens, states[0].copy()
                    np.save(out / f"{rows[place]}.npy", states)
        replies, starts = zip(*(generated[index] for index in range(len(prompts))), strict=True)
        return answer_of(replies, starts, max_new_tokens)

    return call
