"""Algorithm 1's monitor and score, as a guide for the engine."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxgeom.analysis.topology.monitor import Monitor
from jaxgeom.analysis.topology.options import GuideOptions
from jaxgeom.engine import Completion, Draft, Engine, Guide, Request
from jaxgeom.engine.engine import OnStep
from jaxgeom.errors import JaxgeomError, option


class _ChainGuide:
    """Guides one chain: by τ, or else at the given numbers of generated tokens."""

    def __init__(
        self, prompt_length: int, options: GuideOptions, places: Container[int] | None
    ) -> None:
        self.gains: list[float] = []
        self._prompt_length, self._options, self._places = prompt_length, options, places
        self.forget()

    def forget(self) -> None:
        self._monitor = Monitor(self._prompt_length, self._options.threshold)

    def guide(self) -> Guide:
        names = ("interval", "window", "beam_width", "max_rewrites")
        return Guide(self._rewrite_if, self._score, *(getattr(self._options, n) for n in names))

    def _rewrite_if(self, draft: Draft) -> bool:
        assert draft.attention
        self.gains.append(self._monitor.gain(draft.attention.rows))
        if self._places is not None:
            return len(draft.tokens) in self._places
        return self.gains[-1] < (self._options.tau or 0)

    def _score(self, prefix: Draft, candidate: Draft) -> float:
        assert prefix.attention and candidate.attention
        return -self._monitor.distance(prefix.attention.rows, candidate.attention.rows)


def steer(
    engine: Engine,
    requests: Sequence[Request],
    options: GuideOptions,
    places: Mapping[int, Container[int]] | None = None,
    on_step: OnStep = lambda read, generated: None,
) -> Iterator[tuple[Completion, list[float]]]:
    """Yield each completion with the gain seen at each check. With no τ, it only watches.

    `places` says where to rewrite each example instead, whatever its topology.
    """
    if not options.tau and places is None:
        options = replace(options, beam_width=1)  # so that no cache is set aside for beams
    steerings = [
        _ChainGuide(len(each.prompt), options, None if places is None else places[each.stream[0]])
        for each in requests
    ]
    guided = [replace(r, guide=s.guide()) for r, s in zip(requests, steerings, strict=True)]
    for completion in engine.generate(guided, on_step):
        steerings[completion.index].forget()  # or every chain's attention would stay in memory
        yield completion.without_attention(), steerings[completion.index].gains


def calibrate(gains: Iterable[Sequence[float]], options: GuideOptions) -> float:
    """The τ at which `rewrite_share` of these chains, of those long enough to check, would fire."""
    lowest = [min(checks) for checks in gains if len(checks)]
    if len(lowest) < 2:
        raise JaxgeomError(
            f"Only {len(lowest)} held-out chains ran past {options.interval} tokens, which is too "
            f"few to calibrate τ; lower {option('interval')}, hold out more, or give "
            f"{option('tau')}."
        )
    return float(np.quantile(lowest, options.rewrite_share))
