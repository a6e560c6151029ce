"""The per-chain values that the stages have saved for a run."""

from pathlib import Path
from typing import TYPE_CHECKING

from jaxgeom.errors import JaxgeomError, notices
from jaxgeom.stages import STAGES
from jaxgeom.store.provenance import Standing
from jaxgeom.store.results import has_result, read_per_example, read_result
from jaxgeom.store.run import Run

if TYPE_CHECKING:
    import pandas as pd

MEASURING = tuple(name for name, stage in STAGES.items() if stage.measures)


def saved_tables(
    run: Run, folder: Path | None = None, *, skip: str | None = None
) -> dict[str, "pd.DataFrame"]:
    """The current tables in `folder`, by default the run's own. Those left out are named."""
    folder, tables = folder or run.path, {}
    stages = [name for name in MEASURING if name != skip and has_result(folder, name)]
    standing = Standing(folder, run)
    if note := standing.note(stages):
        notices.warning(f"{folder}: {note}")
    for stage in stages:
        try:
            read_result(folder, stage)
            if stage in standing.current:
                tables[stage] = read_per_example(folder, stage)
        except JaxgeomError as error:
            notices.warning(f"Correctness leaves out the {stage} measures: {error}")
    return tables


def in_run_order(run: Run, table: "pd.DataFrame") -> "pd.DataFrame":
    """A row for each chain of the run; it is empty where the stage has not seen the chain."""
    if "example" not in table:  # Its rows are the run's first chains. Ids may repeat.
        return table.reindex(range(len(run)))
    keys = [(record.example, record.sample) for record in run.records]
    return table.set_index(["example", "sample"]).reindex(keys)
