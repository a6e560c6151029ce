"""What goes into the engine, what comes out, and a chain on its way between the two."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxgeom.engine.attention import Attention, AttentionPages
from jaxgeom.engine.edits import EditList
from jaxgeom.engine.guide import Draft, Guide, Rewrite
from jaxgeom.engine.state_log import Log, Spool, StateLog
from jaxgeom.errors import JaxgeomError
from jaxgeom.store.chain import StopReason
from jaxgeom_models.edits import Edit

_LIKELY_REACHED = 512  # A higher limit on new tokens says little about a chain's length.
USUAL_REPLY = 256  # what is expected then, until chains have ended


@dataclass(frozen=True)
class Request:
    """A prompt for `Engine.generate` to continue.

    Args:
      prompt: token ids.
      max_new_tokens: the longest reply.
      stream: names the random stream when sampling, as (example, chain).
      then: may answer the completion with a request that starts with the same prompt. The cache is
        rewound to where the two part, not computed again, and the same edits stay in force.
      reserve: how much longer that request may run.
      guide: may have parts of the chain rewritten.
      edits: changes to its states, from `jaxgeom.edits`.
      reply: tokens that the chain is made to begin with, whatever the model would choose.
      stop: is shown the reply so far after each token, and says whether it ends there.
      last_state: whether h_T is wanted, which takes a step more than the reply's tokens do.

    >>> Request([1, 5, 9], max_new_tokens=32).positions
    35
    """

    prompt: Sequence[int] | np.ndarray
    max_new_tokens: int
    stream: tuple[int, int] = (0, 0)
    then: "Callable[[Completion], Request | None] | None" = None
    reserve: int = 0
    guide: Guide | None = None
    edits: Sequence[Edit] = ()
    reply: Sequence[int] | np.ndarray = ()
    stop: Callable[[Sequence[int]], bool] | None = None
    last_state: bool = True

    @property
    def positions(self) -> int:
        return len(self.prompt) + self.max_new_tokens + self.reserve

    @property
    def open_ended(self) -> bool:
        return self.max_new_tokens - len(self.reply) > _LIKELY_REACHED and not self.guide

    def expected_positions(self, reply: int = USUAL_REPLY) -> int:
        return min(self.positions, len(self.prompt) + reply) if self.open_ended else self.positions


@dataclass(frozen=True)
class Completion:
    index: int  # the request's place in the input
    tokens: np.ndarray  # [T], the stop token included
    states: np.ndarray  # [T+1 d] float32; T without `last_state`, or before a non-finite one
    logprobs: np.ndarray  # [T], at temperature 1
    stop_reason: StopReason
    follow_up: "Completion | None" = None
    attention: Attention | None = None  # of the prompt and the T tokens, if the engine records it
    rewrites: tuple[Rewrite, ...] = ()
    layers: np.ndarray | None = None  # [T+1 layers d], or fewer rows if pooled, if they are kept
    entropies: np.ndarray | None = None  # [T], in nats, of what each token was chosen from

    def __repr__(self) -> str:
        return f"Completion({self.index}, states={self.states.shape}, {self.stop_reason!r})"

    def without_attention(self) -> "Completion":
        """Attention is by far its largest part, so this is the form to keep or to queue."""
        follow_up = self.follow_up and self.follow_up.without_attention()
        return replace(self, attention=None, follow_up=follow_up)


class Step(NamedTuple):
    """What one decoding step gave for one row."""

    state: np.ndarray
    token: int
    logprob: float
    entropy: float = math.nan
    top: Sequence[tuple[int, float]] = ()  # the likeliest tokens with their log-probabilities
    layers: np.ndarray | None = None


class LiveChain:
    """A request in the engine. Of `tokens`, the first `cached` have their keys and values."""

    def __init__(
        self, index: int, request: Request, spool: Spool, layers: Log | None = None
    ) -> None:
        self.index, self._spool, self._layers = index, spool, layers
        self.pages: list[int] = []
        self.spare_pages: list[int] = []  # for its beams
        self.moves: list[tuple[int, int]] = []  # pages to copy before its next step
        self.attention: AttentionPages | None = None
        self.edits = EditList()
        self.cached = 0
        self.guess: list[int] = []  # the tokens that its next step tries beyond its own
        self.row = 0  # in the decoding step under way
        self._earlier: list[Completion] = []
        self._start(request)

    def _start(self, request: Request) -> None:
        self.request = request
        self.tokens: list[int] = np.asarray(request.prompt).tolist()
        self.states: Any = StateLog(self._spool, request.max_new_tokens + 1)
        self.logprobs: list[float] = []
        self.entropies: list[float] = []  # one for each state
        self.rewrites: tuple[Rewrite, ...] = ()

    @property
    def lanes(self) -> list["LiveChain"]:
        """What it puts in the rows of a decoding step: itself, or else its beams."""
        return [self]

    @property
    def generated(self) -> int:
        return len(self.logprobs)

    @property
    def unfilled(self) -> int:
        """The tokens left to prefill. The last goes through decoding: the prompt's gives h_0."""
        return max(len(self.tokens) - 1 - self.cached, 0)

    @property
    def steps_left(self) -> int:
        return len(self.request.prompt) + self.request.max_new_tokens - self.cached

    @property
    def steps_expected(self) -> int:
        """Under a high limit, a chain is taken to be half done."""
        return min(self.steps_left, self.generated) if self.request.open_ended else self.steps_left

    def consults_guide(self) -> bool:
        """Whether a guide may be called at its next step."""
        return False

    def advance(self, steps: Sequence[Step], stop_tokens: frozenset[int]) -> StopReason | None:
        """Take its lanes' rows of a decoding step's result; if that ends the chain, say why."""
        step = steps[self.row]
        if not (reason := self.absorb(step, stop_tokens)) and self.cached == len(self.tokens):
            self.extend(step.token, step.logprob)
            if not self.request.last_state:
                return self._ending(self.generated, stop_tokens)
        return reason

    def absorb(self, step: Step, stop_tokens: frozenset[int]) -> StopReason | None:
        """One more token has gone through the model; if the chain ends with it, say why."""
        self.cached += 1
        t = self.cached - len(self.request.prompt)
        if t < 0:
            return None
        if not math.isfinite(step.logprob):
            return "non_finite"
        self.states.append(step.state)
        self.entropies.append(step.entropy)
        if self._layers and step.layers is not None:
            self._layers.append(step.layers, self.tokens[-1])
        return self._ending(t, stop_tokens) if self.request.last_state or not t else None

    def _ending(self, t: int, stop_tokens: frozenset[int]) -> StopReason | None:
        """Why the chain ends with its `t` generated tokens, if it does."""
        stop, free = self.request.stop, t and t >= len(self.request.reply)
        if free and (self.tokens[-1] in stop_tokens or (stop and stop(self.tokens[-t:]))):
            return "stop"
        return "length" if t == self.request.max_new_tokens else None

    def extend(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)

    def take_moves(self) -> list[tuple[int, int]]:
        moves, self.moves = self.moves, []
        return moves

    def draft(self, count: int | None = None) -> Draft:
        """The chain up to its first `count` generated tokens; by default, all of them."""
        prompt, count = len(self.request.prompt), self.generated if count is None else count
        return Draft(
            np.array(self.tokens[prompt : prompt + count], np.int32),
            np.asarray(self.states, np.float32).reshape(-1, self._spool.shape[1])[: count + 1],
            np.array(self.logprobs[:count], np.float32),
            self.attention.read(self.pages, prompt + count) if self.attention else None,
        )

    def finish(self, reason: StopReason) -> Completion | None:
        """The chain's completion, or None if it goes on with a follow-up request."""
        tokens, states, logprobs, attention = self.draft()
        layers = np.asarray(self._layers) if self._layers and len(states) else None
        self._layers = None
        rest = attention, self.rewrites, layers, np.array(self.entropies[: len(tokens)], np.float32)
        completion = Completion(self.index, tokens, states, logprobs, reason, None, *rest)
        if self.request.then and (follow_up := self.request.then(completion)):
            kept = common_length(self.tokens[: self.cached], follow_up.prompt[:-1])
            fits = follow_up.positions <= self.request.positions
            if not fits or kept < len(self.request.prompt) - 1:
                raise JaxgeomError("A follow-up must extend the prompt, within `reserve`.")
            if follow_up.guide or follow_up.edits:
                raise JaxgeomError("A follow-up takes no guide or edits; request it by itself.")
            self._earlier.append(completion)
            self.cached = kept
            self._start(follow_up)
            return None
        for earlier in reversed(self._earlier):
            completion = replace(earlier, follow_up=completion)
        return completion


def common_length(first: Sequence[int] | np.ndarray, second: Sequence[int] | np.ndarray) -> int:
    size = min(len(first), len(second))
    differences = np.flatnonzero(np.asarray(first[:size]) != np.asarray(second[:size]))
    return int(differences[0]) if len(differences) else size
