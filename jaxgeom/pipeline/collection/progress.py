"""The progress bar of a collection or a replay."""

import time
from collections.abc import Sequence
from datetime import timedelta

from rich.progress import TextColumn

from jaxgeom.engine import Completion, Request
from jaxgeom.errors import notices
from jaxgeom.pipeline.counting import Bar


class CollectionProgress(Bar):
    """Work is counted in tokens read or generated; a chain that stops early gives the rest back."""

    def __init__(self, requests: Sequence[Request], already_done: int) -> None:
        super().__init__(TextColumn("{task.description}"))
        self._requests, self._already_done = requests, already_done
        self._to_read = sum({r.stream[0]: len(r.prompt) for r in requests}.values())
        self._expected = requests[0].expected_positions() - len(requests[0].prompt)
        self._read = self._generated = self._finished = self._finished_tokens = 0
        self._started = time.monotonic()
        self._bar = self.add_task("Compiling", total=1)

    def on_step(self, read: int, generated: int) -> None:
        self._read += read
        self._generated += generated
        self._show()

    def on_completion(self, completion: Completion) -> None:
        self._finished += 1
        self._finished_tokens += len(completion.tokens)
        self._show()
        if self._finished == len(self._requests):
            seconds = time.monotonic() - self._started
            taken = timedelta(seconds=round(seconds))
            notices.info(f"{self._finished:,} chains took {taken}, at {self._rate(seconds)}")

    def _show(self) -> None:
        count, now = len(self._requests), time.monotonic()
        seconds, done = now - self._started, self._read + self._generated
        total = self._total() if self._finished < count else done
        left = timedelta(seconds=round(seconds * (total - done) / max(done, 1)))
        chains = f"{self._already_done + self._finished:,}/{self._already_done + count:,} chains"
        line = f"{chains}, {self._rate(seconds)}, {left} left"
        self.update(self._bar, completed=done / max(total, 1), description=line)
        self.tell(line)

    def _rate(self, seconds: float) -> str:
        if not self._generated:
            return f"{self._read / seconds:,.0f} tokens/s read"
        return f"{self._generated / seconds:,.0f} tokens/s (+{self._read / seconds:,.0f} read)"

    def _total(self) -> float:
        count = len(self._requests)
        # An unfinished chain is expected to be as long as the finished ones, once they are many.
        trust = self._finished / count
        typical = self._finished_tokens / max(self._finished, 1)
        length = max(trust * typical + (1 - trust) * self._expected, typical)
        # Chains that have outgrown that are taken to be half done, as far as the limit allows.
        under_way, unfinished = self._generated - self._finished_tokens, count - self._finished
        more = max(min(under_way, unfinished * self._requests[0].max_new_tokens - under_way), 0)
        return max(self._to_read + count * length, self._read + self._generated + more)


class ReplayProgress(CollectionProgress):
    """Every token is known beforehand. A prompt counts for each of its replies."""

    def __init__(self, requests: Sequence[Request], already_done: int) -> None:
        super().__init__(requests, already_done)
        self._tokens = sum(request.positions for request in requests)

    def _rate(self, seconds: float) -> str:
        return f"{(self._read + self._generated) / seconds:,.0f} tokens/s"

    def _total(self) -> float:
        return self._tokens
