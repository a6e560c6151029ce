"""Single chains, token by token, for the report's browser: few enough that the page stays small."""

from collections.abc import Sequence

import numpy as np

from jaxgeom import kernels
from jaxgeom.analysis.trajectories import Trajectories

MOST_CHAINS = 500
MOST_STATES = 100_000
OUTCOMES = ["correct", "stop_reason"]
COMPONENTS = 3
FITTED_STATES = 2048


def choose_chains(chains: Trajectories, wanted: Sequence[int] = (), seed: int = 0) -> list[int]:
    """`wanted`, then chains at random from each outcome in turn, so that rare ones are shown."""
    import pandas as pd

    outcomes = pd.DataFrame({k: chains.columns.get(k) for k in OUTCOMES}, range(len(chains)))
    others = np.setdiff1d(np.flatnonzero(chains.lengths > 1), wanted)
    shuffled = outcomes.iloc[np.random.default_rng(seed).permutation(others)]
    turns = shuffled.groupby(OUTCOMES, dropna=False).cumcount().sort_values(kind="stable")
    queue = [*wanted, *turns.index.tolist()]
    fitting = (chains.lengths[queue].cumsum() <= MOST_STATES)[:MOST_CHAINS].sum()
    return sorted(queue[: max(fitting, len(wanted), 1)])


def trace_paths(
    chains: Trajectories, chosen: Sequence[int], seed: int = 0
) -> tuple[dict[int, dict[str, np.ndarray]], np.ndarray]:
    """The finite ones of the chosen chains on axes that they share, and those axes' variances."""
    rng, each = np.random.default_rng(seed), -(-FITTED_STATES // max(len(chosen), 1))
    samples = {}
    for index in chosen:
        states = chains[index]
        if len(states) > 1 and np.isfinite(states).all():
            samples[index] = states[rng.permutation(len(states))[:each]]
    if not samples:
        return {}, np.zeros(COMPONENTS)
    fitted = rng.permutation(np.concatenate(list(samples.values())))[:FITTED_STATES].astype(float)
    mean = fitted.mean(0)
    # One padded shape, so that the compiled kernel serves every run of a model.
    padded = np.zeros((FITTED_STATES, max(chains.width, COMPONENTS)), np.float32)
    padded[: len(fitted), : chains.width] = (fitted - mean) / (np.ptp(fitted, axis=0).max() or 1)
    fit = kernels.pca(padded, COMPONENTS, length=len(fitted))
    axes = np.asarray(fit.components)[:, : chains.width]
    shares = np.asarray(fit.variances) / (float(fit.total_variance) or 1)
    return {index: _per_token(chains[index] - mean, axes) for index in samples}, shares


def _per_token(states: np.ndarray, axes: np.ndarray) -> dict[str, np.ndarray]:
    """In NumPy, since a kernel would compile once for every length."""
    steps = np.diff(states, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    with np.errstate(invalid="ignore"):  # a step of length zero has no direction
        cosines = np.vecdot(steps[:-1], steps[1:]) / (lengths[:-1] * lengths[1:])
    measures = {
        **{f"pc{k}": scores for k, scores in enumerate(axes @ states.T, 1)},
        "to_end": np.linalg.norm(states - states[-1], axis=1),
        "step": lengths,
        "turn": np.concatenate([[np.nan], cosines]),
    }
    return {name: values.astype(np.float32) for name, values in measures.items()}
