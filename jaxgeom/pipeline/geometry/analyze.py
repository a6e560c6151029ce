"""The geometry stage: measure a run or arrays, and save the results for the report."""

import zlib
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from jaxgeom.analysis.geometry.layers import measure_layers
from jaxgeom.analysis.geometry.measure import measure_geometry
from jaxgeom.analysis.geometry.result import Geometry, Options
from jaxgeom.analysis.geometry.user import Functions, with_columns
from jaxgeom.analysis.trajectories import Trajectories, as_trajectories
from jaxgeom.errors import DamagedFile, JaxgeomError, notices, option
from jaxgeom.pipeline.correctness.columns import correctness_of
from jaxgeom.pipeline.correctness.measure import save_correctness
from jaxgeom.pipeline.geometry.paths import save_paths
from jaxgeom.store.earlier import EARLIER
from jaxgeom.store.endpoints import endpoints_checksum, write_endpoints
from jaxgeom.store.manifest import MANIFEST, read_manifest, refuse_another_run
from jaxgeom.store.origin import Input, Origin, checksum_of
from jaxgeom.store.provenance import claim, saved_origin
from jaxgeom.store.records import plain
from jaxgeom.store.results import result_path
from jaxgeom.store.run import Run
from jaxgeom.store.view import DEFAULT, Part, Unit, View, refuse_a_view

_CHOSEN = attrgetter("controls", "k", "variance", "seed")  # The rest may differ between versions.


def results_folder(source: str | Path | Run, out: str | Path | None, view: View = DEFAULT) -> Path:
    """`out`; else the run's folder for that view, or NAME-geometry beside an array file."""
    path = Path(source)
    if out is not None and Path(out).resolve() != path.resolve():
        refuse_another_run(Path(out), path)
        return Path(out)
    if path.is_dir():
        return view.of(read_manifest(path)).folder(path)
    return path.with_name(f"{path.stem}-geometry") if out is None else Path(out)


def analyze(
    source: str | Path | Run | Trajectories,
    out: str | Path | None = None,
    *,
    layer: int | None = None,
    unit: Unit = "token",
    part: Part = "all",
    measures: Functions | None = None,
    controls: bool = True,
    lengths: str | Path | None = None,
    k: int = 10,
    variance: float = 0.95,
    seed: int = 0,
) -> Geometry:
    """Measure the geometry, test each per-chain measure against any grades, and save it all.

    Args:
      source: a run or its folder; a .npy, .npz or .safetensors file; or `Trajectories`.
      out: the folder for results/geometry.json and .parquet; by default the run, or NAME-geometry
        beside a file. Without it, nothing is saved of `Trajectories` or of a slice of a run.
      layer, unit, part: the view of a run's states, as in `Trajectories.from_run`. A run keeps the
        results of each other view in a folder such as views/layer-7-line.
      measures: your own, by name, as for `measure_geometry`. Those that were saved there before
        are kept, as long as the chains are the same.
      controls: whether to add intervals and controls. A saved result never loses them.
      lengths: a .npy file with each chain's number of states, for a file without them.
      k: the number of neighbours for d_mle.
      variance: the share of the variance that d95 counts components for.
      seed: of the shuffles and resamples.

    Returns:
      The `Geometry`. `measure_correctness` gives the verdicts on the grades.

    Example:
      reach = lambda states: np.linalg.norm(states - states[0], axis=1).max()
      print(jaxgeom.analyze("runs/demo", measures={"reach": reach}))
    """
    source, chains = opened(source, lengths, View(layer, unit, part))
    view = chains.view or DEFAULT
    take = partial(measure_geometry, chains, measures=measures, k=k, variance=variance, seed=seed)
    run = source if isinstance(source, Run) else None
    if isinstance(source, Trajectories):
        if out is None:
            return take(controls)
        if ((folder := Path(out)) / MANIFEST).exists():
            raise JaxgeomError(f"{out} is a run; give these results another {option('out')}.")
    else:
        folder = results_folder(source, out, view)
    origin = geometry_origin(source, Options(controls, k, variance, seed), lengths, view)
    (given,) = origin.inputs
    has_layers = bool(run and view.is_default and run.manifest["identity"].get("layers"))
    stages = ["geometry", "paths", *["layers"] * has_layers]
    with claim(folder, stages + ["correctness"] * ("correct" in chains.columns), origin):
        notices.info(f"Measuring {len(chains):,} chains")
        saved = _saved_geometry(folder, origin, run)
        if saved and not controls and _CHOSEN(saved.options) == (True, k, variance, seed):
            notices.warning(f"{folder} has this geometry with its controls; keeping them.")
            if not measures:
                return take(controls)
            controls, origin = True, replace(origin, options={**origin.options, "controls": True})
        result = replace(take(controls), source=given.name)
        if saved:
            kept = [name for name in saved.user_measures if name not in result.table]
            result = with_columns(result, {name: saved.table[name].to_numpy() for name in kept})
        _save(result, folder, origin)
        save_paths(run or chains, folder, seed=seed, source=given, view=view)
        if run and has_layers:
            measure_layers(run, seed=seed).save(folder, Origin(origin.inputs, {"seed": seed}))
        if run and controls:
            save_correctness(run, folder)
        elif not run:
            _save_correctness_of_arrays(result, folder, origin)
    return result


def opened(
    source: str | Path | Run | Trajectories, lengths: str | Path | None = None, view: View = DEFAULT
) -> tuple[Path | Run | Trajectories, Trajectories]:
    """The source as a file, a whole run or chains in memory; and its chains."""
    if isinstance(source, str | Path) and not Path(source).is_dir():
        refuse_a_view(str(source), view)
        return Path(source), Trajectories.open(source, lengths=lengths)
    if lengths is not None:
        raise JaxgeomError(f"These chains have their lengths; leave {option('lengths')} out.")
    if isinstance(source, str | Path) or (isinstance(source, Run) and not source.is_slice):
        source = Run(source)  # as it is now, since it may have grown
    if isinstance(source, Run):
        chains = Trajectories.from_run(source, **vars(view))
        return chains if source.is_slice else source, chains
    chains = as_trajectories(source)
    refuse_a_view(repr(chains), view, chains.view)
    return chains, chains


def geometry_origin(
    source: Run | Trajectories | str | Path,
    options: Options,
    lengths: str | Path | None = None,
    view: View = DEFAULT,
) -> Origin:
    given = {} if lengths is None else {"lengths_crc32": Input.of(lengths).content_crc32}
    if not isinstance(source, Trajectories):
        return Origin((Input.of(source),), plain(options) | given, view=view)
    content = checksum_of([zlib.crc32(states.tobytes()) for states in source])
    return Origin((Input("memory", "arrays", content_crc32=content),), plain(options), view=view)


def _saved_geometry(folder: Path, origin: Origin, run: Run | None) -> Geometry | None:
    """The folder's geometry, if it is whole and of the same states as `origin`."""

    def states(each: Origin) -> list[int | None]:
        return [*(x.content_crc32 for x in each.inputs), each.options.get("lengths_crc32")]

    with suppress(DamagedFile):
        if before := saved_origin(folder, "geometry", run):
            saved = Geometry.read(folder)
            if states(before) == states(origin):
                return saved
            if saved.user_measures:
                notices.warning(
                    f"Your measures {list(saved.user_measures)} were of other chains, and stay in "
                    f"{folder / EARLIER}; only those given to `jaxgeom.analyze` are taken anew."
                )
    return None


def _save(result: Geometry, folder: Path, origin: Origin) -> None:
    """With the chains' ends, unless the folder is the run that holds them."""
    if (folder / MANIFEST).exists():
        result.save(folder, origin)
    else:
        replace(result, endpoints_crc32=endpoints_checksum(*result.endpoints)).save(folder, origin)
        write_endpoints(folder, *result.endpoints)


def _save_correctness_of_arrays(result: Geometry, folder: Path, origin: Origin) -> None:
    """Only a run's results can be told to be out of date, so verdicts on other arrays must go."""
    tables, (source,) = {"geometry": result.table}, origin.inputs
    if result.options.controls and (found := correctness_of(None, tables, result.user_measures)):
        replace(found, view=result.view).save(folder, Origin((source,), view=origin.view))
    elif (old := saved_origin(folder, "correctness")) and any(
        map(source.is_same_source, old.inputs)
    ):
        result_path(folder, "correctness").unlink()
