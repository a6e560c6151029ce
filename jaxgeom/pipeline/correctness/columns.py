"""The correctness stage: every per-chain measure that a run has so far, against its grades."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from jaxgeom.analysis.correctness import BASELINE, Column, Correctness, score_measures
from jaxgeom.analysis.energy import titles as energy_titles
from jaxgeom.analysis.geometry.table import all_rows
from jaxgeom.analysis.topology import measures as topology_measures
from jaxgeom.chains.views import RunView
from jaxgeom.result import DataFrame
from jaxgeom.store.chain_tables import in_run_order
from jaxgeom.store.run import Run
from jaxgeom.store.view import DEFAULT, View

Tables = Mapping[str, DataFrame]
_BASELINES = {"length": "Length", "mean_logprob": "Mean log-probability"}
_OF_THE_RECORD = ("correct", "mean_logprob", "prompt_hash", "answer_forced")  # and no label
TITLES: dict[str, Mapping[str, str]] = {
    "layers": {"coe_r": "CoE-R", "coe_c": "CoE-C"},
    "energy": energy_titles.TITLES,
    "topology": topology_measures.TITLES,
}


def stage_columns(
    run: Run | None, tables: Tables, user_measures: Iterable[str] = ()
) -> dict[str, Column]:
    """Every per-chain measure in these stages' tables, as STAGE.NAME, in the order of the run."""
    titles = {"geometry": {k: row.title for k, row in all_rows(user_measures).items()}, **TITLES}
    if run:
        tables = {stage: in_run_order(run, table) for stage, table in tables.items()}
    return {
        f"{stage}.{name}": Column(stage, title, tables[stage][name].to_numpy(float))
        for stage, named in titles.items()
        for name, title in named.items()
        if name in tables.get(stage, ())
    }


def correctness_of(
    run: Run | None, tables: Tables, user_measures: Iterable[str] = (), view: View = DEFAULT
) -> Correctness | None:
    """None if no chain is graded. Chains that a stage has not seen are counted as left out.

    Without a run, the grades are the `correct` column of the geometry's table.
    """
    chains = run.to_frame().filter(_OF_THE_RECORD) if run else tables["geometry"]
    if "correct" not in chains or chains["correct"].isna().all():
        return None
    chains = chains.assign(length=(run.lengths if run else chains["states"]) - 1)
    lengths = np.column_stack([chains["length"], run.prompt_lengths if run else [0] * len(chains)])
    columns = {
        f"{BASELINE}.{name}": Column(BASELINE, title, chains[name].to_numpy(float))
        for name, title in _BASELINES.items()
        if name in chains
    }
    if run and (view.unit, view.part) != ("token", "all"):
        # The measures grow with the rows of the view, which the tokens do not decide.
        steps = np.maximum(RunView(run, view).lengths - 1, 0)
        lengths, part = np.column_stack([lengths, steps]), f" of the {view.part}"
        title = f"{view.unit.title()}s" + part * (view.part != "all")
        columns[f"{BASELINE}.steps"] = Column(BASELINE, title, steps.astype(float))
    columns |= stage_columns(run, tables, user_measures)
    if run and "draw" in tables.get("geometry", ()):  # which also joins exact copies
        chains["draw"] = in_run_order(run, tables["geometry"])["draw"].to_numpy(float)
    prompts = chains.filter(["draw", "prompt_hash", "prompt_key"]).iloc[:, 0].to_numpy()
    forced = chains["answer_forced"].to_numpy(bool) if run else None
    found = score_measures(columns, chains["correct"].to_numpy(float), lengths, prompts, forced)
    return replace(found, view=view if run else None)
