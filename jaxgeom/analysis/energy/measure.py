"""`measure_energy`: from chains to every measure, test and control."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxgeom.analysis.energy.chains import ChainMeasures, measure_chains
from jaxgeom.analysis.energy.controls import conservation, independent_draws, sound_protocol
from jaxgeom.analysis.energy.embedding import EmbeddedChains, embed_chains
from jaxgeom.analysis.energy.options import EnergyOptions
from jaxgeom.analysis.energy.paper import ACTION_THRESHOLD, Columns, paper_protocol
from jaxgeom.analysis.energy.result import EnergyResult, Setup
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.chains.sources import ChainSource, load_chains
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.options import takes
from jaxgeom.result import DataFrame
from jaxgeom.statistics.association import resamples_for
from jaxgeom.statistics.intervals import mean_interval


@takes(EnergyOptions)
def measure_energy(
    source: ChainSource | EmbeddedChains | Trajectories,
    options: EnergyOptions,
    *,
    on_batch: Callable[[int, int], None] | None = None,
) -> EnergyResult:
    """The Hamiltonian analysis of reasoning chains. Nothing is saved; `energy` does that.

    Args:
      source: a run or its folder; a list of `TextChain`s; `EmbeddedChains`; or rows with
        `question`, `steps` and perhaps `answer`, `label` and `id`, as a file, a list of dicts,
        a DataFrame or a `datasets.Dataset`. `Trajectories` are measured as they are, without BERT.
      on_batch: called with the number of texts embedded so far, and their total.
      {EnergyOptions}

    Returns:
      Each chain's measures, with all three energies, and the tests of valid against invalid.

    Example:
      result = jaxgeom.measure_energy("chains.jsonl", variant="equations")
      result["curvature"], result.sound.auroc["relevance"], result.plot()
    """
    use_compilation_cache()
    view = source.view if isinstance(source, Trajectories) else None
    if isinstance(source, Trajectories):
        refuse_text_options(options, "limit")
        source = EmbeddedChains.from_trajectories(source, options.goal or "question")
    elif not isinstance(source, EmbeddedChains):
        texts = load_chains(source, split=options.split, limit=options.limit)
        source = embed_chains(texts, options, on_batch=on_batch)
    elif options != EnergyOptions(variant=options.variant, split=options.split):
        raise JaxgeomError(
            "These chains are already embedded; leave out model, pooling, goal, limit and dtype."
        )
    if not len(source.steps):
        raise JaxgeomError(f"None of the {len(source)} chains has a step; check the input.")
    setup = replace(source.setup, variant=options.variant)
    return replace(_result(source, measure_chains(source, options.variant), setup), view=view)


def refuse_text_options(options: EnergyOptions, *more: str) -> None:
    for name in "model", "pooling", "split", "dtype", *more:
        if getattr(options, name) != getattr(EnergyOptions, name):
            raise JaxgeomError(
                f"{option(name)} is for chains of text, and these are a decoder's own states; "
                "leave it out."
            )


def _result(chains: EmbeddedChains, measures: ChainMeasures, setup: Setup) -> EnergyResult:
    status, energy = chains.status, f"energy_{setup.variant}"
    measured = np.flatnonzero(status == "measured")
    labels, groups = chains.labels[measured], chains.groups[measured]

    def values_of(rows: np.ndarray) -> Columns:
        return {name: column[rows] for name, column in measures.values.items()}

    counts = {
        "chains": len(chains),
        "measured": len(measured),
        "questions": len(np.unique(groups)),
        "valid": int(np.sum(labels == 1)),
        "invalid": int(np.sum(labels == 0)),
        "unlabelled": int(np.isnan(labels).sum()),
        **{why: int(np.sum(status == why)) for why in ("one_step", "no_steps", "no_goal")},
        "repeated_steps": int(measures.values["repeated_steps"][measured].sum()),
        **chains.counts,
    }
    order, draws = independent_draws(values_of(measured), labels, groups)
    ordered, paper, sound = measured[order], None, None
    if min(counts["valid"], counts["invalid"]) >= 2:
        known, valid = ~np.isnan(chains.labels), chains.labels == 1
        as_given, by_content = measured[known[measured]], ordered[known[ordered]]
        paper = paper_protocol(values_of(as_given), valid[as_given])
        sound = sound_protocol(
            values_of(by_content), valid[by_content], draws[known[ordered]], energy
        )
    resamples = resamples_for(len(draws))
    means = {
        name: mean_interval(x, draws, resamples=resamples) for name, x in values_of(ordered).items()
    }
    ends = np.reshape([measures.coordinates[i][[0, -1]] for i in ordered], (-1, 2, 3))
    return EnergyResult(
        setup,
        counts,
        means,
        measures.variance_shares.tolist(),
        conservation(ends[:, 0], ends[:, 1], draws),
        paper,
        sound,
        table=_table(chains, measures, energy),
    )


def _table(chains: EmbeddedChains, measures: ChainMeasures, energy: str) -> DataFrame:
    import pandas as pd

    change = pd.array(measures.values["action_change"], "Float64")
    columns = {
        "id": list(chains.ids),
        "group": chains.groups,
        "label": pd.array(chains.labels, "boolean"),
        "status": chains.status,
        "energy": measures.values[energy],
        **measures.values,
        "steps": chains.lengths,
        "predicted": change < ACTION_THRESHOLD,
        "profile": measures.profiles,
        **{f"path_pc{axis + 1}": [x[:, axis] for x in measures.coordinates] for axis in range(3)},
    }
    return pd.DataFrame(columns)
