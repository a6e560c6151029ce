"""`compare`: runs or arrays side by side, saved as a study for the report."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from jaxgeom.analysis.comparison.result import Study
from jaxgeom.analysis.comparison.study import compare_conditions
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.analysis.geometry.user import Functions
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.errors import JaxgeomError, notices
from jaxgeom.pipeline.comparison import conditions
from jaxgeom.pipeline.comparison.conditions import Opened, Source
from jaxgeom.store.chain_tables import MEASURING
from jaxgeom.store.manifest import refuse_a_run
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.provenance import Standing, claim
from jaxgeom.store.records import plain
from jaxgeom.store.run import Run

Sources = Iterable[Source] | Mapping[str, Source]


def compare(
    sources: Sources,
    out: str | Path | None = None,
    *,
    measures: Functions | None = None,
    k: int = 10,
    variance: float = 0.95,
    seed: int = 0,
) -> Study:
    """Differences of geometry at equal n, with paired 95% intervals, controls and flags.

    Every per-chain measure that both sides of a pair have is compared, your own too.

    Args:
      sources: runs, array files, folders that `analyze` wrote, `Trajectories` or `Geometry`
        results, smallest model first; a mapping also names them. They are only read: a run's
        saved geometry is used if it is up to date, and otherwise measured again.
      out: where to save results/study.json, from which `write_report` makes the page.
      measures: more of your own, by name, as for `measure_geometry`. They are taken of every
        source that has its states; a result without states must have them already.
      k: the number of neighbours for d_mle.
      variance: the share of the variance that d95 counts components for.
      seed: of the shuffles and resamples.

    Returns:
      A `Study`. Each of its `pairs` has `differences`, second minus first, by measure.

    Example:
      reach = lambda states: np.linalg.norm(states - states[0], axis=1).max()
      study = jaxgeom.compare(["runs/small", "runs/large"], measures={"reach": reach})
      print(study.pairs[0].differences["reach"].sentence)
    """
    folder = None if out is None else Path(out)
    return compare_into(sources, folder, Options(True, k, variance, seed), measures or {})


def compare_into(
    sources: Sources,
    folder: Path | None,
    options: Options,
    measures: Functions,
    *,
    may_drop: bool = False,
) -> Study:
    """Unless it `may_drop` some, they must include all that the folder's study has compared."""
    use_compilation_cache()
    given = _named(sources)
    opened = {name: conditions.open_source(name, given[name], options, measures) for name in given}
    origin = Origin(tuple(map(_input, given, given.values(), opened.values())), plain(options))
    if folder:
        refuse_a_run(folder, "comparison")
    with claim(folder, ["study"], None if may_drop else origin) if folder else nullcontext():
        sides = []
        for name, source in opened.items():
            notices.info(f"Measuring {name}")
            path, base = _path(given[name]), (folder or Path()).resolve()
            place = os.path.relpath(path, base) if path and path.is_dir() else None
            sides.append(conditions.read_condition(name, source, place, options, measures))
        study = compare_conditions(conditions.labelled(sides))
        table = study.to_frame() if study.pairs else None
        study = replace(study, notes=[*study.notes, *_stale_notes(opened)], table=table)
        if folder:
            study.save(folder, origin)
    return study


def _path(source: Source) -> Path | None:
    path = source.path if isinstance(source, Run) and not source.is_slice else source
    return Path(path).resolve() if isinstance(path, str | Path) else None


def _input(name: str, given: Source, opened: Opened) -> Input:
    source = opened if isinstance(opened, Run) else _path(given)
    return replace(Input.of(source), name=name) if source else Input("memory", name)


def _stale_notes(opened: Mapping[str, Opened]) -> Iterator[str]:
    """A stale geometry needs none, since it is measured again."""
    stages = [name for name in (*MEASURING, "operators") if name != "geometry"]
    for name, source in opened.items():
        if isinstance(source, Run) and (note := Standing(source.path, source).note(stages)):
            yield f"{name}: {note}"


def _named(sources: Sources) -> dict[str, Source]:
    if isinstance(sources, Source) or not isinstance(sources, Iterable):
        raise JaxgeomError(
            "Give what is to be compared as one list: compare([first, second], out)."
        )
    if isinstance(sources, Mapping):
        named = {str(name): source for name, source in sources.items()}
    else:
        listed = list(sources)
        names = [_path(source) or f"set {place}" for place, source in enumerate(listed, 1)]
        named = dict(zip(conditions.distinct_names(names), listed, strict=True))
    if not named:
        raise JaxgeomError("There is nothing to compare; give two or more runs.")
    return named
