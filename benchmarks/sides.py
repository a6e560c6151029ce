"""Each way of doing a case's job, and the folder that keeps its runs and its answer."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import Case, Timed, slug
from benchmarks.timing import Spread

COMMAND = "the command"


class Side(NamedTuple):
    function: str  # "module:name", or COMMAND
    options: Mapping[str, Any]
    folder: Path

    @property
    def runs(self) -> list[dict[str, Any]]:
        """Of each process: its `seconds` by what was timed, its `blas` and its `peak_gb`."""
        path = self.folder / "runs.jsonl"
        return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []

    def add_run(self, run: Mapping[str, Any]) -> None:
        with (self.folder / "runs.jsonl").open("a") as file:
            print(json.dumps(run), file=file)

    def seconds(self, timed: Timed) -> list[float]:
        if self.function != COMMAND and timed != "warm":
            timed = "new process"  # which is what a command is compared with
        return [run["seconds"][timed] for run in self.runs if timed in run["seconds"]]

    def answer(self) -> dict[str, np.ndarray]:
        with np.load(self.folder / "answer.npz") as arrays:
            return dict(arrays)


def inputs_name(case: Case) -> str:
    made = case.inputs
    return slug(f"{made.func.__name__} {made.args} {made.keywords}") if made else "none"


def our_side(case: Case, timed: Timed, store: Path) -> Side:
    if timed in ("first command", "command again"):
        folder = store / inputs_name(case) / slug(f"jaxgeom {case.command}")
        return Side(COMMAND, _options(case), folder)
    assert case.python
    function = case.python.func
    return _side(case, f"{function.__module__}:{function.__name__}", {}, store)


def peer_sides(case: Case, store: Path) -> dict[str, list[Side]]:
    """The settings of each peer."""
    found: dict[str, list[Side]] = {}
    for peer in case.peers:
        side = _side(case, f"benchmarks.{peer.function}", peer.options, store)
        found.setdefault(peer.name, []).append(side)
    return found


def fastest(sides: Iterable[Side], timed: Timed) -> Side | None:
    tried = [side for side in sides if side.seconds(timed)]
    return min(tried, key=lambda side: Spread.of(side.seconds(timed)).median, default=None)


def _options(case: Case) -> dict[str, Any]:
    return case.python.keywords if case.python else {}


def _side(case: Case, function: str, options: Mapping[str, Any], store: Path) -> Side:
    """Named by what it does, so that cases with the same peer time it once."""
    options = dict(sorted({**_options(case), **options}.items()))
    return Side(function, options, store / inputs_name(case) / slug(f"{function} {options}"))
