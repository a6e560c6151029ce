"""Ordering candidate chains by their energy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import jaxgeom
from jaxgeom.analysis.energy.chains import measure_energies
from jaxgeom.analysis.energy.embedding import embed_chains
from jaxgeom.analysis.energy.options import EnergyOptions
from jaxgeom.chains.sources import ChainSource, load_chains
from jaxgeom.chains.splitting import split_steps
from jaxgeom.chains.text import TextChain
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError
from jaxgeom.options import takes


@dataclass(frozen=True)
class RankedChain:
    rank: int
    """From 1, among the chains of the same question."""
    position: int
    """In the input, from 0."""
    energy: float
    """The mean H of the steps; NaN unless `status` is "measured", and then the chain is last."""
    relevance: float
    """The steps' mean cosine to the goal: the baseline that energy has to beat."""
    status: str
    validity: float | None
    """The classifier's probability that the chain is valid, if there is a classifier."""
    chain: TextChain


@takes(EnergyOptions)
def rank_chains(
    candidates: ChainSource,
    options: EnergyOptions,
    *,
    question: str | None = None,
    answer: str = "",
    classifier: str | Path | None = None,
) -> list[RankedChain]:
    """Order each question's chains by their energy. `rank` is the same function.

    Args:
      candidates: chains, as `measure_energy` takes them. With `question`, a list in which each
        chain is a list of steps, or a text to divide into steps.
      question: the one question of all the candidates.
      answer: their one answer.
      classifier: the folder of a `train_classifier`, which adds each chain's `validity`.
      {EnergyOptions}

    Returns:
      Each question's chains, lowest energy first. Ties keep their input order.

    Example:
      candidates = ["Wind turns turbines. They make power.", ["Cats purr.", "Dogs bark."]]
      best = jaxgeom.rank_chains(candidates, question="What can wind produce?")[0].chain
    """
    use_compilation_cache()
    if question is not None:
        if isinstance(candidates, str) or not isinstance(candidates, Sequence):
            raise JaxgeomError("With a question, give a list of texts or of lists of steps.")
        divided = (split_steps(x, options.split) if isinstance(x, str) else x for x in candidates)
        candidates = [TextChain(question, steps, answer) for steps in divided]
    texts = load_chains(candidates, split=options.split, limit=options.limit)
    chances: Sequence[float | None] = [None] * len(texts)
    if classifier:  # By its public name, so that ranking without one does not import Orbax.
        chances = jaxgeom.ChainClassifier.load(classifier).predict(texts).tolist()
    chains = embed_chains(texts, options, with_ends=False)
    values = measure_energies(chains)
    energy = values[f"energy_{options.variant}"]
    columns = energy.tolist(), values["relevance"].tolist(), chains.status.tolist(), chances, texts
    found, order = list(zip(*columns, strict=True)), np.lexsort((energy, chains.groups))
    ranks = 1 + np.arange(len(order)) - np.searchsorted(chains.groups[order], chains.groups[order])
    return [RankedChain(n, i, *found[i]) for n, i in np.column_stack([ranks, order]).tolist()]


rank = rank_chains
