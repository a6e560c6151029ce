"""The engine that users call: it checks and plans requests, and has them decoded."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxgeom.compilation import use_compilation_cache
from jaxgeom.engine import hosts
from jaxgeom.engine.attention import head_shares, pages_in_host_memory
from jaxgeom.engine.batching import Batcher, OnStep
from jaxgeom.engine.beams import GuidedChain, beam_pages
from jaxgeom.engine.capture import Capture
from jaxgeom.engine.edits import tabulate
from jaxgeom.engine.fusion import with_best_kernel
from jaxgeom.engine.memory import (
    RECORDING_SHARE,
    Plan,
    free_beside_weights,
    free_host_bytes,
    plan_capacity,
)
from jaxgeom.engine.replay import Replayer
from jaxgeom.engine.requests import Completion, LiveChain, Request, common_length
from jaxgeom.engine.runner import Runner
from jaxgeom.engine.sampling import Sampling
from jaxgeom.engine.scheduler import pages_for
from jaxgeom.engine.state_log import PooledLog, Spool, StateLog
from jaxgeom.engine.tuning import Tuning, tuning_for
from jaxgeom.errors import JaxgeomError, option, require
from jaxgeom_models.attention.backend import PAGE
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.edits import check_edit
from jaxgeom_models.taps import HeadMix, Taps

_BRIEF_REPLY = 48  # tokens
_STATES_IN_MEMORY = 1025  # of each chain


class Engine:
    """Decodes many requests at once, and keeps every state.

    In float32 a chain's tokens do not depend on the order, the batch size or the mesh, unless
    two logits tie to within rounding.

    Args:
      decoder: from `Decoder.load`.
      stop_tokens: the ids that end a chain, such as `Checkpoint.stop_tokens()`.
      temperature: 0 is greedy.
      top_k: sample among only this many of the likeliest tokens.
      top_p: and among only the likeliest of those that together have this probability.
      seed: of sampling.
      batch_size: the most chains at once; by default free memory sets it.
      tuning: the sizes of its steps; by default those that suit the device.
      attention: whether each completion carries its attention, averaged over the heads.
      heads: the heads of that average, if not all.
      layers: inner layers whose states each completion carries: numbers, "all" or a `Capture`.
      device_memory: the most GB that weights, cache and temporaries may take on each device.
      scratch: the folder where long chains' states wait; by default the system's temporary one.

    Example:
        engine = Engine(Decoder.load(checkpoint), checkpoint.stop_tokens(), layers=[7])
    """

    def __init__(
        self,
        decoder: Decoder,
        stop_tokens: Iterable[int] = (),
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int = 0,
        batch_size: int | None = None,
        tuning: Tuning | None = None,
        attention: bool = False,
        heads: Sequence[int] | None = None,
        layers: Sequence[int] | str | Capture | None = None,
        device_memory: float | None = None,
        scratch: Path | None = None,
    ) -> None:
        use_compilation_cache()
        self.device_memory, self._scratch = device_memory, scratch
        require(top_k is None or top_k >= 1, "top_k", top_k, "give 1 or more")
        require(0 < top_p <= 1, "top_p", top_p, "give a share above 0 and up to 1")
        capture = (layers if isinstance(layers, Capture) else Capture(layers)).of(decoder.config)
        self.capture = capture if capture.layers else None
        self._shares = head_shares(decoder.config, heads) if attention or heads else None
        self.decoder, self.stop_tokens = decoder, frozenset(stop_tokens)
        self.sampling, self.seed = Sampling(float(temperature), top_k, float(top_p)), seed
        self.tuning = tuning or tuning_for(
            decoder.mesh.devices.flat[0].platform, str(decoder.activation_dtype)
        )
        self._replicas = decoder.mesh.shape["data"]
        self._most_rows = -(-batch_size // self._replicas) if batch_size else self.tuning.rows[-1]

    def plan(self, requests: Sequence[Request], free: int | None = None) -> Plan:
        """How many of these chains each replica runs at once, given `free` bytes per device."""
        decoder, config, origin = self.decoder, self.decoder.config, self._origin(requests)
        if free is None:
            free = free_beside_weights(decoder, self.device_memory, loaded=True)

        beside = origin + self.tuning.overrun
        longest = pages_for(beside + max(request.positions for request in requests))
        kept = pages_in_host_memory(config, longest) // self._replicas if self._shares else 2**30
        needs, earlier = [], [None] * self._replicas + list(requests)
        for each, before in zip(requests, earlier, strict=False):
            more = beside + PAGE * beam_pages(each.guide)
            expected = pages_for(more + each.expected_positions()) - _shared(each, before, origin)
            needs.append((expected, pages_for(more + each.positions)))
        beams = max(request.guide.beam_width if request.guide else 0 for request in requests)
        # Short replies free rows faster than prompts fill a chunk, so some are read in advance.
        brief = max(request.max_new_tokens for request in requests) <= _BRIEF_REPLY
        plain = self._most_rows == self.tuning.rows[-1] and not beams and not self._shares
        most = self._most_rows + self._most_rows // 2 * (brief and plain)
        held, pages, first = plan_capacity(decoder, needs, most, free, self.tuning, kept)
        rows = min(held, self._most_rows)
        typical_prompt = statistics.fmean(len(request.prompt) for request in requests)
        # Recording attention costs in proportion to the table, so then it is not rounded up.
        table_pages = longest if self._shares else 4 * math.ceil(longest / 4)
        lanes = max(min(rows * beams, self._most_rows), rows, beams)
        return Plan(
            rows, pages, lanes, beams, table_pages, origin, typical_prompt, first, held - rows
        )

    def generate(
        self, requests: Sequence[Request], on_step: OnStep = lambda read, generated: None
    ) -> Iterator[Completion]:
        """Decode the requests.

        Args:
          requests: the prompts, each with its limit and its edits.
          on_step: is told after each step how many tokens it read and how many it generated.

        Returns:
          An iterator of each request's `Completion` as it finishes, which is not in input order.

        Example:
            for done in engine.generate([Request(prompt, max_new_tokens=32)]):
                print(done.index, done.stop_reason, done.states.shape)
        """
        if not requests:
            return
        for index, request in enumerate(requests):
            check_request(self.decoder.config, request, f"Prompt {index}")
        # A fused kernel gives no attention to record.
        tuning = self.tuning if self._shares else with_best_kernel(self.tuning, self.decoder)
        plan = self.plan(requests)
        rows, pages, lanes, ahead = hosts.from_each([*plan[:3], plan.ahead]).min(axis=0).tolist()
        plan = plan._replace(rows=rows, pages=pages, lanes=lanes, ahead=ahead)
        captured = self.capture.numbers if self.capture else ()
        mix = HeadMix(self._shares, plan.table_pages * PAGE) if self._shares else None
        edits, lists = tabulate([r.edits for r in requests], [len(r.prompt) for r in requests])
        taps, sampling = Taps(None, bool(captured), mix), (self.sampling, self.seed)
        runner = Runner(self.decoder, tuning, plan, sampling, taps, captured, edits)
        spools = self._spools(rows * self._replicas)

        def begin(index: int) -> LiveChain:
            chain = self._live(index, requests[index], plan.origin, *spools)
            chain.edits = lists[index]
            return chain

        batcher = Batcher(runner, tuning, plan, self.stop_tokens, on_step)
        yield from batcher.run(len(requests), begin)

    def replay(
        self, requests: Sequence[Request], on_step: OnStep = lambda read, generated: None
    ) -> Iterator[Completion]:
        """Read each request's `reply` as if the model had written it, at the speed of a prompt.

        A decoder that was loaded `on_demand` is read a layer at a time, so it need not fit.

        Args:
          requests: the prompts, each with its reply and its edits. Put equal prompts together.
          on_step: is told how many more tokens of prompts and of replies have been read.

        Returns:
          An iterator of each request's `Completion`, in input order.

        Example:
            for done in engine.replay([Request(prompt, len(reply), reply=reply)]):
                print(done.states.shape, done.logprobs.sum())
        """
        if not requests:
            return
        for index, request in enumerate(requests):
            if request.max_new_tokens != len(request.reply) or request.then or request.guide:
                raise JaxgeomError(
                    f"To replay prompt {index}, give Request(prompt, len(reply), reply=reply)."
                )
            check_request(self.decoder.config, request, f"Prompt {index}")
        if self._shares:
            raise JaxgeomError("A replay records no attention; use an engine without it.")
        tuning = with_best_kernel(self.tuning, self.decoder)
        replayer = Replayer(self.decoder, tuning, requests, self._origin(requests), self.capture)
        yield from replayer.run(self.device_memory, self.stop_tokens, on_step)

    def _origin(self, requests: Sequence[Request]) -> int:
        return 0 if self.tuning.attention.starts_at_slot_zero else _origin(requests)

    def _spools(self, chains: int) -> tuple[Spool, Spool]:
        """For states and for inner layers, in blocks that so many chains can hold in memory."""
        width, layers = self.decoder.config.width, len(self.capture.numbers) if self.capture else 0
        affordable = int(free_host_bytes() * RECORDING_SHARE) // (4 * chains * (1 + layers) * width)
        rows = int(np.clip(affordable, 1, _STATES_IN_MEMORY))
        return Spool((rows, width), self._scratch), Spool((rows, layers, width), self._scratch)

    def _live(
        self, index: int, request: Request, origin: int, states: Spool, layers: Spool
    ) -> LiveChain:
        if request.guide and self.capture:
            raise JaxgeomError(
                f"Guided decoding keeps no inner layers; leave {option('layers')} out."
            )
        if request.guide:
            return GuidedChain(index, request, states, origin)
        if not self.capture:
            return LiveChain(index, request, states)
        most = request.max_new_tokens + 1
        log = PooledLog(self.capture) if self.capture.pools else StateLog(layers, most)
        return LiveChain(index, request, states, log)


def check_request(config: DecoderConfig, request: Request, name: str) -> None:
    prompt, tokens = request.prompt, np.concatenate([request.prompt, request.reply])
    if not len(prompt) or tokens.min() < 0 or tokens.max() >= config.vocab:
        raise JaxgeomError(
            f"{name} is empty or has token ids outside the model's {config.vocab:,}; encode it "
            "with the model's own tokenizer."
        )
    if len(request.reply) > request.max_new_tokens or (len(request.reply) and request.guide):
        raise JaxgeomError(f"{name} has a reply, so give it no guide, and a limit that holds it.")
    for edit in request.edits:
        check_edit(edit, config, request.positions)
    if request.guide and request.guide.beam_width > config.vocab:
        raise JaxgeomError(f"The beam is wider than the {config.vocab:,} tokens; narrow it.")
    if request.positions > config.context:
        raise JaxgeomError(
            f"{name} has {len(prompt):,} tokens, which with {request.positions - len(prompt):,} "
            f"more for the reply is past the model's context of {config.context:,}; shorten it, "
            f"or lower {option('max_prompt_tokens')} or {option('max_new_tokens')}."
        )


def _shared(request: Request, before: Request | None, origin: int) -> int:
    """How many pages it is likely to share with the request before it on its replica."""
    if before is None or list(map(id, request.edits)) != list(map(id, before.edits)):
        return 0
    return (origin + common_length(request.prompt[:-1], before.prompt[:-1])) // PAGE


def _origin(requests: Sequence[Request]) -> int:
    """The slot of position 0 that makes the prefix of all prompts end where a page does."""
    prefix = requests[0].prompt[:-1]
    for request in requests:
        prefix = prefix[: common_length(prefix, request.prompt[:-1])]
    return -len(prefix) % PAGE
