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
from jaxgeom.errors import JaxgeomError
from jaxgeom.pipeline.correctness_stage import save_correctness
from jaxgeom.store.manifest import refuse_another_run
from jaxgeom.store.results import plain, write_result
from jaxgeom.store.run import Run
from jaxgeom.store.writer import sole_writer


def analyze_energy(
    source: str | Path,
    out: str | Path | None = None,
    *,
    split: Split = "sentences",
    limit: int | None = None,
    **options: Any,
) -> Path:
    """Save `measure_energy(source, **options)` in `out`, by default the run's own folder."""
    chains, folder = load_chains(source, split=split, limit=limit), output_folder(source, out)
    # The lock comes first, so that a busy or unwritable folder costs no embedding.
    with sole_writer(folder), embedding_progress() as on_batch:
        _save(folder, measure_energy(chains, split=split, on_batch=on_batch, **options))
        if Path(source).is_dir():
            save_correctness(Run.open(source), folder)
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
    chains = load_chains(data or download_eobqa(folder), limit=limit)
    with sole_writer(folder), embedding_progress() as on_batch:
        result = measure_energy(chains, model=model, variant="published", on_batch=on_batch)
        same_model = result.summary.options["model"].endswith("bert-base-uncased")
        published = compare_with_published(result.summary)
        as_published = same_model and is_whole_eobqa(chains)
        _save(folder, result, published=published, as_published=as_published)
    return result


def output_folder(source: str | Path, out: str | Path | None) -> Path:
    if out is None and not Path(source).is_dir():
        raise JaxgeomError(f"{source} is not a run folder; say where the results go with --out.")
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


def _save(folder: Path, result: EnergyResult, **extra: Any) -> None:
    write_result(folder, "energy", plain(result.summary) | extra, result.to_frame())
