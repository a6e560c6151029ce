from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from jaxgeom.tasks import TASKS, Example, grade
from jaxgeom.tasks.equivalence import equivalent
from jaxgeom.tasks.execution import passes_tests
from jaxgeom.tasks.layouts import ISSUE_AREAS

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
    ],
)
def test_code(reply, correct):
    assert grade(TASKS["humaneval"], DOUBLE, reply, execute_code=True).correct is correct


def test_code_that_never_ends_fails():
    assert not passes_tests(DOUBLE, "import time\ntime.sleep(60)", seconds=0.2)
