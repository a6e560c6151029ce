"""A stage that is declared here, with nothing else changed, is saved, read, shown and exported."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import jaxgeom
from jaxgeom.report.blocks import Plot, Table, Text, new_figure
from jaxgeom.report.section import Section
from jaxgeom.result import Result
from jaxgeom.stages import STAGES, Stage
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import NO_VERDICT, Verdict, too_little_data
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import Standing, claim
from jaxgeom.store.records import unsaved
from jaxgeom.store.results import read_result, write_result

AWKWARD = "<script>$\\no$</script>"


class Pair(NamedTuple):
    name: str
    value: float | None


@dataclass(frozen=True, repr=False)
class Toy(Result):
    stage = "toy"

    mean: Interval
    pairs: dict[int, Pair]
    curve: np.ndarray
    verdict: Verdict = NO_VERDICT
    states: np.ndarray = unsaved()

    def headlines(self):
        return [f"mean {self.mean}"]


def tables(result):
    name = result.pairs[1].name
    return [Text(name), Table(name, (name, "x"), [(name, 2.5)], "pairs", detail=True)]


def plots(result):
    figure = new_figure(2, 2)
    figure.subplots().plot(result.table["x"])[0].axes.set_title(result.pairs[1].name)
    return [Plot("x", result.pairs[1].name, figure)]


@pytest.fixture
def toy():
    @Stage("the toy", "play", ("chains", "grades"))
    def toy():
        return Section(Toy, "Toy", tables, plots)

    yield Toy(
        Interval(1.5, math.nan, math.inf, 3),
        {1: Pair(AWKWARD, None)},
        np.array([[1, math.nan]]),
        too_little_data("correctness.measures", "there are three"),
        states=np.ones(2),
        table=pd.DataFrame({"x": [3.0, 4.0]}),
    )
    del STAGES["toy"]


def test_a_result_is_read_back_as_its_type(toy, tmp_path):
    toy.save(tmp_path)
    assert not {"states", "table"} & read_result(tmp_path, "toy").keys()
    found = Toy.read(tmp_path)
    assert found.pairs == toy.pairs and found.pairs[1].value is None and found.states is None
    np.testing.assert_equal(vars(found.mean), vars(Interval(1.5, math.nan, math.nan, 3)))
    np.testing.assert_equal(vars(found.verdict), vars(toy.verdict))
    np.testing.assert_array_equal(found.curve, toy.curve)
    pd.testing.assert_frame_equal(found.table, toy.table)


def test_what_an_earlier_version_lacks_has_its_default_and_other_gaps_are_damage(toy, tmp_path):
    saved = {"mean": toy.mean, "pairs": {}, "curve": [], "retired": 1}
    write_result(tmp_path, "toy", saved)
    assert Toy.read(tmp_path).verdict.brief() == "run the stage again"
    write_result(tmp_path, "toy", saved | {"mean": {"estimate": "much"}})
    with pytest.raises(jaxgeom.JaxgeomError, match=r"toy\.json is missing or damaged"):
        Toy.read(tmp_path)


@pytest.mark.parametrize("first_release", [False, True])
def test_a_lost_table_is_named(toy, tmp_path, first_release):
    toy.save(tmp_path)
    (tmp_path / "results/toy.parquet").unlink()
    if first_release:
        (tmp_path / "results/toy.json").write_text('{"curve": []}')
    with pytest.raises(jaxgeom.JaxgeomError, match=r"toy\.parquet is missing"):
        Toy.read(tmp_path)


def test_a_notebook_shows_the_section_with_text_as_text(toy):
    assert repr(toy) == "Toy: mean 1.5"
    (figure,) = figures = toy.plot()
    assert figure.axes[0].lines[0].get_ydata().tolist() == [3, 4]
    for html in toy._repr_html_(), figures._repr_html_():
        assert "&lt;script&gt;$\\no$" in html and "<script" not in html
    assert "2.5" in toy._repr_html_().partition("<details>")[2]


def test_the_page_the_exports_and_staleness_follow_from_the_record(toy, make_run, tmp_path):
    run = make_run(tmp_path, np.ones((2, 3, 4)), correct=[True, False])
    origin = Origin((Input.of(run),))
    with claim(tmp_path, ["toy"], origin):
        toy.save(tmp_path, origin)
    assert "<h2>Toy</h2>" in jaxgeom.write_report(tmp_path).read_text()
    exported = {path.name for path in tmp_path.glob("exports/*/toy-*")}
    assert {"toy-x.svg", "toy-pairs.csv", "toy-rows.parquet"} <= exported
    run.records[0] = replace(run.records[0], correct=False)
    assert "the toy on other grades (`jaxgeom play`)" in Standing(tmp_path, run).note()


@pytest.mark.parametrize("name", STAGES)
def test_every_stage_has_a_typed_result_with_a_short_repr(name):
    kind = STAGES[name].section().result
    assert issubclass(kind, Result) and kind.stage == name
    assert kind.__repr__ is Result.__repr__ and kind.headlines is not Result.headlines
