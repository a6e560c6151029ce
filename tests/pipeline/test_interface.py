"""Collecting, and looking at a run, from a notebook."""

import inspect
import json
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import jaxgeom
from jaxgeom.cli.app import app
from jaxgeom.engine import Completion
from jaxgeom.pipeline.collection.settings import Collection


def test_every_option_has_help_in_python_on_the_command_line_and_in_the_manual():
    flags = {each.name: each for each in get_command(app).commands["collect"].params}
    keywords = inspect.signature(jaxgeom.collect).parameters
    manual = "".join(map(Path.read_text, Path(__file__).parents[2].glob("docs/c*.md")))
    assert set(keywords) == {*Collection.__dataclass_fields__, "out"}
    for name in keywords:
        assert re.search(rf"^  {name}: (?!None)\w", jaxgeom.collect.__doc__, re.M), name
        assert flags[name].help and flags[name].opts[0] in manual, name
    with pytest.raises(TypeError, match="max_tokens"):
        jaxgeom.collect("model", "out", max_tokens=3)


def test_the_version():
    assert jaxgeom.__version__ == version("jaxgeom")
    done = CliRunner().invoke(app, ["--version"])
    assert (done.exit_code, done.output) == (0, f"jaxgeom {jaxgeom.__version__}\n")


def test_a_run_of_rows_in_memory_is_that_of_their_file(tiny_model, tmp_path):
    rows = [{"id": 7, "prompt": "A secret?", "answer": 18}, {"prompt": "Two?"}]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    for data in (pd.DataFrame(rows), rows, tmp_path / "rows.json"):
        run = jaxgeom.collect(tiny_model, tmp_path / "run", data=data, max_new_tokens=2)
    (started,) = run.manifest["invocations"]
    assert started["settings"]["data"] == run.about.data_source == "your DataFrame"
    assert "secret" not in json.dumps(run.manifest)
    assert [(r.id, r.gold) for r in run.records] == [("7", "18"), ("1", None)]


@pytest.fixture
def run(make_run, tmp_path):
    states = [np.full((length, 64), length) for length in (3, 9, 5, 0, 700)]
    endings = ["stop", "stop", "stop", "non_finite", "length"]
    fields = {"correct": [True, False, True, None, None], "text": ["word " * 999] * 5}
    make_run(tmp_path, states, {"model": "<b>"}, stop_reason=endings, **fields)
    return jaxgeom.Run(str(tmp_path))


def test_a_slice_is_a_run_of_those_chains(run):
    assert len(run[:3]) == 3 and len(run[9:]) == 0 and len(run) == 5
    part = run[2::-1][:2]
    assert [chain.states[0, 0] for chain in part] == list(part.lengths) == [5, 9]
    assert list(part.anchors("end")[:, 0]) == [5, 9] and list(part.to_frame().id) == ["2", "1"]
    assert len(run[-1].states) == 700
    with pytest.raises(jaxgeom.JaxgeomError, match="give the whole run"):
        jaxgeom.measure_topology(run[:3])
    assert not (run.path / "results").exists()


def test_a_completion_shows_no_arrays():
    done = Completion(3, np.zeros(99, int), np.zeros((100, 8)), np.zeros(99), "stop")
    assert repr(done) == "Completion(3, states=(100, 8), 'stop')"


def test_a_run_shows_itself(run):
    assert len(repr(run[-1])) < 100 and "(700, 64)" in repr(run[-1])
    assert "2 of 3 (67%)" in run._repr_html_() and "&lt;b&gt;" in run._repr_html_()
    (figure,) = run.plot()
    assert [sum(bars.datavalues) for bars in figure.axes[0].containers] == [2, 1, 1]
    assert len(run[:0].plot()) == 1
