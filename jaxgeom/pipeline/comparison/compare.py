"""`compare`: runs or arrays side by side, saved as a study for the report."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.markup import escape

from jaxgeom.analysis.comparison.result import Study
from jaxgeom.analysis.comparison.study import compare_sides
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError
from jaxgeom.pipeline.comparison.conditions import (
    Opened,
    Source,
    distinct_names,
    labelled,
    open_source,
    read_side,
)
from jaxgeom.report.geometry import published
from jaxgeom.store.chain_tables import MEASURING
from jaxgeom.store.manifest import refuse_a_run
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import Standing, claim
from jaxgeom.store.records import plain
from jaxgeom.store.results import write_result
from jaxgeom.store.run import Run

_PUBLISHED = {
    "source": "Anderson, The Geometry of Thought: as printed there, not measured here",
    "models": published.MODELS,
    "values": published.PUBLISHED,
    "alignment_change": published.ALIGNMENT_CHANGE,
}


def compare(
    sources: Iterable[Source] | Mapping[str, Source],
    out: str | Path | None = None,
    *,
    k: int = 10,
    variance: float = 0.95,
    seed: int = 0,
) -> Study:
    """Differences of geometry at equal n, with paired 95% intervals, controls and flags.

    Args:
      sources: runs, array files, folders that `analyze` wrote, `Trajectories` or `Geometry`
        results, smallest model first; a mapping also names them. They are only read: a run's
        saved geometry is used if it is up to date, and otherwise measured again.
      out: where to save results/study.json, from which `write_report` makes the page.
    """
    return compare_into(
        sources, None if out is None else Path(out), Options(True, k, variance, seed)
    )


def compare_into(
    sources: Iterable[Source] | Mapping[str, Source],
    folder: Path | None,
    options: Options,
    *,
    may_drop: bool = False,
) -> Study:
    """Unless it `may_drop` some, they must include all that the folder's study has compared."""
    use_compilation_cache()
    given = _named(sources)
    opened = {name: open_source(source) for name, source in given.items()}
    origin = Origin(
        tuple(_input(name, given[name], opened[name]) for name in given), plain(options)
    )
    if folder:
        refuse_a_run(folder, "comparison")
    with (
        claim(folder, ["study"], None if may_drop else origin) if folder else nullcontext(),
        Console(stderr=True).status("") as status,
    ):
        sides = []
        for name, source in opened.items():
            status.update(f"Measuring {escape(name)}")
            sides.append(read_side(name, source, options, folder))
        status.update("Comparing")
        study = compare_sides(labelled(sides))
        study = replace(study, notes=[*study.notes, *_stale_notes(opened)])
        if folder:
            table = study.to_frame() if study.pairs else None
            write_result(folder, "study", vars(study) | {"published": _PUBLISHED}, table, origin)
    return study


def _input(name: str, given: Source, opened: Opened) -> Input:
    source = opened if isinstance(opened, Run) else given
    if isinstance(source, Run | str | Path):
        return replace(Input.of(source), name=name)
    return Input("memory", name)


def _stale_notes(opened: Mapping[str, Opened]) -> Iterator[str]:
    """A stale geometry needs none, since it is measured again."""
    stages = [name for name in (*MEASURING, "operators") if name != "geometry"]
    for name, source in opened.items():
        if isinstance(source, Run) and (note := Standing(source.path, source).note(stages)):
            yield f"{name}: {note}"


def _named(sources: Iterable[Source] | Mapping[str, Source]) -> dict[str, Source]:
    if isinstance(sources, Source) or not isinstance(sources, Iterable):
        raise JaxgeomError(
            "Give what is to be compared as one list: compare([first, second], out)."
        )
    if isinstance(sources, Mapping):
        named = {str(name): source for name, source in sources.items()}
    else:
        listed = list(sources)
        paths = [source.path if isinstance(source, Run) else source for source in listed]
        names = [
            Path(path).resolve() if isinstance(path, str | Path) else f"set {place}"
            for place, path in enumerate(paths, 1)
        ]
        named = dict(zip(distinct_names(names), listed, strict=True))
    if not named:
        raise JaxgeomError("There is nothing to compare; give two or more runs.")
    return named
