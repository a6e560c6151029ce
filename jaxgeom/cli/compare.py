"""`jaxgeom compare`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxgeom.cli.analyze import Neighbours, ResamplingSeed, Variance
from jaxgeom.cli.views import LayerFlag, PartFlag, UnitFlag, show_view
from jaxgeom.errors import JaxgeomError
from jaxgeom.store.view import DEFAULT, VIEWS, chosen_view


def compare(
    sources: Annotated[
        list[Path],
        Argument(
            metavar="DIR DIR ...",
            help="Runs, the reference first; or array files, or what analyze wrote for them.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where the results go. One run with --by keeps them itself."),
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Make a condition of each value of a label, or of correct."),
    ] = None,
    layer: LayerFlag = None,
    unit: UnitFlag = None,
    part: PartFlag = None,
    k: Neighbours = 10,
    variance: Variance = 0.95,
    seed: ResamplingSeed = 0,
    published: Annotated[
        bool, Option("--published", help="Add the geometry paper's ten figures and its values.")
    ] = False,
) -> None:
    """Compare the geometry of runs at equal n, with paired intervals and controls."""
    from jaxgeom.pipeline.comparison.compare import compare
    from jaxgeom.store.manifest import MANIFEST

    view = chosen_view(layer, unit, part) or DEFAULT
    if out is None:
        if by is None or len(sources) > 1 or not (sources[0] / MANIFEST).exists():
            raise JaxgeomError("The comparison needs a folder for its results; give --out DIR.")
        column = re.sub(r"\W+", "-", by)
        out = sources[0] / VIEWS / f"{view.name}-by-{column}"
    compare(
        sources, out, by=by, k=k, variance=variance, seed=seed, published=published, **vars(view)
    )
    show_view(out, "study")
