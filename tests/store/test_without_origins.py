"""without_origins/ holds results from before they recorded their origin. It is never regenerated.

Its run has 24 chains. The energy was measured on 20 of them, and entered the verdicts on all.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import jaxgeom
from jaxgeom.cli.terminal import print_results
from jaxgeom.report.energy import section as energy
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.ownership import is_foreign
from jaxgeom.store.provenance import Standing, require_room_for
from jaxgeom.store.results import read_result


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "without_origins", tmp_path / "moved")


def test_their_files_are_ours(stored):
    files = list(stored.glob("*/results/*"))
    assert len(files) == 14 and not any(map(is_foreign, files))


def test_what_is_stale_is_read_from_their_content(stored, capsys):
    run = jaxgeom.Run.open(stored / "run")
    standing = Standing(run.path, run)
    assert standing.current == ["geometry", "paths"]
    assert standing.stale == {
        "energy": "on 20",
        "correctness": "on an earlier result of the energy",
    }
    print_results(run.path, "geometry", "energy")
    printed = " ".join(capsys.readouterr().out.split())
    assert (
        "Coherence" in printed
        and "Out of date: the" in printed
        and energy.SECTION.title not in printed
    )

    run.records[0] = replace(run.records[0], correct=not run.records[0].correct)
    assert Standing(run.path, run).current == ["geometry"]


@pytest.mark.slow
def test_the_same_commands_work_and_keep_them(stored):
    before = read_result(stored / "run", "geometry")
    jaxgeom.analyze(stored / "run", controls=False)
    assert read_result(stored / "run", "geometry") == before
    jaxgeom.analyze(stored / "x.npy", controls=False, k=5)
    (kept,) = (stored / "x-geometry/earlier").iterdir()
    assert read_result(kept, "geometry")["options"]["k"] == 10
    both = Origin((Input.of(stored / "run"), Input.of(stored / "x.npy")))
    require_room_for(stored / "study", ["study"], both)


def test_other_sources_are_refused(stored):
    other = shutil.copy(stored / "x.npy", stored / "y.npy")
    with pytest.raises(jaxgeom.JaxgeomError, match=r"holds the geometry of x\.npy"):
        jaxgeom.analyze(other, stored / "x-geometry")
    with pytest.raises(jaxgeom.JaxgeomError, match=r"holds the comparison of x\.npy"):
        jaxgeom.compare([stored / "run", other], stored / "study")
