"""Which models and tasks a study has, from a preset, a TOML file and the command line.

Importing this loads nothing heavy.
"""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, get_args, get_origin, get_type_hints

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.collection.settings import DTYPES, HOSTS, Collection

_NOT_IN_A_FILE = ("model", "execute_code", *HOSTS)
_TYPES = {k: hint for k, hint in get_type_hints(Collection).items() if k not in _NOT_IN_A_FILE}
_OF_A_TASK = {name: hint for name, hint in _TYPES.items() if name != "mesh"}
_OF_THE_STUDY = {"operators": bool, "crossing": bool, "replay_dtype": str}
# How a model frames a prompt and computes. It reads another's text as it would write its own.
_OF_A_READER = (
    *("system", "raw", "template_options", "edits"),
    *("dtype", "quantize", "drift_chains", "mesh", "device_memory"),
)


@dataclass(frozen=True)
class StudyPlan:
    """Every model on every task. `tasks` gives each one's fields of `Collection`, by its name.

    With `crossing`, each model also replays the others' chains, in `replay_dtype` if that is set.
    """

    summary: str
    models: Sequence[str]
    tasks: Mapping[str, Mapping[str, Any]]
    operators: bool = True
    crossing: bool = True
    replay_dtype: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Options at the top of the file hold for every task that does not set its own."""
        try:
            shared = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise JaxgeomError(f"{path} cannot be read as TOML ({error}); correct that.") from error
        models, tasks = shared.pop("models", []), shared.pop("tasks", {})
        if isinstance(tasks, list) and all(isinstance(name, str) for name in tasks):
            tasks = {name: {} for name in tasks}
        if not (
            isinstance(models, list)
            and all(isinstance(model, str) for model in models)
            and isinstance(tasks, dict)
            and all(isinstance(options, dict) for options in tasks.values())
        ):
            raise JaxgeomError(
                f'{path} is not a study; write models = ["ID_OR_DIR", ...], then a table '
                "[tasks.NAME] for each task."
            )
        _check(shared, _TYPES | _OF_THE_STUDY, str(path))
        own = {name: shared.pop(name) for name in _OF_THE_STUDY if name in shared}
        if own.get("replay_dtype") not in (None, *DTYPES):
            raise JaxgeomError(f"{path} has an unknown replay_dtype; give {' or '.join(DTYPES)}.")
        for name, options in tasks.items():
            _check(options, _OF_A_TASK, f"{path}, [tasks.{name}]")
        return cls(path.stem, models, {name: shared | x for name, x in tasks.items()}, **own)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """`model`, `task` and `data` are lists; any other option holds for every task."""
        overrides = dict(options)
        models, names, files = (overrides.pop(key, ()) for key in ("model", "task", "data"))
        tasks = {name: self.tasks.get(name, {}) for name in names} or dict(self.tasks)
        if files and not names:
            stems = [re.sub(r"[^\w-]", "_", Path(file).name.partition(".")[0]) for file in files]
            tasks = {stem or "prompts": {"task": "prompts"} for stem in stems}
        if files and len(files) != len(tasks):
            raise JaxgeomError(
                f"There are {len(files)} {option('data')} files for {len(tasks)} different task "
                f"names; give one for each {option('task')} in the same order, or name the tasks "
                f"in a {option('config')} file."
            )
        for name, file in zip(tasks, files, strict=False):
            tasks[name] = {**tasks[name], "data": file}
        return replace(self, models=models or self.models, tasks=tasks, overrides=overrides)

    def collections(self) -> dict[str, Collection]:
        """Each run by the name of its folder, MODEL-TASK."""
        if not self.models or not self.tasks:
            raise JaxgeomError(
                f"A study needs a model and a task; add {option('model')} or {option('task')}."
            )
        if odd := [name for name in self.tasks if not re.fullmatch(r"[\w.-]+", name)]:
            raise JaxgeomError(f"{odd[0]!r} cannot be part of a folder's name; rename that task.")
        runs = {
            f"{short}-{name}": self._collection(model, {"task": name, **options})
            for model, short in zip(self.models, self._short_names(), strict=True)
            for name, options in self.tasks.items()
        }
        if len(runs) < len(self.models) * len(self.tasks):
            raise JaxgeomError("Two runs would share a folder; give each model and task only once.")
        return runs

    def names(self, task: str) -> list[str]:
        """The folders of one task's runs, in the order of the models."""
        return [f"{short}-{task}" for short in self._short_names()]

    def reader(self, name: str) -> Collection:
        """The settings with which that run's model replays another's chains."""
        own = self.collections()[name]
        options = {key: getattr(own, key) for key in _OF_A_READER}
        options["dtype"] = self.replay_dtype or own.dtype
        return Collection(own.model, **options)

    @property
    def is_crossed(self) -> bool:
        return self.crossing and len(self.models) > 1

    def _short_names(self) -> list[str]:
        paths = [Path(model).resolve() for model in self.models]
        names = [path.name for path in paths]
        return [p.name if names.count(p.name) == 1 else f"{p.parent.name}-{p.name}" for p in paths]

    def _collection(self, model: str, options: Mapping[str, Any]) -> Collection:
        # Other tasks would refuse these, or no longer match their finished runs.
        only_for = {"execute_code": "humaneval", "steps": "synthetic"}
        task = options["task"]
        overrides = {key: x for key, x in self.overrides.items() if only_for.get(key, task) == task}
        return Collection(model, **{**options, **overrides})


def _check(options: Mapping[str, Any], types: Mapping[str, Any], place: str) -> None:
    for name, value in options.items():
        if name == "execute_code":
            raise JaxgeomError(
                f"{place} sets execute_code, but a file may not have generated code run; take it "
                f"out, and add {option('execute_code', True)} to the command."
            )
        if name not in types:
            raise JaxgeomError(f"{place} has no option {name}; choose from {', '.join(types)}.")
        hints = get_args(types[name]) or [types[name]]
        kinds = {get_origin(kind) or kind for kind in hints}
        items = {get_args(hint)[0] for hint in hints if get_origin(hint) is Sequence}
        is_list = isinstance(value, list) and all(type(item) in items for item in value)
        kind = Sequence if is_list else Mapping if isinstance(value, dict) else type(value)
        if kind not in kinds and not (kind is int and float in kinds):
            wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
            remedy = next(text for each, text in wanted.items() if each in kinds)
            raise JaxgeomError(f"{place} sets {name} to {value!r}; give {remedy}.")
