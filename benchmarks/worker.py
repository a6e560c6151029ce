"""One side of one case, in a new process that imports nothing but NumPy before it starts."""

import json
import pkgutil
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.case import OWN_SECONDS

WARM_SECONDS = 0.5  # a quick call is repeated for this long, and its median counts


@contextmanager
def output_folder(inputs: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "out"
        if (inputs / "run").exists():
            shutil.copytree(inputs / "run", out)
        else:
            out.mkdir()
        yield out


def work(function: str, inputs: str, options: dict[str, Any], warm: bool, start: float) -> None:
    """Save the seconds and the answer in the current folder. `start` is when it was spawned."""
    call = pkgutil.resolve_name(function)(Path(inputs), **options)
    ready = time.time() - start

    def timed() -> tuple[float, Any]:
        with output_folder(Path(inputs)) as out:
            began = time.perf_counter()
            answer = call(out)
            return time.perf_counter() - began, answer

    first, answer = timed()
    answer, seconds = dict(answer), {"new process": ready + first}
    if OWN_SECONDS in answer:
        seconds["warm"] = float(answer.pop(OWN_SECONDS))
    elif warm:
        deadline, later = time.perf_counter() + WARM_SECONDS, [timed()[0]]
        while time.perf_counter() < deadline:
            later.append(timed()[0])
        seconds["warm"] = median(later)
    np.savez("answer.npz", allow_pickle=False, **answer)
    Path("run.json").write_text(json.dumps({"seconds": seconds, "blas": _blas()}))


def _blas() -> list[str]:
    """The BLAS libraries that this process loaded, with the kernel that each chose."""
    from threadpoolctl import threadpool_info

    return [
        f"{each['internal_api']} {each.get('architecture', '')} on {each['num_threads']} threads"
        for each in threadpool_info()
        if each["user_api"] == "blas"
    ]


if __name__ == "__main__":
    work(**json.loads(sys.argv[1]))
