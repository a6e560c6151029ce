import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from jaxgeom.tasks import TASKS, Example, assess, grade, load_examples
from jaxgeom.tasks.equivalence import equivalent
from jaxgeom.tasks.execution import passes_tests
from jaxgeom.tasks.layouts import ISSUE_AREAS

SHARED = Path(__file__).parents[2].parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")

RIGHT, WRONG = "def double(x):\n    return 2 * x\n", "def double(x):\n    return x\n"
DOUBLE = Example(
    "0",
    code_stub='import math\n\ndef double(x):\n    """Twice x."""\n',
    code_test="def check(f):\n    assert f(3) == 6\n\ncheck(double)\n",
)


@pytest.mark.parametrize(
    ("reply", "gold", "answer", "correct"),
    [
        ("It is 3.\nFinal: 72", "72", "72", True),
        ("**Final:** $1,250.00.", "1250", "1250", True),
        ("Final: \\boxed{1{,}250}", "1250", "1250", True),
        ("Final: Ben has 100 apples in 2 bags.\n5", "100", "100", True),
        ("Final: 48 + 24 = 72 clips", "72", "72", True),
        ("Final: 72 clips (48 + 24)", "72", "72", True),
        ("Final: -$5", "-5", "-5", True),
        ("Final: -5", "5", "-5", False),
        ("Final: 7.5", "7", "7.5", False),
        ("Final: 72\nFinal: 73", "72", None, False),
        ("Final: unknown", "72", None, False),
        ("The answer is 72.", "72", "72", True),
        ("She sold 48 + 24 = 72 clips, and then", "72", None, False),
    ],
)
def test_numbers(reply, gold, answer, correct):
    assert grade(TASKS["gsm8k"], Example("0", gold=gold), reply) == (answer, correct)


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("B", "B"),
        ("**(B)** Civil Rights", "B"),
        ("b.", "B"),
        ("The correct answer is B.", "B"),
        ("A is the closest", "A"),
        ("I. Judicial Power", "I"),
        ("Civil Rights", "B"),
        ("federal taxation.", "L"),
        ("Federalism", "J"),
        ("I think so", None),
        ("I'm unsure", None),
        ("A careful reading", None),
        ("Affirmed", None),
        ("Z", None),
    ],
)
def test_labels(line, label):
    example = Example("0", gold="B", choices=ISSUE_AREAS)
    assert grade(TASKS["scotus"], example, f"Verdict: {line}") == (label, label == "B")


@pytest.mark.parametrize(
    ("task", "written", "gold", "correct"),
    [
        ("math", "0.5", r"\frac{1}{2}", True),
        ("math", r"**$\sqrt{8}$**", r"2\sqrt{2}", True),
        ("math", "\n\\[\n\\boxed{(x+1)^2}\n\\]", "x^2+2x+1", True),
        ("math", r"The answer is $(3, \pi/2)$.", r"\left( 3, \frac{\pi}{2} \right)", True),
        ("math", r"\text{Evelyn}", r"\text{Evelyn}", True),
        ("math", "(1, 2]", "(1, 2)", False),
        ("math", r"\frac{1}{3}", r"\frac{1}{2}", False),
        ("gsm8k", r"$\frac{36}{2}$", "18", True),
        ("gsm8k", r"\boxed{\frac{36}{2}}", "18", True),
        ("gsm8k", "36/2 dollars", "18", True),
        ("gsm8k", "3/4", "3", False),
    ],
)
def test_mathematics_is_graded_off_the_main_thread(task, written, gold, correct):
    with ThreadPoolExecutor(1) as pool:
        graded = pool.submit(grade, TASKS[task], Example("0", gold=gold), f"Final: {written}")
    assert graded.result().correct is correct


def test_an_answer_that_never_evaluates_is_ungraded_and_grading_goes_on():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(equivalent, "1", "9^{9^{9^{9}}}", seconds=0.2).result() is None
    assert equivalent("2", "1+1") is True


@pytest.mark.parametrize(
    ("delimiter", "reply", "gold", "correct"),
    [
        (None, "The capital is paris.", "Paris", True),
        (None, "A Parisian café", "Paris", False),
        (None, "2 and 2 make 4.0", "4", True),
        (None, "4 and 1 make 5", "4", False),
        (None, "Agent 7", "007", False),
        (None, "Agent 007", "007", True),
        (None, "B is a gas", "A", False),
        (None, "Anything", None, None),
        ("So:", "Rome? So: **Paris**, France", "Paris", True),
        ("So:", "So: __Paris__", "Paris", True),
        ("So:", "Paris? So: not Paris", "Paris", False),
        ("So:", "So: a gas, B", "A", False),
        ("So:", "So: (A)", "A", True),
        ("So:", "Paris", None, None),
    ],
)
def test_own_answers(delimiter, reply, gold, correct):
    task = replace(TASKS["prompts"], delimiter=delimiter)
    assert grade(task, Example("0", gold=gold), reply).correct is correct


def test_code_is_run_only_when_asked(tmp_path):
    witness = tmp_path / "ran"
    reply = f"```python\nopen({str(witness)!r}, 'w')\ndef double(x):\n    return 2 * x\n```"
    assert grade(TASKS["humaneval"], DOUBLE, reply).correct is None
    assert not witness.exists()
    assert grade(TASKS["humaneval"], DOUBLE, reply, execute_code=True).correct is True
    assert witness.exists()


@pytest.mark.parametrize(
    ("reply", "correct"),
    [
        ("    return math.floor(2 * x)", True),
        ("```\n>>> double(1)\n```\nSo:\n```python\ndef double(x):\n    return x + x", True),
        ("def double(x):\n    return x + x\nif __name__ == '__main__':\n    input()", True),
        ("    return x", False),
        ("raise SystemExit(0)", False),
        ("I cannot.", False),
        (f"```python\nfrom __future__ import annotations\n{RIGHT}```", True),
        (f"```python\n{WRONG}```\nNo.\n</think>\n```python\n{RIGHT}```", True),
        (f"<think>```python\n{RIGHT}```", False),
        (f"Sure:\n\n{RIGHT}\nIt doubles x.", True),
        (f"```python\n{RIGHT}```\nUse it:\n```python\nprint(double(input()))\n```", True),
        (f"```python\ndef double(x):\n    pass\n```\nbecomes\n```py\n{RIGHT}```", True),
        (f"```\n{RIGHT}```\nOr:\n```\ndef double(x):\n    return x + x\n```", True),
        (f"```\n{WRONG}```\nOr:\n```\n{RIGHT}```", False),
        ("```\ndef add(x):\n  return x + x\n```\n```\ndef double(x):\n  return add(x)\n```", True),
        ("- So:\n  ```python\n  def double(x):\n      return 2 * x\n  ```", True),
        ("```python\nreturn 2 * x\n```", True),
        ("    return 2 * x\n```\nThat is all.", True),
        (f"```python\nimport sys\n{WRONG}sys.exit(57)\n```", False),
        ("def double(x):\n    import os\n    os._exit(0)", False),
        ("import atexit, os\natexit.register(os._exit, 0)\n" + WRONG, False),
    ],
)
def test_code(reply, correct):
    assert grade(TASKS["humaneval"], DOUBLE, reply, execute_code=True).correct is correct


def test_code_that_never_ends_fails():
    assert not passes_tests(DOUBLE, "import time\ntime.sleep(60)", seconds=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "piece",
    [
        "9",
        "1,",
        "1+",
        "(",
        "{",
        "\\boxed{",
        "Final: 1 ",
        "Answer: A or ",
        "*",
        " ",
        "\n",
        "$",
        "_",
        "```\n",
        "def double(",
        "the answer is ",
        "a",
        "A ",
        "\\[",
        "x^",
        "<think>",
        "no, ",
    ],
)
def test_a_vast_repetitive_reply_is_graded(piece):
    """A pattern that backtracks would take hours here."""
    reply = piece * (60_000 // len(piece))
    for name, gold in [("gsm8k", "5"), ("arc", "C"), ("prompts", "C"), ("prompts", "Oslo")]:
        task = TASKS[name]
        assert not grade(task, Example("0", gold=gold), f"{task.delimiter or ''} {reply}").correct
    assert assess(TASKS["humaneval"], DOUBLE, reply).unreadable == "none"


def test_plain_numbers_do_not_start_math_verify():
    program = """
from jaxgeom.tasks import TASKS, Example, equivalence, grade
for reply in ("Final: $1,250.00", "Final: 2500/2", "Final: 1000 + 250 = 1250"):
    assert grade(TASKS["gsm8k"], Example("0", gold="1250"), reply).correct
assert equivalence._checker.cache_info().misses == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@needs_shared
def test_the_published_marks_of_gsm8k_solutions():
    task, marks = replace(TASKS["gsm8k"], delimiter="A:"), []
    for line in (SHARED / "data/gsm8k/model_solutions.jsonl").read_text().splitlines():
        row = json.loads(line)
        example = Example("0", gold=row["ground_truth"].rpartition("A:")[2].strip())
        for marked in (value for value in row.values() if isinstance(value, dict)):
            marks.append(grade(task, example, marked["solution"]).correct is marked["is_correct"])
    assert sum(marks) == len(marks) == 5276


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("form", ["{body}", "Here it is:\n```python\n{stub}{body}```\nDone."])
def test_the_canonical_solutions_of_humaneval_pass(form):
    path = SHARED / "data/humaneval/HumanEval.jsonl.gz"
    rows = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    data, passed = load_examples("humaneval", path), {}
    for example, row in zip(data.examples, rows, strict=True):
        reply = form.format(stub=row["prompt"], body=row["canonical_solution"])
        passed[example.id] = grade(data.task, example, reply, execute_code=True).correct
    assert len(passed) == 164 and not [id for id in passed if not passed[id]]


@needs_shared
def test_the_shared_replies():
    for line in (SHARED / "cases/replies.jsonl").read_text().splitlines():
        case = json.loads(line)
        example = Example("0", **case["example"])
        graded = grade(TASKS[case["task"]], example, case["reply"], execute_code=True)
        assert graded.correct is case["correct"], case
