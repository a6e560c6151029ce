import numpy as np

from jaxgeom.report import collection
from jaxgeom.store.chain import GRADING_RULE
from jaxgeom.store.run import Run

FIELDS = ("text", "answer", "correct", "answer_forced", "grading_rule")


def reopened(make_run, folder, identity, rows, **alike):
    fields = dict(zip(FIELDS, zip(*rows, strict=True), strict=True))
    fields |= {name: [value] * len(rows) for name, value in alike.items()}
    make_run(folder, [np.ones((2, 3))] * len(rows), identity, **fields)
    return Run.open(folder)


def test_chains_of_an_earlier_rule_are_graded_again(tmp_path, make_run):
    rows = [
        ("Final: 3 1/2", "3", True, False, 1),
        ("Final: 8\nFinal: 3", "3", True, False, 1),
        ("<think>Final: 3", "3", True, False, 1),
        ("So \\boxed{3}", "9", False, True, 1),
        ("I add them", "3", True, True, 1),
        ("Left as it is", "3", True, True, GRADING_RULE),
    ]
    identity = {"task": "gsm8k", "delimiter": "Final:"}
    run = reopened(make_run, tmp_path, identity, rows, gold="3")
    assert [(r.answer, r.correct, r.unreadable, r.answer_forced) for r in run.records] == [
        ("7/2", False, None, False),
        (None, False, "several", False),
        (None, False, "none", False),
        ("3", True, None, False),
        ("3", True, None, True),
        ("3", True, None, True),
    ]
    assert [chain.record for chain in run] == run.records
    facts = dict(collection.tables(Run(tmp_path))[0].rows)
    assert facts["Of those, gave several"] == facts["Of those, gave none"] == "1 of 2 (50%)"


def test_a_template_that_opened_the_thinking_is_told_from_the_replies(tmp_path, make_run):
    rows = [("Hm.</think>Oslo", "Oslo", True, False, 1), ("Oslo, I guess", "Oslo", True, False, 1)]
    run = reopened(make_run, tmp_path, {"delimiter": None}, rows, gold="Oslo")
    assert [record.correct for record in run.records] == [True, False]


def test_a_result_of_running_code_stands_only_for_the_same_program(tmp_path, make_run):
    one, other, exits = (f"def f():\n    {line}" for line in ("return 1", "return 2", "exit(57)"))
    rows = [
        (f"```python\n{one}\n```", one, True, False, 1),
        (f"<think>```python\n{one}\n```</think>```python\n{other}\n```", one, True, False, 1),
        (exits, exits, True, False, 1),
    ]
    run = reopened(make_run, tmp_path, {"task": "humaneval", "delimiter": None}, rows)
    assert [record.correct for record in run.records] == [True, None, None]
