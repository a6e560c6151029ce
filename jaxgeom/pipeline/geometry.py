"""The geometry stage: measure a run or an array file, and save the results for the report."""

from dataclasses import replace
from pathlib import Path

from rich.console import Console

from jaxgeom.analysis.geometry.measure import measure_geometry
from jaxgeom.analysis.geometry.result import Geometry
from jaxgeom.analysis.layers import measure_layers
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.pipeline.correctness_stage import save_correctness
from jaxgeom.pipeline.paths import save_paths
from jaxgeom.store.endpoints import write_endpoints
from jaxgeom.store.manifest import MANIFEST, refuse_another_run
from jaxgeom.store.results import result_path, write_result
from jaxgeom.store.run import Run
from jaxgeom.store.writer import sole_writer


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
    """`measure_geometry` of a run or an array file, saved as results/geometry.json and .parquet."""
    chains = Trajectories.open(source, lengths=lengths)
    folder = results_folder(source, out)
    with sole_writer(folder), Console(stderr=True).status(f"Measuring {len(chains):,} chains"):
        result = measure_geometry(chains, controls, k=k, variance=variance, seed=seed)
        summary = result.summary() | {"source": Path(source).resolve().name}
        if not (folder / MANIFEST).exists():
            summary["endpoints_crc32"] = write_endpoints(folder, *result.endpoints)
        write_result(folder, "geometry", summary, result.to_frame())
        run = Run.open(source) if Path(source).is_dir() else None
        save_paths(run or chains, folder, seed=seed)
        if run and run.manifest["identity"].get("layers"):
            layers = measure_layers(run, seed=seed)
            write_result(folder, "layers", replace(layers, per_chain={}), layers.to_frame())
        else:
            result_path(folder, "layers").unlink(missing_ok=True)
        if run and controls:
            save_correctness(run, folder)
        else:
            result_path(folder, "correctness").unlink(missing_ok=True)
    return result
