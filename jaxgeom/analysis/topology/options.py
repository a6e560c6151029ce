"""The options and limits of topology. Importing this loads nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxgeom.errors import JaxgeomError, option, require
from jaxgeom.rewriting import Rewriting

MAX_TOKENS = 1536
THRESHOLD = 0.05
# The options of a collection that guided decoding lacks: it is greedy, neither stores nor edits
# states, and runs on one host.
NOT_GUIDED = (
    "samples",
    "temperature",
    "top_p",
    "top_k",
    "layers",
    "pool_layers",
    "pool_by",
    "edits",
    "drift_chains",
    "coordinator",
    "hosts",
    "host_index",
)


@dataclass(frozen=True)
class TopologyOptions:
    """How a run's attention becomes diagrams.

    Attributes:
      threshold: The weight at which an edge enters the layer filtration.
      heads: Average only these heads' attention; by default, all.
      max_tokens: Refuse a longer text, whose H2 can take hours.
      rips_chains: Add each layer's Rips diagrams for this many of the first chains.
    """

    threshold: float = THRESHOLD
    heads: Sequence[int] | None = None
    rips_chains: int = 2
    max_tokens: int = MAX_TOKENS

    def __post_init__(self) -> None:
        check_threshold(self.threshold)
        require(self.rips_chains >= 0, "rips_chains", self.rips_chains, "give 0 or more")


@dataclass(frozen=True)
class GuideOptions(Rewriting):
    """The choices that Algorithm 1 leaves open, and those of its evaluation.

    Attributes:
      tau: Rewrite where the persistence gained per token is below this; by default, calibrated.
      rewrite_share: The share of held-out chains that τ is set to rewrite.
      threshold: The weight at which an edge enters the layer filtration.
      heads: Average only these heads' attention; by default, all.
      max_tokens: Refuse a longer text, whose H2 can take hours.
      held_out: Further problems, used only to calibrate τ.
      controls: Also rewrite at random places, and vote among sampled chains.
    """

    tau: float | None = None
    rewrite_share: float = 0.5
    threshold: float = THRESHOLD
    heads: Sequence[int] | None = None
    max_tokens: int = MAX_TOKENS
    held_out: int = 32
    controls: bool = True

    def __post_init__(self) -> None:
        check_threshold(self.threshold)
        super().__post_init__()
        tau, share = self.tau, self.rewrite_share
        require(0 <= (tau or 0) < float("inf"), "tau", tau, "give 0 (never rewrite) or more")
        require(0 < share < 1, "rewrite_share", share, "give one inside 0 to 1")
        remedy = f"give at least 2 problems, or give {option('tau')}"
        require(tau is not None or self.held_out >= 2, "held_out", self.held_out, remedy)


def check_threshold(threshold: float) -> None:
    require(0 < threshold <= 1, "threshold", threshold, "give a weight above 0 and at most 1")


def check_tokens(name: str, tokens: int, limit: int, remedy: str) -> None:
    if tokens > limit:
        raise JaxgeomError(
            f"{name} spans {tokens:,} tokens, and past {limit:,} H2 can take hours and all memory; "
            f"{remedy}."
        )
