"""Progress bars, and that of work that comes in pieces of like size."""

import logging
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn

from jaxgeom.errors import notices

_LOG_SECONDS = 60  # between lines, where the output is a file and a bar cannot be redrawn


class Bar(Progress):
    """It leaves no line behind. Where it cannot be redrawn, it tells its state in words."""

    def __init__(self, *columns: ProgressColumn) -> None:
        console, self._told = Console(stderr=True), time.monotonic()
        is_drawn = console.is_interactive or console.is_jupyter
        super().__init__(
            BarColumn(20), *columns, console=console, transient=True, disable=not is_drawn
        )

    def tell(self, state: str) -> None:
        if self.disable and time.monotonic() - self._told > _LOG_SECONDS:
            self._told = time.monotonic()
            if notices.isEnabledFor(logging.INFO):  # A command decides how much of it to print.
                notices.info(state)
            else:
                self.console.print(state)


class Counting(Bar):
    """Shows "12/80 forks" and the time left."""

    def __init__(self, things: str, total: int, done: int = 0) -> None:
        self._count = TextColumn("{task.completed:,}/{task.total:,} {task.description}")
        super().__init__(self._count, TimeRemainingColumn())
        self._bar = self.add_task(things, total=total, completed=done)

    def add(self) -> None:
        self.advance(self._bar)
        self.tell(self._count.text_format.format(task=self.tasks[0]))
