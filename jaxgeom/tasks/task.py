"""What a task and one of its problems are."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

from jaxgeom.tasks.cells import Row

Turn = tuple[str, str]  # a role, and what it says
Label = str | int | float | bool


@dataclass(frozen=True)
class Example:
    """A message for the model and what is needed to grade the reply.

    The message is `opening + document + closing`, and only `document` may be cut to fit a budget.
    `choices` are the texts behind the task's labels; `steps` is known for synthetic problems.
    `turns` come before the message, the system's first. `reply` is a text to replay, and `correct`
    the user's own grade of it. `labels` are the row's other columns.
    """

    id: str
    opening: str = ""
    document: str = ""
    closing: str = ""
    gold: str | None = None
    choices: tuple[str, ...] = ()
    code_stub: str = ""
    code_test: str = ""
    steps: int | None = None
    turns: tuple[Turn, ...] = ()
    reply: str | None = None
    correct: bool | None = None
    labels: dict[str, Label] = field(default_factory=dict, hash=False)

    @property
    def message(self) -> str:
        return self.opening + self.document + self.closing

    @property
    def has_system(self) -> bool:
        return bool(self.turns) and self.turns[0][0] == "system"

    def under(self, system: str | None) -> Self:
        """With this system message, unless it has its own."""
        if system is None or self.has_system:
            return self
        return replace(self, turns=(("system", system), *self.turns))


class HubSplit(NamedTuple):
    """Where a task's rows are on the Hugging Face hub."""

    repository: str
    config: str | None
    split: str

    def __str__(self) -> str:
        return f"{self.repository} ({', '.join(filter(None, [self.config, self.split]))})"


class Layout(NamedTuple):
    """The columns of a task's rows, and how a row and a seed become an example.

    `read` leaves out the task's instruction, and gives None for a row to skip and count.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...]
    read: Callable[[Row, int], Example | None]


@dataclass(frozen=True)
class Task:
    """How to ask, where the answer stands in the reply, and how it is graded.

    `instruction` goes before every problem and `reminder` after it; `{delimiter}` in either is
    filled in. `max_answer_tokens` is how many tokens to decode after a forced delimiter.
    """

    name: str
    title: str
    answer_kind: Literal["number", "math", "label", "code", "text"]
    delimiter: str | None = None
    max_answer_tokens: int = 0
    labels: tuple[str, ...] = ()
    instruction: str = ""
    reminder: str = ""
    layout: Layout | None = None
    hub: HubSplit | None = None
