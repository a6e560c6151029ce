"""`jaxgeom screen`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxgeom
from jaxgeom.cli.terminal import show


def screen(
    run: Annotated[Path, Argument(help="A run with several graded replies to each prompt.")],
    hold: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A label to hold fixed too, such as the writer; may repeat."),
    ] = None,
    seed: Annotated[int, Option(help="Seed of the division into halves.")] = 0,
) -> None:
    """Find the layer, unit and measure that tell right from wrong, and test them on new prompts."""
    jaxgeom.screen(run, hold=hold or (), seed=seed)
    show(run, "screening")
