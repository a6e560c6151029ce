"""Letting a CPU work on several programs at once.

XLA runs the programs that one thread starts in order, and about half of a layer is operations too
small to share among cores. Programs from different threads wait only for each other's results.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any, TypeVar

Result = TypeVar("Result")

ON_CPU = 2  # A third program gained nothing on two cores.


class Overlap:
    """Makes each call on the next of `depth` threads and waits for it, so the host keeps order."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._threads = cycle([None, *(ThreadPoolExecutor(1) for _ in range(depth - 1))])

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        thread = next(self._threads)
        return thread.submit(function, *arguments).result() if thread else function(*arguments)
