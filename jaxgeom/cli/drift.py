"""`jaxgeom drift`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxgeom.cli.options import take_memory_as_needed
from jaxgeom.cli.terminal import show
from jaxgeom.pipeline.collection.settings import Collection


def drift(
    run: Annotated[Path, Argument(help="A run folder.")],
    chains: Annotated[
        int, Option(metavar="N", help="How many to replay with the exact weights.")
    ] = Collection.drift_chains,
    model: Annotated[
        str | None, Option(metavar="ID_OR_DIR", help="The run's model, if it has moved.")
    ] = None,
    mesh: Annotated[
        str | None, Option(metavar="DATAxMODEL", help="The devices' layout, such as 1x8.")
    ] = None,
    device_memory: Annotated[
        float | None, Option(metavar="GB", help="The most to use of each device.")
    ] = None,
) -> None:
    """How far a run's quantisation moved its states and each measure."""
    take_memory_as_needed(device_memory)

    from jaxgeom.pipeline.drift.measure import measure_drift

    measure_drift(run, chains=chains, model=model, mesh=mesh, device_memory=device_memory)
    show(run, "drift")
