"""Guided decoding: check a chain, rewind it, search for a better stretch, and go on."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxgeom.engine.guide import Draft, Guide, Rewrite
from jaxgeom.engine.requests import LiveChain, Request, Step
from jaxgeom.engine.state_log import Spool
from jaxgeom.errors import JaxgeomError
from jaxgeom.store.chain import StopReason
from jaxgeom_models.attention.backend import PAGE


def beam_pages(guide: Guide | None) -> int:
    """The pages that a search needs beside the chain's own. Beams share all before the window."""
    return (guide.beam_width - 1) * (-(-guide.window // PAGE) + 1) if guide else 0


class _Candidate(NamedTuple):
    beam: LiveChain
    step: Step  # its last, which also chose the token that follows it
    reason: StopReason | None


class BeamSearch:
    """The likeliest ways to write a chain's last tokens again.

    A beam that stops early stays a candidate, and the search goes on one beam narrower.
    """

    def __init__(self, chain: LiveChain, guide: Guide, origin: int) -> None:
        self.end = chain.generated
        self.start = max(self.end - guide.window, 0)
        self.prefix = chain.draft(self.start)
        self.running = [_rewound(chain, self.start)]
        self.candidates: list[_Candidate] = []
        self.generated = 0
        self._width, self._origin = guide.beam_width, origin
        self._first = (origin + self.running[0].cached) // PAGE
        count = (origin + chain.cached - 1) // PAGE + 1 - self._first
        before, after = chain.pages[: self._first], chain.pages[self._first + count :]
        self._idle_tables = [
            before + chain.spare_pages[index * count : (index + 1) * count] + after
            for index in range(self._width - 1)
        ]

    def take(self, steps: Sequence[Step], stop_tokens: frozenset[int]) -> list[tuple[int, int]]:
        """Extend the best beams by a token. Returns the pages to copy for those that forked."""
        options = []
        for beam in self.running:
            step = steps[beam.row]
            if (reason := beam.absorb(step, stop_tokens)) or beam.generated == self.end:
                self.candidates.append(_Candidate(beam, step, reason))
                continue
            so_far = sum(beam.logprobs[self.start :])
            options += [(so_far + logprob, beam, token, logprob) for token, logprob in step.top]
        options.sort(key=lambda option: -option[0])
        del options[self._width - len(self.candidates) :]

        alive = [option[1] for option in options] + [each.beam for each in self.candidates]
        self._idle_tables += [beam.pages for beam in self.running if beam not in alive]
        heirless, self.running = set(alive), []
        moves: list[tuple[int, int]] = []
        for _, parent, token, logprob in options:
            child = _fork(parent, parent.pages if parent in heirless else self._idle_tables.pop())
            if parent not in heirless:
                written = slice(self._first, (self._origin + parent.cached - 1) // PAGE + 1)
                moves += zip(parent.pages[written], child.pages[written], strict=True)
            heirless.discard(parent)
            child.extend(token, logprob)
            self.running.append(child)
        self.generated += len(options)
        return moves


class GuidedChain(LiveChain):
    """It always ends: a rewrite never leads back to a place that has been checked."""

    def __init__(self, index: int, request: Request, spool: Spool, origin: int) -> None:
        super().__init__(index, request, spool)
        self.states = []  # since its beams share their earlier states
        self._origin = origin
        self._search: BeamSearch | None = None

    @property
    def lanes(self) -> list[LiveChain]:
        return self._search.running if self._search else [self]

    def consults_guide(self) -> bool:
        # During a search it stays at the check that began it.
        guide = self.request.guide
        return guide is not None and self.generated % guide.interval == 0

    def advance(self, steps: Sequence[Step], stop_tokens: frozenset[int]) -> StopReason | None:
        if not (guide := self.request.guide):  # a follow-up
            return super().advance(steps, stop_tokens)
        if self._search:
            self.moves += self._search.take(steps, stop_tokens)
            return None if self._search.running else self._keep_best(self._search, guide)
        if reason := self.absorb(step := steps[self.row], stop_tokens):
            return reason
        due = self.generated > 0 and self.generated % guide.interval == 0
        if due and len(self.rewrites) < guide.max_rewrites and guide.rewrite_if(self.draft()):
            self._search = BeamSearch(self, guide, self._origin)
        else:
            self.extend(step.token, step.logprob)
        return None

    def _keep_best(self, search: BeamSearch, guide: Guide) -> StopReason | None:
        def merit(candidate: _Candidate) -> float:
            if candidate.reason == "non_finite":
                return -math.inf
            draft: Draft = candidate.beam.draft()
            score = float(guide.score(search.prefix, draft))
            if math.isnan(score):
                raise JaxgeomError("The guide scored a candidate NaN; make it return a number.")
            return float(draft.logprobs[search.start :].mean()) + score

        best, step, reason = max(search.candidates, key=merit)
        discarded = search.generated + search.end - best.generated
        self.rewrites += (Rewrite(search.start, search.end, best.tokens != self.tokens, discarded),)
        self.spare_pages = sorted({*self.pages, *self.spare_pages} - {*best.pages})
        self.pages, self.cached, self.tokens = best.pages, best.cached, best.tokens
        self.states, self.logprobs, self.entropies = best.states, best.logprobs, best.entropies
        self._search = None
        if not reason:
            self.extend(step.token, step.logprob)
        return reason


def _fork(chain: LiveChain, pages: list[int]) -> LiveChain:
    fork = copy.copy(chain)
    fork.pages, fork.tokens = pages, list(chain.tokens)
    fork.states, fork.logprobs = list(chain.states), list(chain.logprobs)
    fork.entropies = list(chain.entropies)
    return fork


def _rewound(chain: LiveChain, count: int) -> LiveChain:
    """A fork with `count` generated tokens. Its next step gives h_count again."""
    fork = _fork(chain, chain.pages)
    del fork.tokens[len(chain.request.prompt) + count :], fork.states[count:], fork.logprobs[count:]
    del fork.entropies[count:]
    fork.cached = len(fork.tokens) - 1
    return fork
