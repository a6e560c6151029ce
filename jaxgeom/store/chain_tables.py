"""The per-chain values that the stages have saved for a run."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from jaxgeom.errors import JaxgeomError
from jaxgeom.store.results import read_per_example, read_result, result_path
from jaxgeom.store.run import Run

if TYPE_CHECKING:
    import pandas as pd

STAGES = ("geometry", "layers", "energy", "topology")


def saved_tables(
    run: Run, folder: Path | None = None, *, skip: str | None = None
) -> dict[str, "pd.DataFrame"]:
    """By stage, from the run's own folder and then from `folder`."""
    tables = _tables_in(run.path, skip, None)
    if folder and folder.resolve() != run.path.resolve():
        tables |= _tables_in(folder, skip, run.path.resolve().name)
    return tables


def in_run_order(run: Run, table: "pd.DataFrame") -> "pd.DataFrame":
    """A row for each chain of the run; it is empty where the stage has not seen the chain."""
    keys: list[object]
    if "example" in table:
        table = table.set_index(["example", "sample"])
        keys = [(record.example, record.sample) for record in run.records]
    else:
        table = table.set_index("id")
        keys = [record.name for record in run.records]
    return table[~table.index.duplicated(keep=False)].reindex(keys)


def _tables_in(folder: Path, skip: str | None, of: str | None) -> dict[str, "pd.DataFrame"]:
    stages = [stage for stage in STAGES if stage != skip and result_path(folder, stage).exists()]
    tables = {}
    for stage in stages:
        try:
            if _is_of_the_run(folder, stage, of):
                tables[stage] = read_per_example(folder, stage)
        except JaxgeomError as error:
            print(f"Correctness leaves out the {stage} measures: {error}", file=sys.stderr)
    return tables


def _is_of_the_run(folder: Path, stage: str, name: str | None) -> bool:
    if stage == "energy":
        source = read_result(folder, stage)["options"].get("source", "")
        return source == f"the run {name}" if name else source.startswith("the run ")
    # The layers are saved with the geometry.
    return not name or read_result(folder, "geometry")["source"] == name
