"""Which per-chain measures tell correct answers from wrong ones, and do so beyond length."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxgeom.analysis.accuracy import accuracy_interval, why_not_measurable
from jaxgeom.result import DataFrame, Result
from jaxgeom.statistics.auroc import auroc_interval, ranked
from jaxgeom.statistics.intervals import RESAMPLES, Interval
from jaxgeom.statistics.permutations import permutation_p, permuted_labels
from jaxgeom.statistics.verdict import (
    NO_VERDICT,
    Evidence,
    Verdict,
    decide_family,
    not_applicable,
    too_little_data,
)

BASELINE = "baseline"
CHAINS_PER_STRATUM, MOST_STRATA = 25, 10
DIRECTIONS = ("higher when correct", "lower when correct")
# Shuffles at once, and for each measure: its share of the 5% is then five of them.
_BATCH, _SHUFFLES_PER_MEASURE = 250, 100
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
    verdict: Verdict = NO_VERDICT
    """On `fixed_length` against 0.5, allowing for the number of measures tried."""
    predicts: bool | None = None
    """Whether the verdict found an effect; None without a test. False is no proof of none."""

    def __post_init__(self) -> None:
        vars(self)["predicts"] = self.verdict.found if self.verdict.tested else None

    @property
    def shown(self) -> Interval:
        """The AUROC with length held fixed, with the interval that agrees with the verdict."""
        return self.verdict.effect or self.fixed_length


@dataclass(frozen=True, repr=False)
class Correctness(Result):
    """How well each per-chain measure tells correct chains from wrong ones.

    Attributes:
      not_measurable: why there are too few grades for any test; else None.
      strata: the number of groups of similar length within which length is held fixed.
      measures: by STAGE.COLUMN, such as "geometry.coherence" or "baseline.length".
      sentences: the findings.
      unforced: the same for the chains that answered by themselves, if any answer was forced.

    Example:
      found = jaxgeom.Correctness.read("runs/demo").measures["geometry.coherence"]
      print(found.auroc, found.verdict.brief())
    """

    stage = "correctness"

    chains: int
    graded: int
    correct: int
    accuracy: Interval
    not_measurable: str | None
    strata: int
    measures: dict[str, Predictor]
    sentences: list[str]
    unforced: "Correctness | None" = None

    def __post_init__(self) -> None:
        if self.measures and all(each.verdict.outdated for each in self.measures.values()):
            vars(self)["sentences"] = [NO_VERDICT.sentence("these measures", "chance")]

    def to_frame(self) -> DataFrame:
        """The AUROCs and verdicts as a table.

        Returns:
          One row per measure, with such columns as `auroc_estimate` and `verdict_outcome`.

        Example:
          jaxgeom.measure_correctness("runs/demo").to_frame().query("predicts == True")
        """
        import pandas as pd

        rows = [{"measure": name, **asdict(each)} for name, each in self.measures.items()]
        return pd.json_normalize(rows, sep="_")

    def headlines(self) -> list[str]:
        return [f"{self.correct:,} of {self.graded:,} graded chains are correct.", *self.sentences]


def score_measures(
    columns: Mapping[str, Column],
    correct: np.ndarray,
    lengths: np.ndarray,
    prompts: np.ndarray,
    forced: np.ndarray | None = None,
) -> Correctness:
    """`correct` is 1, 0 or NaN; `lengths` [n 2] counts each chain's own tokens and its prompt's.

    Further columns, such as the number of steps, are held fixed too.

    A `forced` answer may be right although its chain never got there, so the chains that answered
    by themselves get a verdict of their own.
    """
    found = _score("correctness.measures", columns, correct, lengths, prompts)
    if forced is None or found.not_measurable or not forced[np.isfinite(correct)].any():
        return found
    own = np.where(forced, np.nan, correct)
    unforced = _score("correctness.unforced", columns, own, lengths, prompts)
    lead = f"Of the {unforced.graded:,} chains that answered by themselves, without forcing,"
    if unforced.not_measurable:
        added = [f"{lead} too few are of one grade for a verdict: {unforced.not_measurable}."]
    else:
        added = [f"{lead} {unforced.correct:,} are correct."]
        added += _finding(unforced.measures, "Among these, with")
    return replace(found, unforced=unforced, sentences=found.sentences + added)


def _score(
    question: str,
    columns: Mapping[str, Column],
    correct: np.ndarray,
    lengths: np.ndarray,
    prompts: np.ndarray,
) -> Correctness:
    graded = np.isfinite(correct)
    reason = why_not_measurable(correct, prompts)
    counts = len(correct), int(graded.sum()), int((correct == 1).sum())
    found = Correctness(*counts, accuracy_interval(correct, prompts), reason, 0, {}, [])
    if reason:
        sentence = f"Whether any measure predicts correctness was not tested: {reason}."
        return replace(found, sentences=[sentence])

    # Chains and prompts are numbered by their content, so that their order changes no shuffle.
    order = np.lexsort(
        [correct, *(each.values for each in reversed([*columns.values()])), *lengths.T]
    )
    rows = order[graded[order]]
    _, firsts, members = np.unique(prompts[rows], return_index=True, return_inverse=True)
    correct, lengths, prompts = correct[rows], lengths[rows], firsts[members]
    strata = length_strata(lengths[:, 0])
    left = {name: beyond_length(c.values[rows], lengths, strata) for name, c in columns.items()}
    measures = {
        name: _predictor(c._replace(values=c.values[rows]), left[name], correct, strata, prompts)
        for name, c in columns.items()
    }
    tested = {name: left[name] for name, each in measures.items() if each.fixed_length.n}
    p = _shuffled_grades(tested, correct, strata, prompts)
    tests = {name: _evidence(question, each, p.get(name)) for name, each in measures.items()}
    for name, verdict in decide_family(question, tests).items():
        measures[name] = replace(measures[name], verdict=verdict)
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
    left = np.full(len(values), np.nan)
    for stratum in np.unique(strata[np.isfinite(values)]):
        rows = np.isfinite(values) & (strata == stratum)
        columns = np.column_stack([values[rows], lengths[rows], lengths[rows, :2].sum(1)])
        ranks = ranked(columns)
        ranks -= ranks.mean(0)
        left[rows] = ranks[:, 0] - ranks[:, 1:] @ np.linalg.lstsq(ranks[:, 1:], ranks[:, 0])[0]
    return left.round(6)


def _predictor(
    column: Column,
    left: np.ndarray,
    correct: np.ndarray,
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
    scores = [
        auroc_interval(values, correct, prompts),
        auroc_interval(left, correct, prompts, strata) if left[known].any() else _UNDEFINED,
    ]
    # No resample can show a rare value in a class that happens to have none.
    unusual = known & (values != distinct[counts.argmax()])
    if len(np.unique(correct[unusual])) < 2:
        scores = [replace(each, low=math.nan, high=math.nan) for each in scores]
    return replace(found, auroc=scores[0], fixed_length=scores[1])


def _shuffled_grades(
    measures: Mapping[str, np.ndarray], correct: np.ndarray, strata: np.ndarray, prompts: np.ndarray
) -> dict[str, float]:
    """Each measure's p-value, from moving the grades among whole prompts.

    The correct chains' centred ranks in their strata add up to the pairs that they win beyond half.
    """
    import pandas as pd

    groups = pd.DataFrame(dict(measures), range(len(strata)), dtype=float).groupby(strata)
    ranks = np.nan_to_num((groups.rank() - groups.rank(ascending=False)) / 2)
    batches = range(max(RESAMPLES, _SHUFFLES_PER_MEASURE * len(measures)) // _BATCH)
    null = np.concatenate(
        [permuted_labels(correct, prompts, draws=_BATCH, seed=seed) @ ranks for seed in batches]
    )
    return dict(zip(measures, map(permutation_p, correct @ ranks, null.T), strict=True))


def _evidence(question: str, measure: Predictor, p: float | None) -> Evidence | Verdict:
    if measure.constant is not None:
        return not_applicable(question, "the measure has only one value")
    if measure.not_measurable:
        return too_little_data(question, measure.not_measurable)
    if p is None:
        return not_applicable(question, "length decides the measure")
    return Evidence(measure.fixed_length, p, about=0.5, limits=(0, 1))


def _sentences(measures: Mapping[str, Predictor]) -> list[str]:
    baselines = [
        f"{each.title.lower()} has {each.auroc:.2f}"
        for each in measures.values()
        if each.stage == BASELINE and not math.isnan(each.auroc.estimate)
    ]
    sentences = [f"As AUROC for correctness, {' and '.join(baselines)}."] if baselines else []
    others = [each for each in measures.values() if each.stage != BASELINE]
    if untested := sum(each.predicts is None for each in others):
        sentences.append(
            f"Not tested, since too few chains have them or they hardly vary: {untested} of "
            f"{len(others)} measures."
        )
    return sentences + _finding(measures, "With")


def best_of(measures: Iterable[Predictor]) -> Predictor | None:
    """One that was found to predict, if any was; and of those the furthest from chance."""
    scored = (each for each in measures if each.stage != BASELINE and np.isfinite(each.shown.low))
    return max(scored, key=lambda m: (m.verdict.found, abs(m.shown.estimate - 0.5)), default=None)


def _finding(measures: Mapping[str, Predictor], scope: str) -> list[str]:
    tested = [each for each in measures.values() if each.stage != BASELINE and each.verdict.tested]
    if not (best := best_of(tested)):
        return []
    lead = f"{scope} length held fixed and allowing for their number, a relation to correctness was"
    named = f"{best.title} ({best.stage}) at {best.shown:.2f}"
    if count := sum(each.verdict.found for each in tested):
        return [f"{lead} found in {count} of {len(tested)} measures; the best is {named}."]
    bound = max(each.verdict.ruled_out for each in tested)
    return [
        f"{lead} not detected in any of {len(tested)} measures; the closest is {named}, and an "
        f"AUROC over {bound:.2f} from 0.5 is ruled out for all."
    ]
