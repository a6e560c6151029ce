"""The result of the forks stage."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxgeom.result import Result
from jaxgeom.statistics.intervals import Interval
from jaxgeom.statistics.verdict import Verdict

MEASURES = {"turning": "Turning", "step_length": "Step length", "energy": "Energy"}


class Exit(NamedTuple):
    """One way of stopping. Savings are shares of all the chains' tokens."""

    saved: Interval
    net_saved: Interval  # less the tokens of the answers that it has to force
    agreement: Interval  # with the whole chain's answer
    accuracy: Interval


class Trade(NamedTuple):
    """The exit rule at one threshold, on all chains."""

    threshold: float
    saved: float
    agreement: float
    accuracy: float


class Exits(NamedTuple):
    ways: dict[str, Exit]  # none, hindsight, rule, budget and whole
    threshold: float  # the one that all chains together would choose; not finite if none is safe
    trades: list[Trade]
    after_statement: float  # the share of the tokens that follow the step which states the answer
    reasoning: Verdict  # the whole chain's accuracy against that with no reasoning
    rule: Verdict  # the rule's accuracy against the whole chain's


class Reading(NamedTuple):
    """How often a reader gives the first token of an answer, over the forks of a chain."""

    own: Interval
    others: Interval  # that of another prompt's chain
    majority: Interval  # the hits of always naming the commonest, on the same chains
    verdict: Verdict


class Resampling(NamedTuple):
    samples: int
    temperature: float
    chains: int
    chains_that_turn: int  # those with a step that matters
    steps: int
    steps_that_matter: int
    change: Interval
    noise: Interval


class Mark(NamedTuple):
    """Correlations of a step's measure, and of its position, with a change of the outcome."""

    outcome: str  # "forced" or "sampled"
    measure: str
    correlation: Interval | None
    position: Interval | None
    verdict: Verdict  # of the measure, with position and size held fixed


@dataclass(frozen=True, repr=False)
class Forks(Result):
    """What forking a run's chains showed. `table` has a row for each chain and step boundary.

    Attributes:
      unit: of a step.
      delimiter, dtype: with which answers were forced.
      chains, forks: how many were measured.
      excluded: the chains that were left out for non-finite states.
      cut_off: how many forced replies reached their limit within their first line.
      settled_at_start: the share of chains whose forced answer is the final one at every fork.
      exits: what each way of stopping early saves and costs.
      along: by name, rates after each of `shares` of a chain's tokens.
      reading: by reader, "forced", "probe" and "operator".
      operator: the one that was used, if the run has any.
      marks: whether the geometry marks the steps that change the answer.
      resampling: what the sampled continuations showed, if there were any.

    Example:
      forks = jaxgeom.Forks.read("runs/demo")
      print(forks.exits.ways["rule"].saved, forks.table[["id", "kept", "answer"]])
    """

    stage = "forks"
    unit: str
    delimiter: str
    dtype: str
    chains: int
    forks: int
    excluded: int
    cut_off: int
    settled_at_start: Interval
    exits: Exits
    shares: list[float]
    along: dict[str, list[Interval]]
    reading: dict[str, Reading]
    operator: str | None
    marks: list[Mark]
    resampling: Resampling | None

    def headlines(self) -> list[str]:
        bound, rule = self.exits.ways["hindsight"], self.exits.ways["rule"]
        opening = f"{self.forks:,} forks of {self.chains:,} chains, by {self.unit}"
        if not rule.agreement.n:
            return [opening, "no chain has an answer that can be read"]
        return [
            opening,
            f"{bound.saved.estimate:.0%} of the tokens come after the answer is settled",
            f"an early exit saves {rule.saved.estimate:.0%} of them, and keeps "
            f"{rule.agreement.estimate:.0%} of the answers",
        ]
