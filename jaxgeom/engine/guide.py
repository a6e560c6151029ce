"""What steers guided decoding. The engine knows nothing of what a guide measures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxgeom.engine.attention import Attention
from jaxgeom.rewriting import Rewriting


class Draft(NamedTuple):
    """A chain so far."""

    tokens: np.ndarray  # [t], without the prompt
    states: np.ndarray  # [t+1 d]
    logprobs: np.ndarray  # [t]
    attention: Attention | None  # of the prompt and the t tokens, if the engine records it


@dataclass(frozen=True)
class _Judges:
    rewrite_if: Callable[[Draft], bool]
    score: Callable[[Draft, Draft], float]


@dataclass(frozen=True)
class Guide(Rewriting, _Judges):  # The last base's fields come first.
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


class Rewrite(NamedTuple):
    start: int  # generated tokens that were kept
    end: int  # generated tokens when the guide asked for it
    changed: bool  # whether the replacement differs from what it replaced
    discarded: int  # tokens generated and thrown away: the old window and the losing beams
