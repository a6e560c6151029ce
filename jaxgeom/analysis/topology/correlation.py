"""Does topology go with correct answers, and does it still with length held fixed?"""

import math
from typing import NamedTuple

import numpy as np

from jaxgeom.analysis.topology.measures import VARIANTS
from jaxgeom.result import DataFrame
from jaxgeom.statistics.association import correlation_interval, product_p
from jaxgeom.statistics.auroc import auroc_interval
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Evidence, Verdict, decide, not_applicable

PAPER_MEASURES = ("total_persistence", "betti_0", "betti_1", "betti_2", "mean_persistence")
MEASURES = (
    *(name + suffix for suffix in VARIANTS for name in (*PAPER_MEASURES, "rips_persistence")),
    *("tokens", "mean_logprob"),
)
LENGTHS = ["prompt_tokens", "new_tokens"]
RAW, FIXED_LENGTH = "topology.correlation", "topology.correlation_fixed_length"
_UNDEFINED = Interval(math.nan, math.nan, math.nan, 0)


class Correlation(NamedTuple):
    """Of a measure with correctness. In the intervals, a problem is one draw."""

    constant: float | None  # the measure's only value, if it has just one
    pearson: Interval = _UNDEFINED
    pearson_fixed_length: Interval = _UNDEFINED
    spearman: Interval = _UNDEFINED
    spearman_fixed_length: Interval = _UNDEFINED
    auroc: Interval = _UNDEFINED
    pearson_by_problem: Interval = _UNDEFINED  # of a problem's mean with its share correct
    pearson_by_problem_fixed_length: Interval = _UNDEFINED


def correlate(chains: DataFrame) -> dict[str, Correlation]:
    """One entry for each measure that every graded chain has."""
    graded = _graded(chains)
    names = [name for name in MEASURES if name in graded and graded[name].notna().all()]
    columns = list(dict.fromkeys([*names, *LENGTHS, "tokens", "correct"]))
    problems = graded.groupby("prompt_hash", as_index=False)[columns].mean()
    ranks = graded[columns].rank().assign(prompt_hash=graded.prompt_hash)

    def of(name: str) -> Correlation:
        if graded[name].nunique() == 1:
            return Correlation(float(graded[name].iloc[0]))
        auroc = auroc_interval(graded[name], graded.correct, graded.prompt_hash)
        by_problem = _pearson(problems, name) if len(problems) < len(graded) else ()
        return Correlation(
            None, *_pearson(graded, name), *_pearson(ranks, name), auroc, *by_problem
        )

    return {name: of(name) for name in names}


def judge_persistence(chains: DataFrame) -> dict[str, Verdict]:
    """The paper's claim, that total persistence goes with correctness: raw and at fixed length."""
    graded = _graded(chains).sort_values(["prompt_hash", "total_persistence", "correct"])
    raw, fixed = _pearson(graded, "total_persistence")
    p = product_p(graded.total_persistence, graded.correct, graded.prompt_hash)
    beyond_length = decide(FIXED_LENGTH, Evidence(fixed, limits=(-1, 1)))
    if math.isnan(fixed.estimate):
        beyond_length = not_applicable(FIXED_LENGTH, "length leaves nothing of one of the two")
    return {
        "pearson": decide(RAW, Evidence(raw, p, limits=(-1, 1))),
        "pearson_fixed_length": beyond_length,
    }


def _graded(chains: DataFrame) -> DataFrame:
    return chains[chains.correct.notna()].astype({"correct": float})


def _pearson(rows: DataFrame, measure: str) -> tuple[Interval, Interval]:
    """Raw, and with length regressed out of both sides.

    Neither persistence nor accuracy is linear in length, and their bends would correlate.
    """
    prompt, new, tokens = rows[[*LENGTHS, "tokens"]].to_numpy(float).T
    curves = prompt**2, prompt * new, new**2, np.log1p(new)
    columns = rows[measure], rows.correct, rows.prompt_hash
    lengths = np.column_stack([prompt, new, tokens, *curves])
    return correlation_interval(*columns), correlation_interval(*columns, lengths)
