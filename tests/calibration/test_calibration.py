"""A short run of the suite, and the rules that keep every verdict in it."""

import ast
from pathlib import Path

import pytest

import jaxgeom
from jaxgeom.statistics.questions import QUESTIONS
from tests.calibration import data, suite

CASES = {
    f"{stage}: {case.setting}": case for stage, cases in suite.all_cases().items() for case in cases
}
PACKAGE = Path(jaxgeom.__file__).parent
SHORT = {"null_sets": 30, "planted_sets": 5}


@pytest.fixture(scope="module")
def real_run(tmp_path_factory):
    model, folder = "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("real") / "run"
    return jaxgeom.collect(model, folder, task="synthetic", limit=96, max_new_tokens=32).path


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.real])
def test_verdicts_hold_their_level_and_find_what_is_planted(name):
    assert [rate for rate in suite.measure(CASES[name], **SHORT) if not rate.passes] == []


@pytest.mark.parity
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.real])
def test_verdicts_hold_their_level_on_real_states(name, real_run, monkeypatch):
    monkeypatch.setenv(data.RUN_VARIABLE, str(real_run))
    assert [rate for rate in suite.measure(CASES[name], **SHORT) if not rate.passes] == []


def test_every_question_has_null_and_planted_cases():
    assert {question for case in CASES.values() for question in case.null} == set(QUESTIONS)
    assert {question for case in CASES.values() for question in case.planted} == set(QUESTIONS)


def _decides(node):
    """Whether code makes a verdict by hand, or compares an end of an interval or a p-value."""

    def name(part):
        key = part.slice if isinstance(part, ast.Subscript) else part
        return getattr(key, "attr", None) or getattr(key, "id", None) or getattr(key, "value", None)

    if isinstance(node, ast.Call):
        return name(node.func) in ("Verdict", "excludes", "multipletests")
    if isinstance(node, ast.Compare) and isinstance(
        node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE
    ):
        sides = [node.left, *node.comparators]
        fields = {name(side) for side in sides if isinstance(side, ast.Attribute | ast.Subscript)}
        bars = {name(part) for part in ast.walk(node) if isinstance(part, ast.Name)}
        return bool(fields & {"low", "high", "p", "pvalue"} or bars & {"ALPHA", "LEVEL"})
    return False


@pytest.mark.parametrize(
    "code", ["x.low > 0", "0.5 < x['high']", "t.pvalue < 0.05", "p < 1 - LEVEL", "x.excludes()"]
)
def test_a_decision_by_hand_is_recognised(code):
    assert _decides(ast.parse(code, mode="eval").body)


def test_only_the_statistics_package_decides():
    by_hand = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        if path.parent.name != "statistics"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if _decides(node)
    ]
    assert by_hand == []
