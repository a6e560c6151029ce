"""A task's prompts as engine requests, and the engine's completions as stored chains."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxgeom import tasks
from jaxgeom.chains.steps import Steps
from jaxgeom.engine import Completion, Request
from jaxgeom.pipeline.collection.settings import DECODING, Collection
from jaxgeom.store.chain import Chain, ChainRecord
from jaxgeom.store.shard import narrow
from jaxgeom.tasks.thinking import TAGS
from jaxgeom_models.edits import Edit

_HASHED_WHEN_SET = ("turns", "reply", "correct")  # The first release's hashes have none of them.


def prompt_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Writing:
    """How a run's prompts are written, and where its chains end."""

    tokenizer: Any
    stop_tokens: frozenset[int]
    stop: tasks.StopTexts | None
    end_of_turn: int | None

    @classmethod
    def of(
        cls,
        settings: Collection,
        tokenizer: Any,
        stop_tokens: Iterable[int],
        end_of_turn: int | None,
    ) -> "Writing":
        tokenizer = tasks.set_up_tokenizer(tokenizer, settings.raw, settings.template_values)
        stop = tasks.StopTexts(tokenizer, settings.stop_texts) if settings.stop_texts else None
        return cls(tokenizer, frozenset(stop_tokens), stop, end_of_turn)

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.tokenizer, self.stop_tokens)

    def written(self, tokens: Iterable[int]) -> list[int]:
        """A chain's tokens, less the stop token or the stop text that ended it."""
        ids = list(map(int, tokens))
        if ids and ids[-1] in self.stop_tokens:
            return ids[:-1]
        return ids[: self.stop.tokens_before(ids)] if self.stop and self.stop(ids) else ids

    def text(self, tokens: Iterable[int]) -> str:
        """What a chain says before its stop text, which may begin inside a token."""
        text = tasks.decode(self.tokenizer, tokens)
        return self.stop.cut(text) if self.stop else text


class Workload:
    """`edits` gives those of each example. `prompts` are stored ones, in place of encoding anew."""

    def __init__(
        self,
        settings: Collection,
        data: tasks.TaskData,
        writing: Writing,
        edits: Callable[[int], Sequence[Edit]] = lambda example: (),
        prompts: Sequence[tasks.Prompt] | None = None,
    ) -> None:
        self.settings, self.data, self.task = settings, data, data.task
        self.writing, self.tokenizer, self.edits = writing, writing.tokenizer, edits
        self.prompts = list(prompts or ()) or tasks.encode_prompts(
            self.tokenizer,
            [example.under(settings.system) for example in data.examples],
            max_prompt_tokens=settings.max_prompt_tokens,
        )
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        self._reserve = tasks.forcing_reserve(self.task, encode)

    @cached_property
    def prompt_hashes(self) -> list[str]:
        """Of what each row asks, its earlier turns included, and not of how the run frames it."""
        return [
            prompt_hash(json.dumps([example.turns, prompt.text]) if example.turns else prompt.text)
            for example, prompt in zip(self.data.examples, self.prompts, strict=True)
        ]

    @cached_property
    def replies(self) -> list[np.ndarray | None]:
        """The tokens to replay, of each example that has a reply."""
        encode = partial(tasks.reply_tokens, self.tokenizer, end_of_turn=self.writing.end_of_turn)
        return [None if each.reply is None else encode(each.reply) for each in self.data.examples]

    def identity(self) -> dict[str, Any]:
        """The inputs and decoding, none of which may change within a run."""
        prompts = hashlib.sha256()
        for prompt in self.prompts:
            prompts.update(prompt.tokens.tobytes())
        identity = {
            "task": self.task.name,
            "examples": len(self.prompts),
            "data_hash": data_hash(self.data.examples),
            "prompt_hash": prompts.hexdigest()[:16],
            "delimiter": self.task.delimiter,
            **{name: getattr(self.settings, name) for name in DECODING},
            **self.settings.when_set(),
        }
        if tasks.is_raw(self.tokenizer):
            identity["raw"] = True
        if any(labels := [example.labels for example in self.data.examples]):
            identity["labels_hash"] = prompt_hash(json.dumps(labels, sort_keys=True))
        return identity

    def requests(self) -> list[Request]:
        """A request for each sample of each example; of an example with a reply, to replay it."""
        return [
            self._request((example, sample))
            for example in range(len(self.prompts))
            for sample in range(self.settings.samples)
        ]

    def _request(self, stream: tuple[int, int]) -> Request:
        prompt, edits = self.prompts[stream[0]].tokens, self.edits(stream[0])
        if (reply := self.replies[stream[0]]) is not None:
            return Request(prompt, len(reply), stream, edits=edits, reply=reply)
        then, limit = partial(self._force_answer, prompt, stream), self.settings.max_new_tokens
        stop = self.writing.stop
        return Request(prompt, limit, stream, then, self._reserve, edits=edits, stop=stop)

    def chain(self, request: Request, completion: Completion, layer_count: int = 0) -> Chain:
        example_index, sample = request.stream
        example, prompt = self.data.examples[example_index], self.prompts[example_index]
        tokens, states, reader = completion.tokens, completion.states, self._reader(example)
        before_answer = np.full(states.shape[1], np.nan, np.float32)
        layers = completion.layers
        outcome: dict[str, Any] = {}
        if completion.stop_reason == "non_finite":
            states = states[:0]
            layers = np.empty((0, layer_count, states.shape[1])) if layer_count else None
        else:
            # Of a forced answer, the chain and the delimiter were given, and have no new states.
            forced = completion.follow_up
            given, last = (self._with_delimiter(completion), forced) if forced else ([], completion)
            reply = given + self.writing.written(last.tokens)
            place = tasks.locate_answer(reader, self.task, reply, example)
            if place is not None and place >= len(given):
                before_answer = last.states[place - len(given)]
            text = self._graded(reader, given, last.tokens)
            grade = tasks.assess(self.task, example, text, execute_code=self.settings.execute_code)
            position = None
            if grade.answer is not None and not forced:
                position = tasks.answer_position(reader, self.task, reply, example)
            outcome = {
                **grade._asdict(),
                "answer_position": position,
                "answer_token": tasks.answer_token(reader, self.task, reply, example),
                "answer_forced": forced is not None,
                "mean_logprob": float(completion.logprobs.mean()),
            }
        if example.correct is not None:
            outcome |= {"correct": example.correct, "correct_given": True}
        record = ChainRecord(
            example=example_index,
            sample=sample,
            id=example.id,
            prompt_hash=self.prompt_hashes[example_index],
            prompt=prompt.text,
            text=self.writing.text(tokens),
            stop_reason=completion.stop_reason,
            prompt_cut=prompt.cut,
            gold=example.gold,
            gold_token=tasks.gold_token(self.tokenizer, self.task, example),
            labels=example.labels,
            turns=example.turns,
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
            entropies=completion.entropies,
            marks=self.writing.steps.marks(
                tokens, prompt.tokens if reader is self.tokenizer else ()
            ),
        )

    def _reader(self, example: tasks.Example) -> Any:
        """A given reply without tags has no thinking, even if this model's template opens one."""
        untagged = example.reply and not any(tag in example.reply for tag in TAGS)
        return self._without_template if untagged else self.tokenizer

    @cached_property
    def _without_template(self) -> Any:
        return tasks.set_up_tokenizer(self.tokenizer, raw=True)

    def _force_answer(
        self, prompt: np.ndarray, stream: tuple[int, int], completion: Completion
    ) -> Request | None:
        """If the chain commits to no answer, append the delimiter and decode one outside it."""
        if not self.task.delimiter or completion.stop_reason == "non_finite":
            return None
        text = self._graded(self.tokenizer, [], completion.tokens)
        if tasks.commitments(self.task, self.data.examples[stream[0]], text):
            return None
        extended = prompt.tolist() + self._with_delimiter(completion)
        return Request(extended, self.task.max_answer_tokens, stream, stop=self.writing.stop)

    def _with_delimiter(self, completion: Completion) -> list[int]:
        kept = self.writing.written(completion.tokens)
        return kept + tasks.forcing_tokens(self.tokenizer, self.task, kept)

    def _graded(self, reader: Any, given: list[int], generated: np.ndarray) -> str:
        """The text to grade. A stop text counts only where the model wrote it."""
        text = tasks.reply_text(reader, given + generated.tolist())
        if not self.writing.stop:
            return text
        start = len(tasks.reply_text(reader, given))
        return text[:start] + self.writing.stop.cut(text[start:])


def data_hash(examples: Iterable[tasks.Example]) -> str:
    """Labels change no chain, and have a hash of their own."""
    names, rows = [each.name for each in fields(tasks.Example)], hashlib.sha256()
    names.remove("labels")
    for example in examples:
        row = {name: getattr(example, name) for name in names}
        unset = [name for name in _HASHED_WHEN_SET if row[name] in (None, ())]
        rows.update(json.dumps({name: row[name] for name in names if name not in unset}).encode())
    return rows.hexdigest()[:16]
