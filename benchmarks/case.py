"""What a benchmark is made of: a job on one input, done by jaxgeom and by its peers."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Literal

import jaxgeom

Size = Literal["small", "large", "target"]

Timed = Literal["first command", "command again", "new process", "warm"]
"""A command with an empty compilation cache or with the one it left; a new Python process up to
its first answer, or a later call in it."""

Answer = Mapping[str, Any]
"""Arrays by name. Those that a peer gives must equal jaxgeom's."""

Call = Callable[[Path], Answer]
"""Does the job once. It gets a new folder, which starts as a copy of the inputs' `run`, if any."""

OWN_SECONDS = "seconds"
"""A job that times only a part of itself, such as an epoch, gives that in its answer."""


@dataclass(frozen=True)
class Peer:
    """Another tool's way to do the job. Of the peers with one name, the fastest counts.

    Attributes:
      function: "module:name" under `benchmarks`. It is called like `Case.python`, with that
        function's options and then `options`.
    """

    name: str
    function: str
    options: Mapping[str, Any] = field(default_factory=dict)


def settings(name: str, function: str, **choices: Sequence[Any]) -> list[Peer]:
    """A peer with every combination of the choices."""
    combinations = product(*choices.values())
    return [Peer(name, function, dict(zip(choices, each, strict=True))) for each in combinations]


DTYPES = ("bfloat16", "float32")


@dataclass(frozen=True)
class Case:
    """Each side runs in a process of its own, so its module imports what it needs in functions.

    Attributes:
      inputs: `inputs(folder, sources)` writes the files that all sides read. It is not timed.
      python: `python(inputs folder)` reads them and returns the `Call`.
      command: the arguments of `jaxgeom`, with `{inputs}` and `{out}` for the two folders.
      saved: reads the command's answer from `{out}` or, if it `prints` it, from its output.
      tolerance: absolute and relative at once; by name, where 1e-4 does not serve.
      in_bfloat16: what is compared instead if a side has that `dtype`. By name, the relative
        error of a whole array of floats, or the share of other values that may differ.
      unordered: the rows of an answer may come in any order.
      only: the timings to take, if not all that `python` and `command` allow.
    """

    job: str
    input: str
    size: Size
    inputs: partial[None] | None = None
    python: partial[Call] | None = None
    command: Sequence[str] = ()
    saved: Callable[[Path], Answer] | None = None
    prints: bool = False
    peers: Sequence[Peer] = ()
    tolerance: Mapping[str, float] = field(default_factory=dict)
    in_bfloat16: Mapping[str, float] = field(default_factory=dict)
    unordered: bool = False
    only: Sequence[Timed] = ()

    @property
    def title(self) -> str:
        return f"{self.job}, {self.input}"

    @property
    def timed(self) -> Sequence[Timed]:
        command: list[Timed] = ["first command", "command again"] if self.command else []
        python: list[Timed] = ["new process", "warm"] if self.python else []
        return self.only or command + python


def stage(folder: Path, name: str, **options: Any) -> Call:
    """An `out` among the options is the folder of the inputs' copy."""

    def call(out: Path) -> Answer:
        getattr(jaxgeom, name)(out, **options | ({"out": out} if "out" in options else {}))
        return {}

    return call


def stage_case(
    job: str, title: str, size: Size, run: partial[None], name: str, **options: Any
) -> Case:
    """The command of this name on a run, and its function. No other tool does the job."""
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    return Case(
        job, title, size, run, partial(stage, name=name, **options), [name, "{out}", *flags]
    )


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower().replace(",", "")).strip("-")
