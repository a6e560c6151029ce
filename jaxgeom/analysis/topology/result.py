"""The topology of a run: per-chain measures, mean Betti curves and the studies that apply."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgeom.analysis.accuracy import accuracy_interval, why_not_measurable
from jaxgeom.analysis.topology.collapse import Collapse, measure_collapse
from jaxgeom.analysis.topology.correlation import Correlation, correlate, judge_persistence
from jaxgeom.analysis.topology.measures import VARIANTS, Families, chain_measures
from jaxgeom.errors import JaxgeomError
from jaxgeom.statistics.intervals import Interval, mean_interval
from jaxgeom.statistics.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Topology:
    counts: dict[str, int]
    accuracy: Interval
    means: dict[str, Interval] = field(repr=False)
    constants: list[str]  # the measures that have one value on all chains
    betti_curves: dict[str, np.ndarray] = field(repr=False)  # the mean, [3 layers+1]
    not_measurable: str | None  # why there are no correlations
    correlations: dict[str, Correlation] = field(repr=False)
    verdicts: dict[str, Verdict] = field(repr=False)  # on total persistence and correctness
    collapse: Collapse | None = field(repr=False)
    first_chain: dict[str, Any] = field(repr=False)  # its id and diagrams, for the figures
    options: dict[str, Any] = field(repr=False)
    chains: "pd.DataFrame" = field(repr=False)

    def summary(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "chains"}

    def to_frame(self) -> "pd.DataFrame":
        """One row per chain, keyed by example and sample; NaN measures if it was not finite."""
        return self.chains.copy()


def summarise_topology(
    chains: Iterable[tuple[dict[str, Any], Families | None]],
    layers: int,
    options: Mapping[str, Any],
) -> Topology:
    """Each chain is what is known of it, with its diagrams unless it was not finite."""
    import pandas as pd

    rows, first, measures = [], dict[str, Any](), dict[str, float]()
    curves = {"layer" + suffix: np.zeros((3, layers + 1)) for suffix in VARIANTS}
    for known, families in chains:
        rows.append(known)
        if families:
            rows[-1] = known | (measures := chain_measures(families, known["new_tokens"]))
            first = first or {"id": known["id"], "diagrams": families}
            for name in curves:
                curves[name] += families[name][0].betti_curves(range(layers + 1))
    if not first:
        raise JaxgeomError("The run has no finite chain to measure; collect some first.")
    table = pd.DataFrame(rows)
    measured = table[table.total_persistence.notna()]
    reason = why_not_measurable(measured.correct, measured.prompt_hash)
    return Topology(
        counts={
            "chains": len(table),
            "problems": measured.prompt_hash.nunique(),
            "non_finite": len(table) - len(measured),
            "rips": int(measured.rips_persistence.notna().sum()),
            "rips_without_first": int(measured.rips_persistence_without_first.notna().sum()),
        },
        accuracy=accuracy_interval(measured.correct, measured.prompt_hash),
        means={n: mean_interval(measured[n], measured.prompt_hash) for n in ("tokens", *measures)},
        constants=[name for name in measures if len(measured) > 1 == measured[name].nunique()],
        betti_curves={name: total / len(measured) for name, total in curves.items()},
        not_measurable=reason,
        correlations={} if reason else correlate(measured),
        verdicts={} if reason else judge_persistence(measured),
        collapse=measure_collapse(measured) if measured.steps.nunique() > 1 else None,
        first_chain=first,
        options=dict(options),
        chains=table,
    )
