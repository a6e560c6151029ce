"""The energy stage: measure chains, and save the results for the report."""

from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from jaxgeom.analysis.energy.measure import measure_energy
from jaxgeom.analysis.energy.options import EnergyOptions
from jaxgeom.analysis.energy.published import beside_the_paper
from jaxgeom.analysis.energy.result import EnergyResult
from jaxgeom.chains.sources import ChainSource, load_chains
from jaxgeom.chains.text import TextChains
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.options import takes
from jaxgeom.pipeline.correctness.measure import save_correctness
from jaxgeom.store.origin import Input, Origin, checksum_of
from jaxgeom.store.provenance import claim
from jaxgeom.store.records import plain
from jaxgeom.store.run import Run
from jaxgeom.tasks.rows import source_name
from jaxgeom_models.bert.encoder import TextEncoder


@takes(EnergyOptions)
def energy(
    source: ChainSource,
    out: str | Path | None = None,
    *,
    options: EnergyOptions,
    published: bool = False,
) -> EnergyResult:
    """Run `measure_energy`, and save results/energy.json and energy.parquet for the report.

    Args:
      source: chains of text, as `measure_energy` takes them.
      out: the folder for the results. By default it is the run's own.
      published: set the paper's values for eOBQA beside those that are computed.
      {EnergyOptions}

    Returns:
      What was saved. For a run, the verdicts on correctness are brought up to date too.

    Example:
      jaxgeom.energy("chains.jsonl", "runs/chains", goal="question")
      jaxgeom.write_report("runs/chains")
    """
    run, folder, chains, given = open_chains(source, out, options)
    model = options.model
    model = model.checkpoint.name if isinstance(model, TextEncoder) else model
    origin = Origin((given,), plain(replace(options, model=model)))
    console = Console(stderr=True)
    progress = Progress(console=console, transient=True, disable=not console.is_terminal)
    bar = progress.add_task("Embedding", total=None)

    def advance(done: int, total: int) -> None:
        progress.update(bar, completed=done, total=total)

    with claim(folder, ["energy", "correctness"] if run else ["energy"], origin), progress:
        result = measure_energy(chains, on_batch=advance, **vars(options))
        if published:
            result = beside_the_paper(result, chains)
        if run:
            keys = [(record.example, record.sample) for record in run.records[: len(chains)]]
            result.table[["example", "sample"]] = keys
        result.save(folder, origin)
        if run:
            save_correctness(run, folder)
    return result


def open_chains(
    source: ChainSource, out: str | Path | None, options: EnergyOptions
) -> tuple[Run | None, Path, TextChains, Input]:
    """The run, if the source is a whole one; where results go; the chains; and their record."""
    stored = not source.is_slice if isinstance(source, Run) else isinstance(source, str | Path)
    path = Path(source) if stored else None  # type: ignore[arg-type]
    run = Run(path) if path and path.is_dir() else None
    if not (folder := out if out or run is None else path):
        raise JaxgeomError(
            f"{source_name(source)} is not a run folder; say where the results go with "
            f"{option('out')}."
        )
    chains = load_chains(run or source, split=options.split, limit=options.limit)
    held = Input("memory", chains.source, content_crc32=checksum_of(list(chains)))
    return run, Path(folder), chains, Input.of(run or path) if path else held
