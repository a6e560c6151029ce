"""Timing each side of a case in new processes, and saving what it took and what it answered."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.case import Case, Timed
from benchmarks.inputs import Sources
from benchmarks.processes import in_new_process
from benchmarks.sides import COMMAND, Side, fastest, inputs_name, our_side, peer_sides
from benchmarks.worker import output_folder
from jaxgeom.store.files import atomic_write, remove

_ROOT = Path(__file__).parents[1]


def make_inputs(case: Case, sources: Sources, store: Path) -> Path:
    """The folder of the case's inputs, which later runs and other cases use again."""
    folder = store / inputs_name(case)
    if case.inputs and not folder.exists():
        with atomic_write(folder) as scratch:
            scratch.mkdir()
            # A child starts from its parent's peak memory, so this process must stay small.
            in_new_process(case.inputs, scratch, sources)
    # Read once, or the side that goes first would wait for the disk.
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            while file.read(2**20):
                pass
    return folder


@dataclass
class Runner:
    """Replaces the saved runs of the sides that it times."""

    store: Path
    repeats: int
    jaxgeom: bool = True
    peers: bool = True
    _begun: set[Path] = field(default_factory=set)

    def time_case(self, case: Case, inputs: Path) -> None:
        """The sides take turns, so that a drift in the machine's speed reaches them all."""
        with tempfile.TemporaryDirectory() as scratch:
            cache = Path(scratch) / "cache"
            for count in range(1, self.repeats + 1):
                for timed in case.timed if self.jaxgeom else ():
                    side = our_side(case, timed, self.store)
                    if self._lacks(side, timed, count):
                        if side.function == COMMAND:
                            _time_command(case, side, timed, inputs, cache)
                        else:
                            _time_function(case, side, inputs)
                for sides in peer_sides(case, self.store).values() if self.peers else ():
                    self._time_peer(case, sides, inputs, count)

    def _time_peer(self, case: Case, sides: Sequence[Side], inputs: Path, count: int) -> None:
        """Try every setting once, and repeat whichever leads until the leader has `count` runs."""
        for timed in case.timed:
            for side in sides:
                if self._lacks(side, timed, 1):
                    _time_function(case, side, inputs)
            while (best := fastest(sides, timed)) and self._lacks(best, timed, count):
                _time_function(case, best, inputs)

    def _lacks(self, side: Side, timed: Timed, count: int) -> bool:
        if side.folder not in self._begun:
            self._begun.add(side.folder)
            remove(side.folder)
            side.folder.mkdir(parents=True)
        return len(side.seconds(timed)) < count


def _time_function(case: Case, side: Side, inputs: Path) -> None:
    job: dict[str, object] = {
        "function": side.function,
        "inputs": str(inputs),
        "options": side.options,
    }
    with tempfile.TemporaryDirectory() as cache:
        job |= {"warm": "warm" in case.timed, "start": time.time()}
        caches = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"), cache)
        peak = _spawn(["benchmarks.worker", json.dumps(job)], side.folder, caches)
    side.add_run(json.loads((side.folder / "run.json").read_text()) | {"peak_gb": peak})


def _time_command(case: Case, side: Side, timed: Timed, inputs: Path, cache: Path) -> None:
    def run() -> tuple[float, float]:
        with output_folder(inputs) as out:
            words = ["jaxgeom", *(word.format(inputs=inputs, out=out) for word in case.command)]
            start = time.perf_counter()
            peak = _spawn(words, side.folder, {"JAX_COMPILATION_CACHE_DIR": str(cache)})
            seconds = time.perf_counter() - start
            source = side.folder / "output.txt" if case.prints else out
            answer = case.saved(source) if case.saved else {}
            np.savez(side.folder / "answer.npz", allow_pickle=False, **answer)
        return seconds, peak

    if timed == "first command":
        remove(cache)
    elif not cache.exists():
        run()
    seconds, peak = run()
    side.add_run({"seconds": {timed: seconds}, "blas": [], "peak_gb": peak})


def _spawn(arguments: Sequence[str], folder: Path, settings: Mapping[str, str]) -> float:
    """Run a module to its end, and give its peak memory in GB."""
    paths = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    # Huge pages spare PyTorch the page faults of allocating every large tensor anew.
    environment = {"THP_MEM_ALLOC_ENABLE": "1", "HF_HUB_OFFLINE": "1", "PYTHONPATH": paths}
    with (folder / "output.txt").open("w") as output, (folder / "errors.txt").open("w") as errors:
        child = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=folder,
            env={**os.environ, **environment, **settings},
            stdout=output,
            stderr=errors,
        )
        _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise ChildProcessError(f"{' '.join(arguments)}:\n{(folder / 'errors.txt').read_text()}")
    return usage.ru_maxrss * 1024 / 1e9  # Linux counts in KiB
