"""Results as the first release saved them, of a tiny random model with planted grades.

Never make first_release.zip again: it stands for the folders that users have.
"""

import json
import shutil
from pathlib import Path

import pytest

import jaxgeom
from jaxgeom.analysis.topology.evaluation import GuidedEvaluation
from jaxgeom.analysis.topology.result import Topology
from jaxgeom.store.records import plain


@pytest.fixture
def folders(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("first_release.zip"), tmp_path)
    return tmp_path


def saved(folders, stage):
    return json.loads((folders / stage / "results" / f"{stage}.json").read_bytes())


def test_its_topology_opens_whole_and_gives_no_uncalibrated_verdict(folders):
    result, stored = Topology.read(folders / "topology"), saved(folders, "topology")
    for name in "counts", "means", "betti_curves", "correlations", "first_chain":
        assert plain(getattr(result, name)) == stored[name]
    assert plain(result.collapse) == stored["collapse"] | {"verdicts": {}}
    diagram, row = result.first_chain.diagrams["layer"][0], result.table.iloc[0]
    assert diagram.total_persistence == row.total_persistence
    assert diagram.betti_signature == (row.betti_0, row.betti_1, row.betti_2)
    assert "run the stage again" in repr(result)
    assert "Correlation with a chain" in result._repr_html_() and len(result.plot()) == 6


def test_its_guided_decoding_opens_whole_and_gives_no_uncalibrated_verdict(folders):
    result, stored = GuidedEvaluation.read(folders / "guided"), saved(folders, "guided")
    for name in "arms", "improvements":
        assert plain(getattr(result, name)) == stored[name]
    assert (result.about.model, result.options.tau) == ("tiny", stored["options"]["tau"])
    assert len(result.table) == 4 * 24
    page = jaxgeom.write_report(folders / "guided").read_text()
    assert "run the stage again" in page and "calibrated on 6 other" in page and "<img" in page
