"""The geometry stage: measure a run or an array file, and save the results for the report."""

from dataclasses import replace
from pathlib import Path

from rich.console import Console

from jaxgeom.analysis.geometry.layers import measure_layers
from jaxgeom.analysis.geometry.measure import measure_geometry
from jaxgeom.analysis.geometry.result import Geometry, Options
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import DamagedFile, notices
from jaxgeom.pipeline.correctness.measure import save_correctness
from jaxgeom.pipeline.geometry.paths import save_paths
from jaxgeom.store.endpoints import endpoints_checksum, write_endpoints
from jaxgeom.store.manifest import MANIFEST, refuse_another_run
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import Standing, claim, saved_origin
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_per_example, read_result, write_result
from jaxgeom.store.run import Run


def results_folder(source: str | Path, out: str | Path | None) -> Path:
    """`out`; else the run's own folder, or NAME-geometry beside an array file."""
    path = Path(source)
    if out is None:
        return path if path.is_dir() else path.with_name(f"{path.stem}-geometry")
    refuse_another_run(Path(out), path)
    return Path(out)


def analyze(
    source: str | Path,
    out: str | Path | None = None,
    *,
    controls: bool = True,
    lengths: str | Path | None = None,
    k: int = 10,
    variance: float = 0.95,
    seed: int = 0,
) -> Geometry:
    """`measure_geometry` of a run or an array file, saved as results/geometry.json and .parquet.

    Without `controls`, nothing is saved over a result that has the same values with them.
    """
    use_compilation_cache()
    run = Run.open(source) if Path(source).is_dir() and lengths is None else None
    chains = Trajectories.from_run(run) if run else Trajectories.open(source, lengths=lengths)
    folder, options = results_folder(source, out), Options(controls, k, variance, seed)
    origin = geometry_origin(run or source, options, lengths)
    has_layers = bool(run and run.manifest["identity"].get("layers"))
    stages = ["geometry", "paths", *["layers"] * has_layers, *["correctness"] * bool(run)]
    with (
        claim(folder, stages, origin),
        Console(stderr=True).status(f"Measuring {len(chains):,} chains"),
    ):
        result = measure_geometry(chains, controls, k=k, variance=variance, seed=seed)
        if not controls and _has_controls(folder, run, origin):
            notices.warning(f"{folder} has this geometry with its controls; keeping it.")
            return result
        summary = result.summary() | {"source": Path(source).resolve().name}
        apart = not (folder / MANIFEST).exists()
        if apart:
            summary["endpoints_crc32"] = endpoints_checksum(*result.endpoints)
        write_result(folder, "geometry", summary, result.to_frame(), origin)
        if apart:
            write_endpoints(folder, *result.endpoints)
        save_paths(run or chains, folder, seed=seed, source=origin.inputs[0])
        if run and has_layers:
            layers = measure_layers(run, seed=seed)
            summary, table = plain(replace(layers, per_chain={})), layers.to_frame()
            write_result(folder, "layers", summary, table, Origin(origin.inputs, {"seed": seed}))
        if run and controls:
            save_correctness(run, folder)
    return result


def geometry_origin(
    source: Run | str | Path, options: Options, lengths: str | Path | None = None
) -> Origin:
    given = {} if lengths is None else {"lengths_crc32": Input.of(lengths).content_crc32}
    return Origin((Input.of(source),), plain(options) | given)


def _has_controls(folder: Path, run: Run | None, origin: Origin) -> bool:
    """Whether the folder's geometry is whole, and differs from `origin`'s only in having them."""
    saved = saved_origin(folder, "geometry", run)
    if not saved or not (
        "geometry" in Standing(folder, run).current if run else saved.inputs == origin.inputs
    ):
        return False
    try:
        read_per_example(folder, "geometry")
    except DamagedFile:
        return False
    options = saved.options or read_result(folder, "geometry")["options"]
    chosen = ("k", "variance", "seed", "lengths_crc32")  # The rest may differ between versions.
    return options["controls"] and all(options.get(x) == origin.options.get(x) for x in chosen)
