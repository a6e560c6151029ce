"""`jaxgeom drift`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import jaxgeom
from jaxgeom.cli.options import given_options, take_memory_as_needed, with_options
from jaxgeom.cli.terminal import show
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.model_options import ModelOptions


@with_options(ModelOptions, without=("dtype", "batch_size"))
def drift(
    context: Context,
    run: Annotated[Path, Argument(help="A run folder.")],
    chains: Annotated[
        int, Option(metavar="N", help="How many to replay with the exact weights.")
    ] = Collection.drift_chains,
    **_: Any,
) -> None:
    """How far a run's quantisation moved its states and each measure."""
    options = given_options(context, ModelOptions)
    take_memory_as_needed(options.get("device_memory"))
    jaxgeom.drift(run, chains=chains, **options)
    show(run, "drift")
