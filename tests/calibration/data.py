"""Data that the cases of several stages share."""

import os
from functools import cache

import numpy as np

from jaxgeom.analysis.trajectories import Trajectories

RUN_VARIABLE = "JAXGEOM_CALIBRATION_RUN"


def noise(rng, *shape, anisotropic=False):
    """Gaussian states. Anisotropic ones have, like a model's, a large mean and a few long axes."""
    states = rng.standard_normal(shape, np.float32)
    if anisotropic:
        states = 3 + states * np.arange(1, shape[-1] + 1, dtype=np.float32) ** -0.75
    return states


def marked(rng, rows, count):
    """`count` of `rows` flags, set at random."""
    return rng.permutation(rows) < count


@cache
def real_chains() -> list[np.ndarray]:
    """The [t d] states of each chain of the run that the suite was given, one chain a prompt."""
    chains = Trajectories.open(os.environ[RUN_VARIABLE])
    by_prompt = dict(zip(chains.prompts.tolist(), chains, strict=True))
    return [np.asarray(states, np.float32) for states in by_prompt.values()]
