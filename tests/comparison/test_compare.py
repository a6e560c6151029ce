"""Planted changes are found, what is not planted is not, and confounds are flagged."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import jaxgeom
from jaxgeom import JaxgeomError, Trajectories
from jaxgeom.analysis.comparison import chains as comparison
from jaxgeom.analysis.comparison.differences import _median_change
from jaxgeom.analysis.comparison.result import Study
from jaxgeom.analysis.geometry.starts import START_MEASURES
from jaxgeom.analysis.geometry.table import MEASURES
from jaxgeom.cli.terminal import print_results
from jaxgeom.report.comparison import plots as study_plots
from jaxgeom.statistics.intervals import (
    split_interval,
    spread_interval,
    weighted_interval,
)
from jaxgeom.statistics.verdict import Outcome
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.results import write_result
from tests.statistics.reference import bootstrap_interval

N, WIDTH, STATES = 48, 24, 16


@pytest.fixture(autouse=True)
def few_splits(monkeypatch):
    monkeypatch.setattr(comparison, "SPLITS", 8)


def planted(seed, n=N, width=WIDTH, dimension=6, drift=3.0, clusters=1):
    rng = np.random.default_rng(seed)
    starts = rng.normal(size=(n, width)) * np.where(np.arange(width) < dimension, 1, 0.02)
    starts[np.arange(n), -1 - np.arange(n) % clusters] += 20
    paths = rng.normal(size=(n, STATES, width))
    paths[:, :, 0] += np.linspace(0, drift, STATES)
    return (starts[:, None] + paths - paths[:, :1]).astype(np.float32)


def pair_of(first, second):
    (pair,) = jaxgeom.compare([Trajectories.from_arrays(x) for x in (first, second)]).pairs
    return pair


def asking(prompts):
    return {"prompt": prompts, "prompt_hash": prompts}


def alignment(chains):
    moves = np.array([chain[-1] - chain[0] for chain in chains], float)
    heading = moves.mean(0) / np.linalg.norm(moves.mean(0))
    return (moves @ heading / np.linalg.norm(moves, axis=1)).mean()


def d95(chains):
    return PCA(0.95, svd_solver="full").fit([chain[0] for chain in chains]).n_components_


def test_a_planted_change_of_dimension_is_found():
    first, second = planted(0, dimension=12), planted(1, dimension=4)
    found = pair_of(first, second).differences
    assert (found["d95_global"].first, found["d95_global"].second) == (d95(first), d95(second))
    for name in ("d_mle", "d95_global"):
        assert found[name].interval.high < 0 and found[name].percent.high < -20
        assert found[name].interval.estimate == found[name].value
        assert "lower" in found[name].sentence
    assert found["alignment"].differs is False and found["coherence"].differs is False
    reach = max(-found["coherence"].interval.low, found["coherence"].interval.high)
    assert f"not detected (over {reach:.3g} ruled out)" in found["coherence"].sentence


def test_a_planted_change_of_alignment_is_found():
    first, second = planted(0), planted(1, drift=9.0)
    found = pair_of(first, second).differences
    assert found["alignment"].value == pytest.approx(alignment(second) - alignment(first), abs=1e-5)
    assert found["alignment"].interval.low > 0.2 and found["alignment"].effect_size > 1
    assert found["d_mle"].differs is False


def test_a_planted_change_of_cluster_count_is_found():
    found = pair_of(planted(0, clusters=2), planted(1, clusters=4)).differences["clusters"]
    assert (found.first, found.second, found.differs) == (2, 4, True)


def test_pairing_by_prompt_finds_what_unpaired_samples_cannot(make_run, tmp_path):
    first = planted(0)
    second = first.copy()
    second[:, -1, 0] += 0.2
    order = np.random.default_rng(0).permutation(N)
    runs = [
        make_run(tmp_path / "a", first),
        make_run(tmp_path / "b", second[order], prompt_hash=list(map(str, order))),
        make_run(tmp_path / "c", second[order], **asking([f"Why {N + i}?" for i in range(N)])),
    ]
    paired, unpaired, _ = jaxgeom.compare(runs).pairs
    assert (paired.shared, paired.flags, paired.differences["alignment"].differs) == (N, [], True)
    found = unpaired.differences["alignment"]
    assert (unpaired.shared, found.differs, found.marks) == (0, False, "P")


def test_an_unfinished_run_is_compared_on_the_prompts_it_has(make_run, tmp_path, capsys):
    chains = planted(0, dimension=WIDTH).astype(np.float16)
    part = np.arange(0, N, 2)
    whole = make_run(tmp_path / "whole", chains)
    begun = make_run(tmp_path / "begun", chains[part], {"examples": N}, example=part.tolist())
    study = jaxgeom.compare([whole, begun], tmp_path / "study")

    assert study.conditions[0].geometry.d95_global.value > d95(chains[part])
    found = study.pairs[0].differences["d95_global"]
    assert (found.first, found.second, found.n) == (d95(chains[part]), d95(chains[part]), N // 2)
    assert found.marks == "PU" and study.common_n == N // 2
    print_results(tmp_path / "study", "study", details=True)
    assert "24 of its 48 chains" in " ".join(capsys.readouterr().out.split())
    assert not (tmp_path / "whole/results").exists()


def test_forced_and_unreadable_answers_stand_beside_the_accuracy(make_run, tmp_path, capsys):
    places = range(N)
    run = make_run(
        tmp_path / "run",
        planted(0),
        correct=[place < 6 for place in places],
        answer=["7" if place < 36 else None for place in places],
        answer_forced=[place >= 24 for place in places],
    )
    jaxgeom.compare([run], tmp_path / "study")
    print_results(tmp_path / "study", "study", details=True)
    print_results(run.path)
    printed = " ".join(capsys.readouterr().out.split())
    assert "planted 12 [6, 25] 50 25" in printed
    assert "No readable answer either way, so wrong 12 of 48" in printed


def test_a_run_that_has_grown_says_which_results_are_out_of_date(make_run, tmp_path, capsys):
    chains = planted(0)
    jaxgeom.analyze(make_run(tmp_path, chains[:24], {"examples": N}).path)
    print_results(tmp_path)
    assert "grown" not in capsys.readouterr().out
    make_run(tmp_path, chains[24:], {"examples": N}, example=range(24, N))
    print_results(tmp_path)
    printed = " ".join(capsys.readouterr().out.split())
    assert "grown to 48 chains. Out of date: the geometry on 24" in printed


def test_a_gain_in_alignment_from_finishing_more_chains_is_explained(make_run, tmp_path):
    runs = []
    for seed, finished, limit in (0, 16, 256), (1, 36, 512):
        chains = np.concatenate([planted(seed, drift=20)[:finished], planted(seed + 2)[finished:]])
        reasons = ["stop"] * finished + ["length"] * (N - finished)
        identity = {"model": f"org/m{seed}", "max_new_tokens": limit}
        runs.append(make_run(tmp_path / str(seed), chains, identity, stop_reason=reasons))
    study = jaxgeom.compare(runs)
    (pair,) = study.pairs
    assert study.models == ["m0", "m1"] and pair.kind == "scale"
    assert pair.differences["alignment"].differs and pair.differences["alignment"].marks == "TC"
    assert pair.differences["d_mle"].marks == ""
    finished = pair.controls["alignment_finished"]
    assert (finished.differs, finished.n, pair.controls["alignment_cut"].n) == (False, 16, 12)
    assert finished.first == pytest.approx(alignment([runs[0][i].states for i in range(16)]), 1e-3)


@pytest.mark.slow
def test_chains_of_one_prompt_count_as_one_draw():
    once = [planted(seed, n=16) for seed in (0, 1)]
    prompts = np.repeat(np.arange(16), 3)
    copies = [Trajectories.from_arrays(np.repeat(x, 3, axis=0), prompts=prompts) for x in once]
    assert pair_of(*(np.repeat(x, 3, axis=0) for x in once)).n == 16
    repeated = jaxgeom.compare(copies).pairs[0].differences["coherence"]
    single = pair_of(*once).differences["coherence"]
    assert repeated.n == 48
    width = single.interval.high - single.interval.low
    assert repeated.interval.high - repeated.interval.low == pytest.approx(width, rel=0.15)


@pytest.mark.slow
def test_analysed_array_files_of_other_widths_are_compared_without_the_files(tmp_path):
    chains = {"a": planted(0), "b": planted(1, width=16, dimension=3)}
    for name, states in chains.items():
        np.save(tmp_path / "states.npy", states)
        jaxgeom.analyze(tmp_path / "states.npy", tmp_path / name, controls=False)
    (tmp_path / "states.npy").unlink()
    jaxgeom.compare([tmp_path / "a", tmp_path / "b"], tmp_path / "study", published=True)

    saved = json.loads((tmp_path / "study/results/study.json").read_text())
    found = saved["pairs"][0]["differences"]
    assert found["d95_global"]["value"] == d95(chains["b"]) - d95(chains["a"])
    assert (found["d95_global"]["marks"], found["coherence"]["marks"]) == ("W", "")
    assert saved["published"]["values"]["d95_global"]["Law"] == [501, 274]

    with pytest.raises(JaxgeomError, match="a was measured with k = 10"):
        jaxgeom.compare([tmp_path / "a", tmp_path / "b"], k=5)
    (tmp_path / "b/results/geometry.npz").replace(tmp_path / "a/results/geometry.npz")
    with pytest.raises(JaxgeomError, match="run `jaxgeom analyze`"):
        jaxgeom.compare([tmp_path / "a"])


@pytest.mark.parametrize("sizes", [[N], [N, 1]])
def test_too_little_to_compare_is_said_and_not_judged(sizes, tmp_path, capsys):
    sets = [jaxgeom.measure_geometry(Trajectories.from_arrays(planted(0, n))) for n in sizes]
    study = jaxgeom.compare(sets, tmp_path)
    assert all(d.differs is None for pair in study.pairs for d in pair.differences.values())
    assert study.conditions[0].at_common_n["d95_global"] == d95(planted(0))
    print_results(tmp_path, "study")
    assert ("one condition" if len(sizes) == 1 else "Too few distinct") in capsys.readouterr().out


def test_what_cannot_be_compared_is_refused_before_anything_is_written(make_run, tmp_path):
    run = make_run(tmp_path / "run", planted(0, 2))
    for sources, out, cause in [
        ([run, tmp_path], "out", "not a run folder"),
        ([run, planted(0, 2)], "out", "from_arrays"),
        (run.path, "out", "one list"),
        ([], "out", "nothing to compare"),
        ([run, run], "run", "folder of its own"),
    ]:
        with pytest.raises(JaxgeomError, match=cause):
            jaxgeom.compare(sources, tmp_path / out)
    assert not (tmp_path / "out").exists()


def test_split_intervals_cover_a_statistic_of_neighbours_where_the_spread_overstates():
    def mean_gap(halves):
        gaps = np.diff(np.sort(halves, axis=-1))
        return np.log(gaps).mean(-1)

    rng = np.random.default_rng(0)
    truth = mean_gap(rng.normal(size=(20_000, 32))).mean()
    covered = []
    for sample in rng.normal(size=(600, 64)):
        values = mean_gap(rng.permuted(np.tile(sample, (32, 1)), axis=1).reshape(32, 2, 32)).T
        intervals = split_interval(values), spread_interval(values[0])
        covered.append([interval.low <= truth <= interval.high for interval in intervals])
    split, spread = np.mean(covered, axis=0)
    assert 0.94 < split < spread


def test_the_same_start_states_are_not_tested_in_whatever_order_they_come():
    first = planted(0).astype(float)
    second = planted(1) - planted(1)[:, :1] + first[:, :1]
    study = jaxgeom.compare([Trajectories.from_arrays(x) for x in (first, second[::-1])])
    (pair,) = study.pairs
    for name in START_MEASURES:
        assert pair.differences[name].verdict.outcome == Outcome.NOT_APPLICABLE
        assert "same start states" in pair.differences[name].sentence
    assert pair.shared == N and f"of the {len(MEASURES) - 1} tests" in study.notes[0]


def test_no_difference_depends_on_the_order_of_the_rows():
    first, second = planted(0), planted(1, dimension=4)
    tables = [
        jaxgeom.compare([Trajectories.from_arrays(x) for x in both]).to_frame()
        for both in ((first, second), (first[::-1], np.roll(second, 7, 0)))
    ]
    pd.testing.assert_frame_equal(*tables, atol=1e-5)


def test_rows_of_arrays_pair_only_if_their_start_states_correspond():
    first = planted(0)
    turned = first @ np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0]
    assert pair_of(first, turned).shared == N
    assert pair_of(first, planted(1)).shared == 0


@pytest.mark.parametrize(
    ("ids", "others", "shared"),
    [
        ("{}", "Be brief. What is {} plus one?", N),
        ("q{}", "Name a fruit, or else a nut, of row {}0.", 0),
        ("{:x}", "Put in other words, row {}0.", N),
    ],
)
def test_ids_pair_unless_they_only_number_unrelated_rows(ids, others, shared, make_run, tmp_path):
    runs = [
        make_run(
            tmp_path / str(seed),
            planted(seed),
            id=[ids.format(i) for i in range(N)],
            **asking([prompt.format(i) for i in range(N)]),
        )
        for seed, prompt in enumerate(["Think hard. What is {} plus one?", others])
    ]
    (pair,) = jaxgeom.compare(runs, tmp_path / "study").pairs
    assert pair.shared == shared and ("paired by id" in pair.flags[0].sentence) == bool(shared)
    note = study_plots._pairing(Study.read(tmp_path / "study").pairs)
    assert note == ("paired by prompt" if shared else "between unpaired prompts")


def test_a_change_of_coherence_from_loops_is_flagged_and_explained(make_run, tmp_path):
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(2, N, 65, WIDTH)).cumsum(2)
    tokens = rng.integers(10, 200, (2, N, 64))
    walks[1, ::2] = walks[1, ::2][:, np.arange(65) % 2]
    tokens[1, ::2] = tokens[1, ::2][:, np.arange(64) % 2]
    runs = [make_run(tmp_path / str(i), walks[i], tokens=tokens[i]) for i in (0, 1)]
    study = jaxgeom.compare(runs)
    (pair,) = study.pairs
    assert [each.loop_share for each in study.conditions] == [0, 0.5]
    assert pair.differences["coherence"].differs and pair.differences["coherence"].marks == "R"
    without = pair.controls["coherence_no_loop"]
    assert (without.differs, without.n, without.marks) == (False, N // 2, "")


def test_unlike_precisions_are_flagged(make_run, tmp_path):
    walks = np.random.default_rng(0).normal(size=(N, 65, WIDTH)).cumsum(1)
    exact = make_run(tmp_path / "exact", walks)
    rounded = make_run(tmp_path / "int8", walks.round(1), {"quantize": "int8"})
    (pair,) = jaxgeom.compare([exact, rounded]).pairs
    (flag,) = pair.flags
    assert flag.mark == "Q" and "int8 with float32" in flag.sentence
    assert {pair.differences[name].marks for name in ("coherence", "d_mle", "silhouette")} == {"Q"}


@pytest.mark.parametrize(
    ("identity", "said"),
    [
        ({"fp8_products": True}, "fp8_products is not set in one and true in the other."),
        ({"edits": "1f", "a_later_setting": 2}, "a_later_setting is not set in one and 2 in the"),
        ({"seed": 1, "layers": [0], "pool_layers": False, "labels_hash": "1f"}, None),
    ],
)
def test_any_other_setting_that_moves_states_is_flagged(make_run, tmp_path, identity, said):
    walks = np.random.default_rng(0).normal(size=(N, 65, WIDTH)).cumsum(1)
    runs = [make_run(tmp_path / name, walks, each) for name, each in (("a", {}), ("b", identity))]
    (pair,) = jaxgeom.compare(runs).pairs
    assert [said in flag.sentence for flag in pair.flags] == [True] * bool(said)
    marks = {pair.differences[name].marks for name in ("coherence", "d_mle", "silhouette")}
    assert marks == {"S" if said else ""}


def test_the_interval_of_a_median_is_that_of_resampling_one_by_one():
    pairs = np.random.default_rng(0).integers(20, size=(2, 30)).astype(float)
    groups = np.arange(30) // 4
    expected = bootstrap_interval(
        lambda a, b: np.median(b) - np.median(a), *pairs, groups=groups, resamples=200
    )
    assert weighted_interval(_median_change, *pairs, groups=groups, resamples=200) == expected


def reach(states):
    return 1e-7 * np.linalg.norm(states[-1] - states[0])


def test_every_measure_that_both_sides_have_is_compared_and_shown(make_run, tmp_path, capsys):
    sets = planted(0).astype(np.float16), planted(1, drift=9.0).astype(np.float16)
    runs = [make_run(tmp_path / str(place), x) for place, x in enumerate(sets)]
    jaxgeom.analyze(runs[0], measures={"reach": reach, "alone": np.max, "edited": np.min})
    jaxgeom.analyze(runs[1], measures={"reach": reach}, k=5)
    for place, run in enumerate(runs):
        rows = np.arange(N)[::-1]
        energy = pd.DataFrame({"example": rows, "sample": 0, "energy_published": rows * 2**place})
        write_result(run.path, "energy", {}, energy, Origin((Input.of(run),)))
    study = jaxgeom.compare(runs, tmp_path / "study", measures={"edited": np.mean})

    found = study.pairs[0].differences
    assert {name for name, row in MEASURES.items() if row.of != "start"} <= set(found)
    for name, function in ("reach", reach), ("edited", np.mean):
        expected = [np.mean([function(x) for x in each.astype(float)]) for each in sets]
        assert [found[name].first, found[name].second] == pytest.approx(expected, rel=1e-4)
    assert found["reach"].interval.low > 0 and found["directness"].differs
    assert found["energy.energy_published"].value == pytest.approx((N - 1) / 2)
    assert "alone" not in found and "both sides: alone." in " ".join(study.notes)

    saved = Study.read(tmp_path / "study")
    assert saved.pairs[0].differences["reach"] == found["reach"]
    assert set(found) <= set(saved.table["measure"])
    print_results(tmp_path / "study", "study", details=True)
    assert f"{found['reach'].second:.3g}" in capsys.readouterr().out
    assert len(repr(saved).splitlines()) < 5 and ">Directness<" in saved._repr_html_()
    assert found["reach"].sentence in str(saved)


def test_a_result_without_its_states_must_have_its_ends_and_the_users_measures(tmp_path):
    chains = Trajectories.from_arrays(planted(0))
    with pytest.raises(JaxgeomError, match=r"set 2 is a result without \['reach'\]"):
        jaxgeom.compare([chains, jaxgeom.measure_geometry(chains)], measures={"reach": reach})
    jaxgeom.analyze(chains, tmp_path)
    with pytest.raises(JaxgeomError, match="give its folder"):
        jaxgeom.compare([jaxgeom.Geometry.read(tmp_path)])


def test_graded_arrays_and_slices_of_a_run_get_accuracy_and_correctness(make_run, tmp_path):
    correct = np.arange(N) < 18
    states = np.where(correct[:, None, None], planted(0).cumsum(1), planted(0))
    run = make_run(
        tmp_path / "run", np.concatenate([states, planted(1)]), correct=correct.tolist() * 2
    )
    study = jaxgeom.compare([Trajectories.from_arrays(states, correct=correct), run[:N]], tmp_path)
    for each in study.conditions:
        assert each.accuracy.estimate == 18 / N and each.path is None
        assert each.correctness.measures["geometry.coherence"].auroc.estimate == 1
    assert "found in 2 of the 2 conditions tested" in study._repr_html_()
