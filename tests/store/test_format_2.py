"""format_2/ was written by 0.2.0.dev1. It is never regenerated: later versions must open it."""

import json
import shutil
from pathlib import Path

import numpy as np

import jaxgeom
from jaxgeom.stages import STAGES
from jaxgeom.store.writer import RunWriter
from tests.sections import sections_of

STORED = Path(__file__).parent / "format_2"


def test_a_run_folder_and_its_results_open_whole():
    shown, left_out = sections_of(STORED / "run", STAGES)
    run, geometry, topology = (shown[name][1] for name in ("collection", "geometry", "topology"))
    found = {
        "states": np.concatenate([chain.states for chain in run]),
        "tokens": np.concatenate([chain.tokens for chain in run]),
        "layers": run.layer_states(3),
        "before_answer": run.anchors("before_answer"),
        "coherence": geometry.table.coherence,
        "total_persistence": topology.table.total_persistence,
    }
    for name, expected in np.load(STORED / "expected.npz").items():
        np.testing.assert_array_equal(found[name], expected)
    assert run.manifest["format_version"] == 2
    assert [record.id for record in run.records] == [f"synthetic-{n}" for n in range(4)]
    saved = {path.stem for path in (STORED / "run/results").iterdir()}
    assert saved == shown.keys() - {"collection"} and not left_out
    for section, result in shown.values():
        assert section.title in result._repr_html_()


def test_a_manifest_of_version_1_changes_only_when_its_run_gains_chains(tmp_path):
    folder = shutil.copytree(STORED.with_name("format_1") / "run", tmp_path / "run")
    before = jaxgeom.Run(folder)
    writer = RunWriter(folder, before.manifest["identity"])
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 1
    writer.begin({}, {})
    after = jaxgeom.Run(folder)
    assert after.manifest["format_version"] == 2 and after.records == before.records
