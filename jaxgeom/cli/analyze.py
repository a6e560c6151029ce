"""`jaxgeom analyze`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxgeom.cli.views import LayerFlag, PartFlag, UnitFlag, show_view
from jaxgeom.store.view import DEFAULT, chosen_view

Neighbours = Annotated[int, typer.Option(help="Neighbours for d_mle.")]
Variance = Annotated[float, typer.Option(help="Share of the variance for d95.")]
ResamplingSeed = Annotated[int, typer.Option(help="Seed of the shuffles and resamples.")]


def analyze(
    source: Annotated[
        Path, typer.Argument(help="A run folder, or states in a .npy, .npz or .safetensors file.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(help="Where results go; by default the run, or NAME-geometry beside a file."),
    ] = None,
    layer: LayerFlag = None,
    unit: UnitFlag = None,
    part: PartFlag = None,
    controls: Annotated[bool, typer.Option(help="Add the intervals and controls.")] = True,
    lengths: Annotated[
        Path | None, typer.Option(help="A .npy file with each trajectory's number of states.")
    ] = None,
    k: Neighbours = 10,
    variance: Variance = 0.95,
    seed: ResamplingSeed = 0,
) -> None:
    """Measure the geometry of saved trajectories. No model is loaded."""
    from jaxgeom.pipeline.geometry import analyze as geometry

    view = chosen_view(layer, unit, part) or DEFAULT
    geometry.analyze(
        source,
        out,
        controls=controls,
        lengths=lengths,
        k=k,
        variance=variance,
        seed=seed,
        **vars(view),
    )
    show_view(geometry.results_folder(source, out, view), "geometry", "correctness", "layers")
