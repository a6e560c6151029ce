"""`compare`: runs or arrays side by side, saved as a study for the report."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from jaxgeom.analysis.comparison.chains import ConditionChains
from jaxgeom.analysis.comparison.result import Study
from jaxgeom.analysis.comparison.study import compare_conditions
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.analysis.geometry.user import Functions
from jaxgeom.analysis.trajectories import Trajectories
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
from jaxgeom.store.view import DEFAULT, Part, Unit, View

Sources = Iterable[Source] | Mapping[str, Source]


def compare(
    sources: Sources | Source,
    out: str | Path | None = None,
    *,
    by: str | None = None,
    layer: int | None = None,
    unit: Unit = "token",
    part: Part = "all",
    measures: Functions | None = None,
    k: int = 10,
    variance: float = 0.95,
    seed: int = 0,
    published: bool = False,
) -> Study:
    """Differences of geometry at equal n, with paired 95% intervals, controls and flags.

    Every per-chain measure that both sides of a pair have is compared, your own too.

    Args:
      sources: runs, array files, folders that `analyze` wrote, `Trajectories` or `Geometry`
        results, the reference first; a mapping also names them. They are only read: a run's
        saved geometry is used if it is up to date, and otherwise measured again.
      out: where to save results/study.json, from which `write_report` makes the page.
      by: a label, or "correct", each of whose values makes a condition of each source. One source
        is then enough, and needs no list.
      layer, unit, part: the view in which every run is read, as in `Trajectories.from_run`.
      measures: more of your own, by name, as for `measure_geometry`. They are taken of every
        source that has its states; a result without states must have them already.
      k: the number of neighbours for d_mle.
      variance: the share of the variance that d95 counts components for.
      seed: of the shuffles and resamples.
      published: whether the report adds the geometry paper's ten figures and its values.

    Returns:
      A `Study`. Each of its `pairs` has `differences`, second minus first, by measure.

    Example:
      reach = lambda states: np.linalg.norm(states - states[0], axis=1).max()
      study = jaxgeom.compare(["runs/small", "runs/large"], measures={"reach": reach})
      print(study.pairs[0].differences["reach"].sentence)
    """
    folder = None if out is None else Path(out)
    options, view = Options(True, k, variance, seed), View(layer, unit, part)
    listed = [sources] if by is not None and isinstance(sources, Source) else sources
    return compare_into(
        listed, folder, options, measures or {}, view=view, by=by, published=published
    )


def compare_into(
    sources: Sources | Source,
    folder: Path | None,
    options: Options,
    measures: Functions,
    *,
    view: View = DEFAULT,
    by: str | None = None,
    may_drop: bool = False,
    published: bool = False,
) -> Study:
    """Unless it `may_drop` some, they must include all that the folder's study has compared."""
    use_compilation_cache()
    given = _named(sources)
    opened = {n: conditions.open_source(n, given[n], options, measures, view) for n in given}
    parts = {n: [each] if by is None else each.grouped(n, by) for n, each in opened.items()}
    inputs = tuple(map(_input, given, given.values(), opened.values()))
    origin = Origin(inputs, plain(options) | ({} if by is None else {"by": by}), view=view)
    if folder:
        refuse_a_run(folder, "comparison")
    with claim(folder, ["study"], None if may_drop else origin) if folder else nullcontext():
        sides = []
        for name in opened:
            path, base = _path(given[name]), (folder or Path()).resolve()
            place = os.path.relpath(path, base) if path and path.is_dir() else None
            for part in parts[name]:
                own = ", ".join([name] * (len(given) > 1) + [part.group]) if part.group else name
                notices.info(f"Measuring {own}")
                side = conditions.read_condition(own, part, place, options, measures)
                sides.append(_as_group(side, name, part.group, len(given) > 1))
        study = compare_conditions(conditions.labelled(sides), beside_paper=published)
        views = {each.content.view for each in opened.values()} - {None}
        study = replace(
            study,
            notes=[*study.notes, *_stale_notes(opened), *_notes_on_sources(opened, parts, by)],
            table=study.to_frame() if study.pairs else None,
            view=views.pop() if len(views) == 1 else None,
        )
        if folder:
            study.save(folder, origin)
    return study


def _as_group(
    side: ConditionChains, source: str, group: str | None, of_several: bool
) -> ConditionChains:
    """One source's groups stand side by side as models do. Of several, the groups are tasks."""
    if group is None:
        return side
    each = side.condition
    if of_several:
        return replace(side, condition=replace(each, model=source, task=group))
    return replace(side, condition=replace(each, model=each.name))


def _notes_on_sources(
    opened: Mapping[str, Opened], parts: Mapping[str, list[Opened]], by: str | None
) -> Iterator[str]:
    views = {name: each.content.view for name, each in opened.items() if each.content.view}
    if len(set(views.values())) > 1:
        yield f"The views differ: {'; '.join(f'{name} is {x}' for name, x in views.items())}."
    for name, source in opened.items():
        if by is not None and isinstance(source.content, Trajectories):
            grouped = sum(len(part.rows) for part in parts[name] if part.rows is not None)
            if left := len(source.content) - grouped:
                yield f"{name}: {left:,} chains have no {by}, and are left out."


def _path(source: Source) -> Path | None:
    path = source.path if isinstance(source, Run) and not source.is_slice else source
    return Path(path).resolve() if isinstance(path, str | Path) else None


def _input(name: str, given: Source, opened: Opened) -> Input:
    source = opened.run or _path(given)
    return replace(Input.of(source), name=name) if source else Input("memory", name)


def _stale_notes(opened: Mapping[str, Opened]) -> Iterator[str]:
    """A stale geometry needs none, since it is measured again."""
    stages = [name for name in (*MEASURING, "operators") if name != "geometry"]
    for name, source in opened.items():
        run = source.run
        if run and (note := Standing(source.view.folder(run.path), run).note(stages)):
            yield f"{name}: {note}"


def _named(sources: Sources | Source) -> dict[str, Source]:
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
