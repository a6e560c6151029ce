"""Load a task's examples from the user's rows, from the hub or from the generator."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from jaxgeom.errors import JaxgeomError, notices, option
from jaxgeom.tasks import synthetic
from jaxgeom.tasks.catalog import TASKS
from jaxgeom.tasks.columns import Columns
from jaxgeom.tasks.conversations import with_reply, with_system
from jaxgeom.tasks.hub import read_hub
from jaxgeom.tasks.labels import read_labels
from jaxgeom.tasks.rows import Data, read_rows, source_name
from jaxgeom.tasks.task import Example, Layout, Task


@dataclass(frozen=True)
class TaskData:
    """Examples in input order, where they came from, and how many rows were empty."""

    task: Task
    examples: list[Example] = field(repr=False)
    source: str
    skipped: int


def load_examples(
    task: str | Task,
    data: Data | None = None,
    *,
    limit: int | None = None,
    seed: int = 0,
    steps: int | Sequence[int] | None = None,
    delimiter: str | None = None,
    replies: bool = False,
) -> TaskData:
    """The examples of a task, from `data` or else from the task's own source.

    Args:
        task: a name in `TASKS`, or a `Task`.
        data: rows in the task's columns: a file, a list, a DataFrame or a `datasets.Dataset`.
        limit: keep the first rows of `data`, or a seeded sample of a split on the hub.
        seed: draws that sample, the order of GPQA's options and the synthetic problems.
        steps: the synthetic task's number of steps; several numbers are used in turn.
        delimiter: the text that precedes the answer, in place of the task's own.
        replies: whether each row also has a `reply` to replay, and perhaps its grade `correct`.

    Returns:
        The task, its examples in input order, their source, and the count of blank rows.

    Example:
        >>> load_examples("prompts", [{"prompt": "2 + 2?", "answer": 4}]).examples[0].gold
        '4'
    """
    task = find_task(task, delimiter)
    if limit is not None and limit < 1:
        raise JaxgeomError(f"The limit is {limit}; give at least 1, or none for every row.")
    if replies and data is None:
        raise JaxgeomError(f"There are no replies to read; give their rows as {option('data')}.")
    if task.layout is not None:
        if steps is not None:
            raise JaxgeomError(f"Only the synthetic task has steps; leave them out of {task.name}.")
        examples, source, skipped = _read(task, task.layout, data, limit, seed, replies)
    elif data is not None:
        raise JaxgeomError("The synthetic task makes its own problems; use the task 'prompts'.")
    else:
        steps = synthetic.DEFAULT_STEPS if steps is None else steps
        examples = synthetic.synthetic_examples(limit or synthetic.DEFAULT_COUNT, seed, steps)
        source, skipped = f"synthetic (seed {seed})", 0
    instruction = task.instruction.replace("{delimiter}", task.delimiter or "")
    reminder = task.reminder.replace("{delimiter}", task.delimiter or "")
    examples = [replace(e, opening=instruction + e.opening, closing=reminder) for e in examples]
    return TaskData(task, examples, source, skipped)


def find_task(name: str | Task, delimiter: str | None) -> Task:
    if not (task := name if isinstance(name, Task) else TASKS.get(name)):
        raise JaxgeomError(f"There is no task {name!r}; choose one of {', '.join(TASKS)}.")
    if delimiter is None:
        return task
    if task.answer_kind == "code":
        raise JaxgeomError(f"{task.title} is answered with code; leave the delimiter out.")
    if not delimiter.strip():
        raise JaxgeomError("The delimiter is blank; give the text before the answer, as 'Answer:'.")
    return replace(task, delimiter=delimiter.strip())


def _read(
    task: Task, layout: Layout, data: Data | None, limit: int | None, seed: int, replies: bool
) -> tuple[list[Example], str, int]:
    if data is not None:
        required = layout.required + ("reply",) * replies
        optional = (*layout.optional, "system") + ("correct",) * replies
        source, table = source_name(data), read_rows(data, required, optional)
    elif task.hub is not None:
        source, table = str(task.hub), read_hub(task.hub, Columns(*layout[:2]), limit, seed)
    else:
        raise JaxgeomError(
            f"There are no prompts to run; give {option('data')} rows with a "
            f"'{layout.required[0]}' column."
        )
    examples: list[Example] = []
    skipped = table.skipped
    labels = read_labels(table.rows) if data is not None else [{} for _ in table.rows]
    for row, own in zip(table.rows, labels, strict=True):
        if len(examples) == limit:
            break
        if example := layout.read(row, seed):
            example = with_system(with_reply(example, row) if replies else example, row)
            examples.append(replace(example, id=example.id or str(len(examples)), labels=own))
        else:
            skipped += 1
    if not examples:
        raise JaxgeomError(f"Every '{layout.required[0]}' in {source} is empty; fill them in.")
    if not replies and (answered := sum(example.reply is not None for example in examples)):
        notices.warning(
            f"{answered:,} of the conversations in {source} end with the assistant's turn, which "
            "the model will write anew; `jaxgeom replay` reads such turns as they are."
        )
        examples = [replace(example, reply=None) for example in examples]
    return examples, source, skipped
