"""Slow, plain ways to the same numbers."""

import numpy as np

from jaxgeom.statistics.intervals import weighted_interval


def bootstrap_interval(statistic, *columns, **options):
    """`statistic` on the rows of each resample in turn."""

    def one_by_one(*kept):
        def of_draw(counts):
            return statistic(*(column.repeat(counts, axis=0) for column in kept))

        return lambda weights: np.array([*map(of_draw, weights)], float)

    return weighted_interval(one_by_one, *columns, **options)
