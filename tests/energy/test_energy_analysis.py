import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from typer.testing import CliRunner

import jaxgeom
from benchmarks.peers import energy as energy_numpy
from jaxgeom import JaxgeomError, TextChain
from jaxgeom.analysis.energy import blocks
from jaxgeom.analysis.energy.chains import measure_chains
from jaxgeom.analysis.energy.result import EnergyResult
from jaxgeom.analysis.energy.titles import TITLES
from jaxgeom.cli.app import app
from jaxgeom.report.blocks import Table, Text
from jaxgeom.report.energy import section
from jaxgeom.report.energy.paths import flow_field
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_per_example, read_result, write_result
from jaxgeom_models.errors import ModelError

AWKWARD = [
    TextChain("ban", ["dan"], "bel", True),
    TextChain("ban", ["dan", "DAN"], "bel", False),
    TextChain("ban", ["", " "], "bel", False),
    TextChain("", ["dan", "fan"], "", False),
    TextChain("gan", ["fan " * 600, "", "dan"], "", False),
]


def write_rows(path, chains):
    path.write_text("".join(json.dumps(dataclasses.asdict(chain)) + "\n" for chain in chains))
    return path


def sentences(folder):
    blocks = section.tables(EnergyResult.read(folder))
    return " ".join(block.text for block in blocks if isinstance(block, Text))


@pytest.mark.parametrize("ends", [("questions", "answers"), ("answers",), ()])
def test_every_measure_of_ragged_chains_equals_numpy_loops(ends):
    """600 chains of three to eight steps fill more than one block."""
    rng = np.random.default_rng(0)

    def points(count):
        return rng.normal(size=(count, 192)) * np.r_[9, 6, 3, np.ones(189)] + 1

    steps = [points(count) for count in rng.integers(3, 9, 600)]
    steps[0][1] = steps[0][0]
    chains = jaxgeom.EmbeddedChains.from_arrays(
        steps, points(600), **{e: points(600) for e in ends}
    )
    assert blocks.BLOCK_VALUES < 600 * 10 * 192
    found, expected = measure_chains(chains, "published"), energy_numpy.measure_chains(chains)
    for name in TITLES:
        close = np.isclose(found.values[name], expected.values[name], 1e-3, 1e-3, equal_nan=True)
        on_a_bins_edge = 2 if name in ("entropy", "free_energy") else 0
        assert (~close).sum() <= on_a_bins_edge, name
    for ours, theirs in zip(found[1:3], expected[1:3], strict=True):
        np.testing.assert_allclose(np.concatenate(ours), np.concatenate(theirs), atol=1e-3)
    np.testing.assert_allclose(found.variance_shares, expected.variance_shares, rtol=1e-4)


def test_row_order_and_exact_copies_change_no_control():
    rng = np.random.default_rng(0)
    steps, goals, labels = rng.normal(size=(24, 2, 8)), rng.normal(size=(24, 8)), np.arange(24) % 2

    def summary(rows):
        chains = jaxgeom.EmbeddedChains.from_arrays(steps[rows], goals[rows], labels=labels[rows])
        result = jaxgeom.measure_energy(chains)
        assert "from arrays" in result._repr_html_() and len(repr(result).splitlines()) == 4
        saved = plain(result)
        return pd.json_normalize({name: saved[name] for name in ("sound", "conservation", "means")})

    once = summary(np.arange(24))
    pd.testing.assert_frame_equal(summary(rng.permutation(24)), once, atol=1e-4)
    ends = once.filter(regex=r"sound\.auroc.*(low|high)").columns
    pd.testing.assert_frame_equal(summary(np.arange(192) % 24)[ends], once[ends], atol=1e-4)


def test_awkward_chains_get_a_counted_outcome(tmp_path, tiny_bert):
    data = write_rows(tmp_path / "chains.jsonl", AWKWARD)
    arguments = ["energy", str(data), "--model", str(tiny_bert), "--out", str(tmp_path)]
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "No test of valid against invalid" in done.output
    result, rows = read_result(tmp_path, "energy"), read_per_example(tmp_path, "energy")
    assert rows.status.tolist() == ["one_step", "measured", "no_steps", "no_goal", "measured"]
    assert rows.energy.notna().tolist() == (rows.status == "measured").tolist()
    assert {name: count for name, count in result["counts"].items() if count} == {
        **{"chains": 5, "measured": 2, "questions": 2, "invalid": 2},
        **{"one_step": 1, "no_steps": 1, "no_goal": 1, "repeated_steps": 1, "texts_cut": 1},
        **{"blank_steps": 3, "blank_questions": 1, "blank_answers": 2},
    }
    missing = rows[rows.status == "measured"][list(TITLES)].isna().sum()
    undefined = {name: x["excluded"] for name, x in result["means"].items() if x["excluded"]}
    assert undefined == missing[missing > 0].to_dict()
    assert undefined["torsion"] == 2
    assert (tmp_path / "report.html").read_text().count("<img") == 10


@pytest.mark.parametrize(
    "chains", [AWKWARD[:1], AWKWARD[1:2], [TextChain("", ["a", "a"], "b", x) for x in (0, 0, 1, 1)]]
)
def test_chains_that_show_nothing_still_give_tables(tmp_path, tiny_bert, chains):
    result = jaxgeom.energy(chains, tmp_path, model=tiny_bert, published=True)
    assert result.summary.counts["chains"] == len(chains)
    for each in result, EnergyResult.read(tmp_path):
        assert "nan" not in str([x.cells() for x in section.tables(each) if isinstance(x, Table)])


@pytest.mark.slow
def test_a_planted_difference_is_found_and_set_beside_the_paper(
    tmp_path, tiny_bert, planted_chains
):
    data = write_rows(tmp_path / "chains.jsonl", [*planted_chains, TextChain("a", ["b", "c"])])
    result = jaxgeom.energy(data, tmp_path, model=tiny_bert, published=True)
    saved, rows = read_result(tmp_path, "energy"), read_per_example(tmp_path, "energy")
    assert saved["sound"]["auroc"]["energy_published"]["low"] > 0.6
    assert (saved["counts"]["unlabelled"], saved["paper"]["t_tests"]["kinetic"]["n"]) == (1, 240)
    np.testing.assert_array_equal(rows.energy, result["energy_published"])
    entropy = next(row for row in saved["published"] if row["quantity"] == "Mean entropy")
    assert entropy["computed"] == pytest.approx(rows.entropy.mean())
    assert not all(row["reproduced"] for row in saved["published"])
    assert "is higher than chance" in sentences(tmp_path)
    assert "not known to" in jaxgeom.write_report(tmp_path).read_text()
    assert "AUROC of plain relevance" in repr(result)
    assert len(result.plot()) == 11

    # Earlier versions saved no verdicts.
    del saved["sound"]["verdicts"], saved["sound"]["cross_validation"]["verdict"]
    for each in saved["conservation"].values():
        del each["verdict"]
    write_result(tmp_path, "energy", saved, rows)
    assert "run the stage again" in sentences(tmp_path) and "higher than" not in sentences(tmp_path)


@pytest.mark.parametrize(
    ("goal", "text"), [("both", "ban bel"), ("question", "ban"), ("answer", "bel")]
)
def test_ranking_orders_by_energy_with_undefined_chains_last(encoder, goal, text):
    candidates = [["dan"], "sum tot. Fan gan.", ["ban", "ban bel"], ["kit", "lum"]]
    ranked = jaxgeom.rank_chains(candidates, question="ban", answer="bel", model=encoder, goal=goal)
    expected = {}
    for position, steps in enumerate([["sum tot.", "Fan gan."], *candidates[2:]], 1):
        a, b, aim = encoder.embed([*steps, text]).vectors
        expected[position] = np.linalg.norm(b - a) - (a + b) @ aim / 2
    assert [x.position for x in ranked] == [*sorted(expected, key=expected.get), 0]
    assert [x.energy for x in ranked[:3]] == pytest.approx(sorted(expected.values()), abs=1e-3)
    assert (ranked[3].rank, ranked[3].status) == (4, "one_step")


def test_the_rank_command_ranks_within_each_question(tmp_path, tiny_bert):
    data = write_rows(tmp_path / "chains.jsonl", AWKWARD)
    done = CliRunner().invoke(app, ["rank", str(data), "--model", str(tiny_bert)])
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(x["position"], x["rank"]) for x in rows] == [(1, 1), (0, 2), (2, 3), (3, 1), (4, 1)]
    assert rows[1]["energy"] is None and rows[1]["status"] == "one_step"


def test_flow_field_is_the_mean_step_of_each_cell():
    paths = [np.array([[x, y], [x - np.sign(x), y]]) for x in (-5.0, 5.0) for y in (0, 0.1, 0.2, 9)]
    starts, steps = flow_field(paths, 2)
    np.testing.assert_allclose(starts, [[-5, 0.1], [5, 0.1]])
    np.testing.assert_allclose(steps, [[1, 0], [-1, 0]])


def test_a_busy_folder_is_refused_before_the_model_is_loaded(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(JaxgeomError, match="Another process"):
        jaxgeom.energy(AWKWARD, tmp_path, model=tmp_path)


def test_rows_in_memory_give_what_their_file_gives(tmp_path, encoder):
    from datasets import Dataset

    rows = [dataclasses.asdict(chain) for chain in AWKWARD]
    expected = jaxgeom.measure_energy(write_rows(tmp_path / "a.jsonl", AWKWARD), model=encoder)
    order = [x.position for x in jaxgeom.rank(tmp_path / "a.jsonl", model=encoder)]
    for number, data in enumerate([rows, pd.DataFrame(rows), Dataset.from_list(rows), AWKWARD]):
        found = jaxgeom.energy(data, tmp_path / str(number), model=encoder)
        pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
        assert plain(EnergyResult.read(tmp_path / str(number))) == plain(found)
        assert [x.position for x in jaxgeom.rank(data, model=encoder)] == order
    with pytest.raises(JaxgeomError, match=r"DataFrame is not a run folder.*`out=`"):
        jaxgeom.energy(pd.DataFrame(rows), model=encoder)


def test_a_bert_without_its_vocabulary_or_with_nan_weights_is_refused(make_bert):
    from safetensors.numpy import load_file, save_file

    folder = make_bert()
    weights = load_file(folder / "model.safetensors")
    weights["embeddings.LayerNorm.bias"][0] = np.nan
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(ModelError, match="NaN or infinity"):
        jaxgeom.rank_chains(AWKWARD[1:2], model=folder)
    for name in ("vocab.txt", "tokenizer_config.json"):
        (folder / name).unlink()
    with pytest.raises(ModelError, match=r"tokenizer\.json"):
        jaxgeom.rank_chains(AWKWARD[1:2], model=folder)


def test_unusable_input_is_refused(encoder):
    good, arrays = [np.ones((2, 3))], jaxgeom.EmbeddedChains.from_arrays
    for message, call in {
        "has a step": lambda: jaxgeom.measure_energy(AWKWARD[2:3], model=encoder),
        "`variant=` is 'x'": lambda: jaxgeom.measure_energy(AWKWARD, model=encoder, variant="x"),
        "`goal=` is ": lambda: jaxgeom.measure_energy(AWKWARD, model=encoder, goal="x"),
        "list of texts": lambda: jaxgeom.rank_chains("a. b.", question="q", model=encoder),
        "one goal": lambda: arrays(good, np.ones((1, 4))),
        "NaN or infinity": lambda: arrays(good, np.full((1, 3), np.nan)),
        "already embedded": lambda: jaxgeom.measure_energy(arrays(good, np.ones((1, 3))), limit=1),
        "Labels": lambda: arrays(good, np.ones((1, 3)), labels=[2]),
        "three or more": lambda: jaxgeom.measure_energy(arrays([np.eye(2)], np.ones((1, 2)))),
    }.items():
        with pytest.raises(JaxgeomError, match=message):
            call()
