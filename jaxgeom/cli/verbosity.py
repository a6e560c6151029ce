"""How much a command prints: one screen in all, unless it is given --details."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Option

SCREEN = 30
_UNCOUNTED = 4  # lines, such as that of a progress bar, which do not pass through here
_FIRST_NOTICES, _QUIET_SECONDS = 4, 30

Details = Annotated[bool, Option("--details", help="Print every table and step, not a summary.")]


@dataclass
class Output:
    """That of the command that is running."""

    details: bool = False
    notices: int = 0
    last_notice: float = field(default_factory=time.monotonic)

    @property
    def room(self) -> int:
        """The lines that are left for the summary."""
        return SCREEN - _UNCOUNTED - self.notices

    def admits(self, notice: str, *, is_progress: bool) -> bool:
        """Every warning is printed. Past its first few lines, progress is told now and then."""
        now = time.monotonic()
        is_due = self.notices < _FIRST_NOTICES or now - self.last_notice > _QUIET_SECONDS
        if is_admitted := self.details or is_due or not is_progress:
            self.notices, self.last_notice = self.notices + len(notice.splitlines()), now
        return is_admitted


OUTPUT = Output()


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
