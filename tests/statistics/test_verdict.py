"""Verdicts against SciPy's tests, and the agreement of a verdict with its interval."""

import json

import numpy as np
import pytest
from scipy import stats

from jaxgeom.statistics.intervals import Interval, mean_interval
from jaxgeom.statistics.permutations import permutation_p, permuted_labels, sign_flip_test
from jaxgeom.statistics.verdict import (
    NO_VERDICT,
    Evidence,
    Outcome,
    Verdict,
    decide,
    decide_family,
    not_applicable,
)
from jaxgeom.store.records import plain, typed

QUESTION = "geometry.coherence_shuffled"


def normal(estimate, error=1.0):
    return Interval(estimate, *stats.norm.interval(0.95, estimate, error), n=30)


def test_an_interval_alone_gives_the_normal_p_and_a_family_shares_the_level():
    alone = decide(QUESTION, Evidence(normal(-2.2)))
    assert (alone.direction, alone.brief()) == (-1, "lower")
    assert alone.p == pytest.approx(2 * stats.norm.sf(2.2))
    tests = {"a": Evidence(normal(-2.2)), "b": Evidence(normal(3.0))}
    untested = {"c": not_applicable(QUESTION, "why"), "d": Evidence(normal(np.nan))}
    family = decide_family(QUESTION, tests | untested)
    assert [each.outcome for each in family.values()] == [
        "not detected",
        "found",
        "not applicable",
        "too little data",
    ]
    assert family["a"].p == pytest.approx(2 * alone.p)
    assert family["a"].ruled_out == pytest.approx(2.2 + stats.norm.isf(0.05 / 4))


def test_the_interval_the_p_value_and_the_verdict_always_agree():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        estimate, (below, above) = rng.integers(-4, 5) / 2, rng.integers(0, 4, 2) / 2
        effect = Interval(estimate, estimate - below, estimate + above, 30)
        p = rng.choice([None, 0.001, 0.04, 0.05, 0.3, 1.0])
        verdict = decide(QUESTION, Evidence(effect, p, about=0.5), int(rng.integers(1, 4)))
        assert verdict.found == (not verdict.effect.low <= 0.5 <= verdict.effect.high)
        assert verdict.found == (round(verdict.p, 6) < 0.05)
        assert verdict.effect.low <= effect.low + 1e-9 and verdict.effect.high >= effect.high - 1e-9


def test_rounding_error_is_no_finding():
    assert not decide(QUESTION, Evidence(normal(4e-7, 1e-9), 0.001, rounding=1e-6)).found


def test_verdicts_are_saved_and_worded():
    verdict = decide(QUESTION, Evidence(Interval(0.52, 0.4, 0.6, 30), 0.7, about=0.5))
    assert typed(json.loads(json.dumps(plain(verdict))), Verdict) == verdict
    assert verdict.brief() == "not detected (over 0.1 from 0.5 ruled out)"
    assert verdict.sentence("the AUROC", "chance").endswith("one larger than 0.1 is ruled out.")
    assert not typed(plain(not_applicable(QUESTION, "why")), Verdict).tested
    assert NO_VERDICT.outcome == Outcome.OUTDATED
    with pytest.raises(KeyError, match="calibrate"):
        decide("geometry.undeclared", Evidence(normal(0.0)))


def test_sign_flips_equal_scipys_exact_test_on_the_sums_of_prompts():
    values = np.random.default_rng(1).normal(0.3, 1, (12, 3))
    exact = stats.permutation_test([values.sum(1)], np.mean, permutation_type="samples").pvalue
    found = sign_flip_test(values.ravel(), np.arange(36) // 3)
    assert found.p == pytest.approx(exact, abs=0.03)


def test_labels_move_with_their_prompts():
    groups = np.array([0, 0, 1, 1, 2, 2, 2, 3])
    whole = permuted_labels(groups == 2, groups, draws=200)
    assert {tuple(row) for row in whole} == {tuple(groups == each) for each in range(4)}
    mixed = permuted_labels([1, 0, 1, 1, 1, 0, 0, 0], groups, draws=200)
    counts = {tuple(np.bincount(groups, row)) for row in mixed}
    assert counts == {(1, 2, 1, 0), (2, 1, 1, 0)}
    assert permutation_p(30, [*range(19), np.nan]) == 1 / 20


def test_resampling_does_not_depend_on_the_order_of_the_rows():
    values = np.random.default_rng(2).normal(size=30)
    forwards, backwards = mean_interval(values), mean_interval(values[::-1])
    assert (forwards.low, forwards.high) == pytest.approx((backwards.low, backwards.high))
    assert sign_flip_test(values).p == sign_flip_test(values[::-1]).p
