"""The one place where a test becomes a verdict, and a verdict becomes words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeVar

from scipy import special

from jaxgeom.statistics.intervals import LEVEL, Interval
from jaxgeom.statistics.questions import QUESTIONS

ALPHA = round(1 - LEVEL, 10)
# With fewer independent prompts, an interval is too rough to rest a verdict on.
FEWEST_PROMPTS = 8
_Key = TypeVar("_Key")


class Outcome(StrEnum):
    FOUND = "found"
    NOT_DETECTED = "not detected"
    TOO_LITTLE_DATA = "too little data"
    NOT_APPLICABLE = "not applicable"
    OUTDATED = "run the stage again"


@dataclass(frozen=True)
class Evidence:
    """What a test found."""

    effect: Interval
    """With its 95% interval."""
    p: float | None = None
    """Two-sided, best from permutations. Without one, the interval alone is the test."""
    about: float = 0.0
    """The effect when there is nothing to find, such as 0.5 for an AUROC."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    """The values that the effect can take."""
    rounding: float = 0.0
    """An effect within this of `about` is rounding error, however regular."""


@dataclass(frozen=True)
class Verdict:
    """The answer to one question. Its interval excludes `about` exactly when it is `found`."""

    question: str
    outcome: Outcome
    direction: int = 0
    """+1 or -1 for an effect found above or below `about`; otherwise 0."""
    p: float = math.nan
    effect: Interval | None = None
    about: float = 0.0
    family: int = 1
    """How many tests `p` and the interval allow for."""
    reason: str = ""
    """Why there was no test."""

    @property
    def found(self) -> bool:
        return self.outcome == Outcome.FOUND

    @property
    def tested(self) -> bool:
        return self.outcome in (Outcome.FOUND, Outcome.NOT_DETECTED)

    @property
    def outdated(self) -> bool:
        return self.outcome == Outcome.OUTDATED

    @property
    def ruled_out(self) -> float:
        """Effects further than this from `about`, in either direction, lie outside the interval."""
        if self.effect is None:
            return math.nan
        return max(self.effect.high - self.about, self.about - self.effect.low)

    def brief(self, spec: str = ".3g", words: tuple[str, str] = ("higher", "lower")) -> str:
        """For a table's cell: "higher", "not detected (over 0.04 ruled out)", "too little data"."""
        if self.found:
            return words[self.direction < 0]
        if self.tested:
            about = f" from {self.about:g}" if self.about else ""
            return f"{self.outcome} (over {self.ruled_out:{spec}}{about} ruled out)"
        return str(self.outcome)

    def sentence(self, subject: str, reference: str, spec: str = ".3g") -> str:
        """A sentence on `subject` against `reference`, both worded as in mid-sentence."""
        both = f"{subject} against {reference}"
        if self.outdated:
            return f"For a verdict on {both}, {self.outcome}: {self.reason}."
        if self.outcome == Outcome.NOT_APPLICABLE:
            return f"A test of {both} is {self.outcome}: {self.reason}."
        if self.effect is None:
            return f"There is {self.outcome} to test {both}: {self.reason}."
        size = f"{self.effect:{spec}}" if self.about else f"difference {self.effect:+{spec}}"
        p = "p ≤ 0.001" if self.p <= 0.001 else f"p = {self.p:.3f}"
        figures = f"{size}, {p}" + f", allowing for {self.family} tests" * (self.family > 1)
        if self.found:
            opening = subject[:1].upper() + subject[1:]
            return f"{opening} is {self.brief()} than {reference}: {figures}."
        return (
            f"A difference between {subject} and {reference} was {self.outcome}: "
            f"{figures.removeprefix('difference ')}; "
            f"one larger than {self.ruled_out:{spec}} is ruled out."
        )


_OUTDATED = "this result is from a version whose tests gave too many false alarms"
NO_VERDICT = Verdict("", Outcome.OUTDATED, reason=_OUTDATED)
"""The default of a result's field that earlier versions did not save."""


def decide(question: str, evidence: Evidence, family: int = 1) -> Verdict:
    """The verdict at the 5% level, shared among `family` tests by Bonferroni's rule.

    An effect is found only if the p-value and the interval both say so, and the one that says
    so alone gives way. The verdict's `effect` and `p` are therefore the ones to show.
    """
    if not _is_testable(evidence):
        return too_little_data(question, "the effect has no interval")
    effect, about = evidence.effect, evidence.about
    gap = effect.estimate - about
    below, above = max(effect.estimate - effect.low, 0), max(effect.high - effect.estimate, 0)
    towards, away = (below, above) if gap > 0 else (above, below)
    towards = max(towards, evidence.rounding)
    implied = 2 * special.ndtr(-_z(ALPHA) * abs(gap) / towards) if towards else float(gap == 0)
    p = max(float(implied), evidence.p or 0.0)
    found = p * family < ALPHA * (1 - 1e-9)  # an interval that ends at `about` holds it

    critical = _z(ALPHA / family)
    towards, away = (reach * critical / _z(ALPHA) for reach in (towards, away))
    if not found and towards < abs(gap):
        towards = abs(gap) * critical / max(_z(p), critical / 2)  # as far as that p implies
    below, above = (towards, away) if gap > 0 else (away, towards)
    low = max(effect.estimate - below, evidence.limits[0])
    high = min(effect.estimate + above, evidence.limits[1])
    if not found:  # whatever the rounding
        low, high = min(low, about), max(high, about)
    shown = replace(effect, low=low, high=high)
    outcome = Outcome.FOUND if found else Outcome.NOT_DETECTED
    direction = int(math.copysign(found, gap))
    return Verdict(
        _declared(question), outcome, direction, min(p * family, 1.0), shown, about, family
    )


def decide_family(question: str, tests: Mapping[_Key, Evidence | Verdict]) -> dict[_Key, Verdict]:
    """Verdicts of which any is a false alarm in at most 5% of data sets.

    Entries that are verdicts already, such as `not_applicable`, pass through and are not counted.
    """
    family = sum(isinstance(each, Evidence) and _is_testable(each) for each in tests.values())
    return {
        key: decide(question, each, family) if isinstance(each, Evidence) else each
        for key, each in tests.items()
    }


def too_little_data(question: str, reason: str) -> Verdict:
    """`reason` is a clause, such as "it needs 8 prompts of each kind"."""
    return Verdict(_declared(question), Outcome.TOO_LITTLE_DATA, reason=reason)


def not_applicable(question: str, reason: str) -> Verdict:
    """`reason` is a clause, such as "both sides have the same start states"."""
    return Verdict(_declared(question), Outcome.NOT_APPLICABLE, reason=reason)


def _declared(question: str) -> str:
    if question not in QUESTIONS:
        raise KeyError(f"Declare {question!r} in statistics/questions.py, and calibrate it.")
    return question


def _is_testable(evidence: Evidence) -> bool:
    effect = evidence.effect
    return all(map(math.isfinite, (effect.estimate, effect.low, effect.high, evidence.p or 0.0)))


def _z(p: float) -> float:
    return float(-special.ndtri(p / 2))
