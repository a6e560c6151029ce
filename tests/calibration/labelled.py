"""Labels and per-chain scores, for the verdicts that follow embedding, training or persistence."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tests.calibration import data
from tests.calibration.suite import Case


class Design(NamedTuple):
    chains: int
    positives: int
    per_prompt: int = 1
    states: str = ""  # "isotropic", "anisotropic" or "real", where states enter

    def __str__(self):
        several = f", {self.per_prompt} a prompt" * (self.per_prompt > 1)
        return f"{self.chains} chains, {self.positives} positive{several}, {self.states}".rstrip(
            ", "
        )

    @property
    def groups(self):
        return np.arange(self.chains) // self.per_prompt

    def values(self, rng, *shape):
        """Standard normal values, half of whose variance the chains of a prompt share."""
        shared = rng.normal(size=(self.groups[-1] + 1, *shape))[self.groups]
        return (shared + rng.normal(size=shared.shape)) / 2**0.5

    def labels(self, rng, cause=0.0):
        """As alike within a prompt as the values are, and unrelated to them but through `cause`."""
        return (self.values(rng) + cause).argsort().argsort() >= self.chains - self.positives

    def points(self, rng, width=32):
        """A state for each chain. Those of two calls are unrelated."""
        if self.states == "real":
            pool = _real_states()
            return pool[rng.choice(len(pool), self.chains, replace=False)]
        points = self.values(rng, width)
        return (
            3 + points * np.arange(1, width + 1) ** -0.75
            if self.states == "anisotropic"
            else points
        )


@cache
def _real_states():
    return np.concatenate([states[::16] for states in data.real_chains()])


DESIGNS = [
    Design(24, 12, states="isotropic"),
    Design(128, 13, states="anisotropic"),
    Design(128, 32, 8, "isotropic"),
    Design(500, 25, 4, "anisotropic"),
    Design(128, 13, states="real"),
]
WITHOUT_STATES = [each._replace(states="") for each in DESIGNS[:-1]]


def null_cases(verdicts: Callable, questions: tuple[str, ...], designs=DESIGNS, what=""):
    """One case for each design, on which `verdicts(design, rng)` has nothing to find."""
    return [
        Case(f"{what}{each}", partial(verdicts, each), null=questions, real=each.states == "real")
        for each in designs
    ]
