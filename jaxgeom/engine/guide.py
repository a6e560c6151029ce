"""What steers guided decoding. The engine knows nothing of what a guide measures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxgeom.engine.attention import Attention
from jaxgeom.errors import require_positive


class Draft(NamedTuple):
    """A chain so far."""

    tokens: np.ndarray  # [t], without the prompt
    states: np.ndarray  # [t+1 d]
    logprobs: np.ndarray  # [t]
    attention: Attention | None  # of the prompt and the t tokens, if the engine records it


@dataclass(frozen=True)
class Guide:
    """Every `interval` tokens, `rewrite_if(draft)` may have the last `window` written again.

    Give it to a `Request`. A draft is the chain so far, with `tokens`, `states`, `logprobs` and,
    if the engine records it, `attention`. The guides of different chains are called from several
    threads.

    Args:
      rewrite_if: given the draft, says whether to rewrite.
      score: given the drafts before the window and with a candidate, says how good that is. The
        candidate with the highest score plus mean log-probability is kept.
      interval: tokens between checks.
      window: tokens that a rewrite replaces.
      beam_width: candidates that the beam search proposes.
      max_rewrites: after this many, the chain is not checked again.

    Example:
      >>> unsure = Guide(lambda draft: draft.logprobs.mean() < -1, lambda prefix, candidate: 0)
      >>> unsure.interval
      32
    """

    rewrite_if: Callable[[Draft], bool]
    score: Callable[[Draft, Draft], float]
    interval: int = 32
    window: int = 32
    beam_width: int = 4
    max_rewrites: int = 2

    def __post_init__(self) -> None:
        require_positive(self, "interval", "window", "beam_width", "max_rewrites")


class Rewrite(NamedTuple):
    start: int  # generated tokens that were kept
    end: int  # generated tokens when the guide asked for it
    changed: bool  # whether the replacement differs from what it replaced
    discarded: int  # tokens generated and thrown away: the old window and the losing beams
