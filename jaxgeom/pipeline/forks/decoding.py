"""The two passes over a run's forks: forced answers, and continuations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from jaxgeom import __version__
from jaxgeom.analysis.forks.options import ForkOptions
from jaxgeom.engine import Completion, Request
from jaxgeom.engine.engine import check_request
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.forks.chain import ForkedChain
from jaxgeom.pipeline.passes import Passes
from jaxgeom.store.journal import Journal
from jaxgeom.store.origin import checksum_of

Records = dict[int, list[list[Any]]]
"""By a chain's index, what was kept of each draw at each of its forks."""


@dataclass(frozen=True)
class _Draws(Sequence[Request]):
    """A chain's requests, `draws` at each of its first `forks`, made when they are asked for.

    With its longest prefix first, a chain is computed once for all of its forks.
    """

    chain: ForkedChain
    forks: int
    draws: int
    request: Callable[[int, int], Request]
    keep: Callable[[int, Completion], Any]

    def __len__(self) -> int:
        return self.forks * self.draws

    def __getitem__(self, place: Any) -> Any:
        return self.request(self.fork_at(place), place % self.draws)

    def fork_at(self, place: int) -> int:
        return range(self.forks)[-1 - place // self.draws]


def decode_forks(
    setup: Setup, chains: Sequence[ForkedChain], options: ForkOptions, temperature: float
) -> tuple[Records, Records]:
    """The forced answers and the continuations. Only those that are not saved are decoded."""
    forced = [_Draws(c, len(c.kept), 1, c.forcing, c.forced) for c in chains]
    sampled = [
        _Draws(c, c.open_forks, options.samples, c.continuation, c.continued)
        for c in chains[: options.resampled_chains if options.samples else 0]
    ]
    longest = [_longest(setup, each) for each in (*forced, *sampled) if each]
    # Other options get a journal of their own, so none is refused or mixed in.
    identity, task = setup.run.manifest["identity"], setup.task
    made_of = [__version__, identity, task.delimiter, task.max_answer_tokens, setup.settings.dtype]
    journal = Journal(setup.run.path / "forks" / f"jaxgeom_{checksum_of(made_of)}")
    run = partial(_run, Passes(setup, journal, longest))
    name = f"{options.samples} continuations at temperature {float(temperature)}"
    return run("forced answers", forced, 0.0), run(name, sampled, temperature)


def _run(passes: Passes, name: str, chains: Sequence[_Draws], temperature: float) -> Records:
    groups = {each.chain.key: each for each in chains}

    def keep(key: tuple[int, int, int], place: int, done: Completion) -> Any:
        return groups[key].keep(groups[key].fork_at(place), done)

    kept = passes.run(name, groups, keep, temperature=temperature)
    return {
        each.chain.index: [
            kept[key][start : start + each.draws] for start in range(0, len(each), each.draws)[::-1]
        ]
        for key, each in groups.items()
    }


def _longest(setup: Setup, draws: _Draws) -> Request:
    request, name = draws[0], f"The chain with id {draws.chain.record.name}"
    if (over := request.positions - setup.config.context) > 0:
        raise JaxgeomError(
            f"{name} and a forced answer are {over:,} tokens past the model's context; "
            f"lower {option('answer_tokens')}, or fork a run of shorter chains."
        )
    check_request(setup.config, request, name)
    return request
