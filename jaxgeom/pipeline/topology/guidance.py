"""Algorithm 1's monitor and score, as a guide for the engine."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jaxgeom.analysis.topology.monitor import Monitor
from jaxgeom.analysis.topology.options import GuideOptions
from jaxgeom.engine import Completion, Draft, Engine, Guide, Request
from jaxgeom.engine.engine import OnStep
from jaxgeom.errors import JaxgeomError, option


def generate_monitored(
    engine: Engine,
    requests: Sequence[Request],
    options: GuideOptions,
    places: Mapping[int, Container[int]] | None = None,
    on_step: OnStep = lambda read, generated: None,
) -> Iterator[tuple[Completion, list[float]]]:
    """Yield each completion with the gain seen at each check. With no τ, it only watches.

    `places` says at which numbers of tokens to rewrite each example instead, whatever its topology.
    """
    monitors = {i: Monitor(len(each.prompt), options.threshold) for i, each in enumerate(requests)}

    def rewrite_if(index: int, draft: Draft) -> bool:
        assert draft.attention
        is_slow = monitors[index].gain(draft.attention.rows) < (options.tau or 0)
        return is_slow if places is None else len(draft.tokens) in places[requests[index].stream[0]]

    def score(index: int, prefix: Draft, candidate: Draft) -> float:
        assert prefix.attention and candidate.attention
        return -monitors[index].distance(prefix.attention.rows, candidate.attention.rows)

    beams = options.beam_width if options.tau or places else 1  # or cache is set aside for them
    sizes = options.interval, options.window, beams, options.max_rewrites
    guides = [Guide(partial(rewrite_if, i), partial(score, i), *sizes) for i in monitors]
    guided = [replace(each, guide=guide) for each, guide in zip(requests, guides, strict=True)]
    for completion in engine.generate(guided, on_step):
        # The monitor goes too, or every chain's attention would stay in memory.
        yield completion.without_attention(), monitors.pop(completion.index).gains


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
