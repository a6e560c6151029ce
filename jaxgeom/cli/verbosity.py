"""How much a command prints: one screen in all, unless it is given --details."""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Option

SCREEN = 30
_UNCOUNTED = 2  # the lines of the hub's download bars, which do not pass through here
# Past its first lines, progress waits four times as long for each further one: in all, 11 hours.
_FIRST_PROGRESS, _MOST_PROGRESS, _FIRST_WAIT = 5, 11, 30

Details = Annotated[bool, Option("--details", help="Print every table and step, not a summary.")]


@dataclass
class Output:
    """That of the command that is running."""

    details: bool = False
    lines: int = 0
    progress_lines: int = 0
    waits: int = 0
    last_progress: float = field(default_factory=lambda: time.monotonic())

    @property
    def room(self) -> int:
        """The lines that are left for the summary."""
        return SCREEN - _UNCOUNTED - self.lines

    def admits(self, notice: str, *, is_progress: bool) -> bool:
        """Every warning is printed. Progress is told ever more rarely, and at last not at all."""
        if is_progress and not self.details:
            total, now = self.progress_lines + height(notice), time.monotonic()
            if total > _FIRST_PROGRESS:
                if total > _MOST_PROGRESS or now - self.last_progress < _FIRST_WAIT * 4**self.waits:
                    return False
                self.waits += 1
            self.progress_lines, self.last_progress = total, now
        self.lines += height(notice)
        return True


OUTPUT = Output()


def height(text: str) -> int:
    """The lines that it takes once the terminal has wrapped it; under a pipe, at 80 columns."""
    width = shutil.get_terminal_size().columns
    return sum(math.ceil(len(line) / width) or 1 for line in text.split("\n"))


def say(text: str) -> None:
    """Print what the summary after it must leave room for."""
    OUTPUT.admits(text, is_progress=False)
    print(text, flush=True)


def with_details(command: Callable[..., None]) -> Callable[..., None]:
    """The command with the flag --details, which it never sees itself."""

    @wraps(command)
    def run(*, details: bool = False, **given: Any) -> None:
        OUTPUT.details = details
        try:
            command(**given)
        finally:
            vars(OUTPUT).update(vars(Output()))

    flag = Parameter("details", Parameter.KEYWORD_ONLY, default=False, annotation=Details)
    vars(run)["__signature__"] = Signature([*signature(command).parameters.values(), flag])
    return run
