"""Keeps a folder's correctness result in step with the stages that it is computed from."""

from pathlib import Path

from jaxgeom.analysis.correctness import Correctness
from jaxgeom.analysis.geometry.result import Geometry
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.correctness.columns import correctness_of
from jaxgeom.store.chain_tables import saved_tables
from jaxgeom.store.manifest import MANIFEST
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim
from jaxgeom.store.results import has_result, result_checksum
from jaxgeom.store.run import Run


def measure_correctness(run: str | Path | Run | Geometry) -> Correctness:
    """How well each per-chain measure saved in a run predicts its grades; the result is saved too.

    `analyze`, and the energy and topology stages, do this by themselves.

    Args:
      run: a run with graded chains, or its folder. For arrays with `correct`, give their
        `Geometry` or its folder; nothing is then saved.

    Returns:
      A `Correctness`, with each measure's AUROC as it is and with length held fixed.

    Example:
      print(jaxgeom.measure_correctness("runs/demo").to_frame())
    """
    if not isinstance(run, Geometry):
        run = Geometry.read(run) if is_apart(run) else Run(run)
    if isinstance(run, Geometry):
        result = correctness_of(None, {"geometry": run.table}, run.user_measures)
    else:
        with claim(run.path, ["correctness"]):
            result = save_correctness(run, run.path)
    if result is None:
        raise JaxgeomError(
            "There is no graded chain; collect with an `answer` column, or for code with "
            f"{option('execute_code', True)}, or give arrays their `correct`."
        )
    return result


def is_apart(folder: str | Path | Run) -> bool:
    """Whether it holds a geometry without the run that this is of."""
    return has_result(Path(folder), "geometry") and not Path(folder, MANIFEST).exists()


def save_correctness(run: Run, folder: Path) -> Correctness | None:
    """From the stages in `folder` and in the run. Call it while holding the folder's lock."""
    beside = saved_tables(run, folder)
    own = {} if folder.resolve() == run.path.resolve() else saved_tables(run)
    tables, holder = own | beside, folder if "geometry" in beside else run.path
    user_measures = Geometry.read(holder).user_measures if "geometry" in tables else ()
    if result := correctness_of(run, tables, user_measures):
        used = {stage: result_checksum(folder, stage) for stage in beside}
        result.save(folder, Origin((Input.of(run),), {}, used))
    return result
