"""`jaxgeom topology` and `guide`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from jaxgeom.analysis.topology.options import NOT_GUIDED, GuideOptions, TopologyOptions
from jaxgeom.cli.options import given_options, take_memory_as_needed, with_options
from jaxgeom.cli.terminal import show
from jaxgeom.pipeline.collection.settings import Collection

Heads = Annotated[
    list[int] | None, Option("--head", metavar="N", help="Average only these heads; repeatable.")
]


@with_options(TopologyOptions)
def topology(
    context: Context,
    run: Annotated[Path, Argument(help="A run folder.")],
    model: Annotated[
        str | None, Option(metavar="ID_OR_DIR", help="The run's model, if it has moved.")
    ] = None,
    device_memory: Annotated[
        float | None, Option(metavar="GB", help="The most to use of each device.")
    ] = None,
    heads: Heads = None,
    **_: Any,
) -> None:
    """Persistent homology of a run's attention, and whether it goes with correct answers."""
    take_memory_as_needed(device_memory)

    from jaxgeom.pipeline.topology.measure import measure_topology

    options = given_options(context, TopologyOptions)
    measure_topology(run, model=model, device_memory=device_memory, **options)
    show(run, "topology", "correctness")


@with_options(GuideOptions)
@with_options(Collection, without=NOT_GUIDED)
def guide(
    context: Context,
    out: Annotated[Path, Option(metavar="DIR", help="Where the texts and results go.")],
    controls: Annotated[
        bool, Option(help="Also rewrite at random places, and vote among sampled chains.")
    ] = True,
    heads: Heads = None,
    **_: Any,
) -> None:
    """Decode with topology-guided rewrites, beside greedy decoding. The same command resumes."""
    settings = Collection(**given_options(context))
    guiding = GuideOptions(**given_options(context, GuideOptions))
    take_memory_as_needed(settings.device_memory)

    from jaxgeom.pipeline.topology.guided import guided_study

    guided_study(settings, out, guiding)
    show(out, "guided", then=f"Texts: {out / 'results' / 'guided.parquet'}")
