"""The options of a collection, which several commands and the presets share."""

import os
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option

from jaxgeom.cli.terminal import print_blocks
from jaxgeom.cli.verbosity import OUTPUT
from jaxgeom.options import entries
from jaxgeom.pipeline.collection.settings import Collection

# What is typed after a flag, where the type of its field does not say.
_TYPED = {
    "model": (str, "ID_OR_DIR"),
    "data": (Path, "FILE"),
    "system": (str, "TEXT"),
    "template_options": (list[str], "NAME=VALUE"),
    "stop": (list[str], "TEXT"),
    "top_p": (float, "P"),
    "pool_by": (str, "line|sentence"),
    "edits": (Path, "FILE"),
    "quantize": (str, "int8|fp8[+cache]"),
    "steps": (list[int], "N"),
    "layers": (str, "all|0,4,8"),
    "mesh": (str, "DATAxMODEL"),
    "device_memory": (float, "GB"),
}


DryRun = Annotated[
    bool, Option("--dry-run", help="Say whether it fits, without weights or the data set.")
]


def with_options(
    record: type, without: Sequence[str] = (), defaults: object = None
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show typer, in place of a command's `**_`, the fields of the dataclass that it lacks.

    `defaults` is an object whose attributes replace the record's defaults; None where it has none.
    """

    def flag(field: Parameter) -> Parameter:
        name, kind = field.name, field.annotation
        kind, metavar = _TYPED.get(name, (kind, "N" if kind in (int, int | None) else None))
        text = " ".join(entries(record).get(name, "").split())
        option = Option("--" + name.replace("_", "-"), metavar=metavar, help=text)
        default = getattr(defaults, name, None) if defaults else field.default
        typed = Annotated[kind | None, option]  # type: ignore[valid-type]
        return Parameter(name, field.KEYWORD_ONLY, default=default, annotation=typed)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = {n: each for n, each in signature(command).parameters.items() if n != "_"}
        fields = signature(record).parameters.values()
        added = [flag(each) for each in fields if each.name not in (*own, *without)]
        vars(command)["__signature__"] = Signature([*own.values(), *added])
        return command

    return decorate


def take_memory_as_needed(*caps: float | None) -> None:
    """Under a cap, JAX must not take the whole card when it starts."""
    if any(caps):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def planned_only(runs: Mapping[Path, Collection], dry_run: bool) -> bool:
    """Print each folder's plan if a dry run is asked for. Unless all fit, exit with status 1."""
    if not dry_run:
        take_memory_as_needed(*(settings.device_memory for settings in runs.values()))
        return False

    from jaxgeom.pipeline.collection import dry_run as planning

    plans = []
    for out, settings in runs.items():
        plans.append(planning.dry_run(settings, out))
        if len(runs) == 1 or OUTPUT.details:
            print_blocks("Plan" if len(runs) == 1 else f"Plan: {out.name}", plans[-1].blocks)
        else:
            print(f"{out.name}: {'fits' if plans[-1].fits else 'does not fit; --details says why'}")
    fitting, disk = sum(plan.fits for plan in plans), sum(plan.disk for plan in plans) / 1e9
    if len(runs) > 1:
        print(
            f"{fitting} of {len(runs)} runs fit. Together they need up to {disk:,.2f} GB of disk."
        )
    if fitting < len(runs):
        raise Exit(1)
    return True


def given_options(context: Context, record: type = Collection) -> dict[str, Any]:
    """The fields of the dataclass that the command line sets."""
    return {
        name: value
        for name, value in context.params.items()
        if name in signature(record).parameters and value not in (None, (), [])
    }
