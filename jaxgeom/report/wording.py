"""Numbers as the text of a table's cell, and lists as that of a sentence."""

import math
from collections.abc import Iterable

from jaxgeom.report.blocks import Number, Term
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Verdict


def number(value: float | None, spec: str) -> Number | None:
    if value is None or value != value:
        return None
    return _in_its_unit(format(value, spec), spec, value)


def ends(effect: Interval | None, scale: float = 1.0) -> tuple[float, float, float]:
    """An interval's estimate, low and high; NaN if there is none."""
    if effect is None:
        return math.nan, math.nan, math.nan
    return scale * effect.estimate, scale * effect.low, scale * effect.high


def interval(effect: Interval | None, spec: str = ".3f", scale: float = 1.0) -> Number | None:
    """An interval as text; None if it has no estimate."""
    estimate, low, high = ends(effect, scale)
    if math.isnan(estimate):
        return None
    return _in_its_unit(format(Interval(estimate, low, high, n=0), spec), spec, estimate, low, high)


def verdict_cell(verdict: Verdict, spec: str, words: tuple[str, str] = ("higher", "lower")) -> Term:
    """The outcome, and beneath it how large an effect is ruled out or why there was no test."""
    if verdict.found:
        return Term(f"found: {verdict.brief(words=words)}")
    about = f" from {verdict.about:g}" * bool(verdict.about)
    bound = f"over {verdict.ruled_out:{spec}}{about} is ruled out"
    return Term(str(verdict.outcome), bound if verdict.tested else verdict.reason)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[str], word: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {word} {last}" if others else last


def _in_its_unit(text: str, spec: str, *values: float) -> Number:
    """What the page shows in percent is exported in percent."""
    is_percent = spec.endswith("%")
    value, *span = (100 * each if is_percent else each for each in values)
    parts: dict[str, object] = dict(zip(("low", "high"), span, strict=False))
    return Number(text, value, **parts, **({"unit": "%"} if is_percent else {}))
