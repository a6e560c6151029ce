"""Turning each chain's attention into stored diagrams while the model goes on decoding."""

from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxgeom.analysis.topology.diagram import Diagram
from jaxgeom.analysis.topology.measures import Families
from jaxgeom.analysis.topology.options import TopologyOptions, check_tokens
from jaxgeom.analysis.topology.persistence import chain_diagrams
from jaxgeom.analysis.topology.requirement import require_gudhi
from jaxgeom.engine import Completion, Request
from jaxgeom.errors import notices, option
from jaxgeom.pipeline.collection.job import Job
from jaxgeom.store.diagrams import diagram_path, fingerprint, read_diagrams, write_diagrams
from jaxgeom.store.run import Run
from jaxgeom.threads import CORES

_WORKERS = min(CORES, 8)  # each holds a chain's whole attention, several times over
Tokens = Sequence[int] | np.ndarray


def check_job_length(job: Job, limit: int) -> None:
    longest = max(len(request.prompt) + request.max_new_tokens for request in job.requests)
    remedy = (
        f"lower {option('max_prompt_tokens')} or {option('max_new_tokens')}, or raise "
        f"{option('max_tokens')} in `jaxgeom guide` or, after `jaxgeom collect`, in `jaxgeom "
        "topology`"
    )
    check_tokens("The longest prompt with its reply", longest, limit, remedy)


class DiagramRecorder:
    """Reads and writes a run's diagrams. Leaving its `with` block waits for all to be saved."""

    def __init__(self, folder: Path, options: TopologyOptions) -> None:
        require_gudhi()
        self.folder, self.options, self.heads = folder, options, options.heads
        self._pool = ThreadPoolExecutor(_WORKERS, "jaxgeom-topology")
        self._pending: deque[Future[None]] = deque()
        self.identity: Mapping[str, Any] = {}  # the run's, once that is known

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if not all(future.done() for future in self._pending):
            notices.info("Finishing the last diagrams")
        self._pool.shutdown(cancel_futures=error is not None)
        if error is None:
            self.wait()

    def check(self, job: Job) -> None:
        check_job_length(job, self.options.max_tokens)
        self.identity = job.identity

    def add(self, request: Request, completion: Completion) -> None:
        if completion.stop_reason != "non_finite":
            self.record(request.stream, request.prompt, completion.tokens, completion)

    def record(
        self, chain: tuple[int, int], prompt: Tokens, tokens: Tokens, done: Completion
    ) -> None:
        attention, threshold, rips = done.attention, self.options.threshold, self._wants_rips(chain)

        def save() -> None:
            families = chain_diagrams(np.asarray(attention), len(prompt), threshold, rips)
            write_diagrams(diagram_path(self.folder, *chain), self._key(prompt, tokens), families)

        self.wait(leaving=2 * _WORKERS)
        self._pending.append(self._pool.submit(save))

    def wait(self, leaving: int = 0) -> None:
        while len(self._pending) > leaving:
            self._pending.popleft().result()

    def read(self, run: Run, index: int) -> Families | None:
        """The chain's diagrams, or None if some of those that the options ask for are missing."""
        chain = run.records[index].example, run.records[index].sample
        stored = read_diagrams(diagram_path(self.folder, *chain), self._key(*run.tokens(index)))
        if stored is None or (self._wants_rips(chain) and "rips" not in stored):
            return None
        return {name: [Diagram(*bars) for bars in family] for name, family in stored.items()}

    def _wants_rips(self, chain: tuple[int, int]) -> bool:
        example, sample = chain
        return example * self.identity["samples"] + sample < self.options.rips_chains

    def _key(self, prompt: Tokens, tokens: Tokens) -> str:
        settings = {name: self.identity[name] for name in ("revision", "dtype")}
        settings |= {n: self.identity[n] for n in ("quantize", "edits") if n in self.identity}
        settings |= {"threshold": self.options.threshold, "heads": sorted(self.heads or ())}
        return fingerprint(np.concatenate([prompt, tokens]), settings)
