"""Guessing a chain's next tokens from its own text, so that one step can check several.

A small batch spends its time reading the weights, which takes as long for a few tokens as for one.
A guess counts only as far as the model chose the same, so tokens and states do not change.
"""

from collections.abc import Sequence

import numpy as np

from jaxgeom.engine.requests import LiveChain, Step
from jaxgeom.store.chain import StopReason


def guess(chain: LiveChain, most: int) -> list[int]:
    """What followed the latest earlier use of its last three tokens, or else of its last two."""
    if chain.unfilled:
        return []
    tokens = np.array(chain.tokens)
    alike = np.flatnonzero((tokens[:-2] == tokens[-2:-1]) & (tokens[1:-1] == tokens[-1]))
    if not len(alike):
        return []
    better = alike[tokens[alike - 1] == tokens[-3]]
    after = (better if len(better) else alike)[-1] + 2
    # A match close to the end is a loop, which is taken to go on.
    return np.resize(tokens[after : after + most], min(most, chain.steps_left - 1)).tolist()


def advance_through_guess(
    chain: LiveChain, steps: Sequence[Step], stop_tokens: frozenset[int]
) -> StopReason | None:
    guessed, chain.guess = chain.guess, []
    for token in guessed:
        if (reason := chain.advance(steps, stop_tokens)) or chain.tokens[-1] != token:
            return reason
        chain.row += 1
    return chain.advance(steps, stop_tokens)
