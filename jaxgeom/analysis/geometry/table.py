"""The table of per-chain measures.

A row reaches the pass over the states, the summary with its interval, the correctness stage, the
comparison, the browser and the exports. A user's function becomes such a row too. Reports read
the table, so it imports JAX only when a function is called.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

import jaxgeom

if TYPE_CHECKING:
    from jax import Array

FEWEST_STATES = 4
"""Shorter chains stay out of the compiled pass."""
PREFIXES = {size: f"d95_first_{size}" for size in (8, 16, 32, 64, 128, 256)}
"""The columns of local d95 over a chain's first states."""


class Padded(NamedTuple):
    """One chain in the compiled pass.

    Attributes:
      states: [t d] in float32, about an arbitrary origin. Rows past `length` may hold anything.
      gram: the smaller of the two matrices of products of the centred states.
      variance: the share that d95 counts components for.
    """

    states: "Array"
    length: "Array"
    gram: "Array"
    variance: float


@dataclass(frozen=True)
class ChainMeasure:
    """One number for each chain.

    Attributes:
      name: of its column in results/geometry.parquet.
      meaning: a line for a reader who has not met it.
      function: its value for one chain. All of them are compiled into one pass over the states.
      of: what it is measured on: the chain, the ends of all chains, or all start states. One of
        the start states is not summarised by chain, since each value rests on its neighbours.
      fewest: the states that a chain must have.
      summary: how the chains' values become one.
      spec: the format of a value.
      of_paper: whether it is measured even without the controls.
      grows_with_length: whether chains of other lengths would by themselves give another value.
      in_state_units: whether it scales with the states, whose size differs from model to model.
      needs: what it takes to be measurable.
      undefined: why a chain with enough states may have no value.
    """

    name: str
    title: str
    function: Callable[[Padded], "Array"] | None = None
    of: Literal["chain", "ends", "start"] = "chain"
    fewest: int = FEWEST_STATES
    summary: Literal["mean", "median"] = "mean"
    spec: str = ".3f"
    of_paper: bool = False
    grows_with_length: bool = False
    in_state_units: bool = False
    needs: str = "a chain that moves and has {fewest} finite states"
    undefined: str = "no direction"
    meaning: str = ""


def _coherence(chain: Padded) -> "Array":
    return jaxgeom.kernels.coherence(chain.states, chain.length)


def _local_d95(chain: Padded) -> "Array":
    from jax.custom_batching import sequential_vmap

    from jaxgeom_kernels.blocks import on_cpu
    from jaxgeom_kernels.variance_count import count_components

    def count(gram: "Array") -> "Array":
        return count_components(gram, chain.variance)

    # In jax 0.10 a batch of LAPACK calls waits on the pool that it runs in, so two can deadlock.
    return (sequential_vmap(count) if on_cpu() else count)(chain.gram)


def _participation_ratio(chain: Padded) -> "Array":
    from jaxgeom_kernels.spectrum import gram_participation_ratio

    return gram_participation_ratio(chain.gram)


def _directness(chain: Padded) -> "Array":
    return jaxgeom.kernels.directness(chain.states, chain.length)


def _autocorrelation(chain: Padded) -> "Array":
    return jaxgeom.kernels.autocorrelation(chain.states, chain.length)


def _mean_step_length(chain: Padded) -> "Array":
    steps = jaxgeom.kernels.safe_norm(chain.states[1:] - chain.states[:-1])
    return steps.mean(where=np.arange(1, len(chain.states)) < chain.length)


_ROWS = (
    ChainMeasure(
        "alignment",
        "Alignment",
        of="ends",
        fewest=2,
        of_paper=True,
        needs="two chains whose displacements do not cancel, each with {fewest} finite states",
        meaning="How far the chains move the same way from first state to last: 1 if all do, and "
        "near 0 if their directions are unrelated",
    ),
    ChainMeasure(
        "coherence",
        "Coherence",
        _coherence,
        of_paper=True,
        meaning="How far a step continues the one before: 1 is straight on, −1 is straight back, "
        "and states in no order give −0.5",
    ),
    ChainMeasure(
        "d95_local",
        "Local d95",
        _local_d95,
        fewest=10,
        summary="median",
        spec="g",
        of_paper=True,
        grows_with_length=True,
        meaning="The number of directions that hold 95% of the variance within one chain",
    ),
    ChainMeasure(
        "participation_ratio",
        "Participation ratio",
        _participation_ratio,
        grows_with_length=True,
        meaning="The number of directions that a chain uses, weighted by their variance",
    ),
    ChainMeasure(
        "directness",
        "Directness",
        _directness,
        grows_with_length=True,
        meaning="The distance from first state to last over the length of the path: 1 is straight",
    ),
    ChainMeasure(
        "autocorrelation_1",
        "Lag-1 autocorrelation",
        _autocorrelation,
        grows_with_length=True,
        meaning="How much a state resembles the one before: 0 is not at all",
    ),
    ChainMeasure(
        "mean_step_length",
        "Step length",
        _mean_step_length,
        in_state_units=True,
        meaning="The mean distance between successive states, in the model's own units",
    ),
    ChainMeasure(
        "start_mle",
        "d_mle at the start",
        of="start",
        meaning="The intrinsic dimension around one chain's first state",
    ),
)
MEASURES = {row.name: row for row in _ROWS}
MEANINGS = {
    "d_mle": "The number of directions in which the chains' first states differ from their nearest "
    "neighbours",
    "d95_global": "The number of directions that hold 95% of the variance of the first states",
    "gl_ratio": "Global over local d95: how many more directions all chains start in than one uses",
    "silhouette": "How well the first states fall into clusters: 1 is far apart, and 0 not at all",
    "clusters": "The number of clusters that gives the best silhouette",
    **{row.name: row.meaning for row in _ROWS},
}

GIVEN = ("id", "example", "sample", "stop_reason", "correct", "mean_logprob")
"""The columns that come with a run's chains."""
RESERVED = {
    *MEASURES,
    *GIVEN,
    *PREFIXES.values(),
    *("chain", "prompt", "prompt_key", "draw", "order", "states", "usable", "looping"),
    *("coherence_shuffled", "coherence_implied", "autocorrelation_2", "alignment_influence"),
    *("start_pc1", "start_pc2", "cluster"),
    *("d_mle", "d95_global", "gl_ratio", "silhouette", "clusters", "compactness"),
    *("alignment_finished", "alignment_cut", "alignment_no_loop", "coherence_no_loop"),
    "d95_local_equal_length",
}
"""The names of jaxgeom's own columns and measures, which a user's cannot take.

Older tables have `autocorrelation_2`.
"""


def all_rows(user_measures: Iterable[str]) -> dict[str, ChainMeasure]:
    """The table with a row for each of the user's measures, of which nothing can be assumed."""
    return MEASURES | {
        name: ChainMeasure(
            name,
            name,
            fewest=1,
            spec=".3g",
            grows_with_length=True,
            in_state_units=True,
            needs="a chain for which the function gives a finite number",
            undefined="no value",
        )
        for name in user_measures
    }
