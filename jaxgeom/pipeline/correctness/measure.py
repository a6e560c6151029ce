"""Keeps a folder's correctness result in step with the stages that it is computed from."""

from dataclasses import replace
from pathlib import Path

from jaxgeom.analysis.correctness import Correctness
from jaxgeom.analysis.geometry.result import Geometry
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.correctness.columns import correctness_of
from jaxgeom.store.chain_tables import saved_tables
from jaxgeom.store.manifest import MANIFEST
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim, run_of, saved_view
from jaxgeom.store.results import has_result, result_checksum
from jaxgeom.store.run import Run
from jaxgeom.store.view import DEFAULT, Part, Unit, View, refuse_a_view


def measure_correctness(
    run: str | Path | Run | Geometry,
    *,
    layer: int | None = None,
    unit: Unit = "token",
    part: Part = "all",
) -> Correctness:
    """How well each per-chain measure saved in a run predicts its grades; the result is saved too.

    `analyze`, and the energy and topology stages, do this by themselves.

    Args:
      run: a run with graded chains, or its folder. For arrays with `correct`, give their
        `Geometry` or its folder; nothing is then saved.
      layer, unit, part: the view of the run whose saved measures are tested. Its folder can be
        given in place of the run and these.

    Returns:
      A `Correctness`, with each measure's AUROC as it is and with length held fixed.

    Example:
      print(jaxgeom.measure_correctness("runs/demo").to_frame())
    """
    view = View(layer, unit, part)
    if not isinstance(run, Geometry) and is_apart(run) and is_apart(run_of(Path(run))):
        run = Geometry.read(run)
    if isinstance(run, Geometry):
        refuse_a_view("This geometry", view, run.view)
        result = correctness_of(None, {"geometry": run.table}, run.user_measures)
        result = result and replace(result, view=run.view)
    else:
        whole = Run(run_of(Path(run)))
        folder = Path(run) if view.is_default else view.of(whole.manifest).folder(whole.path)
        if saved_view(folder) is None:
            raise JaxgeomError(
                f"{whole.path} has no measures of that view; run `jaxgeom analyze{view.flags}`."
            )
        with claim(folder, ["correctness"]):
            result = save_correctness(whole, folder)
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
    """From the stages in `folder`, and the run's of that view. Hold the folder's lock."""
    beside, view = saved_tables(run, folder), saved_view(folder) or DEFAULT
    home = view.folder(run.path)
    own = {} if folder.resolve() == home.resolve() else saved_tables(run, home)
    tables, holder = own | beside, folder if "geometry" in beside else home
    user_measures = Geometry.read(holder).user_measures if "geometry" in tables else ()
    if result := correctness_of(run, tables, user_measures, view):
        used = {stage: result_checksum(folder, stage) for stage in beside}
        result.save(folder, Origin((Input.of(run),), {}, used, view=view))
    return result
