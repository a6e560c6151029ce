"""Reading and editing a layer in transformers, where a hook adds each prompt's own vector."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import generation_torch
from benchmarks.case import Answer, Call
from benchmarks.features.collect import answer_of
from benchmarks.features.edits import LAYER
from benchmarks.inputs import DECODER, messages
from benchmarks.peers.llama import load
from benchmarks.peers.onednn import with_onednn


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


def reading(folder: Path, dtype: str) -> Call:
    network = with_onednn(generation_torch.load(Path(DECODER), dtype))
    tokens = torch.from_numpy(np.load(folder / "tokens.npy"))

    @torch.inference_mode()
    def call(out: Path) -> Answer:
        found = network(tokens, output_hidden_states=True, use_cache=False)
        parts = {"layer": found.hidden_states[LAYER], "logits": found.logits}
        return {name: part[:, -1].float().numpy() for name, part in parts.items()}

    return call


def gradient(folder: Path, dtype: str) -> Call:
    network = generation_torch.load(Path(DECODER), dtype).requires_grad_(False)
    tokens = torch.from_numpy(np.load(folder / "tokens.npy"))

    def call(out: Path) -> Answer:
        vector = torch.zeros(1, network.config.hidden_size, dtype=network.dtype, requires_grad=True)
        with network.model.layers[LAYER].register_forward_pre_hook(partial(_add, vector)):
            loss = network(tokens, labels=tokens, use_cache=False).loss
        return {"gradient": torch.autograd.grad(loss, vector)[0][0].float().numpy()}

    return call
