"""The options that choose a view, and the end of a command that took one."""

from pathlib import Path
from typing import Annotated

from typer import Option

import jaxgeom
from jaxgeom.cli.terminal import show
from jaxgeom.options import entries
from jaxgeom.store.view import Part, Unit, View

_HELP = entries(View)
LayerFlag = Annotated[int | None, Option(metavar="N", help=_HELP["layer"])]
UnitFlag = Annotated[Unit | None, Option(help=_HELP["unit"])]
PartFlag = Annotated[Part | None, Option(help=_HELP["part"])]


def show_view(folder: Path, *stages: str) -> None:
    """`show`; and the run's own page is written again if it does not lead to this folder yet."""
    from jaxgeom.store.provenance import run_of

    show(folder, *stages)
    if (run := run_of(folder)) != folder:
        link = f"{folder.parent.name}/{folder.name}/".encode()
        if not any(link in page.read_bytes() for page in run.glob("*report.html")):
            jaxgeom.write_report(run)
