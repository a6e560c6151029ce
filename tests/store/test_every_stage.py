"""every_stage/ holds what the last version with untyped results saved. It is never regenerated.

The models were tiny and random, and only their paths have been shortened since. figures.txt lists
the figures that that version drew from each folder.
"""

import shutil
from pathlib import Path

import pytest

import jaxgeom
from jaxgeom.stages import STAGES
from tests.sections import sections_of

STORED = Path(__file__).parent / "every_stage"
FOLDERS = ["run", "chains", "guided", "study"]


@pytest.mark.parametrize("name", FOLDERS)
def test_each_result_is_current_and_shows_itself(name):
    saved = {path.stem for path in (STORED / name / "results").iterdir()}
    shown, left_out = sections_of(STORED / name, STAGES)
    assert saved == shown.keys() - {"collection"} and not left_out
    for stage in saved:
        section, result = shown[stage]
        assert len(repr(result).splitlines()) <= 12
        assert section.title in result._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("name", FOLDERS)
def test_the_page_has_every_figure_that_it_had(name, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "moved") / name
    jaxgeom.write_report(folder)
    drawn = {path.stem for path in folder.glob("exports/figures/*.png")}
    listed = (folder / "figures.txt").read_text().replace("geometry-phase", "geometry-clusters")
    assert drawn >= set(listed.split())
