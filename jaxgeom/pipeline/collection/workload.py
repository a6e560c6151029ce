"""A task's prompts as engine requests, and the engine's completions as stored chains."""

import hashlib
import json
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from jaxgeom import tasks
from jaxgeom.engine import Completion, Request
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.store.chain import Chain, ChainRecord
from jaxgeom.store.shard import narrow


def prompt_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Workload:
    def __init__(self, settings: Collection, data: tasks.TaskData, tokenizer: Any) -> None:
        self.settings, self.data, self.task, self.tokenizer = settings, data, data.task, tokenizer
        self.prompts = tasks.encode_prompts(
            tokenizer, data.examples, max_prompt_tokens=settings.max_prompt_tokens
        )
        encode = partial(tokenizer.encode, add_special_tokens=False)
        self._reserve = tasks.forcing_reserve(self.task, encode)

    def identity(self) -> dict[str, Any]:
        """The inputs and decoding, none of which may change within a run."""
        rows, prompts = hashlib.sha256(), hashlib.sha256()
        for example, prompt in zip(self.data.examples, self.prompts, strict=True):
            rows.update(json.dumps(asdict(example)).encode())
            prompts.update(prompt.tokens.tobytes())
        decoding = ("max_prompt_tokens", "max_new_tokens", "samples", "temperature", "seed")
        return {
            "task": self.task.name,
            "examples": len(self.prompts),
            "data_hash": rows.hexdigest()[:16],
            "prompt_hash": prompts.hexdigest()[:16],
            "delimiter": self.task.delimiter,
            **{name: getattr(self.settings, name) for name in (*decoding, "execute_code")},
        }

    def requests(self) -> list[Request]:
        return [
            Request(
                prompt.tokens,
                self.settings.max_new_tokens,
                (example, sample),
                partial(self._force_answer, prompt.tokens, (example, sample)),
                self._reserve,
            )
            for example, prompt in enumerate(self.prompts)
            for sample in range(self.settings.samples)
        ]

    def chain(self, request: Request, completion: Completion, layer_count: int = 0) -> Chain:
        example_index, sample = request.stream
        example, prompt = self.data.examples[example_index], self.prompts[example_index]
        tokens, states = completion.tokens, completion.states
        before_answer = np.full(states.shape[1], np.nan, np.float32)
        layers = completion.layers
        outcome: dict[str, Any] = {}
        if completion.stop_reason == "non_finite":
            states = states[:0]
            layers = np.empty((0, layer_count, states.shape[1])) if layer_count else None
        else:
            # The reply with any forced answer, and the states that predict its last tokens.
            reply, predicting = tokens.tolist(), states[:-1]
            if forced := completion.follow_up:
                reply = self._with_delimiter(completion) + forced.tokens.tolist()
                predicting = forced.states[: len(forced.tokens)]
            place = tasks.locate_answer(self.tokenizer, self.task, reply, example)
            if place is not None and len(reply) - place <= len(predicting):
                before_answer = predicting[place - len(reply)]
            text = tasks.reply_text(self.tokenizer, reply)
            grade = tasks.assess(self.task, example, text, execute_code=self.settings.execute_code)
            position = None
            if grade.answer is not None and not forced:
                position = tasks.answer_position(self.tokenizer, self.task, reply, example)
            outcome = {
                **grade._asdict(),
                "answer_position": position,
                "answer_token": tasks.answer_token(self.tokenizer, self.task, reply, example),
                "answer_forced": forced is not None,
                "mean_logprob": float(completion.logprobs.mean()),
            }
        record = ChainRecord(
            example=example_index,
            sample=sample,
            id=example.id,
            prompt_hash=prompt_hash(prompt.text),
            prompt=prompt.text,
            text=tasks.decode(self.tokenizer, tokens),
            stop_reason=completion.stop_reason,
            prompt_cut=prompt.cut,
            gold=example.gold,
            gold_token=tasks.gold_token(self.tokenizer, self.task, example),
            **outcome,
        )
        return Chain(
            narrow(states),
            prompt.tokens,
            tokens,
            completion.logprobs,
            narrow(before_answer),
            record,
            None if layers is None else narrow(layers),
        )

    def _force_answer(
        self, prompt: np.ndarray, stream: tuple[int, int], completion: Completion
    ) -> Request | None:
        """If the chain commits to no answer, append the delimiter and decode one outside it."""
        if not self.task.delimiter or completion.stop_reason == "non_finite":
            return None
        text = tasks.reply_text(self.tokenizer, completion.tokens)
        if tasks.commitments(self.task, self.data.examples[stream[0]], text):
            return None
        extended = prompt.tolist() + self._with_delimiter(completion)
        return Request(extended, self.task.max_answer_tokens, stream)

    def _with_delimiter(self, completion: Completion) -> list[int]:
        kept = completion.tokens[:-1] if completion.stop_reason == "stop" else completion.tokens
        return kept.tolist() + tasks.forcing_tokens(self.tokenizer, self.task, kept)
