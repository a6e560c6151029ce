"""One reasoning chain: its states, its tokens and what is known about it."""

import reprlib
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

StopReason = Literal["stop", "length", "non_finite"]
Anchor = Literal["start", "second", "end", "before_answer"]

GRADING_RULE = 2  # Records of an earlier rule are graded again when their run is opened.
_NESTED = ("labels", "turns")


@dataclass(frozen=True)
class ChainRecord:
    example: int  # the prompt's place in the input
    sample: int  # which of that prompt's chains this is
    id: str
    prompt_hash: str
    prompt: str
    text: str
    stop_reason: StopReason
    prompt_cut: bool = False
    gold: str | None = None
    answer: str | None = None
    correct: bool | None = None
    answer_token: int | None = None
    gold_token: int | None = None
    answer_forced: bool = False
    mean_logprob: float | None = None
    unreadable: Literal["none", "several"] | None = None  # how many answers it gave, if not one
    answer_position: int | None = None  # in the chain's tokens; None if the answer was forced
    grading_rule: int = GRADING_RULE
    correct_given: bool = False  # `correct` came with the row, and no rule grades it again
    labels: dict[str, Any] = field(default_factory=dict, hash=False)  # the row's other columns
    turns: tuple[tuple[str, str], ...] = ()  # the role and text of each message before the prompt

    @property
    def name(self) -> str:
        """The id, with the sample's number after the first."""
        return f"{self.id}/{self.sample}" if self.sample else self.id

    def columns(self) -> dict[str, Any]:
        """Its fields and its labels, side by side."""
        fields = {name: each for name, each in vars(self).items() if name not in _NESTED}
        return fields | {label_column(name): value for name, value in self.labels.items()}


def label_column(name: str) -> str:
    """The column of `Run.to_frame` that holds the label `name`."""
    return f"label_{name}" if name in ChainRecord.__dataclass_fields__ else name


@dataclass(frozen=True)
class Chain:
    """`states[t]` is h_t, which predicts `tokens[t]`; a non-finite chain has no states."""

    states: np.ndarray  # [T+1 d]
    prompt_tokens: np.ndarray  # [P]
    tokens: np.ndarray  # [T]
    logprobs: np.ndarray  # [T]
    before_answer: np.ndarray  # [d], NaN without an answer token
    record: ChainRecord
    layers: np.ndarray | None = None  # only when writing; `Run.layer_states` reads them
    entropies: np.ndarray | None = None  # [T] in nats, at temperature 1; None in older runs
    marks: np.ndarray | None = None  # [T] uint8, by `Steps.marks`; None in older runs

    def __repr__(self) -> str:
        name, text, correct = self.record.name, reprlib.repr(self.record.text), self.record.correct
        return f"Chain({name=}, states={self.states.shape}, text={text}, {correct=})"

    def anchors(self) -> dict[Anchor, np.ndarray]:
        """The single states that are also stored apart; NaN where the chain has none."""
        missing = np.full(self.states.shape[1], np.nan, self.states.dtype)
        count = len(self.states)
        return {
            "start": self.states[0] if count else missing,
            "second": self.states[1] if count > 1 else missing,
            "end": self.states[-1] if count else missing,
            "before_answer": self.before_answer,
        }
