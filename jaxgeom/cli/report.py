"""`jaxgeom report`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from jaxgeom.cli.terminal import show


def report(
    folder: Annotated[Path, Argument(help="A run, study or results folder.")],
    figures: Annotated[Literal["pdf", "svg"], Option(help="The exported figures' format.")] = "svg",
    chain: Annotated[
        list[str] | None,
        Option(metavar="ID", help="A chain that the browser must have; repeat for several."),
    ] = None,
) -> None:
    """Print a folder's saved results, and rebuild its report.html and exports."""
    from jaxgeom.pipeline.geometry.paths import refresh_paths
    from jaxgeom.stages import STAGES

    refresh_paths(folder, chain or ())
    show(folder, *STAGES, figures=figures)
