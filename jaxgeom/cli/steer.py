"""`jaxgeom steer` and `patch`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import jaxgeom
from jaxgeom.analysis.steering.options import SteerOptions
from jaxgeom.cli.operators import KINDS
from jaxgeom.cli.options import given_options, take_memory_as_needed, with_options
from jaxgeom.cli.terminal import show
from jaxgeom.cli.views import LayerFlag, show_view
from jaxgeom.pipeline.model_options import ModelOptions

STRENGTHS = ",".join(f"{each:g}" for each in SteerOptions.strengths)


@with_options(ModelOptions)
@with_options(SteerOptions)
def steer(
    context: Context,
    run: Annotated[Path, Argument(help="A run folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the results and the direction go.")],
    vector: Annotated[
        Path | None,
        Option(metavar="FILE", help="A direction in place of --by: .npy, .npz or .safetensors."),
    ] = None,
    strengths: Annotated[
        str, Option(metavar="LIST", help="The multiples of the direction that are added.")
    ] = STRENGTHS,
    **_: Any,
) -> None:
    """Add a direction while the model writes, beside random ones. The same command resumes."""
    options = given_options(context, SteerOptions) | given_options(context, ModelOptions)
    take_memory_as_needed(options.get("device_memory"))
    jaxgeom.steer(run, out, vector=vector, **options)
    edits = out / "steering" / "strength*.safetensors"
    show(out, "steering", then=f"For `jaxgeom collect --edits`: {edits}")


@with_options(ModelOptions)
def patch(
    context: Context,
    run: Annotated[Path, Argument(help="A run with trained operators.")],
    operator: Annotated[
        str | None, Option(help=f"{KINDS}. By default, the best on the validation rows.")
    ] = None,
    layer: LayerFlag = None,
    **_: Any,
) -> None:
    """Put an operator's prediction before each answer, and see whether the answer survives."""
    options = given_options(context, ModelOptions)
    take_memory_as_needed(options.get("device_memory"))
    result = jaxgeom.patch(run, kind=operator, layer=layer, **options)
    show_view(result.view.folder(run) if result.view else run, "patching")
