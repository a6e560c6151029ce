import numpy as np
import pytest
from scipy import stats

from jaxgeom import JaxgeomError
from jaxgeom.statistics.intervals import mean_interval, medians, spread_interval, weighted_interval
from tests.statistics.reference import bootstrap_interval


def misses_zero(interval):
    return not interval.low <= 0 <= interval.high


def test_the_interval_of_a_mean_is_students():
    x = np.random.default_rng(0).normal(size=30)
    found = mean_interval(x, resamples=20_000)
    expected = stats.ttest_1samp(x, 0).confidence_interval()
    np.testing.assert_allclose([found.low, found.high], expected, atol=0.02)
    general = bootstrap_interval(np.mean, x)
    assert (general.low, general.high) == pytest.approx(
        (mean_interval(x).low, mean_interval(x).high)
    )


def test_the_interval_of_a_median_is_that_of_numpys_on_each_resample():
    values, groups = np.random.default_rng(0).normal(size=31), np.arange(31) // 2
    assert weighted_interval(medians, values, groups=groups) == bootstrap_interval(
        np.median, values, groups=groups
    )


def test_intervals_cover_the_truth_when_rows_share_a_prompt():
    rng, groups = np.random.default_rng(1), np.repeat(np.arange(15), 6)
    draws = [rng.normal(size=15)[groups] + 0.3 * rng.normal(size=90) for _ in range(400)]
    assert (
        0.02 < np.mean([misses_zero(mean_interval(x, groups, resamples=400)) for x in draws]) < 0.09
    )
    assert np.mean([misses_zero(mean_interval(x, resamples=400)) for x in draws[:100]]) > 0.25


def test_half_sample_intervals_cover_the_truth():
    rng = np.random.default_rng(2)
    samples = rng.normal(size=(1000, 1, 60)).repeat(20, 1)
    halves = rng.permuted(samples, axis=2)[:, :, :30].mean(2)
    assert 0.03 < np.mean([misses_zero(spread_interval(draws)) for draws in halves]) < 0.07


def test_pairing_missing_values_and_too_little_data():
    x = np.random.default_rng(3).normal(size=20)
    found = mean_interval(np.r_[x + 0.01, np.nan] - np.r_[x, 0])
    assert (found.low, found.high, found.n, found.excluded) == pytest.approx((0.01, 0.01, 20, 1))
    assert np.isnan(mean_interval(x, np.zeros(20)).low)
    assert np.isnan(mean_interval([]).estimate)
    with pytest.raises(JaxgeomError, match="one row per example"):
        mean_interval(x, [1, 2])
