"""Whether a chain ends stuck in a repetition loop: the same stretch three times or more."""

from collections.abc import Callable

import numpy as np

LONGEST_PERIOD = 256
# However short the period, this many positions must repeat.
SHORTEST_REPEAT = 12
# The share of tokens that may differ, such as a counter or the stop token.
TOKEN_TOLERANCE = 0.1
# How near a state must come to the one a period earlier, as a share of a typical squared step.
STATE_TOLERANCE = 0.3
# For speed, states are compared only in the columns that move most.
COLUMNS = 64


def tokens_loop(tokens: np.ndarray) -> bool:
    return _repeats(tokens, np.not_equal, TOKEN_TOLERANCE)


def states_loop(states: np.ndarray) -> bool:
    """For a chain without tokens. Noise and random walks never come back so near."""
    if len(states) <= SHORTEST_REPEAT:
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        spread = np.ptp(states[[0, 1, len(states) // 2]].astype(np.float32), axis=0)
        states = states.take(np.argsort(spread)[-COLUMNS:], 1).astype(np.float32)
        step = np.median(_squared_distances(states[1:], states[:-1]))
        return _repeats(states, _squared_distances, STATE_TOLERANCE * step)


def _squared_distances(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    gaps = these - those
    return np.einsum("td,td->t", gaps, gaps)


def _repeats(
    chain: np.ndarray, apart: Callable[[np.ndarray, np.ndarray], np.ndarray], tolerance: float
) -> bool:
    """Whether for some period the last two periods are, on average, near the ones before."""
    longest = min(LONGEST_PERIOD, len(chain) // 3, len(chain) - SHORTEST_REPEAT)
    if longest < 1:
        return False
    # Only a period at which one of two late positions recurs is worth checking in full.
    nearest = np.minimum(*(apart(chain[at - longest : at], chain[at, None]) for at in (-2, -4)))
    for period in np.flatnonzero(nearest[::-1] <= 2 * tolerance) + 1:
        span = max(2 * int(period), SHORTEST_REPEAT)
        if apart(chain[-span:], chain[-span - period : -period]).mean() <= tolerance:
            return True
    return False
