"""The progress bar of work that comes in pieces of like size."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

_LOG_SECONDS = 60  # between lines, where the output is a file and a bar cannot be redrawn


class Counting(Progress):
    """Shows "12/80 forks" and the time left."""

    def __init__(self, things: str, total: int, done: int = 0) -> None:
        self._count = TextColumn("{task.completed:,}/{task.total:,} {task.description}")
        columns = BarColumn(20), self._count, TimeRemainingColumn(elapsed_when_finished=True)
        super().__init__(*columns, console=Console(stderr=True))
        self._bar, self._logged = (
            self.add_task(things, total=total, completed=done),
            time.monotonic(),
        )

    def add(self) -> None:
        self.advance(self._bar)
        if not self.console.is_terminal and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            self.console.print(self._count.render(self.tasks[0]))
