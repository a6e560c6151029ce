"""Keeps a folder's correctness result in step with the stages that it is computed from."""

from pathlib import Path

from jaxgeom.analysis.correctness import Correctness
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.correctness.columns import correctness_of
from jaxgeom.store.chain_tables import saved_tables
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim
from jaxgeom.store.results import result_checksum, write_result
from jaxgeom.store.run import Run


def measure_correctness(run: str | Path | Run) -> Correctness:
    """How well each per-chain measure saved in a run predicts its grades; the result is saved too.

    `analyze`, and the energy and topology stages, do this by themselves.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    with claim(run.path, ["correctness"]):
        result = save_correctness(run, run.path)
    if result is None:
        raise JaxgeomError(
            f"{run.path} has no graded chain; collect with an `answer` column, or for code with "
            f"{option('execute_code', True)}."
        )
    return result


def save_correctness(run: Run, folder: Path) -> Correctness | None:
    """From the stages in `folder` and in the run. Call it while holding the folder's lock."""
    beside = saved_tables(run, folder)
    own = {} if folder.resolve() == run.path.resolve() else saved_tables(run)
    if result := correctness_of(run, own | beside):
        used = {stage: result_checksum(folder, stage) for stage in beside}
        write_result(folder, "correctness", result, origin=Origin((Input.of(run),), {}, used))
    return result
