"""Tasks: rows become prompts, and replies become answers and grades."""

from jaxgeom.tasks.answers import answer_position as answer_position
from jaxgeom.tasks.answers import answer_token as answer_token
from jaxgeom.tasks.answers import decode as decode
from jaxgeom.tasks.answers import forcing_reserve as forcing_reserve
from jaxgeom.tasks.answers import forcing_tokens as forcing_tokens
from jaxgeom.tasks.answers import gold_token as gold_token
from jaxgeom.tasks.answers import locate_answer as locate_answer
from jaxgeom.tasks.answers import reply_text as reply_text
from jaxgeom.tasks.catalog import TASKS as TASKS
from jaxgeom.tasks.encoding import Prompt as Prompt
from jaxgeom.tasks.encoding import encode_prompts as encode_prompts
from jaxgeom.tasks.encoding import reply_tokens as reply_tokens
from jaxgeom.tasks.grading import Assessment as Assessment
from jaxgeom.tasks.grading import Grade as Grade
from jaxgeom.tasks.grading import assess as assess
from jaxgeom.tasks.grading import commitments as commitments
from jaxgeom.tasks.grading import grade as grade
from jaxgeom.tasks.loading import TaskData as TaskData
from jaxgeom.tasks.loading import load_examples as load_examples
from jaxgeom.tasks.stops import StopTexts as StopTexts
from jaxgeom.tasks.task import Example as Example
from jaxgeom.tasks.task import Task as Task
from jaxgeom.tasks.templates import is_raw as is_raw
from jaxgeom.tasks.templates import set_up_tokenizer as set_up_tokenizer
