"""What a section found, in plain sentences. Every page and the terminal open with these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from jaxgeom.report.blocks import unsigned_zeros
from jaxgeom.statistics.verdict import Outcome, Verdict

FEWEST, MOST = 3, 6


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

    def __post_init__(self) -> None:
        vars(self)["sentence"] = unsigned_zeros(self.sentence)


def leading(found: Mapping[str, Sequence[Finding]], most: int) -> list[tuple[str, Finding]]:
    """Each stage's first finding, then each one's second, until there are `most`; by stage."""
    places = [(stage, rank) for stage, each in found.items() for rank in range(len(each))]
    chosen = set(sorted(places, key=lambda place: place[1])[:most])
    return [(stage, found[stage][rank]) for stage, rank in places if (stage, rank) in chosen]


def tested_first(findings: Sequence[Finding]) -> list[Finding]:
    untested = (Strength.TOO_LITTLE_DATA, Strength.UNTESTED)
    return sorted(findings, key=lambda each: each.strength in untested)
