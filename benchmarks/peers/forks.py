"""Forced answers with transformers: each prefix afresh, or all forks of a chain on its one cache.

A row of a batch holds a text once, and then the tokens of its forks side by side. A mask lets each
fork see only its part of the text and its own tokens, so no cache is ever copied for a fork. The
gold is scored in the pass that reads the delimiter, and finished forks leave the batch.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerFast

from benchmarks import generation_torch
from benchmarks.case import Answer, Call
from benchmarks.features.fork import answer_of
from benchmarks.inputs import DECODER, read_lines
from jaxgeom.tasks import TASKS, Example
from jaxgeom.tasks.forced import ForcedReplies

TASK = TASKS["gsm8k"]
_NOBODY = -1


@dataclass
class Fork:
    cut: int
    forcing: list[int]
    gold: list[int]
    replies: ForcedReplies
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    gold_logprob: float = 0.0


class Token(NamedTuple):
    id: int
    position: int
    cut: int
    fork: int  # its place in the row
    of_gold: bool = False


def fork(folder: Path, reuse: bool, batch_size: int, dtype: str) -> Call:
    @torch.inference_mode()
    def call(out: Path) -> Answer:
        model = generation_torch.load(Path(DECODER), dtype)
        tokenizer = PreTrainedTokenizerFast.from_pretrained(DECODER)
        rows, every = [], []
        for chain in read_lines(folder / "forks.jsonl"):
            replies = ForcedReplies(
                tokenizer, TASK, Example("", chain["prompt"], gold=chain["gold"])
            )
            pairs = zip(chain["cuts"], chain["forcings"], strict=True)
            forks = [Fork(*pair, chain["gold_ids"], replies) for pair in pairs]
            every += forks
            tokens = chain["tokens"]
            rows += [(tokens, forks)] if reuse else [(tokens[: f.cut], [f]) for f in forks]
        rows.sort(key=lambda row: (len(row[1]), len(row[0])))
        for start in range(0, len(rows), batch_size):
            texts, members = zip(*rows[start : start + batch_size], strict=True)
            _Batch(model, texts).decode(list(members), tokenizer.eos_token_id)
        return answer_of(
            [f.replies.answer(f.tokens) for f in every],
            [
                math.exp(sum(f.logprobs[: f.replies.length(f.tokens)]))
                * (f.replies.answer(f.tokens) is not None)
                for f in every
            ],
            [math.exp(f.gold_logprob) for f in every],
        )

    return call


class _Batch:
    def __init__(self, model: Any, texts: Any) -> None:
        ids = pad_sequence([torch.tensor(text) for text in texts], batch_first=True)
        self._model, self._width = model, ids.shape[1]
        self._cache = model.model(ids, use_cache=True).past_key_values
        self._owners = torch.empty(len(texts), 0, dtype=torch.long)  # of the keys after the texts

    def decode(self, rows: list[list[Fork]], end: int) -> None:
        opening = [
            [
                Token(token, f.cut + step, f.cut, place, step >= len(f.forcing))
                for place, f in enumerate(forks)
                for step, token in enumerate(f.forcing + f.gold[:-1])
            ]
            for forks in rows
        ]
        states, first = self._read(opening), []
        for row, forks in zip(states, rows, strict=True):
            start = 0
            for f in forks:
                start += len(f.forcing) - 1
                first.append(row[start : (start := start + len(f.gold))])
        live = [(row, place, f) for row, forks in enumerate(rows) for place, f in enumerate(forks)]
        scores = self._logprobs(torch.cat(first)).split([len(each) for each in first])
        for (_, _, f), each in zip(live, scores, strict=True):
            f.gold_logprob = float(each[range(len(f.gold)), f.gold].sum())
        logprobs = torch.stack([each[0] for each in scores])
        while live := self._extend(live, logprobs, end):
            tokens: list[list[Token]] = [[] for _ in self._owners]
            for row, place, f in live:
                position = f.cut + len(f.forcing) + len(f.tokens) - 1
                tokens[row].append(Token(f.tokens[-1], position, f.cut, place))
            states = self._read(tokens)
            parts = [row[: len(each)] for row, each in zip(states, tokens, strict=True)]
            logprobs = self._logprobs(torch.cat(parts))

    def _extend(self, live: list[Any], logprobs: torch.Tensor, end: int) -> list[Any]:
        """The forks that go on, in the rows that are kept for them."""
        going = []
        for (row, place, f), best, token in zip(
            live, *(x.tolist() for x in logprobs.max(1)), strict=True
        ):
            f.tokens.append(token)
            f.logprobs.append(best)
            is_over = token == end or len(f.tokens) == TASK.max_answer_tokens
            if not is_over and not f.replies.is_complete(f.tokens):
                going.append((row, place, f))
        kept = sorted({row for row, _, _ in going})
        if not 0 < len(kept) <= 0.75 * len(self._owners):  # Dropping rows copies the others.
            return going
        self._cache.batch_select_indices(torch.tensor(kept))
        self._owners = self._owners[kept]
        return [(kept.index(row), place, f) for row, place, f in going]

    def _read(self, rows: list[list[Token]]) -> torch.Tensor:
        most = max(map(len, rows))
        padded = [row + [Token(0, 0, 1, _NOBODY)] * (most - len(row)) for row in rows]
        ids, positions, cuts, forks, of_gold = torch.tensor(padded).unbind(2)
        text = torch.arange(self._width) < cuts[..., None]
        earlier = self._owners[:, None] == forks[..., None]
        new = (forks[:, None] == forks[..., None]).tril()
        mask = torch.cat([text, earlier, new], 2)[:, None]
        self._owners = torch.cat([self._owners, forks.masked_fill(of_gold.bool(), _NOBODY)], 1)
        given = {"attention_mask": mask, "position_ids": positions, "past_key_values": self._cache}
        return self._model.model(ids, **given).last_hidden_state

    def _logprobs(self, states: torch.Tensor) -> torch.Tensor:
        return self._model.lm_head(states).log_softmax(1, dtype=torch.float32)
