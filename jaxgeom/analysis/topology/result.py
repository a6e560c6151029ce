"""The topology of a run: per-chain measures, mean Betti curves and the studies that apply."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jaxgeom.analysis.accuracy import why_not_measurable
from jaxgeom.analysis.topology.collapse import Collapse, measure_collapse
from jaxgeom.analysis.topology.correlation import Correlation, correlate, judge_persistence
from jaxgeom.analysis.topology.measures import VARIANTS, Families, chain_measures
from jaxgeom.analysis.topology.options import TopologyOptions
from jaxgeom.errors import JaxgeomError
from jaxgeom.result import DataFrame, Result
from jaxgeom.statistics.intervals import Interval, mean_interval
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import NO_VERDICT, Verdict


class FirstChain(NamedTuple):
    id: str
    diagrams: Families


@dataclass(frozen=True, repr=False)
class Topology(Result):
    """The persistence of a run's attention, and whether it goes with correct answers.

    Attributes:
      counts: of chains, problems, non-finite chains, and chains with Rips diagrams.
      means: of each per-chain measure.
      constants: the measures that have one value on all chains.
      betti_curves: the mean over chains, [3 layers+1], with and without the first token.
      not_measurable: why there are no correlations; or None.
      correlations: of each measure with correctness.
      collapse: accuracy and the measures by a problem's steps, if those are known and vary.
      first_chain: its id and diagrams, for the figures.
      options: how attention became diagrams.
      verdicts: on total persistence and correctness, raw and with length held fixed.
      table: one row per chain, keyed by example and sample; NaN measures if it was not finite.
    """

    stage = "topology"

    counts: dict[str, int]
    means: dict[str, Interval]
    constants: list[str]
    betti_curves: dict[str, np.ndarray]
    not_measurable: str | None
    correlations: dict[str, Correlation]
    collapse: Collapse | None
    first_chain: FirstChain
    options: TopologyOptions
    verdicts: dict[str, Verdict] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """What was tested has one interval, that of its verdict."""
        if tested := {name: each.effect for name, each in self.verdicts.items() if each.effect}:
            plain = self.correlations["total_persistence"]
            self.correlations["total_persistence"] = plain._replace(**tested)  # type: ignore[arg-type]

    @classmethod
    def upgraded(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """JSON has no infinity for the bars that never die, and no shape for an empty list."""
        for diagram in chain.from_iterable(saved["first_chain"]["diagrams"].values()):
            for name, bars in diagram.items():
                diagram[name] = np.nan_to_num(np.array(bars, float), nan=np.inf).reshape(-1, 2)
        return saved

    def headlines(self) -> list[str]:
        size = f"{self.counts['chains']:,} chains, of mean Π {self.means['total_persistence']:.4g}"
        return [size, *self.findings()]

    def findings(self) -> list[str]:
        """The verdicts on the paper's claim, in sentences."""
        if self.not_measurable:
            return [f"The correlation with accuracy is not measurable: {self.not_measurable}."]
        total, length = (self.correlations[n].pearson for n in ("total_persistence", "tokens"))
        raw = self.verdicts.get("pearson", NO_VERDICT)
        fixed = self.verdicts.get("pearson_fixed_length", NO_VERDICT)
        lines = [
            raw.sentence("the correlation of total persistence with correctness", "zero", ".2f"),
            fixed.sentence("the correlation with length held fixed", "zero", ".2f"),
        ]
        if raw.found and reproduces_nearly_all(length.estimate, total.estimate):
            lead = "Length alone reproduces all or nearly all of persistence's correlation"
            lines.insert(0, f"{lead}: {length.estimate:.2f} against {total.estimate:.2f}.")
        return lines


def summarise_topology(
    known: DataFrame, diagrams: Iterable[Families | None], layers: int, options: TopologyOptions
) -> Topology:
    """Each chain has a row of what is `known` of it, and its diagrams unless it was not finite."""
    import pandas as pd

    rows, first = {}, None
    curves = {"layer" + suffix: np.zeros((3, layers + 1)) for suffix in VARIANTS}
    for row, families in enumerate(diagrams):
        if families:
            rows[row] = chain_measures(families, known.new_tokens[row])
            first = first or FirstChain(known.id[row], families)
            for name in curves:
                curves[name] += families[name][0].betti_curves(range(layers + 1))
    if not first:
        raise JaxgeomError("The run has no finite chain to measure; collect some first.")
    measures = pd.DataFrame.from_dict(rows, "index")
    table = known.join(measures)
    measured = table.loc[measures.index]
    reason = why_not_measurable(measured.correct, measured.prompt_hash)
    return Topology(
        counts={
            "chains": len(table),
            "problems": measured.prompt_hash.nunique(),
            "non_finite": len(table) - len(measured),
            "rips": int(measured.rips_persistence.notna().sum()),
            "rips_without_first": int(measured.rips_persistence_without_first.notna().sum()),
        },
        means={n: mean_interval(measured[n], measured.prompt_hash) for n in ("tokens", *measures)},
        constants=[name for name in measures if len(measured) > 1 == measured[name].nunique()],
        betti_curves={name: total / len(measured) for name, total in curves.items()},
        not_measurable=reason,
        correlations={} if reason else correlate(measured),
        verdicts={} if reason else judge_persistence(measured),
        collapse=measure_collapse(measured) if measured.steps.nunique() > 1 else None,
        first_chain=first,
        options=options,
        table=table,
    )
