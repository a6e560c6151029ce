"""Tasks: rows become prompts, and replies become answers and grades."""

from jaxgeom.tasks.answers import (
    answer_position,
    answer_token,
    decode,
    forcing_tokens,
    gold_token,
    locate_answer,
    most_forcing_tokens,
    reply_text,
)
from jaxgeom.tasks.catalog import TASKS
from jaxgeom.tasks.encoding import Prompt, encode_prompts
from jaxgeom.tasks.grading import Assessment, Grade, assess, commitments, grade
from jaxgeom.tasks.loading import TaskData, load_examples
from jaxgeom.tasks.task import Example, Task

__all__ = [
    "TASKS",
    "Assessment",
    "Example",
    "Grade",
    "Prompt",
    "Task",
    "TaskData",
    "answer_position",
    "answer_token",
    "assess",
    "commitments",
    "decode",
    "encode_prompts",
    "forcing_tokens",
    "gold_token",
    "grade",
    "load_examples",
    "locate_answer",
    "most_forcing_tokens",
    "reply_text",
]
