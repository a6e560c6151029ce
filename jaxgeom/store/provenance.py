"""The rule of a folder: which results may be written into it, and which of its own are current."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from jaxgeom.errors import DamagedFile, JaxgeomError, option
from jaxgeom.stages import STAGES, Stage
from jaxgeom.store.earlier import EARLIER
from jaxgeom.store.files import require_folder_renames
from jaxgeom.store.manifest import MANIFEST, refuse_another_run
from jaxgeom.store.origin import Input, Origin
from jaxgeom.store.ownership import foreign_within, is_foreign, refuse_foreign
from jaxgeom.store.results import has_result, recorded_origin, result_checksum, result_path
from jaxgeom.store.run import Run
from jaxgeom.store.unrecorded import inferred_origin
from jaxgeom.store.view import VIEWS, View
from jaxgeom.store.writer import sole_writer


@contextmanager
def claim(folder: Path, stages: Iterable[str], origin: Origin | None = None) -> Iterator[None]:
    """Hold the folder's lock in order to write these stages, or refuse with nothing touched."""
    require_room_for(folder, stages := list(stages), origin)
    with sole_writer(folder):
        if any(STAGES[name].checkpoints for name in stages):
            require_folder_renames(folder)
        yield


def require_room_for(folder: Path, stages: Iterable[str], origin: Origin | None = None) -> None:
    """Refuse if a user's file is in the way, or a result of some source that `origin` lacks."""
    inputs = origin.inputs if origin else ()
    for each in inputs:
        if each.kind == "run" and each.place:
            refuse_another_run(folder, each.place)
    parents = (folder, folder / "results", folder / EARLIER)
    refuse_foreign(each for each in parents if each.exists() and not each.is_dir())
    if origin:
        _refuse_another_view(folder, origin.view)
    for stage in (STAGES[name] for name in stages):
        files = (result_path(folder, stage.name, suffix) for suffix in stage.suffixes)
        refuse_foreign(filter(is_foreign, files))
        for name in stage.checkpoints + stage.scratch:
            refuse_foreign(foreign_within(folder / name))
        saved = saved_origin(folder, stage.name)
        for source in saved.inputs if saved and origin else ():
            if not any(source.is_same_source(each) for each in inputs):
                raise JaxgeomError(
                    f"{folder} holds {stage.subject} of {source.place or source.name}, which would "
                    f"be lost; give these results another folder with {option('out')}."
                )


def _refuse_another_view(folder: Path, view: View) -> None:
    if (held := saved_view(folder)) not in (None, view):
        raise JaxgeomError(
            f"{folder} holds the results of another view ({held}); give these another folder with "
            f"{option('out')}."
        )


def run_of(folder: Path) -> Path:
    """The run that a folder in its views/ belongs to; any other folder is given back."""
    views = folder.resolve().parent
    return views.parent if views.name == VIEWS and (views.parent / MANIFEST).exists() else folder


def saved_view(folder: Path) -> View | None:
    """The view of a folder's results, if it has any. A run's own is the default."""
    if (folder / MANIFEST).exists():
        return View()
    for name in STAGES:
        with suppress(JaxgeomError):
            if has_result(folder, name) and (origin := recorded_origin(folder, name)):
                return origin.view
    return None


def saved_origin(folder: Path, stage: str, run: Run | None = None) -> Origin | None:
    """None if there is no such result, or it is damaged."""
    with suppress(DamagedFile):
        if has_result(folder, stage):
            return recorded_origin(folder, stage) or inferred_origin(folder, stage, run)
    return None


def _of_one_source() -> list[str]:
    return [name for name, stage in STAGES.items() if "chains" in stage.inputs]


class Standing:
    """A folder's results, sorted by how they stand to a run as it is now.

    Attributes:
      current: the stages that were computed from it.
      stale: those computed from it as it was before, each with what it then saw.
    """

    def __init__(self, folder: Path, run: Run) -> None:
        self.current: list[str] = []
        self.stale: dict[str, str] = {}
        view = saved_view(folder) or View()
        self._flags = "" if view.is_default and run_of(folder) == folder else view.flags
        self._folder, self._now, self._grown = folder, Input.of(run), False
        # Correctness comes after the stages that it is computed from.
        for name in sorted(_of_one_source(), key=lambda name: "measures" in STAGES[name].inputs):
            origin = None
            with suppress(JaxgeomError):  # A newer format is refused by whatever reads it.
                origin = saved_origin(folder, name, run)
            if origin and len(origin.inputs) == 1 and origin.inputs[0].is_same_source(self._now):
                if change := self._change(STAGES[name], origin):
                    self.stale[name] = change
                else:
                    self.current.append(name)

    @classmethod
    def of_page(cls, folder: Path) -> "Standing | None":
        """None if the folder is only a record of the past, so that nothing can be mixed in it."""
        if ((home := run_of(folder)) / MANIFEST).exists():
            return cls(folder, run) if len(run := Run.open(home)) else None
        origins = (saved_origin(folder, name) for name in _of_one_source())
        for place in {each.place for origin in origins if origin for each in origin.inputs}:
            with suppress(JaxgeomError):
                if place and place.is_dir() and (found := cls(folder, Run.open(place))).current:
                    return found
        return None

    def note(self, stages: Iterable[str] = STAGES) -> str | None:
        """The sentences that name those of these stages that are stale."""
        named = [
            f"{STAGES[name].subject} {self.stale[name]} "
            f"(`jaxgeom {STAGES[name].command}{self._flags}`)"
            for name in stages
            if name in self.stale
        ]
        if not named:
            return None
        grown = f"The run has grown to {self._now.chains:,} chains. " * self._grown
        pronoun = "It is" if len(named) == 1 else "They are"
        return f"{grown}Out of date: {', '.join(named)}. {pronoun} left out until run again."

    def _change(self, stage: Stage, origin: Origin) -> str | None:
        (then,), now = origin.inputs, self._now
        if then.chains is not None and then.chains != now.chains:
            self._grown |= then.chains < (now.chains or 0)
            return f"on {then.chains:,}" + ("" if self._grown else f" of {now.chains:,} chains")
        if then.content_crc32 != now.content_crc32:
            return "on other chains"
        if "grades" in stage.inputs and then.grades_crc32 != now.grades_crc32:
            return "on other grades"
        for name, checksum in origin.results_crc32.items():
            if name not in self.current or result_checksum(self._folder, name) != checksum:
                return f"on an earlier result of {STAGES[name].subject}"
        return None


class SavedView(NamedTuple):
    """A folder of results in a run's views/. `stale` names those that the run has outgrown."""

    folder: Path
    view: View
    stages: list[str]
    stale: list[str]


def saved_views(folder: Path) -> list[SavedView]:
    """The views that the run in `folder` has results of, by layer. Other folders have none."""
    places = sorted(folder.glob(f"{VIEWS}/*/")) if (folder / MANIFEST).exists() else []
    found, run = [], Run(folder) if places else None
    for place in places:
        if run and (view := saved_view(place)):
            stages = [name for name in STAGES if has_result(place, name)]
            found.append(SavedView(place, view, stages, list(Standing(place, run).stale)))
    return sorted(found, key=lambda each: (each.view.layer is None, each.view.layer))
