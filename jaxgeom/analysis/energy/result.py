"""`measure_energy`: from chains to every measure, test and control."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgeom.analysis.energy.controls import (
    Conservation,
    SoundProtocol,
    conservation,
    independent_draws,
    sound_protocol,
)
from jaxgeom.analysis.energy.embedding import EmbeddedChains, Goal, embed_chains
from jaxgeom.analysis.energy.measures import ChainMeasures, check_variant, measure_chains
from jaxgeom.analysis.energy.statistics import (
    Columns,
    PaperProtocol,
    paper_protocol,
    predicted_valid,
)
from jaxgeom.chains.sources import ChainSource, load_chains
from jaxgeom.chains.splitting import Split
from jaxgeom.errors import JaxgeomError
from jaxgeom.statistics.association import resamples_for
from jaxgeom.statistics.intervals import Interval, mean_interval
from jaxgeom_kernels.energy import Variant

if TYPE_CHECKING:
    import pandas as pd

    from jaxgeom_models.bert.encoder import Pooling, TextEncoder

REASONS = ("one_step", "no_steps", "no_goal")


@dataclasses.dataclass(frozen=True)
class EnergySummary:
    """What is saved as results/energy.json. Statistics use the chains that have an energy."""

    options: dict[str, Any]
    counts: dict[str, int]
    undefined: dict[str, int]
    """For each measure that some of the measured chains lack, how many."""
    means: dict[str, Interval]
    variance_shares: list[float]
    conservation: dict[str, Conservation]
    paper: PaperProtocol | None
    """None, like `sound`, without two valid and two invalid chains."""
    sound: SoundProtocol | None


@dataclasses.dataclass(frozen=True)
class EnergyResult:
    """`result["curvature"]` is a measure of every chain, in input order; see `to_frame`."""

    summary: EnergySummary
    measures: ChainMeasures
    ids: list[str]
    groups: np.ndarray
    labels: np.ndarray
    status: np.ndarray

    def __getitem__(self, name: str) -> np.ndarray:
        """ "energy" is that of the chosen variant."""
        variant = self.summary.options["variant"]
        return self.measures.values[f"energy_{variant}" if name == "energy" else name]

    def __repr__(self) -> str:
        summary, variant = self.summary, self.summary.options["variant"]
        counts = ", ".join(f"{name} {count}" for name, count in summary.counts.items() if count)
        lines = [f"EnergyResult({counts})"]
        lines.append(f"  mean H ({variant}): {summary.means[f'energy_{variant}']:.4g}")
        if summary.sound:
            lines.append(f"  AUROC of -H: {summary.sound.auroc[f'energy_{variant}']:.3f}")
            lines.append(f"  AUROC of plain relevance: {summary.sound.auroc['relevance']:.3f}")
        return "\n".join(lines)

    def to_frame(self) -> "pd.DataFrame":
        """One row per chain. `status` says why a chain has no energy."""
        import pandas as pd

        change = self["action_change"]
        predicted = np.where(np.isnan(change), np.nan, predicted_valid(change))
        points = self.measures.coordinates
        return pd.DataFrame(
            {
                "id": self.ids,
                "group": self.groups,
                "label": pd.array(self.labels, "boolean"),
                "status": self.status,
                "energy": self["energy"],
                **self.measures.values,
                "predicted": pd.array(predicted, "boolean"),
                "profile": self.measures.profiles,
                **{f"path_pc{axis + 1}": [x[:, axis] for x in points] for axis in range(3)},
            }
        ).astype({"steps": int})


def measure_energy(
    source: ChainSource | EmbeddedChains,
    *,
    model: "str | Path | TextEncoder | None" = None,
    variant: Variant = "published",
    pooling: "Pooling" = "mean",
    goal: Goal = "both",
    split: Split = "sentences",
    limit: int | None = None,
    on_batch: Callable[[int, int], None] | None = None,
) -> EnergyResult:
    """The Hamiltonian analysis of a chain file, a run, `TextChain`s or `EmbeddedChains`.

    Args:
      model: a BERT's hub id or folder, or a loaded `TextEncoder`; by default bert-base-uncased.
      variant: all three energies are computed; this one is summarised, tested and drawn.
      goal: the text that the potential is measured against.
      split: how a chain written as one text is divided into steps.
      limit: use the first so many chains.
      on_batch: called with the number of texts embedded so far, and their total.
    """
    check_variant(variant)
    if isinstance(source, EmbeddedChains):
        if (model, pooling, goal, limit) != (None, "mean", "both", None):
            raise JaxgeomError(
                "These chains are already embedded; leave out model, pooling, goal and limit."
            )
        chains = source
    else:
        texts = load_chains(source, split=split, limit=limit)
        chains = embed_chains(texts, model, pooling=pooling, goal=goal, on_batch=on_batch)
        chains.options["split"] = split
    if not len(chains.steps):
        raise JaxgeomError(f"None of the {len(chains)} chains has a step; check the input.")
    measures = measure_chains(chains, variant)
    summary = summarise(chains, measures, variant)
    return EnergyResult(
        summary, measures, list(chains.ids), chains.groups, chains.labels, chains.status
    )


def summarise(chains: EmbeddedChains, measures: ChainMeasures, variant: Variant) -> EnergySummary:
    status = chains.status
    measured = status == "measured"
    values = {name: column[measured] for name, column in measures.values.items()}
    labels, groups = chains.labels[measured], chains.groups[measured]
    ends = np.array([measures.coordinates[i][[0, -1]] for i in np.flatnonzero(measured)])
    ends = ends.reshape(-1, 2, 3)
    counts = {
        "chains": len(chains),
        "measured": int(measured.sum()),
        "questions": len(np.unique(groups)),
        "valid": int(np.sum(labels == 1)),
        "invalid": int(np.sum(labels == 0)),
        "unlabelled": int(np.isnan(labels).sum()),
        **{reason: int(np.sum(status == reason)) for reason in REASONS},
        "repeated_steps": int(values["repeated_steps"].sum()),
        **chains.counts,
    }
    comparable = min(counts["valid"], counts["invalid"]) >= 2
    paper = paper_protocol(*_labelled(values, labels)) if comparable else None
    order, draws = independent_draws(values, labels, groups)
    values, labels, ends = (
        {name: x[order] for name, x in values.items()},
        labels[order],
        ends[order],
    )
    sound = None
    if comparable:
        labelled = draws[~np.isnan(labels)]
        sound = sound_protocol(*_labelled(values, labels), labelled, f"energy_{variant}")
    resamples = resamples_for(len(draws))
    means = {name: mean_interval(x, draws, resamples=resamples) for name, x in values.items()}
    return EnergySummary(
        {**chains.options, "variant": variant},
        counts,
        {name: mean.excluded for name, mean in means.items() if mean.excluded},
        means,
        measures.variance_shares.tolist(),
        conservation(ends[:, 0], ends[:, 1], draws),
        paper,
        sound,
    )


def _labelled(values: Columns, labels: np.ndarray) -> tuple[Columns, np.ndarray]:
    known = ~np.isnan(labels)
    return {name: x[known] for name, x in values.items()}, labels[known] == 1
