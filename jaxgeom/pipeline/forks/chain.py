"""One chain's forks as engine requests, and their completions as records."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxgeom import tasks
from jaxgeom.engine import Completion, Request
from jaxgeom.engine.requests import common_length
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.store.chain import ChainRecord
from jaxgeom.store.origin import checksum_of
from jaxgeom.store.regrading import example_of
from jaxgeom.tasks.forced import ForcedReplies, answer_ids, forcings
from jaxgeom_models.edits import Edit

Record = dict[str, Any]


def stated_at(setup: Setup, record: ChainRecord, tokens: np.ndarray) -> int | None:
    """The token at which a chain's own answer begins. The first release did not record it."""
    if record.answer_position is not None:
        return record.answer_position
    example = example_of(setup.task, record)
    return tasks.answer_position(setup.tokenizer, setup.task, tokens.tolist(), example)


class ForkedChain:
    """Fork k keeps the chain's first k steps, which are its first `kept[k]` tokens."""

    def __init__(self, setup: Setup, index: int, step_ends: np.ndarray) -> None:
        self.setup, self.index, self.record = setup, index, setup.run.records[index]
        self.prompt, tokens = setup.run.tokens(index)
        self.tokens = np.array(setup.written(tokens), np.int32)
        self.kept: list[int] = np.unique(np.append(0, step_ends).clip(0, len(self.tokens))).tolist()
        self.example = example_of(setup.task, self.record)
        self.replies = ForcedReplies(setup.tokenizer, setup.task, self.example)

    @property
    def key(self) -> tuple[int, int, int]:
        """What its records are saved under. Other steps, tokens or a new gold find none."""
        content = [self.kept, self.record.gold, self.prompt.tolist(), self.tokens.tolist()]
        return self.record.example, self.record.sample, checksum_of(content)

    @cached_property
    def forcings(self) -> list[list[int]]:
        return list(
            forcings(self.setup.tokenizer, self.setup.task, self.tokens.tolist(), self.kept)
        )

    def forcing(self, fork: int, draw: int = 0) -> Request:
        """The greedy answer, which every draw shares, and then the gold from the same cache."""
        prompt, most = self._prompt(fork, self.forcings[fork]), self.setup.task.max_answer_tokens
        reserve = max(len(self._gold) - most, 0)
        return Request(
            prompt,
            most,
            then=partial(self._rest_of_gold, prompt),
            reserve=reserve,
            edits=self._edits(len(prompt) + most + reserve),
            stop=self._ends_forced_reply,
            last_state=False,
        )

    def forced(self, fork: int, done: Completion) -> Record:
        """A fork whose states overflow has no answer and no probabilities."""
        scored = done.follow_up or done
        if "non_finite" in (done.stop_reason, scored.stop_reason):
            return {"tokens": [], "logprobs": [], "gold_logprob": None, "cut_off": False}
        shared = done.logprobs[: common_length(done.tokens, self._gold)].sum()
        gold = shared + (done.follow_up.logprobs.sum() if done.follow_up else 0)
        return {
            "tokens": done.tokens.tolist(),
            "logprobs": done.logprobs.tolist(),
            "gold_logprob": float(gold) if self._gold else None,
            "cut_off": done.stop_reason == "length" and not self.replies.has_line(done.tokens),
        }

    @cached_property
    def own(self) -> tasks.Assessment:
        """What the whole chain gives without being forced."""
        return self._assess(self.tokens.tolist())

    @property
    def open_forks(self) -> int:
        """How many leave anything to chance. After the last, only a forced answer is left."""
        return len(self.kept) - (self.own.unreadable != "none")

    def continuation(self, fork: int, draw: int) -> Request:
        """To the run's limit, with an answer forced as in a collection if it gives none."""
        # No two continuations share their random numbers, with each other or with the run.
        name = f"{self.record.example} {self.record.sample} {self.kept[fork]} {draw}"
        first, second = np.frombuffer(hashlib.sha256(name.encode()).digest()[:8], "<u4") >> 1
        setup, prompt, stream = self.setup, self._prompt(fork), (int(first), int(second))
        if fork == len(self.kept) - 1:
            return replace(self.forcing(fork), stream=stream, then=None)
        room = setup.config.context - len(prompt) - self._reserve
        most = max(min(setup.settings.max_new_tokens - self.kept[fork], room), 1)
        return Request(
            prompt,
            most,
            stream,
            partial(self._force_after, fork, stream),
            self._reserve,
            edits=self._edits(len(prompt) + most + self._reserve),
            stop=setup.stop,
            last_state=False,
        )

    def continued(self, fork: int, done: Completion) -> str | None:
        last = done.follow_up or done
        if last.stop_reason == "non_finite":
            return None
        if done.follow_up or fork == len(self.kept) - 1:
            return self.replies.answer(self.setup.written(last.tokens))
        return self._assess(self._whole(fork, done)).answer

    def _assess(self, tokens: Sequence[int]) -> tasks.Assessment:
        text = tasks.reply_text(self.setup.tokenizer, tokens)
        return tasks.assess(self.setup.task, self.example, text)

    @cached_property
    def _gold(self) -> list[int]:
        gold = self.replies.gold
        return [] if gold is None else answer_ids(self.setup.tokenizer, self.setup.task, gold)

    @cached_property
    def _reserve(self) -> int:
        encode = partial(self.setup.tokenizer.encode, add_special_tokens=False)
        return tasks.forcing_reserve(self.setup.task, encode)

    def _prompt(self, fork: int, more: Sequence[int] = ()) -> np.ndarray:
        return np.concatenate(
            [self.prompt, self.tokens[: self.kept[fork]], np.array(more, np.int32)]
        )

    @cached_property
    def _placed_edits(self) -> list[Edit]:
        """Made once, as the engine plans to share a cache only between the very same edits."""
        setup = self.setup
        return setup.edits.placed(self.record.example, len(self.prompt), setup.config.context)

    def _edits(self, positions: int) -> list[Edit]:
        return [edit for edit in self._placed_edits if edit.start < positions]

    def _ends_forced_reply(self, tokens: Sequence[int]) -> bool:
        stop = self.setup.stop
        return bool(stop and stop(tokens)) or self.replies.is_complete(tokens)

    def _rest_of_gold(self, prompt: np.ndarray, done: Completion) -> Request | None:
        """As far as the greedy answer is the gold, its probabilities are known."""
        known = common_length(done.tokens, self._gold)
        if not (rest := self._gold[known:]) or done.stop_reason == "non_finite":
            return None
        longer = [*prompt.tolist(), *self._gold[:known]]
        return Request(longer, len(rest), reply=rest, last_state=False)

    def _whole(self, fork: int, done: Completion) -> list[int]:
        return self.tokens[: self.kept[fork]].tolist() + self.setup.written(done.tokens)

    def _force_after(self, fork: int, stream: tuple[int, int], done: Completion) -> Request | None:
        tokenizer, task, whole = self.setup.tokenizer, self.setup.task, self._whole(fork, done)
        if done.stop_reason == "non_finite" or self._assess(whole).unreadable != "none":
            return None
        prompt = [*self.prompt.tolist(), *whole, *tasks.forcing_tokens(tokenizer, task, whole)]
        most = task.max_answer_tokens
        return Request(prompt, most, stream, stop=self._ends_forced_reply, last_state=False)
