import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.decomposition import PCA
from tokenizers import Tokenizer
from typer.testing import CliRunner

import jaxgeom
from jaxgeom import JaxgeomError, Trajectories, kernels
from jaxgeom.analysis.geometry import paths
from jaxgeom.cli.app import app
from jaxgeom.pipeline.geometry.paths import refresh_paths, token_pieces
from jaxgeom.store.results import read_per_example


def test_paths_equal_scikit_learns_components_and_the_kernels_measures(traced_run):
    states = [chain.states.astype(float) for chain in traced_run]
    fit = PCA(3).fit(np.concatenate(states))
    saved = read_per_example(traced_run.path, "paths").iloc[5]
    scores = np.column_stack([saved.pc1, saved.pc2, saved.pc3])
    np.testing.assert_allclose(scores, fit.transform(states[5]), atol=2e-3)
    assert saved.turn[1:].mean() == pytest.approx(float(kernels.coherence(states[5])), abs=1e-6)
    directness = saved.to_end[0] / saved.step.sum()
    assert directness == pytest.approx(float(kernels.directness(states[5])))


def test_a_large_run_is_sampled_within_the_budget_and_keeps_its_rare_outcomes():
    lengths = np.random.default_rng(0).integers(0, 514, 7473)
    correct = (np.arange(7473) % 100 == 0).tolist()
    chains = Trajectories(lengths, 8, None, np.arange(7473), {"correct": correct})
    chosen = paths.choose_chains(chains, wanted=[7001])
    assert paths.MOST_STATES - 514 < lengths[chosen].sum() <= paths.MOST_STATES
    assert {7001, *np.flatnonzero(correct & (lengths > 1))} <= set(chosen)


def test_a_character_over_several_tokens_goes_to_the_last(tiny_model):
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    tokens = tokenizer.encode("x𝔁é<|eot_id|>", add_special_tokens=False).ids
    assert token_pieces(tokenizer, tokens, "x𝔁é") == ["x", "", "", "", "𝔁", "", "é", "<|eot_id|>"]
    assert token_pieces(tokenizer, tokens, "x")[-2] == "é"  # which is a part of its stop text
    assert token_pieces(tokenizer, tokens, "another model's text") is None


def test_the_page_says_which_chains_it_has_and_takes_requests(traced_run, monkeypatch):
    monkeypatch.setattr(paths, "MOST_CHAINS", 3)
    done = CliRunner().invoke(app, ["report", str(traced_run.path), "--chain", "17"])
    assert done.exit_code == 0, done.output
    assert "17" in read_per_example(traced_run.path, "paths").id.tolist()
    page = (traced_run.path / "report.html").read_text()
    assert "has 3 of the 24 chains" in page and "drawn at random" in page
    with pytest.raises(JaxgeomError, match="No chain has the id '99'"):
        refresh_paths(traced_run.path, ["99"])


def test_the_report_reads_no_states(traced_run):
    shutil.rmtree(traced_run.path / "shards")
    assert "has all 24 chains" in jaxgeom.write_report(traced_run.path).read_text()


def test_chains_without_a_path_are_counted(tmp_path, make_run):
    states = [np.eye(64)[:5], np.empty((0, 64))]
    make_run(tmp_path, states, stop_reason=["stop", "non_finite"])
    refresh_paths(tmp_path)
    assert "no finite path: 1." in jaxgeom.write_report(tmp_path).read_text()


def test_a_folder_of_format_1_says_what_it_lacks_and_gets_its_browser(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "store/format_1/run", tmp_path / "run")
    page = jaxgeom.write_report(folder).read_text()
    assert "Not in this folder yet: the geometry" in page and "chain-data" not in page
    assert CliRunner().invoke(app, ["report", str(folder)]).exit_code == 0
    assert "chain-data" in (folder / "report.html").read_text()
