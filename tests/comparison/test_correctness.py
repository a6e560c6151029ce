from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import jaxgeom
from jaxgeom.analysis.comparison.learnability import learnability
from jaxgeom.analysis.correctness import Column, score_measures
from jaxgeom.statistics.auroc import auroc_interval
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.results import read_result, write_result
from tests.calibration.cases.comparison import trained


def scored(columns, correct, lengths, forced=None):
    named = {name: Column("planted", name, values) for name, values in columns.items()}
    both = np.column_stack([lengths, np.full(len(lengths), 50)])
    return score_measures(named, np.asarray(correct, float), both, np.arange(len(lengths)), forced)


def test_a_stratified_auroc_counts_only_pairs_within_a_stratum():
    rng = np.random.default_rng(0)
    strata, labels = rng.integers(4, size=60), rng.integers(2, size=60)
    scores = (rng.integers(5, size=60) + labels - strata).astype(float)
    scores[:3] = np.nan
    wins = [
        (scores[i] > scores[j]) + (scores[i] == scores[j]) / 2
        for i in range(3, 60)
        for j in range(3, 60)
        if labels[i] > labels[j] and strata[i] == strata[j]
    ]
    found = auroc_interval(scores, labels, strata=strata)
    assert (found.estimate, found.excluded) == (pytest.approx(np.mean(wins)), 3)


def test_a_measure_of_length_stops_predicting_once_length_is_held_fixed():
    rng = np.random.default_rng(0)
    lengths = rng.integers(20, 300, 200)
    correct = rng.random(200) < 0.9 - lengths / 350
    columns = {
        "proxy": lengths + rng.normal(0, 3, 200),
        "exact": np.sqrt(lengths),
        "signal": correct + lengths / 100 + rng.normal(0, 0.7, 200),
        "scarce": np.where(np.arange(200) < 12, lengths, np.nan),
        "constant": np.ones(200),
        "rare": (np.arange(200) == np.argmin(correct)).astype(float),
    }
    found = scored(columns, correct, lengths).measures
    assert found["proxy"].auroc.estimate == pytest.approx(roc_auc_score(correct, columns["proxy"]))
    assert found["proxy"].auroc.high < 0.4 and found["proxy"].predicts is False
    assert found["signal"].predicts and found["signal"].fixed_length.low > 0.7
    assert found["constant"].constant == 1 and "of 12 chains" in found["scarce"].not_measurable
    assert [found[name].predicts for name in ("exact", "constant", "rare")] == [None] * 3


def test_what_only_forced_answers_show_is_not_found_in_the_chains_that_answered_themselves():
    rng = np.random.default_rng(0)
    forced, correct = np.arange(200) < 120, rng.random(200) < 0.5
    values = rng.normal(size=200) + 3 * forced * (correct - 0.5)
    found = scored({"x": values}, correct, np.full(200, 30), forced)
    own = found.unforced.measures["x"]
    assert found.measures["x"].predicts and own.predicts is False
    assert own.auroc.estimate == pytest.approx(roc_auc_score(correct[120:], values[120:]))
    assert "80 chains that answered by themselves" in found.sentences[-2]
    assert f"over {own.verdict.ruled_out:.2f} from 0.5 is ruled out" in found.sentences[-1]
    assert scored({"x": values}, correct, np.full(200, 30), forced & False).unforced is None


def test_no_verdict_on_correctness_depends_on_the_order_of_the_rows():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=60), rng.random(60) < 0.4, rng.integers(20, 30, 60)
    first, second = (
        scored({"x": values[order]}, correct[order], lengths[order]).measures
        for values, correct, lengths in [rows]
        for order in (np.arange(60), rng.permutation(60))
    )
    assert first == second


def test_few_correct_answers_give_a_reason_and_no_numbers():
    found = scored({"x": np.arange(40.0)}, np.arange(40) < 3, np.arange(40))
    assert not found.measures and "3 of 40 chains are correct" in repr(found)


def test_many_samples_of_a_few_solved_prompts_are_still_few():
    prompts = np.repeat(np.arange(32), 8)
    column = Column("planted", "x", np.cos(prompts))
    found = score_measures({"x": column}, (prompts < 2) * 1.0, np.ones((256, 2)), prompts)
    assert not found.measures and "correct chains are of 2 prompt(s)" in found.not_measurable


@pytest.mark.slow
def test_noise_seldom_predicts_ten_correct_answers_however_many_measures_are_tried():
    rng, correct = np.random.default_rng(0), np.arange(128) < 10
    alarms = 0
    for _ in range(40):
        noise = {str(place): rng.normal(size=128) for place in range(40)}
        found = scored(noise, correct, rng.integers(20, 256, 128)).measures
        alarms += any(each.predicts for each in found.values())
    assert alarms <= stats.binom.ppf(0.95, 40, 0.05)


def test_a_runs_results_hold_the_measures_of_each_stage_that_it_has(make_run, tmp_path):
    rng = np.random.default_rng(0)
    correct = np.arange(48) % 2 == 0
    noise = rng.normal(size=(48, 16, 24))
    chains = [x.cumsum(0) if right else x for x, right in zip(noise, correct, strict=True)]
    run = make_run(tmp_path, chains, correct=correct.tolist(), mean_logprob=list(-rng.random(48)))
    jaxgeom.analyze(tmp_path)
    saved = read_result(tmp_path, "correctness")["measures"]
    assert saved["geometry.coherence"]["auroc"]["estimate"] == 1
    assert saved["baseline.length"]["constant"] == 15

    # In another order than the run's, and without its last chains.
    rows = rng.permutation(40)
    values = correct + rng.normal(size=48)
    origin = Origin((Input.of(run),))
    energy = pd.DataFrame({"example": rows, "sample": 0, "energy_published": values[rows]})
    write_result(tmp_path, "energy", {}, energy, origin)
    topology = pd.DataFrame({"example": rows, "sample": 0, "h1_bars": -values[rows]})
    write_result(tmp_path, "topology", {}, topology, origin)
    found = jaxgeom.measure_correctness(run).measures
    expected = roc_auc_score(correct[:40], values[:40])
    assert found["energy.energy_published"].auroc.estimate == pytest.approx(expected)
    assert found["topology.h1_bars"].auroc.estimate == pytest.approx(1 - expected)
    assert found["topology.h1_bars"].auroc.excluded == 8


def test_a_run_without_answers_has_no_correctness(make_run, tmp_path):
    run = make_run(tmp_path, np.ones((2, 3, 4)))
    with pytest.raises(jaxgeom.JaxgeomError, match="no graded chain"):
        jaxgeom.measure_correctness(run)


@pytest.mark.parametrize("planted", [True, False])
def test_learnability_is_a_rank_test_over_conditions(planted):
    rng = np.random.default_rng(1)
    gains = rng.random(7)
    names = ("compactness", "alignment", "silhouette", "d_mle", "gl_ratio", "coherence")
    geometry = pd.DataFrame(rng.random((7, 6)), columns=names)
    if planted:
        geometry["compactness"] = gains**3
    conditions = [
        trained(f"task {place}", f"model {place}", row.to_dict(), gain)
        for gain, (place, row) in zip(gains, geometry.iterrows(), strict=True)
    ]
    found = learnability([*conditions, SimpleNamespace(learnt=None)], seed=0)
    assert found.conditions == list(range(7))
    expected = stats.spearmanr(geometry["d_mle"], gains).statistic
    assert found.correlations["d_mle"].spearman == pytest.approx(expected)
    assert ("goes with geometry" in found.sentences[1]) == planted
    if planted:
        assert found.correlations["compactness"].p_corrected == pytest.approx(12 / 5040, rel=0.6)
    assert "not tested" in learnability(conditions[:3], seed=0).sentences[1]

    for place, each in enumerate(conditions):
        each.task, each.model = f"task {place // 2}", f"model {place % 2}"
    assert "even a perfect relation" in learnability(conditions[:6], seed=0).sentences[1]
