"""`python -m experiments.run PRESET`."""

import hashlib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from experiments.presets import PRESETS
from jaxgeom.cli import options
from jaxgeom.cli.app import new_app, run_app
from jaxgeom.cli.terminal import show
from jaxgeom.errors import JaxgeomError
from jaxgeom.options import entries
from jaxgeom.pipeline.collection.settings import HOSTS, Collection
from jaxgeom.pipeline.comparison.plan import StudyPlan

# Options that a resumed run may change.
_INCIDENTAL = ("mesh", "batch_size", "device_memory", "drift_chains", *HOSTS)
# A study takes every value of these; another preset, as with any option, the last.
_REPEATABLE = ("model", "data", "task")
_TASKS = " ".join(entries(Collection).get("task", "").split())

app = new_app()


@app.command(no_args_is_help=True)
@options.with_options(Collection, defaults=object())
def run(
    context: Context,
    preset: Annotated[str | None, Argument(metavar="PRESET", help="See --list.")] = None,
    list_presets: Annotated[bool, Option("--list", help="List the presets.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder; by default, one under runs/.")
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="ID_OR_DIR", help="A hub id or a model folder; repeat for a study."),
    ] = None,
    data: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Rows in place of the hub's; in a study, one per --task."),
    ] = None,
    task: Annotated[list[str] | None, Option(help=f"{_TASKS} Repeat for a study.")] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="A study's models, tasks and options.")
    ] = None,
    dry_run: options.DryRun = False,
    **_: Any,
) -> None:
    """Run one of the papers' experiments to its report. The same command resumes."""
    if list_presets:
        for name, each in PRESETS.items():
            models = each.models if isinstance(each, StudyPlan) else [each.collection.model]
            print(f"{name:<20}{each.summary} ({', '.join(map(str, models))})")
        return
    if preset not in PRESETS:
        raise JaxgeomError(f"There is no preset {preset}; choose one of {', '.join(PRESETS)}.")
    chosen, given = PRESETS[preset], options.given_options(context)
    if isinstance(chosen, StudyPlan):
        return _study(chosen, config, given, out, dry_run)
    if config:
        raise JaxgeomError(f"--config describes a study, not {preset}; use the preset `study`.")
    given |= {name: given[name][-1] for name in _REPEATABLE if name in given}
    settings, folder = chosen.with_options(given), out or default_folder(preset, given)
    if dry_run and chosen.accepts is not None and "max_new_tokens" not in chosen.accepts:
        print(f"{preset} generates no chains, so it has no cache to plan.")
    elif not options.planned_only({folder: settings}, dry_run):
        chosen.run(settings, folder)


def _study(
    plan: StudyPlan,
    config: Path | None,
    given: dict[str, Any],
    out: Path | None,
    dry_run: bool,
) -> None:
    # Models and tasks name the folders within, so adding one keeps the runs that are there.
    shared = {name: value for name, value in given.items() if name not in ("model", "task")}
    folder = out or default_folder(f"study-{config.stem}" if config else "study", shared)
    if config:
        plan = StudyPlan.read(config)
        given = {"task": list(plan.tasks)} | given
    plan = plan.with_options(given)
    runs = {folder / name: settings for name, settings in plan.collections().items()}
    if not options.planned_only(runs, dry_run):
        from jaxgeom.engine import hosts
        from jaxgeom.pipeline.comparison.study import run_study

        run_study(plan, folder)
        if hosts.is_first():
            show(folder, "study", "crossing")
    elif plan.is_crossed:
        times = len(plan.models)
        print(f"With each model's replays of the others' chains, allow {times} times that disk.")


def default_folder(preset: str, given: dict[str, Any]) -> Path:
    """runs/PRESET is for the preset as it stands; each variation of it gets its own folder."""
    changes = sorted((name, str(given[name])) for name in given if name not in _INCIDENTAL)
    parts = [preset]
    if "model" in given:
        parts.append(Path(given["model"]).resolve().name)
    if changes:
        parts.append(hashlib.sha256(repr(changes).encode()).hexdigest()[:6])
    return Path("runs") / "-".join(parts)


if __name__ == "__main__":
    run_app(app)
