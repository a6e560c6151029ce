"""What the run's stored states give at each fork: the geometry of its step, and a prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxgeom import kernels
from jaxgeom.analysis.energy.states import state_energies
from jaxgeom.analysis.forks.result import MEASURES
from jaxgeom.analysis.padding import padded
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.errors import JaxgeomError, notices
from jaxgeom.pipeline.forks.chain import ForkedChain
from jaxgeom.store.results import has_result
from jaxgeom.store.run import Run
from jaxgeom.store.view import Unit

_ROWS_AT_ONCE = 4096


class AtForks(NamedTuple):
    """Each has a row for each fork."""

    states: np.ndarray  # h_kept
    seconds: np.ndarray  # the state after it, or NaN where the chain has none
    measures: dict[str, np.ndarray]  # of the step that ends there


def states_at_forks(run: Run, chains: Sequence[ForkedChain], unit: Unit) -> AtForks:
    steps = Trajectories.from_run(run.select([chain.index for chain in chains]), unit=unit)
    here, after, measures = [], [], []
    for place, (chain, energy) in enumerate(zip(chains, state_energies(steps).steps, strict=True)):
        states, kept, means = run[chain.index].states, np.array(chain.kept), steps[place]
        here.append(states[kept])
        after.append(states[np.minimum(kept + 1, len(states) - 1)])
        after[-1][kept + 1 == len(states)] = np.nan
        turning, length = jax.device_get(_moves(padded(means.astype(np.float32)), len(means)))
        # The first step has no step before it to turn from.
        columns = [np.nan, np.nan, *turning], [np.nan, *length], [np.nan, *energy]
        measures.append([column[: len(kept)] for column in columns])
    named = dict(zip(MEASURES, np.concatenate(measures, axis=1), strict=True))
    return AtForks(np.concatenate(here), np.concatenate(after), named)


@jax.jit
def _moves(means: Float[Array, "t d"], length: int) -> tuple[Array, Array]:
    return kernels.turning_angle(means, length), kernels.safe_norm(kernels.momentum(means, length))


def operator_tokens(run: Run, prompts: np.ndarray, at: AtForks) -> tuple[str | None, np.ndarray]:
    """The run's best operator, and the answer token that it reads if given a fork's state as h_0.

    The token is NaN for the prompts that the operator was fitted on.
    """
    tokens = np.full(len(prompts), np.nan)
    if not has_result(run.path, "operators"):
        return None, tokens

    from jaxgeom.pipeline.operators.predict import choose_operator
    from jaxgeom.training.trained import load_operator

    try:
        trained = load_operator(choose_operator(run.path, None, None, "own"))
        trained.require_model(run.manifest["identity"])
    except JaxgeomError as error:
        notices.warning(f"The forks are measured without the operators: {error}")
        return None, tokens
    size, usable = (
        trained.operator.architecture,
        ~np.isin(prompts, trained.source["fitted_prompts"]),
    )
    if size.uses_velocity:
        usable &= np.isfinite(at.seconds[:, 0])
    rows = np.flatnonzero(usable)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = rows[start : start + _ROWS_AT_ONCE]
        tokens[block] = trained.answer_tokens(trained.predict(at.states[block], at.seconds[block]))
    return f"{size.kind} for '{trained.source['target']}'", tokens
