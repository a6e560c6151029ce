"""The sizes of guided decoding, which the engine's guides and their evaluation share."""

from dataclasses import dataclass

from jaxgeom.errors import require_positive


@dataclass(frozen=True)
class Rewriting:
    """How often a chain is checked, and how much of it is written again.

    Attributes:
      interval: Tokens between checks.
      window: Tokens that a rewrite replaces.
      beam_width: Candidates for each rewrite.
      max_rewrites: The most rewrites in one chain.
    """

    interval: int = 32
    window: int = 32
    beam_width: int = 4
    max_rewrites: int = 2

    def __post_init__(self) -> None:
        require_positive(self, "interval", "window", "beam_width", "max_rewrites")
