import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from jaxgeom.analysis.energy import controls, paper
from jaxgeom.statistics.auroc import auroc_difference, auroc_interval


def test_auroc_equals_scikit_learn_with_ties_and_counts_what_it_leaves_out():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.3
    scores, other = np.round(rng.normal(labels, 1)), rng.normal(size=200)
    scores[0] = np.nan
    found, expected = auroc_interval(scores, labels), roc_auc_score(labels[1:], scores[1:])
    assert (found.estimate, found.excluded) == (pytest.approx(expected), 1)
    assert 0.5 < found.low < expected < found.high < 1
    gap = expected - roc_auc_score(labels[1:], other[1:])
    assert auroc_difference(scores, other, labels).estimate == pytest.approx(gap)
    assert np.isnan(auroc_interval(other, np.ones(200)).estimate)


def test_copies_of_a_question_do_not_narrow_its_interval():
    labels = np.arange(60) % 2
    scores = np.random.default_rng(1).normal(labels, 1)
    copies = auroc_interval(*(np.repeat(x, 9) for x in (scores, labels, np.arange(60))))
    once = auroc_interval(scores, labels)
    assert (copies.low, copies.high) == pytest.approx((once.low, once.high), abs=0.02)


def test_t_d_and_manova_equal_their_textbook_forms():
    valid = np.arange(50) < 15
    points = np.random.default_rng(2).normal(size=(50, 3)) + valid[:, None]
    a, b = points[valid], points[~valid]
    pooled, gap = (14 * np.cov(a.T) + 34 * np.cov(b.T)) / 48, a.mean(0) - b.mean(0)
    found = paper.t_test(np.append(points[:, 0], np.nan), np.append(valid, True))
    assert (found.t, found.p) == pytest.approx(tuple(stats.ttest_ind(a[:, 0], b[:, 0])))
    assert (found.cohens_d, found.n) == (pytest.approx(gap[0] / pooled[0, 0] ** 0.5), 50)
    hotelling = 15 * 35 / 50 * gap @ np.linalg.solve(pooled, gap)
    wilks = paper.manova(points, valid)["valid"]["Wilks' lambda"]
    assert wilks["F Value"] == pytest.approx(hotelling * 46 / (3 * 48))
    assert paper.manova(points[:, [0, 1, 1]], valid) is None
    assert paper.manova(np.tile(points, (2, 1)), np.repeat([True, False], len(points))) is None
    assert np.isnan(paper.t_test(np.ones(50), valid).t)


def test_cross_validation_cannot_be_fooled_by_remembering_questions():
    """Forty features tell forty questions apart, and the label depends on the question alone."""
    rng, groups = np.random.default_rng(3), np.repeat(np.arange(40), 6)
    names = ["energy", "relevance", "pc1", "pc2", "pc3", *map(str, range(35))]
    values = {name: rng.normal(size=40)[groups] for name in names} | {"steps": np.full(240, 2.0)}
    valid = groups % 2 == 0
    grouped = controls.cross_validate(values, valid, groups, "energy")
    leaking = controls.cross_validate(values, valid, np.arange(240), "energy")
    assert grouped.models["all measures"].auroc.low < 0.5
    assert leaking.models["all measures"].auroc.estimate > 0.95
    assert controls.cross_validate(values, groups < 4, groups, "energy") is None


def test_first_choice_counts_only_questions_with_both_kinds():
    groups = np.array([0, 0, 1, 1, 1, 2, 2, 3])
    valid = np.array([1, 0, 0, 1, 0, 1, 1, 0], bool)
    found = controls.first_choice(np.array([2.0, 1, 5, 5, 0, 1, 2, 3]), valid, groups)
    assert (found.estimate, found.n) == (0.75, 2)
    assert controls.first_choice(np.zeros(8), valid, groups).estimate == pytest.approx(5 / 12)


def test_the_conservation_control_tells_an_oscillator_from_independent_points():
    first, last = np.random.default_rng(4).normal(size=(2, 300, 3))
    turned = controls.conservation(first, first[:, [1, 0, 2]] * [1, -1, 1], np.arange(300))
    assert turned["action"].within < 1e-6 and turned["action"].difference.high < -0.5
    assert turned["action"].verdict.direction == -1
    apart = controls.conservation(first, last, np.arange(300))["angular_momentum"]
    changes = np.abs(np.subtract.outer(*(x[:, 0] * x[:, 1] for x in (first, last))))
    assert apart.across == pytest.approx(changes[~np.eye(300, dtype=bool)].mean())
    assert apart.difference.estimate == pytest.approx(apart.within - apart.across)
    assert apart.verdict.outcome == "not detected"


def test_an_auroc_interval_on_independent_rows_is_no_bolder_than_mann_and_whitney():
    rng, alarms = np.random.default_rng(5), []
    for _ in range(200):
        scores, labels = rng.normal(size=60), np.arange(60) < 6
        found = auroc_interval(scores, labels)
        theirs = stats.mannwhitneyu(scores[labels], scores[~labels], method="exact").pvalue
        alarms.append([not found.low < 0.5 < found.high, theirs < 0.05])
    ours, exact = np.transpose(alarms)
    assert 0.6 * exact.sum() <= ours.sum() and not (ours & ~exact).any()


@pytest.mark.parametrize("shift", [0.5, 2])
def test_an_auroc_interval_covers_a_planted_value(shift):
    rng, labels = np.random.default_rng(6), np.arange(128) < 13
    found = [auroc_interval(rng.normal(shift * labels), labels) for _ in range(200)]
    assert sum(x.low < stats.norm.cdf(shift / 2**0.5) < x.high for x in found) >= 185
