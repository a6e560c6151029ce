"""The energy stage: measure chains, and save the results for the report."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from jaxgeom.analysis.energy.published import compare_with_published
from jaxgeom.analysis.energy.result import EnergyResult, measure_energy
from jaxgeom.chains.eobqa import download_eobqa, is_whole_eobqa
from jaxgeom.chains.sources import load_chains
from jaxgeom.chains.splitting import Split
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.correctness.measure import save_correctness
from jaxgeom.store.manifest import refuse_another_run
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import claim
from jaxgeom.store.records import plain
from jaxgeom.store.results import write_result
from jaxgeom.store.run import Run


def analyze_energy(
    source: str | Path,
    out: str | Path | None = None,
    *,
    split: Split = "sentences",
    limit: int | None = None,
    **options: Any,
) -> Path:
    """Save `measure_energy(source, **options)` in `out`, by default the run's own folder."""
    run = Run.open(source) if Path(source).is_dir() else None
    chains = load_chains(source if run is None else run, split=split, limit=limit)
    folder = output_folder(source, out)
    origin = Origin((Input.of(run or source),), plain(options | {"split": split, "limit": limit}))
    stages = ["energy", "correctness"] if run else ["energy"]
    with claim(folder, stages, origin), embedding_progress() as on_batch:
        result = measure_energy(chains, split=split, on_batch=on_batch, **options)
        table = result.to_frame()
        if run:
            records = run.records[: len(table)]
            table["example"] = [record.example for record in records]
            table["sample"] = [record.sample for record in records]
        write_result(folder, "energy", result.summary, table, origin)
        if run:
            save_correctness(run, folder)
    return folder


def reproduce_obqa(
    out: str | Path,
    *,
    data: str | Path | None = None,
    model: str | Path | None = None,
    limit: int | None = None,
) -> EnergyResult:
    """The paper's analysis of eOBQA, saved with the published values beside ours."""
    folder = Path(out)
    data = data or download_eobqa(folder)
    chains = load_chains(data, limit=limit)
    origin = Origin((Input.of(data),), plain({"model": model, "limit": limit}))
    with claim(folder, ["energy"], origin), embedding_progress() as on_batch:
        result = measure_energy(chains, model=model, variant="published", on_batch=on_batch)
        same_model = result.summary.options["model"].endswith("bert-base-uncased")
        published = compare_with_published(result.summary)
        as_published = same_model and is_whole_eobqa(chains)
        summary = plain(result.summary) | {"published": published, "as_published": as_published}
        write_result(folder, "energy", summary, result.to_frame(), origin)
    return result


def output_folder(source: str | Path, out: str | Path | None) -> Path:
    if out is None and not Path(source).is_dir():
        raise JaxgeomError(
            f"{source} is not a run folder; say where the results go with {option('out')}."
        )
    if out is not None and Path(source).is_dir():
        refuse_another_run(Path(out), Path(source))
    return Path(out or source)


@contextlib.contextmanager
def embedding_progress() -> Iterator[Callable[[int, int], None]]:
    """An `on_batch` that draws a bar in a terminal."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Embedding", total=None)
        yield lambda done, total: progress.update(bar, completed=done, total=total)
