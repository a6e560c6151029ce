"""Repeated timings as a median with its range, and a Markdown table."""

import time
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import NamedTuple

REPEATS = 3


class Spread(NamedTuple):
    median: float
    least: float
    most: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(median(values), min(values), max(values))

    def over(self, other: "Spread") -> "Spread":
        """The ratio of the medians, and the range of the ratios of any two runs."""
        return Spread(self.median / other.median, self.least / other.most, self.most / other.least)

    def text(self, unit: str, scale: float = 1) -> str:
        places = sum(scale * self.median < limit for limit in (100, 10))
        middle, least, most = (f"{scale * value:,.{places}f}" for value in self)
        return f"{middle}{unit} ({least}–{most})"

    def as_seconds(self) -> str:
        return self.text(" s") if self.median >= 1 else self.text(" ms", 1e3)


def measure(function: Callable[[], object], repeats: int = REPEATS) -> list[float]:
    """The seconds of each call. The function must wait for its device."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return seconds


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
