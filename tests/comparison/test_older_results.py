"""Results from before verdicts were saved show their numbers, and none of their conclusions."""

import numpy as np

import jaxgeom
from jaxgeom.report.blocks import Table
from jaxgeom.report.comparison import section as study
from jaxgeom.report.correctness import section as correctness
from jaxgeom.store.results import read_result, write_result

ADDED = {"verdict", "verdicts", "unforced", "loop_share", "lead"}
CONCLUSION = "It is no different."


def as_before(saved):
    if isinstance(saved, list):
        return [*map(as_before, saved)]
    if not isinstance(saved, dict):
        return saved
    older = {key: as_before(value) for key, value in saved.items() if key not in ADDED}
    words = {"sentence": CONCLUSION, "sentences": [CONCLUSION]}
    return older | {key: words[key] for key in words.keys() & older.keys()}


def test_older_results_keep_their_numbers_and_ask_for_new_verdicts(make_run, tmp_path):
    chains = np.random.default_rng(0).normal(size=(2, 48, 16, 24))
    runs = [make_run(tmp_path / str(i), chains[i], correct=[True, False] * 24) for i in (0, 1)]
    found = jaxgeom.compare(runs, tmp_path / "new")
    saved = as_before(read_result(tmp_path / "new", "study"))
    write_result(tmp_path, "study", saved)
    write_result(tmp_path, "correctness", saved["conditions"][0]["correctness"])

    auroc = found.conditions[0].correctness.measures["geometry.coherence"].auroc.estimate
    for section in study.SECTION, correctness.SECTION:
        blocks = section.tables(section.result.read(tmp_path))
        shown = str([each.cells() if isinstance(each, Table) else each.text for each in blocks])
        assert f"{auroc:.2f} [" in shown and "run the stage again" in shown
        assert CONCLUSION not in shown and "ruled out)" not in shown
