"""What a page and a command open with."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from experiments import run as experiments
from jaxgeom.analysis.comparison.result import Difference, Pair
from jaxgeom.cli import verbosity
from jaxgeom.cli.app import app
from jaxgeom.cli.terminal import print_results
from jaxgeom.report.blocks import Table
from jaxgeom.report.comparison.findings import account
from jaxgeom.report.page import Report
from jaxgeom.stages import STAGES
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Evidence, decide

STORE = Path(__file__).parents[1] / "store"
SAVED = sorted(path.parent for path in STORE.glob("*/*/results"))


@pytest.mark.parametrize("folder", SAVED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_folder_opens_with_a_few_plain_findings_on_one_screen(folder, capsys, monkeypatch):
    report = Report(folder)
    found = report.findings()
    assert 3 <= len(found) <= 6
    for stage, finding in found:
        assert not re.search(r"\[[-+\d]|\bnan\b", finding.sentence)
        tables = {x.name for x in report.shown()[stage].blocks if isinstance(x, Table)}
        assert finding.evidence in {"", "d95", *tables}

    monkeypatch.setenv("COLUMNS", "80")
    print_results(folder, *STAGES)
    summary = capsys.readouterr().out
    assert len(summary.splitlines()) <= 26 and found[0][1].sentence in " ".join(summary.split())
    print_results(folder, *STAGES, details=True)
    everything = capsys.readouterr().out
    assert len(everything) > len(summary) and not re.search(r"[ \[(]-0\.0+[%,\] ]", everything)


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


def test_progress_gives_way_and_warnings_do_not(monkeypatch):
    monkeypatch.setattr(verbosity, "_QUIET_SECONDS", float("inf"))
    output = verbosity.Output()
    room = output.room
    assert sum(output.admits("Training", is_progress=True) for _ in range(20)) == 4
    assert output.admits("Careful", is_progress=False) and output.room == room - 5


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
