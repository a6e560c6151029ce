"""The options and limits of topology. Importing this loads nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxgeom.errors import JaxgeomError, option, require_positive

MAX_TOKENS = 1536
# With no first token to cone them off, all layers are dense. Runs skip that for longer chains.
MAX_UNCONED_RIPS_TOKENS = 512
THRESHOLD = 0.05
HELD_OUT = 32


@dataclass(frozen=True)
class TopologyOptions:
    """How a run's attention becomes diagrams; docs/topology.md describes each option."""

    threshold: float = THRESHOLD
    heads: Sequence[int] | None = None
    rips_chains: int = 2
    max_tokens: int = MAX_TOKENS

    def __post_init__(self) -> None:
        check_threshold(self.threshold)
        if self.rips_chains < 0:
            raise JaxgeomError(f"{option('rips_chains')} is {self.rips_chains}; give 0 or more.")


@dataclass(frozen=True)
class GuideOptions:
    """The choices that Algorithm 1 leaves open; docs/guided-decoding.md describes each."""

    tau: float | None = None
    rewrite_share: float = 0.5
    interval: int = 32
    window: int = 32
    beam_width: int = 4
    max_rewrites: int = 2
    threshold: float = THRESHOLD
    heads: Sequence[int] | None = None
    max_tokens: int = MAX_TOKENS

    def __post_init__(self) -> None:
        check_threshold(self.threshold)
        if self.tau is not None and not 0 <= self.tau < float("inf"):
            raise JaxgeomError(f"{option('tau')} is {self.tau}; give 0 (never rewrite) or more.")
        require_positive(self, "interval", "window", "beam_width", "max_rewrites")
        if not 0 < self.rewrite_share < 1:
            raise JaxgeomError(
                f"{option('rewrite_share')} is {self.rewrite_share}; give one inside 0 to 1."
            )


def check_threshold(threshold: float) -> None:
    if not 0 < threshold <= 1:
        raise JaxgeomError(f"The threshold is {threshold}; give a weight above 0 and at most 1.")


def check_tokens(name: str, tokens: int, limit: int, remedy: str) -> None:
    if tokens > limit:
        raise JaxgeomError(
            f"{name} spans {tokens:,} tokens, and past {limit:,} H2 can take hours and all memory; "
            f"{remedy}."
        )
