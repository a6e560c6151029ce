"""The studies' statistics, on chains with planted effects."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.api import OLS, add_constant

from jaxgeom.analysis.accuracy import accuracy_interval, why_not_measurable
from jaxgeom.analysis.topology import collapse, correlation
from jaxgeom.analysis.topology.evaluation import Attempt, evaluate_arms, random_places, vote
from jaxgeom.analysis.topology.options import GuideOptions
from jaxgeom.analysis.topology.result import Topology
from jaxgeom.report.topology import guided as guided_report
from jaxgeom.report.topology import section as topology_report
from jaxgeom.store.records import plain, typed
from jaxgeom.store.run import About


@pytest.fixture(scope="module")
def chains():
    """Short chains are right more often. Persistence is length and noise; its mean is a signal."""
    rng = np.random.default_rng(0)
    example = np.repeat(np.arange(40), 6)
    prompt, new = rng.integers(50, 60, 40)[example], rng.integers(20, 200, 240)
    correct = new + rng.normal(0, 30, 240) < 100
    columns = {
        "prompt_hash": example,
        "tokens": prompt + new,
        "prompt_tokens": prompt,
        "new_tokens": new,
        "correct": correct,
    }
    columns["total_persistence"] = 1.5 * (prompt + new) + rng.normal(0, 10, 240)
    columns["mean_persistence"] = correct + rng.normal(0, 1, 240)
    return pd.DataFrame(columns | {"betti_0": 1.0})


@pytest.fixture(scope="module")
def found(chains):
    return correlation.correlate(chains)


@pytest.mark.filterwarnings("ignore:The design matrix is rank")
def test_correlations_equal_scipys_and_statsmodels(chains, found):
    def partial(table):
        p, n = table.prompt_tokens, table.new_tokens
        terms = np.column_stack([p, n, table.tokens, p * p, p * n, n * n, np.log1p(n)])
        lengths = add_constant(terms / terms.std(0))
        left = [OLS(table[name], lengths).fit().resid for name in ("mean_persistence", "correct")]
        return stats.pearsonr(*left).statistic

    table, ours = chains.astype(float), found["mean_persistence"]
    problems = table.groupby("prompt_hash").mean()
    expected = {
        "pearson": stats.pearsonr(table.mean_persistence, table.correct).statistic,
        "spearman": stats.spearmanr(table.mean_persistence, table.correct).statistic,
        "pearson_fixed_length": partial(table),
        "spearman_fixed_length": partial(table.rank()),
        "pearson_by_problem": problems.mean_persistence.corr(problems.correct),
        "pearson_by_problem_fixed_length": partial(problems),
    }
    assert {name: getattr(ours, name).estimate for name in expected} == pytest.approx(expected)


def test_holding_length_fixed_removes_only_what_length_explains(chains, found):
    assert found["total_persistence"].pearson.high < -0.5
    verdicts = correlation.judge_persistence(chains)
    assert verdicts["pearson"].direction == -1
    assert verdicts["pearson_fixed_length"].outcome == "not detected"
    assert verdicts["pearson"].p == correlation.judge_persistence(chains[::-1])["pearson"].p
    assert found["mean_persistence"].pearson_fixed_length.low > 0.1
    assert found["betti_0"].constant == 1 and np.isnan(found["betti_0"].pearson.estimate)


def topology_with(**given):
    return Topology(**dict.fromkeys(each.name for each in fields(Topology)) | given)


def sentences(blocks):
    return " ".join(block.text for block in blocks if hasattr(block, "text"))


def test_the_report_says_first_that_length_reproduces_the_correlation(chains, found):
    judged = topology_with(correlations=found, verdicts=correlation.judge_persistence(chains))
    assert "run the stage again" in sentences(
        topology_report._correlations(replace(judged, verdicts={}))
    )
    text = sentences(topology_report._correlations(judged))
    assert "Raw" in topology_report._correlations(judged)[2].columns
    assert text.index("Length alone") < text.index("is lower than zero") < text.index("ruled out")


def test_a_rare_feature_that_no_correct_chain_has_is_no_finding(chains):
    rare = (~chains.correct & (chains.index % 60 == 0)).astype(float)
    known = chains[["prompt_hash", "correct", "tokens", *correlation.LENGTHS]]
    found = correlation.correlate(known.assign(betti_2=rare))["betti_2"]
    assert found.pearson.estimate < 0
    assert found.pearson.high > 0 and found.auroc.high > 0.5


def test_copies_of_a_problem_do_not_narrow_the_interval(chains):
    once = chains.drop_duplicates("prompt_hash")
    single, copied = (
        correlation.correlate(rows)["mean_persistence"].pearson
        for rows in (once, pd.concat([once] * 10))
    )
    assert (copied.low, copied.high) == pytest.approx((single.low, single.high))


def test_under_ten_correct_chains_is_not_measurable():
    assert why_not_measurable([True] * 9 + [False] * 491) == "9 of 500 chains are correct, under 10"
    assert why_not_measurable([True] * 10 + [False] * 10 + [None]) is None
    assert why_not_measurable([None] * 30) == "no chain is graded"
    sampled = np.arange(100) < 20, np.arange(100) // 10
    assert why_not_measurable(*sampled) == "the correct chains are of 2 prompt(s), under 10"
    assert accuracy_interval([False] * 50, range(50)).high == pytest.approx(0.0713, abs=1e-4)


def test_a_planted_collapse_is_found_where_it_is():
    rng, steps = np.random.default_rng(0), np.repeat([3, 5, 7, 10, 12], 40)
    table = pd.DataFrame(dict.fromkeys(collapse.MEASURES, 1.0) | {"steps": steps})
    table["prompt_hash"] = range(200)
    table["correct"] = rng.random(200) < np.where(steps < 7, 0.8, 0.1)
    table["total_persistence"] = np.where(steps < 10, 100, 60) + rng.normal(0, 5, 200)
    found = collapse.measure_collapse(table)
    assert {name: at for name, at in found.drops.items() if at} == {
        "accuracy": 7,
        "total_persistence": 10,
    }
    assert found.longest_solved == 5 and found.c == pytest.approx(5 * np.log(100) / 100, rel=0.03)
    assert found.verdicts["betti_1"].outcome == "not applicable"
    assert found.verdicts["total_persistence"].effect.estimate == pytest.approx(40, abs=3)
    saved = typed(plain(found), collapse.Collapse)
    assert "Accuracy drops at 7 steps" in sentences(topology_report._collapse(saved))
    text = sentences(topology_report._collapse(saved._replace(verdicts={})))
    assert "run the stage again" in text and "drops" not in text
    copied = pd.concat([table, table[:50]])[::-1]
    assert plain(collapse.measure_collapse(copied).verdicts) == plain(found.verdicts)
    few = collapse.measure_collapse(table.assign(correct=table.prompt_hash < 9))
    assert few.not_measurable and few.drops["accuracy"] is None and np.isnan(few.c)


def attempt(example=0, correct=False, answer=None, logprob=-1.0, checks=0, rewritten_at=()):
    gains = [1.0] * checks
    return Attempt(example, "", "", "stop", answer, correct, logprob, 5, 5, gains, rewritten_at, 0)


def test_improvements_are_paired():
    greedy, guided = np.arange(60) < 30, (np.arange(60) > 1) & (np.arange(60) < 40)
    arms = {"greedy": greedy, "guided": guided}
    arms = {arm: [attempt(*each) for each in enumerate(grades)] for arm, grades in arms.items()}
    result = evaluate_arms(arms, range(60), None, None)
    found = result.improvements["greedy"]
    assert (found.gained, found.lost, result.not_measurable) == (10, 2, None)
    assert found.mean.estimate == pytest.approx(8 / 60)
    assert found.p_paired_t == pytest.approx(stats.ttest_rel(guided * 1.0, greedy * 1.0).pvalue)
    assert found.p_mcnemar == pytest.approx(2 * (1 + 12 + 66) / 2**12)
    copied = {arm: 8 * each for arm, each in arms.items()}
    copies = evaluate_arms(copied, [*range(60)] * 8, None, None)
    assert copies.improvements == result.improvements


@pytest.mark.parametrize(
    ("gained", "finding"),
    [(0, "larger than 2.8% is ruled out"), (5, "was not detected"), (8, "is higher than that of")],
)
def test_the_report_needs_the_exact_test_to_claim_a_gain(tmp_path, gained, finding):
    correct = {"greedy": 50, "guided": 50 + gained}
    arms = {arm: [attempt(i, i < count) for i in range(100)] for arm, count in correct.items()}
    about = About("model", "commit", "float32", "prompts", "", "", 0, 100, 1, 5, 0.0, 0)
    result = evaluate_arms(arms, range(100), about, GuideOptions(tau=1, held_out=0))
    result.save(tmp_path)
    summary = sentences(guided_report.tables(type(result).read(tmp_path)))
    assert finding in repr(result)
    assert finding in summary


def test_the_vote_prefers_the_majority_then_the_likelier_chain():
    answers = [(None, 0), (None, 0), (None, 0), ("A", -1), ("B", -3), ("B", -2)]
    samples = [attempt(answer=answer, logprob=logprob) for answer, logprob in answers]
    assert (vote(samples).answer, vote(samples).mean_logprob, vote(samples).spent) == ("B", -2, 30)
    assert vote(samples[:5]).answer == "A"


def test_random_places_are_as_many_and_only_where_a_chain_is_checked():
    greedy = [attempt(example, checks=example % 5) for example in range(20)]
    guided = [attempt(rewritten_at=[32, 64])] * 9
    places = random_places(greedy, guided, GuideOptions(), seed=0)
    assert sum(map(len, places.values())) == 18 and max(map(len, places.values())) == 2
    assert all(max(at) <= 32 * (example % 5) for example, at in places.items())
