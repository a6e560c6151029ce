"""Intervals from half-samples hold the value of the whole, and cover what other samples give."""

import numpy as np
import pytest

from jaxgeom.statistics.halves import around, difference
from jaxgeom.statistics.intervals import spread_interval
from jaxgeom.statistics.verdict import decide

N, WIDTH, SETS = 48, 64, 120


def d95(points):
    centred = points - points.mean(-2, keepdims=True)
    variances = np.linalg.eigvalsh(centred @ centred.mT)[..., ::-1]
    return 1 + (variances.cumsum(-1) < 0.95 * variances.sum(-1, keepdims=True)).sum(-1)


def d_mle(points):
    products = points @ points.mT
    norms = np.diagonal(products, 0, -1, -2)
    squares = np.sort(norms[..., None] + norms[..., None, :] - 2 * products)[..., 1:11]
    return np.median(18 / np.log(squares[..., -1:] / squares[..., :-1]).sum(-1), -1)


@pytest.mark.parametrize("measure", [d95, d_mle])
def test_the_interval_covers_the_mean_value_of_samples_of_that_size(measure):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(SETS, N, WIDTH)) / np.arange(1, WIDTH + 1) ** 0.6
    values, covered, of_halves = measure(samples), [], []
    for sample, value in zip(samples, values, strict=True):
        halves = spread_interval(measure(sample[rng.random((20, N)).argsort()[:, : N // 2]]))
        found = around(value, halves, N, is_count=measure is d95)
        assert found.estimate == value
        covered.append(found.low <= values.mean() <= found.high)
        of_halves.append(halves.low <= values.mean() <= halves.high)
    assert np.mean(covered) >= 0.93 and np.mean(covered) > np.mean(of_halves)


@pytest.mark.parametrize(("halves_change", "direction"), [(-0.7, 0), (1.5, 1)])
def test_a_rise_is_never_called_a_fall_because_the_halves_fell(halves_change, direction):
    halves = np.random.default_rng(0).normal([[9], [9 + halves_change]], 0.1, (2, 64))
    found = decide("comparison.d_mle", difference((10.6, 12.8), halves, N, 1e-4, is_count=False))
    assert found.effect.estimate == pytest.approx(2.2) and found.direction == direction
    assert (found.effect.low > 0) == bool(direction) and found.effect.high > 2.2
