"""Does topology go with correct answers, and does it still with length held fixed?"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxgeom.analysis.topology.measures import VARIANTS
from jaxgeom.statistics.auroc import auroc_interval
from jaxgeom.statistics.intervals import Interval, bootstrap_interval

if TYPE_CHECKING:
    import pandas as pd

PAPER_MEASURES = ("total_persistence", "betti_0", "betti_1", "betti_2", "mean_persistence")
MEASURES = (
    *(name + suffix for suffix in VARIANTS for name in (*PAPER_MEASURES, "rips_persistence")),
    *("tokens", "mean_logprob"),
)
LENGTHS = ["prompt_tokens", "new_tokens"]
_RESAMPLES = 1000
_UNDEFINED = Interval(math.nan, math.nan, math.nan, 0)


class Correlation(NamedTuple):
    """Of a measure with correctness. Intervals resample whole problems."""

    constant: float | None  # the measure's only value, if it has just one
    pearson: Interval = _UNDEFINED
    spearman: Interval = _UNDEFINED
    pearson_fixed_length: Interval = _UNDEFINED
    spearman_fixed_length: Interval = _UNDEFINED
    auroc: Interval = _UNDEFINED
    pearson_by_problem: Interval = (
        _UNDEFINED  # of a problem's mean with its share of correct chains
    )
    pearson_by_problem_fixed_length: Interval = _UNDEFINED


def correlate(chains: "pd.DataFrame") -> dict[str, Correlation]:
    """One entry for each measure that every graded chain has."""
    graded = chains[chains.correct.notna()].astype({"correct": float})
    names = [name for name in MEASURES if name in graded and graded[name].notna().all()]
    problems = graded.groupby("example", as_index=False)[[*names, *LENGTHS, "correct"]].mean()

    def of(name: str) -> Correlation:
        if graded[name].nunique() == 1:
            return Correlation(float(graded[name].iloc[0]))
        by_chain = [
            correlation_interval(graded, name, controls, ranked)
            for controls in ([], LENGTHS)
            for ranked in (False, True)
        ]
        auroc = auroc_interval(graded[name], graded.correct, graded.example)
        several = len(problems) < len(graded)
        by_problem = [correlation_interval(problems, name, c) for c in ([], LENGTHS) if several]
        found = [*by_chain, auroc, *by_problem]
        if _unseen_in_a_class(graded, name):
            found = [replace(each, low=math.nan, high=math.nan) for each in found]
        return Correlation(None, *found)

    return {name: of(name) for name in names}


def correlation_interval(
    rows: "pd.DataFrame", measure: str, controls: list[str], ranked: bool = False
) -> Interval:
    """The correlation with `correct` that is left once `controls` are regressed out of both."""
    if measure == "tokens" and controls:
        return _UNDEFINED
    columns = rows[[measure, "correct", *controls]].to_numpy(float)
    statistic: Callable[[np.ndarray], float] = _partial_correlation
    if ranked:  # Sorting once leaves each resample a count.
        columns = np.stack([np.unique(c, return_inverse=True)[1] for c in columns.T], axis=1)
        statistic = _partial_rank_correlation
    return bootstrap_interval(statistic, columns, groups=rows.example, resamples=_RESAMPLES)


def _unseen_in_a_class(graded: "pd.DataFrame", measure: str) -> bool:
    """Whether all correct chains, or all wrong ones, have the commonest value of the measure.

    A rare feature may be absent from a few chains by chance, yet no resample can then show it
    among them, and the interval would be far too narrow.
    """
    usual = graded[measure] == graded[measure].mode().iloc[0]
    return bool(usual.groupby(graded.correct).all().any())


def _partial_correlation(columns: np.ndarray) -> float:
    centred = columns - columns.mean(axis=0)
    products = centred.T @ centred
    negligible = 1e-12 * np.einsum("ij,ij->j", columns, columns)
    for control in range(2, len(products)):
        if products[control, control] > negligible[control]:
            products -= np.outer(products[control], products[control]) / products[control, control]
    if (products.diagonal() <= negligible)[:2].any():
        return math.nan
    return products[0, 1] / math.sqrt(products[0, 0] * products[1, 1])


def _partial_rank_correlation(places: np.ndarray) -> float:
    ranks = []
    for column in places.T:
        counts = np.bincount(column)
        ranks.append((counts.cumsum() - counts / 2)[column])
    return _partial_correlation(np.array(ranks).T)
