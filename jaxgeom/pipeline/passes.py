"""Passes of a run's model over groups of requests. A group is saved as soon as it is done."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxgeom.engine import Completion, Request
from jaxgeom.engine.engine import check_request
from jaxgeom.errors import notices
from jaxgeom.pipeline.collection.progress import CollectionProgress
from jaxgeom.pipeline.collection.setup import Setup
from jaxgeom.store.journal import Journal
from jaxgeom.store.records import plain
from jaxgeom_models.decoder import Decoder

Key = tuple[int, int]


class Passes:
    """Runs what the journal lacks. The weights are loaded once, and only if they are needed."""

    def __init__(self, setup: Setup, journal: Journal) -> None:
        self._setup, self._journal = setup, journal
        self._decoder: Decoder | None = None

    def run(
        self,
        name: str,
        groups: Mapping[Key, Sequence[Request]],
        keep: Callable[[Request, Completion], Any],
        *,
        replay: bool = False,
        **engine_options: Any,
    ) -> dict[Key, list[Any]]:
        """What `keep` makes of each request's completion, in JSON's types. All share batches."""
        saved = {key: self._journal.read(name, key) for key in groups}
        kept = {key: record["kept"] if record else list[Any]() for key, record in saved.items()}
        places = [(key, n) for key in groups if not kept[key] for n in range(len(groups[key]))]
        if not (requests := [groups[key][n] for key, n in places]):
            return kept
        notices.info(f"{name}: {len(requests):,} chains to {'read' if replay else 'decode'}")
        if self._decoder is None:
            for request in requests:
                check_request(self._setup.config, request, f"Prompt {request.stream[0]}")
            self._decoder = self._setup.load(requests)
        engine = self._setup.engine(self._decoder, **engine_options)
        under_way: dict[Key, dict[int, Any]] = defaultdict(dict)
        with CollectionProgress(requests, sum(map(len, kept.values()))) as progress:
            for done in (engine.replay if replay else engine.generate)(requests, progress.on_step):
                key, place = places[done.index]
                under_way[key][place] = plain(keep(requests[done.index], done))
                if len(under_way[key]) == len(groups[key]):
                    kept[key] = [each for _, each in sorted(under_way.pop(key).items())]
                    self._journal.write(name, key, {"kept": kept[key]})
                progress.on_completion(done)
        return kept
