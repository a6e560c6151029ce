"""`jaxgeom fork` and `lens`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context

from jaxgeom.analysis.forks.options import ForkOptions
from jaxgeom.analysis.lens.options import LensOptions
from jaxgeom.cli.options import given_options, take_memory_as_needed, with_options
from jaxgeom.cli.terminal import show
from jaxgeom.pipeline.model_options import ModelOptions

RunFolder = Annotated[Path, Argument(help="A run folder.")]


@with_options(ModelOptions)
@with_options(ForkOptions)
def fork(context: Context, run: RunFolder, **_: Any) -> None:
    """Force the answer after every step, to see when it is settled. The same command resumes."""
    options = given_options(context, ForkOptions) | given_options(context, ModelOptions)
    take_memory_as_needed(options.get("device_memory"))

    from jaxgeom.pipeline.forks.fork import fork

    fork(run, **options)
    show(run, "forks")


@with_options(LensOptions)
def lens(context: Context, run: RunFolder, **_: Any) -> None:
    """Read each chain's answer from its stored layers, through the model's own head."""
    from jaxgeom.pipeline.lens.lens import lens

    lens(run, **given_options(context, LensOptions))
    show(run, "lens")
