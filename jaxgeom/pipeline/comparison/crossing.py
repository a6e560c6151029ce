"""Each model of a study reads the others' chains, which tells the text's part from the model's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

from jaxgeom.analysis.comparison.chains import ConditionChains
from jaxgeom.analysis.crossing.parts import cross
from jaxgeom.analysis.crossing.result import Crossing
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.analysis.trajectories import Trajectories
from jaxgeom.errors import JaxgeomError, notices
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.comparison import conditions
from jaxgeom.pipeline.comparison.plan import StudyPlan
from jaxgeom.pipeline.geometry.analyze import analyze
from jaxgeom.pipeline.replay.job import prepare_replay
from jaxgeom.pipeline.replay.replay import replay_run
from jaxgeom.pipeline.replay.settings import Replay
from jaxgeom.store.origin import Origin
from jaxgeom.store.run import Run


def cross_study(plan: StudyPlan, out: Path) -> Crossing:
    """Of a study whose runs are collected. Call it while holding the folder's `claim`."""

    @cache
    def read(folder: Path) -> ConditionChains:
        if not conditions.saved_geometry(run := Run(folder), Options()):
            analyze(folder)
        opened = conditions.Opened(Trajectories.from_run(run), run)
        return conditions.read_condition(folder.name, opened, None, Options(), {})

    names = list(plan.collections())
    own = dict(zip(names, conditions.labelled([read(out / name) for name in names]), strict=True))
    pairs, notes = [], []
    for (first, second), runs in replay_crossings(plan, out).items():
        a, b = own[first].condition, own[second].condition
        if isinstance(runs, str):
            notes.append(f"{a.model} and {b.model} were not crossed on {a.task}. {runs}")
            continue
        cells = own[first], read(runs[0].path), read(runs[1].path), own[second]
        pairs.append(cross(cells, a.task, a.model, b.model))
        notes += map(_other_dtype, runs, (Run(out / second), Run(out / first)))
    result = Crossing(pairs, [*filter(None, dict.fromkeys(notes))])
    result = replace(result, table=result.to_frame())
    result.save(out, Origin())
    return result


def replay_crossings(plan: StudyPlan, out: Path) -> dict[tuple[str, str], list[Run] | str]:
    """For each two runs of a task, the chains of each in the other's model, or why not."""
    found: dict[tuple[str, str], list[Run] | str] = {}
    for task in plan.tasks:
        for first, second in combinations(plan.names(task), 2):
            ways = {(first, second): plan.reader(second), (second, first): plan.reader(first)}
            found[first, second] = _obstacle(out, ways) or [
                _replayed(out, *names, settings) for names, settings in ways.items()
            ]
    return found


def _obstacle(out: Path, ways: Mapping[tuple[str, str], Collection]) -> str | None:
    """Why one of the two can read none of the other's chains. No weights are loaded."""
    try:
        for (writer, _), settings in ways.items():
            prepare_replay(settings, _texts(out / writer), {})
    except JaxgeomError as error:
        return str(error)
    return None


def _replayed(out: Path, writer: str, reader: str, settings: Collection) -> Run:
    folder = out / "replays" / f"{writer}-read-as-{reader}"
    notices.info(f"Replaying {writer} through {settings.model}")
    return replay_run(settings, folder, _texts(out / writer))


def _texts(folder: Path) -> Replay:
    """A base model's prompts are raw unasked. A reader frames them as it does in its own run."""
    run = Run(folder)
    run.manifest["identity"].pop("raw", None)
    return Replay(run, skip_long=True)


def _other_dtype(replayed: Run, own: Run) -> str:
    if (there := replayed.about.dtype) == (here := own.about.dtype):
        return ""
    return f"The replays were computed in {there}, and the models' own chains in {here}."
