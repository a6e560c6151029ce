"""Which per-chain measures tell correct answers from wrong ones, and do so beyond length."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from jaxgeom.analysis.accuracy import accuracy_interval, prompts_by_grade, why_not_measurable
from jaxgeom.statistics.auroc import auroc_interval
from jaxgeom.statistics.intervals import LEVEL, Interval

if TYPE_CHECKING:
    import pandas as pd

BASELINE = "baseline"
CHAINS_PER_STRATUM, MOST_STRATA = 25, 10
_UNDEFINED = Interval(math.nan, math.nan, math.nan, 0)


class Column(NamedTuple):
    stage: str
    title: str
    values: np.ndarray


@dataclass(frozen=True)
class Predictor:
    """An AUROC above 0.5 means higher on correct chains. Intervals resample prompts."""

    stage: str
    title: str
    constant: float | None = None
    """The measure's only value, if it has just one."""
    not_measurable: str | None = None
    """Why the chains that have this measure are too few."""
    auroc: Interval = _UNDEFINED
    fixed_length: Interval = _UNDEFINED
    predicts: bool | None = None
    """Whether `fixed_length` differs from 0.5, allowing for the number of measures tried."""


@dataclass(frozen=True, repr=False)
class Correctness:
    chains: int
    graded: int
    correct: int
    accuracy: Interval
    not_measurable: str | None
    strata: int
    measures: dict[str, Predictor]
    sentences: list[str]

    def to_frame(self) -> "pd.DataFrame":
        """One row per measure."""
        import pandas as pd

        rows = [{"measure": name, **asdict(each)} for name, each in self.measures.items()]
        return pd.json_normalize(rows, sep="_")

    def __repr__(self) -> str:
        lines = [
            f"  {each.title:<41} {each.auroc:.3f}"
            + (f"; length held fixed {each.fixed_length:.3f}" if each.fixed_length.n else "")
            for each in self.measures.values()
            if not math.isnan(each.auroc.estimate)
        ]
        title = f"Correctness ({self.correct:,} of {self.graded:,} graded chains), as AUROC"
        return "\n".join([title, *lines, *self.sentences])


def score_measures(
    columns: Mapping[str, Column], correct: np.ndarray, lengths: np.ndarray, prompts: np.ndarray
) -> Correctness:
    """`correct` is 1, 0 or NaN; `lengths` [n 2] counts each chain's own tokens and its prompt's."""
    graded = np.isfinite(correct)
    reason = why_not_measurable(correct, prompts)
    counts = len(correct), int(graded.sum()), int((correct == 1).sum())
    found = Correctness(*counts, accuracy_interval(correct, prompts), reason, 0, {}, [])
    if reason:
        sentence = f"Whether any measure predicts correctness was not tested: {reason}."
        return replace(found, sentences=[sentence])

    strata = length_strata(lengths[graded, 0])
    measures = {
        name: _predictor(
            column._replace(values=column.values[graded]),
            *(correct[graded], lengths[graded], strata, prompts[graded]),
        )
        for name, column in columns.items()
    }
    tried = sum(_is_tested(each) for each in measures.values() if each.stage != BASELINE)
    for name, each in measures.items():
        if _is_tested(each):
            known = np.isfinite(columns[name].values)
            fewest = min(prompts_by_grade(correct[known], prompts[known]).values())
            predicts = _beyond_chance(each.fixed_length, max(tried, 1), fewest)
            measures[name] = replace(each, predicts=predicts)
    return replace(
        found, strata=len(np.unique(strata)), measures=measures, sentences=_sentences(measures)
    )


def length_strata(lengths: np.ndarray) -> np.ndarray:
    """Groups of about equally many chains of similar length; equal lengths stay together."""
    count = np.clip(len(lengths) // CHAINS_PER_STRATUM, 1, MOST_STRATA)
    edges = np.quantile(lengths, np.arange(1, count) / count, method="higher")
    return np.searchsorted(edges, lengths, side="right")


def beyond_length(values: np.ndarray, lengths: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """What is left of a measure's ranks in each stratum once those of the lengths are fitted.

    Strata alone would leave a measure that is nearly proportional to length some of its power.
    """
    from scipy.stats import rankdata

    left = np.full(len(values), np.nan)
    for stratum in np.unique(strata[np.isfinite(values)]):
        rows = np.isfinite(values) & (strata == stratum)
        columns = np.column_stack([values[rows], lengths[rows], lengths[rows].sum(1)])
        ranks = rankdata(columns, axis=0)
        ranks -= ranks.mean(0)
        left[rows] = ranks[:, 0] - ranks[:, 1:] @ np.linalg.lstsq(ranks[:, 1:], ranks[:, 0])[0]
    return left.round(6)


def _predictor(
    column: Column,
    correct: np.ndarray,
    lengths: np.ndarray,
    strata: np.ndarray,
    prompts: np.ndarray,
) -> Predictor:
    values, known = column.values, np.isfinite(column.values)
    found = Predictor(column.stage, column.title)
    distinct, counts = np.unique(values[known], return_counts=True)
    if len(distinct) == 1:
        return replace(found, constant=float(distinct[0]))
    if reason := why_not_measurable(correct[known], prompts[known]):
        return replace(found, not_measurable=reason if known.any() else "no graded chain has it")
    left = beyond_length(values, lengths, strata)
    scores = [
        auroc_interval(values, correct, prompts),
        auroc_interval(left, correct, prompts, strata) if left[known].any() else _UNDEFINED,
    ]
    # No resample can show a rare value in a class that happens to have none.
    unusual = known & (values != distinct[counts.argmax()])
    if len(np.unique(correct[unusual])) < 2:
        scores = [replace(each, low=math.nan, high=math.nan) for each in scores]
    return replace(found, auroc=scores[0], fixed_length=scores[1])


def _is_tested(predictor: Predictor) -> bool:
    return not math.isnan(predictor.fixed_length.low)


def _beyond_chance(auroc: Interval, tried: int, prompts: int) -> bool:
    """Bonferroni's correction, by stretching the interval as Student's t would be.

    Its width rests on the `prompts` of the rarer grade, and so far out a normal tail is too thin.
    """
    tail = (1 - LEVEL) / 2
    stretch = special.stdtrit(prompts - 1, tail / tried) / special.ndtri(tail)
    low, high = (
        auroc.estimate + stretch * (end - auroc.estimate) for end in (auroc.low, auroc.high)
    )
    return bool(low > 0.5 or high < 0.5)


def _sentences(measures: Mapping[str, Predictor]) -> list[str]:
    baselines = [
        f"{each.title.lower()} has {each.auroc:.2f}"
        for each in measures.values()
        if each.stage == BASELINE and not math.isnan(each.auroc.estimate)
    ]
    sentences = [f"As AUROC for correctness, {' and '.join(baselines)}."] if baselines else []
    others = [each for each in measures.values() if each.stage != BASELINE]
    tested = [each for each in others if _is_tested(each)]
    if untested := len(others) - len(tested):
        sentences.append(
            f"Not tested, since too few chains have them or they hardly vary: {untested} of "
            f"{len(others)} measures."
        )
    if not tested:
        return sentences
    predicting = [each for each in tested if each.predicts]
    rank = "best" if predicting else "closest"
    best = max(predicting or tested, key=lambda each: abs(each.fixed_length.estimate - 0.5))
    sentences.append(
        f"With length held fixed and allowing for their number, {len(predicting) or 'none'} of "
        f"{len(tested)} measures can be told from chance; the {rank} "
        f"is {best.title} ({best.stage}) at {best.fixed_length:.2f}."
    )
    return sentences
