import numpy as np
import pytest
from scipy import stats

from jaxgeom import JaxgeomError
from jaxgeom.statistics.intervals import (
    bootstrap_interval,
    difference_interval,
    mean_interval,
    spread_interval,
)


def test_the_interval_of_a_mean_is_students():
    x = np.random.default_rng(0).normal(size=30)
    found = mean_interval(x, resamples=20_000)
    expected = stats.ttest_1samp(x, 0).confidence_interval()
    np.testing.assert_allclose([found.low, found.high], expected, atol=0.02)
    general = bootstrap_interval(np.mean, x)
    assert (general.low, general.high) == pytest.approx(
        (mean_interval(x).low, mean_interval(x).high)
    )


def test_intervals_cover_the_truth_when_rows_share_a_prompt():
    rng, groups = np.random.default_rng(1), np.repeat(np.arange(15), 6)
    draws = [rng.normal(size=15)[groups] + 0.3 * rng.normal(size=90) for _ in range(400)]
    assert (
        0.02 < np.mean([mean_interval(x, groups, resamples=400).excludes(0) for x in draws]) < 0.09
    )
    assert np.mean([mean_interval(x, resamples=400).excludes(0) for x in draws[:100]]) > 0.25


def test_half_sample_intervals_cover_the_truth():
    rng = np.random.default_rng(2)
    samples = rng.normal(size=(1000, 1, 60)).repeat(20, 1)
    halves = rng.permuted(samples, axis=2)[:, :, :30].mean(2)
    assert 0.03 < np.mean([spread_interval(draws).excludes(0) for draws in halves]) < 0.07


def test_pairing_missing_values_and_too_little_data():
    x = np.random.default_rng(3).normal(size=20)
    found = difference_interval(np.r_[x + 0.01, np.nan], np.r_[x, 0])
    assert (found.low, found.high, found.n, found.excluded) == pytest.approx((0.01, 0.01, 20, 1))
    assert np.isnan(mean_interval(x, np.zeros(20)).low)
    assert np.isnan(mean_interval([]).estimate)
    with pytest.raises(JaxgeomError, match="one row per example"):
        mean_interval(x, [1, 2])
