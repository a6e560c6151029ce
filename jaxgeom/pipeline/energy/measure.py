"""The energy stage: measure chains, and save the results for the report."""

from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from jaxgeom.analysis.energy.measure import measure_energy, refuse_text_options
from jaxgeom.analysis.energy.options import EnergyOptions
from jaxgeom.analysis.energy.published import beside_the_paper
from jaxgeom.analysis.energy.result import EnergyResult
from jaxgeom.analysis.labels import run_labels
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.chains.sources import ChainSource, load_chains
from jaxgeom.chains.text import TextChains
from jaxgeom.errors import JaxgeomError, notices, option, require, require_positive
from jaxgeom.options import takes
from jaxgeom.pipeline.correctness.measure import save_correctness
from jaxgeom.pipeline.geometry.analyze import results_folder
from jaxgeom.store.origin import Input, Origin, checksum_of
from jaxgeom.store.provenance import claim
from jaxgeom.store.records import plain
from jaxgeom.store.run import Run
from jaxgeom.store.view import VIEWS, Part, Unit, View, chosen_view
from jaxgeom.tasks.rows import source_name
from jaxgeom_models.bert.encoder import TextEncoder


@takes(EnergyOptions)
def energy(
    source: ChainSource,
    out: str | Path | None = None,
    *,
    options: EnergyOptions,
    published: bool = False,
    layer: int | None = None,
    unit: Unit | None = None,
    part: Part | None = None,
) -> EnergyResult:
    """Run `measure_energy`, and save results/energy.json and energy.parquet for the report.

    Args:
      source: chains of text, as `measure_energy` takes them.
      out: the folder for the results. By default it is the run's own.
      published: set the paper's values for eOBQA beside those that are computed.
      layer, unit, part: with any of these, a run's own states in that view take the place of
        BERT's, as in `Trajectories.from_run`, and the results go to the view's folder.
      {EnergyOptions}

    Returns:
      What was saved. For a run, the verdicts on correctness are brought up to date too.

    Example:
      jaxgeom.energy("chains.jsonl", "runs/chains", goal="question")
      jaxgeom.write_report("runs/chains")
      jaxgeom.energy("runs/demo", unit="sentence")
    """
    if view := chosen_view(layer, unit, part):
        require(not published, "published", True, "leave it out, as the paper's values are BERT's")
        return _of_own_states(source, out, view, options)
    run, folder, chains, given = open_chains(source, out, options)
    named = options
    if isinstance(encoder := options.model, TextEncoder):
        named = replace(options, model=encoder.checkpoint.name, dtype=encoder.dtype)
    origin = Origin((given,), plain(named))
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
            _name_chains(result, run)
        result.save(folder, origin)
        if run:
            save_correctness(run, folder)
    return result


def own_states_folder(run: Path, view: View, out: str | Path | None) -> Path:
    """The run's own results/energy.json is BERT's, so here the default view has a folder too."""
    folder = results_folder(run, out, view)
    return run / VIEWS / View().name if folder.resolve() == run.resolve() else folder


def _of_own_states(
    source: ChainSource, out: str | Path | None, view: View, options: EnergyOptions
) -> EnergyResult:
    if not (isinstance(source, Run | str | Path) and Path(source).is_dir()):
        raise JaxgeomError(
            f"{source_name(source)} has no states for {option('layer')}, {option('unit')} or "
            f"{option('part')}; give a run, which `jaxgeom replay` makes of texts."
        )
    refuse_text_options(options)
    require_positive(options, "limit")
    run = Run(source)
    chains = Trajectories.from_run(run[: options.limit], **vars(view))
    folder, view = own_states_folder(run.path, view, out), view.of(run.manifest)
    origin = Origin((Input.of(run),), plain(options), view=view)
    with claim(folder, ["energy", "correctness"], origin):
        notices.info(f"Measuring {len(chains):,} chains")
        result = measure_energy(chains, variant=options.variant, goal=options.goal)
        of_run = {"source": f"the run {origin.inputs[0].name}", "revision": run.about.revision}
        result = replace(result, options=replace(result.options, model=run.about.model, **of_run))
        _name_chains(result, run)
        result.save(folder, origin)
        save_correctness(run, folder)
    return result


def _name_chains(result: EnergyResult, run: Run) -> None:
    """Its rows are the run's first chains, and get their keys and labels."""
    table, seen = result.table, run[: len(result.table)]
    table["id"] = [record.name for record in seen.records]
    table[["example", "sample"]] = [(record.example, record.sample) for record in seen.records]
    for name, values in run_labels(seen).items():
        table[f"label_{name}" if name in table else name] = values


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
