"""The layer filtration and guided decoding, from transformers' eager attention and GUDHI."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gudhi.sklearn.rips_persistence import RipsPersistence

from benchmarks.case import Answer, Call
from benchmarks.features.guided import answer_of
from benchmarks.inputs import messages, read_lines
from benchmarks.peers import llama
from jaxgeom.analysis.topology.diagram import Diagram  # NumPy and SciPy alone

THRESHOLD = 0.05
BEAMS = 4
_POOL = ThreadPoolExecutor(len(os.sched_getaffinity(0)))  # GUDHI gives a diagram one core


def _load(folder: Path, dtype: str) -> tuple[Any, Any, list[list[int]]]:
    model, tokenizer, prompts = llama.load(messages(folder), dtype)
    model.set_attn_implementation("eager")
    return model, tokenizer, prompts


def _head_means(output: Any) -> np.ndarray:
    """[batch layers queries keys]"""
    return torch.stack([layer.mean(1) for layer in output.attentions], 1).float().numpy()


def layer_diagram(attention: np.ndarray) -> Diagram:
    reached = attention >= THRESHOLD
    entries = np.where(reached.any(0), reached.argmax(0) + 1, np.inf)
    entries = np.minimum(entries, entries.T)
    np.fill_diagonal(entries, 0)
    solver = RipsPersistence([0, 1, 2], len(attention) + 0.5, "full distance matrix", 1, 2)
    return Diagram(*(bars.reshape(-1, 2) for bars in solver.fit_transform([entries])[0]))


def stage(folder: Path, batch_size: int, dtype: str) -> Call:
    """The four diagrams of each chain, without the statistics over chains."""

    @torch.inference_mode()
    def call(out: Path) -> Answer:
        model, rows, totals = _load(folder, dtype)[0], read_lines(folder / "tokens.jsonl"), {}
        texts = [row["prompt"] + row["reply"] for row in rows]
        for places, ids in llama.length_sorted(texts, batch_size):
            batch = _head_means(model.model(ids, output_attentions=True, use_cache=False))
            for place, weights in zip(places, batch, strict=True):
                rest = weights[:, 1:, 1:] / weights[:, 1:, 1:].sum(-1, keepdims=True)
                totals[place] = [
                    _POOL.submit(layer_diagram, each[:, : n - dropped, : n - dropped])
                    for dropped, each in enumerate((weights, rest))
                    for n in (len(texts[place]), len(rows[place]["prompt"]))
                ]
        found = [[job.result().total_persistence for job in totals[i]] for i in range(len(rows))]
        whole, prompt, without_first, _ = np.array(found).T
        return {
            "total_persistence": whole,
            "persistence_gain": (whole - prompt) / [len(row["reply"]) for row in rows],
            "total_persistence_without_first": without_first,
        }

    return call


class _Beam(NamedTuple):
    tokens: list[int]
    logprobs: list[float]
    rows: list[np.ndarray]  # each token's attention, [layers keys]
    following: list[torch.Tensor]  # the log-probabilities after the prompt and after each token

    def start(self, count: int) -> "_Beam":
        """Up to its first `count` generated tokens."""
        rows = self.rows[: len(self.rows) - len(self.tokens) + count]
        return _Beam(self.tokens[:count], self.logprobs[:count], rows, self.following[: count + 1])

    def diagram(self) -> Diagram:
        n = len(self.rows)
        matrix = np.zeros((len(self.rows[0]), n, n), np.float32)
        for index, row in enumerate(self.rows):
            matrix[:, index, : row.shape[1]] = row[:, :n]
        return layer_diagram(matrix)


def _extend(model: Any, cache: Any, choices: list[tuple[_Beam, int]]) -> list[_Beam]:
    ids = torch.tensor([[token] for _, token in choices])
    output = model(ids, past_key_values=cache, output_attentions=True)
    parts = choices, _head_means(output)[:, :, 0], output.logits[:, 0].float().log_softmax(-1)
    return [
        _Beam(
            [*beam.tokens, token],
            [*beam.logprobs, float(beam.following[-1][token])],
            [*beam.rows, row],
            [*beam.following, following],
        )
        for (beam, token), row, following in zip(*parts, strict=True)
    ]


def _rewrite(model: Any, cache: Any, chain: _Beam, window: int, stop: int) -> _Beam:
    prefix, stopped = chain.start(len(chain.tokens) - window), list[_Beam]()
    cache.crop(-window)
    beams = [prefix]
    for _ in range(window):
        options = [
            (sum(beam.logprobs) + float(value), index, int(token))
            for index, beam in enumerate(beams)
            if beam.tokens[-1:] != [stop]
            for value, token in zip(*beam.following[-1].topk(BEAMS), strict=True)
        ]
        stopped += [beam for beam in beams if beam.tokens[-1:] == [stop]]
        chosen = sorted(options, reverse=True)[: BEAMS - len(stopped)]
        if not chosen:
            beams = []
            break
        cache.reorder_cache(torch.tensor([index for _, index, _ in chosen]))
        beams = _extend(model, cache, [(beams[index], token) for _, index, token in chosen])
    before, end, candidates = prefix.diagram(), len(chain.rows[0]) + 1, beams + stopped
    merits = [
        np.mean(beam.logprobs[len(prefix.tokens) :]) - before.wasserstein(diagram, end)
        for beam, diagram in zip(candidates, _POOL.map(_Beam.diagram, candidates), strict=True)
    ]
    best = int(np.argmax(merits))
    if best < len(beams):
        cache.reorder_cache(torch.tensor([best]))
    return candidates[best]


def guided(folder: Path, max_new_tokens: int, interval: int, tau: float, dtype: str) -> Call:
    """Algorithm 1 with one rewrite, a prompt at a time with its beams in one batch."""

    def decode(model: Any, prompt: list[int], stop: int) -> list[int]:
        output = model(torch.tensor([prompt]), output_attentions=True, logits_to_keep=1)
        rows, cache = list(_head_means(output)[0].swapaxes(0, 1)), output.past_key_values
        chain, rewritten = _Beam([], [], rows, [output.logits[0, 0].float().log_softmax(-1)]), False
        at_first = chain.diagram().total_persistence
        while (count := len(chain.tokens)) < max_new_tokens and chain.tokens[-1:] != [stop]:
            due = count and not count % interval and not rewritten
            if due and (chain.diagram().total_persistence - at_first) / count < tau:
                chain, rewritten = _rewrite(model, cache, chain, interval, stop), True
            else:
                (chain,) = _extend(model, cache, [(chain, int(chain.following[-1].argmax()))])
        return chain.tokens

    @torch.inference_mode()
    def call(out: Path) -> Answer:
        model, tokenizer, prompts = _load(folder, dtype)
        chains = [decode(model, prompt, tokenizer.eos_token_id) for prompt in prompts]
        return answer_of(tokenizer.batch_decode(chains, skip_special_tokens=True))

    return call
