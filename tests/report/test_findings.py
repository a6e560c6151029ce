"""What a page and a command open with."""

import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from experiments import run as experiments
from jaxgeom.analysis.comparison.result import Difference, Pair
from jaxgeom.analysis.topology.correlation import Correlation
from jaxgeom.cli import verbosity
from jaxgeom.cli.app import app
from jaxgeom.cli.endings import plain_endings
from jaxgeom.cli.terminal import print_results, print_rows, show
from jaxgeom.errors import notices
from jaxgeom.pipeline import counting
from jaxgeom.report.blocks import Table
from jaxgeom.report.comparison.findings import account
from jaxgeom.report.page import Report
from jaxgeom.stages import STAGES
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Evidence, decide
from tests.report.test_figures import EXAMPLES

STORE = Path(__file__).parents[1] / "store"
SAVED = [*sorted(path.parent for path in STORE.glob("*/*/results")), *EXAMPLES]


@pytest.mark.parametrize("folder", SAVED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_folder_opens_with_a_few_plain_findings_on_one_screen(folder, capsys, monkeypatch):
    report = Report(folder)
    found = report.findings()
    assert 3 <= len(found) <= 6
    assert not re.search(r"\b1 (steps|chains)", " ".join(x.sentence for _, x in found))
    for stage, finding in found:
        assert not re.search(r"\[[-+\d]|\bnan\b", finding.sentence)
        tables = {x.name for x in report.shown()[stage].blocks if isinstance(x, Table)}
        assert finding.evidence in {"", "d95", *tables}

    monkeypatch.setenv("COLUMNS", "80")
    print_results(folder, *STAGES)
    summary = capsys.readouterr().out
    assert len(summary.splitlines()) <= 28 and found[0][1].sentence in " ".join(summary.split())
    print_results(folder, *STAGES, details=True)
    everything = capsys.readouterr().out
    assert len(everything) > len(summary) and not re.search(r"[ \[(]-0\.0+[%,\] ]", everything)


@pytest.mark.parametrize("folder", EXAMPLES, ids=lambda path: path.name)
def test_a_sections_first_table_says_what_each_row_is(folder):
    for stage, part in Report(folder).shown().items():
        first = next(x for x in part.blocks if isinstance(x, Table))
        defined = {str(row[0]) for row in first.rows if getattr(row[0], "meaning", "")}
        assert defined == {str(row[0]) for row in first.rows}, stage


@pytest.mark.parametrize(("sign", "word"), [(1, "correct"), (-1, "wrong")])
def test_the_finding_on_persistence_follows_the_correlations_sign(sign, word):
    part = Report(STORE / "every_stage/run").shown()["topology"]
    effect = Interval(0.4 * sign, 0.4 * sign - 0.1, 0.4 * sign + 0.1, 50)
    each = Correlation(None, effect, effect)
    result = replace(
        part.result,
        not_measurable=None,
        correlations={"total_persistence": each, "tokens": each},
        verdicts={"pearson_fixed_length": decide("comparison.alignment", Evidence(effect))},
    )
    assert f"goes with {word} answers" in part.section.findings(result)[0].sentence


def test_every_command_takes_details():
    commands = [*typer.main.get_command(app).commands.values()]
    for command in (*commands, typer.main.get_command(experiments.app)):
        assert any("--details" in each.opts for each in command.params), command.name


def test_details_last_for_one_command(traced_run):
    outputs = [
        CliRunner().invoke(app, ["report", str(traced_run.path), *flags]).output
        for flags in (["--details"], [])
    ]
    assert ["Prompts cut to fit" in each for each in outputs] == [True, False]


def wrapped(text):
    return sum(-(-len(line) // 80) or 1 for line in text.splitlines())


@pytest.mark.parametrize("stages", [(), tuple(STAGES)], ids=["collect", "analyze"])
def test_a_job_of_two_days_fits_one_screen_and_still_tells_its_progress(
    stages, tmp_path, monkeypatch, capsys
):
    folder, now = shutil.copytree(STORE / "every_stage/run", tmp_path / "run"), [0.0]
    clock = SimpleNamespace(monotonic=lambda: now[0])
    for module in counting, verbosity:
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(Report, "write", lambda *_: None)
    monkeypatch.setenv("COLUMNS", "80")

    @verbosity.with_details
    def job():
        notices.info("Loading " + "a long name " * 10)
        with counting.Counting("chains", 1440) as bar:
            for _ in range(1440):
                now[0] += 120
                bar.add()
        notices.warning("Careful")
        show(folder, *stages, then="Texts: " + "x" * 100)

    with plain_endings():
        job()
    out, err = capsys.readouterr()
    told = [int(count) for count in re.findall(r"(\d+)/1,440 chains", err)]
    assert wrapped(out + err) <= 30 and "Careful" in err and "* [" in out
    assert told[0] == 1 and told[-1] > 300
    with plain_endings():
        job(details=True)
    assert capsys.readouterr().err.count("/1,440") == 1440


@pytest.mark.parametrize(
    ("is_terminal", "is_saved"), [(False, False), (False, True), (True, False)]
)
def test_rows_are_whole_only_for_a_pipe(is_terminal, is_saved, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    print_rows(rows := [f"{n} " * 60 for n in range(100)], "Two\nlines", is_saved=is_saved)
    out = capsys.readouterr().out
    if is_terminal or is_saved:
        assert 20 < wrapped(out) <= 30 and "--details" in out and out.endswith("Two\nlines\n")
    else:
        assert out.splitlines() == [*rows, "Two", "lines"]


def change(value, reach, marks=""):
    effect = Interval(value, value - reach, value + reach, 50)
    verdict = decide("comparison.alignment", Evidence(effect))
    return Difference(0.9, 0.9 + value, value, 50, effect, verdict=verdict, marks=marks)


@pytest.mark.parametrize(
    ("finished", "cut", "strength", "words"),
    [
        ((0.006, 0.004), None, "explained by its control", "gap of -0.209 is +0.006 where both"),
        ((0.006, 0.02), (-0.01, 0.05), "explained by its control", "how the chains ended"),
        ((0.006, 0.02), (-0.2, 0.05), "found", "partly explained by how the chains ended"),
        ((0.006, 0.5), None, "found", "not ruled out: the two also differ in cut-off chains"),
        ((-0.2, 0.05), None, "found", "No confound that was checked explains it"),
    ],
)
def test_a_control_explains_only_a_difference_that_it_rules_out(finished, cut, strength, words):
    given = {"alignment_finished": finished, "alignment_cut": cut}
    controls = {name: change(*each) for name, each in given.items() if each}
    pair = Pair(0, 1, "scale", 50, 50, [], {"alignment": change(-0.209, 0.05, "C")}, controls)
    found = account(pair, "alignment")
    assert found.strength == strength and words in found.sentence


def test_the_papers_values_stay_out_of_a_users_comparison():
    part = Report(STORE / "every_stage/study").shown()["study"]
    own = replace(part.result, published={})
    assert "Published" not in part.section.html(own)
    assert part.section.tables(own)[0].name == "differences-1"
    assert not [plot.name for plot in part.section.plots(own) if plot.name[0].isdigit()]
