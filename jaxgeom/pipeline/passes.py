"""Passes of a run's model over groups of requests. A group is saved as soon as it is done."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from jaxgeom.engine import Completion, Request
from jaxgeom.engine.engine import check_request
from jaxgeom.errors import notices
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.pipeline.counting import Counting
from jaxgeom.store.journal import Journal
from jaxgeom.store.records import plain
from jaxgeom_models.decoder import Decoder

Key = tuple[int, int]
"""A group's example and sample. A checksum of what else its requests depend on may follow."""
AnyKey = TypeVar("AnyKey", bound=tuple[int, ...])
# A request holds its whole prefix, so the forks of a large run would not fit in memory at once.
_TOKENS_AT_ONCE = 2**26


class Passes:
    """Runs what the journal lacks. The weights are loaded once, and only if they are needed.

    They are placed for the `longest` requests of all passes, or else for the first that are run.
    """

    def __init__(self, setup: Setup, journal: Journal, longest: Sequence[Request] = ()) -> None:
        self._setup, self._journal, self._longest = setup, journal, longest
        self._decoder: Decoder | None = None

    def run(
        self,
        name: str,
        groups: Mapping[AnyKey, Sequence[Request]],
        keep: Callable[[AnyKey, int, Completion], Any],
        *,
        replay: bool = False,
        **engine_options: Any,
    ) -> dict[AnyKey, list[Any]]:
        """What `keep` makes of the completion at each place of each group, in JSON's types.

        All groups share batches. A group may make its requests only when it is asked for them.
        """
        saved = {key: self._journal.read(name, key) for key in groups}
        kept = {key: record["kept"] if record else list[Any]() for key, record in saved.items()}
        if not (
            missing := {key: each for key, each in groups.items() if len(each) > len(kept[key])}
        ):
            return kept
        total, left = (sum(map(len, each.values())) for each in (groups, missing))
        notices.info(f"{name}: {left:,} chains to {'read' if replay else 'decode'}")
        engine, under_way = None, defaultdict[AnyKey, dict[int, Any]](dict)
        with Counting("chains", total, total - left) as progress:
            for batch in _batches(missing):
                places, requests = list(batch), list(batch.values())
                engine = engine or self._setup.engine(self._loaded(requests), **engine_options)
                for done in (engine.replay if replay else engine.generate)(requests):
                    key, place = places[done.index]
                    under_way[key][place] = plain(keep(key, place, done))
                    if len(under_way[key]) == len(groups[key]):
                        kept[key] = [each for _, each in sorted(under_way.pop(key).items())]
                        self._journal.write(name, key, {"kept": kept[key]})
                    progress.add()
        return kept

    def _loaded(self, requests: Sequence[Request]) -> Decoder:
        if self._decoder is None:
            requests = self._longest or requests
            for request in requests:
                check_request(self._setup.config, request, f"Prompt {request.stream[0]}")
            self._decoder = self._setup.load(requests)
        return self._decoder


def _batches(
    groups: Mapping[AnyKey, Sequence[Request]],
) -> Iterator[dict[tuple[AnyKey, int], Request]]:
    """Whole groups at a time, with each request under its key and place."""
    batch, tokens = dict[tuple[AnyKey, int], Request](), 0
    for key, group in groups.items():
        for place, request in enumerate(group):
            batch[key, place] = request
            tokens += len(request.prompt)
        if tokens >= _TOKENS_AT_ONCE:
            yield batch
            batch, tokens = {}, 0
    if batch:
        yield batch
