"""`jaxgeom compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxgeom.cli.analyze import Neighbours, ResamplingSeed, Variance
from jaxgeom.cli.terminal import show


def compare(
    sources: Annotated[
        list[Path],
        Argument(
            metavar="DIR DIR ...",
            help="Runs, smallest model first; or array files, or what analyze wrote for them.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where the results and the report go.")],
    k: Neighbours = 10,
    variance: Variance = 0.95,
    seed: ResamplingSeed = 0,
) -> None:
    """Compare the geometry of runs at equal n, with paired intervals and controls."""
    from jaxgeom.pipeline.comparison.compare import compare

    compare(sources, out, k=k, variance=variance, seed=seed)
    show(out, "study")
