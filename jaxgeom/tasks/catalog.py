"""The tasks by name, with their prompts.

Instructions come first, so that the engine computes them once for all problems.
"""

from functools import partial

from jaxgeom.tasks import layouts
from jaxgeom.tasks.task import HubSplit, Task

_END_WITH = 'End with a line that has "{delimiter}" followed by '
_CHOOSE = f"Think step by step. {_END_WITH}the letter of your choice.\n\n"

_numeric = partial(Task, answer_kind="number", delimiter="Final:", max_answer_tokens=16)
_lettered = partial(Task, answer_kind="label", delimiter="Answer:", max_answer_tokens=8)

_ALL = (
    _numeric(
        "gsm8k",
        "GSM8K",
        instruction=f"Solve the problem step by step. {_END_WITH}the numeric answer.\n\n",
        layout=layouts.GSM8K,
        hub=HubSplit("openai/gsm8k", "main", "train"),
    ),
    _lettered(
        "scotus",
        "LexGLUE-SCOTUS",
        delimiter="Verdict:",
        labels=layouts.LETTERS,
        instruction=(
            "Analyse the US Supreme Court opinion below and decide which issue area it belongs to."
            f"\n\n{layouts.lettered(layouts.ISSUE_AREAS)}\n\nOpinion:\n"
        ),
        # After thousands of tokens of opinion, a model needs to be told again what is wanted.
        reminder=(
            "\n\nAnalyse the legal issue of this opinion step by step. "
            f"{_END_WITH}the letter of its issue area."
        ),
        layout=layouts.SCOTUS,
        hub=HubSplit("coastalcph/lex_glue", "scotus", "train"),
    ),
    _lettered(
        "casehold",
        "CaseHOLD",
        labels=layouts.LETTERS[:5],
        instruction=(
            "The passage below, from a court decision, cites a case whose holding is left out, "
            f"usually at <HOLDING>. Choose the holding that belongs there. {_CHOOSE}"
        ),
        layout=layouts.CASEHOLD,
        hub=HubSplit("coastalcph/lex_glue", "case_hold", "train"),
    ),
    _lettered(
        "gpqa",
        "GPQA",
        labels=layouts.LETTERS[:4],
        instruction=f"Answer the science question below. {_CHOOSE}",
        layout=layouts.GPQA,
        hub=HubSplit("Idavidrein/gpqa", "gpqa_extended", "train"),
    ),
    Task(
        "humaneval",
        "HumanEval",
        "code",
        instruction=(
            "Complete the Python function below. "
            "Reply with the whole function in one code block.\n\n"
        ),
        layout=layouts.HUMANEVAL,
        hub=HubSplit("openai/openai_humaneval", None, "test"),
    ),
    _lettered(
        "arc",
        "ARC-Challenge",
        labels=layouts.LETTERS[:5],
        instruction=f"Answer the science question below. {_CHOOSE}",
        layout=layouts.ARC,
        hub=HubSplit("allenai/ai2_arc", "ARC-Challenge", "test"),
    ),
    Task(
        "math",
        "MATH",
        "math",
        delimiter="Final:",
        max_answer_tokens=48,
        instruction=f"Solve the problem step by step. {_END_WITH}the answer in LaTeX.\n\n",
        layout=layouts.MATH,
        hub=HubSplit("HuggingFaceH4/MATH-500", None, "test"),
    ),
    _numeric(
        "synthetic",
        "Synthetic arithmetic",
        instruction='Solve the problem step by step, briefly. End with "{delimiter} <number>".\n\n',
    ),
    Task("prompts", "Your prompts", "text", max_answer_tokens=16, layout=layouts.PROMPTS),
)

TASKS: dict[str, Task] = {task.name: task for task in _ALL}
