"""What a section found, in plain sentences. Every page and the terminal open with these."""

from dataclasses import dataclass
from enum import StrEnum

from jaxgeom.statistics.verdict import Outcome, Verdict


class Strength(StrEnum):
    FOUND = "found"
    EXPLAINED = "explained by its control"
    NOT_DETECTED = "not detected"
    TOO_LITTLE_DATA = "too little data"
    UNTESTED = "not tested"
    """A count or a description, or a result whose tests are out of date."""

    @classmethod
    def of(cls, verdict: Verdict, *, explained: bool = False) -> "Strength":
        """`explained` says that the control gives nearly all of the value, whatever the test."""
        if verdict.tested and explained:
            return cls.EXPLAINED
        return _OF_OUTCOME.get(verdict.outcome, cls.UNTESTED)


_OF_OUTCOME = {
    Outcome.FOUND: Strength.FOUND,
    Outcome.NOT_DETECTED: Strength.NOT_DETECTED,
    Outcome.TOO_LITTLE_DATA: Strength.TOO_LITTLE_DATA,
}


@dataclass(frozen=True)
class Finding:
    """One plain sentence of up to about 200 characters, with a value and that of its control.

    Attributes:
      evidence: the `name` of the section's table or plot that bears it out; or the whole section.
    """

    sentence: str
    strength: Strength
    evidence: str = ""
