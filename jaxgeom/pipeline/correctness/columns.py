"""The correctness stage: every per-chain measure that a run has so far, against its grades."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxgeom.analysis.correctness import BASELINE, Column, Correctness, score_measures
from jaxgeom.report.energy import titles as energy_titles
from jaxgeom.report.topology import wording as topology_text
from jaxgeom.store.chain_tables import in_run_order
from jaxgeom.store.run import Run

if TYPE_CHECKING:
    import pandas as pd

TITLES: dict[str, Mapping[str, str]] = {
    "geometry": {
        "alignment": "Alignment",
        "coherence": "Coherence",
        "d95_local": "Local d95",
        "participation_ratio": "Participation ratio",
        "directness": "Directness",
        "autocorrelation_1": "Lag-1 autocorrelation",
        "start_mle": "d_mle at the start",
    },
    "layers": {"coe_r": "CoE-R", "coe_c": "CoE-C"},
    "energy": energy_titles.TITLES,
    "topology": {
        name: title
        for name, title in topology_text.TITLES.items()
        if name.removesuffix("_without_first") in topology_text.PER_CHAIN
    },
}


def correctness_of(run: Run, tables: Mapping[str, "pd.DataFrame"]) -> Correctness | None:
    """None if no chain is graded. Chains that a stage has not seen are counted as left out."""
    correct = np.array([record.correct for record in run.records], float)
    if np.isnan(correct).all():
        return None
    lengths = np.column_stack([run.lengths - 1, run.prompt_lengths])
    logprobs = np.array([record.mean_logprob for record in run.records], float)
    columns = {
        f"{BASELINE}.length": Column(BASELINE, "Length", lengths[:, 0].astype(float)),
        f"{BASELINE}.mean_logprob": Column(BASELINE, "Mean log-probability", logprobs),
    }
    for stage in TITLES:
        if stage in tables:
            columns |= _columns(run, stage, tables[stage])
    prompts = np.array([record.prompt_hash for record in run.records])
    if "draw" in tables.get("geometry", ()):  # which also joins exact copies
        prompts = in_run_order(run, tables["geometry"])["draw"].to_numpy(float)
    forced = np.array([record.answer_forced for record in run.records])
    return score_measures(columns, correct, lengths, prompts, forced)


def _columns(run: Run, stage: str, table: "pd.DataFrame") -> Iterator[tuple[str, Column]]:
    table = in_run_order(run, table)
    for name, title in TITLES[stage].items():
        if name in table:
            yield f"{stage}.{name}", Column(stage, title, table[name].to_numpy(float))
