"""`jaxgeom topology` and `guide`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from jaxgeom.analysis.topology.options import HELD_OUT, MAX_TOKENS, THRESHOLD, GuideOptions
from jaxgeom.analysis.topology.options import TopologyOptions as Defaults
from jaxgeom.cli import options as shared
from jaxgeom.pipeline.collection.settings import Collection

Threshold = Annotated[
    float, Option(help="The weight at which an edge enters the layer filtration.")
]
Heads = Annotated[
    list[int] | None, Option("--head", metavar="N", help="Average only these heads; repeatable.")
]
MaxTokens = Annotated[int, Option(metavar="N", help="Refuse longer texts, whose H2 can explode.")]


def topology(
    run: Annotated[Path, Argument(help="A run folder.")],
    model: Annotated[
        str | None, Option(metavar="ID_OR_DIR", help="The run's model, if it has moved.")
    ] = None,
    threshold: Threshold = THRESHOLD,
    heads: Heads = None,
    rips_chains: Annotated[
        int, Option(metavar="N", help="Add each layer's Rips diagrams for the first N chains.")
    ] = Defaults.rips_chains,
    max_tokens: MaxTokens = MAX_TOKENS,
) -> None:
    """Persistent homology of a run's attention, and whether it goes with correct answers."""
    from jaxgeom.cli.terminal import show
    from jaxgeom.pipeline.topology.measure import measure_topology

    options = {"threshold": threshold, "rips_chains": rips_chains, "max_tokens": max_tokens}
    measure_topology(run, model=model, heads=heads or None, **options)
    show(run, "topology", "correctness")


_NOT_GUIDED = ("samples", "temperature", "execute_code", "layers", "pool_layers", "device_memory")


@shared.with_options(Collection, (*_NOT_GUIDED, "coordinator", "hosts", "host_index"))
def guide(
    context: Context,
    out: Annotated[Path, Option(metavar="DIR", help="Where the texts and results go.")],
    tau: Annotated[
        float | None, Option(help="Rewrite below this gain per token; by default, calibrated.")
    ] = None,
    held_out: Annotated[
        int, Option(metavar="N", help="Further problems, used only to calibrate τ.")
    ] = HELD_OUT,
    rewrite_share: Annotated[
        float, Option(help="The share of held-out chains that τ is set to rewrite.")
    ] = GuideOptions.rewrite_share,
    interval: Annotated[int, Option(help="Tokens between checks.")] = GuideOptions.interval,
    window: Annotated[int, Option(help="Tokens that a rewrite replaces.")] = GuideOptions.window,
    beam_width: Annotated[int, Option(help="Candidates per rewrite.")] = GuideOptions.beam_width,
    max_rewrites: Annotated[int, Option(help="Per chain.")] = GuideOptions.max_rewrites,
    controls: Annotated[
        bool, Option(help="Also rewrite at random places, and vote among sampled chains.")
    ] = True,
    threshold: Threshold = THRESHOLD,
    heads: Heads = None,
    max_tokens: MaxTokens = MAX_TOKENS,
    **_: Any,
) -> None:
    """Decode with topology-guided rewrites, beside greedy decoding. The same command resumes."""
    settings = Collection(**shared.given_options(context))
    chosen = {name: context.params[name] for name in GuideOptions.__dataclass_fields__}
    chosen["heads"] = heads or None
    guiding = GuideOptions(**chosen)

    from jaxgeom.cli.terminal import show
    from jaxgeom.pipeline.topology.guided import guided_study

    guided_study(settings, out, guiding, held_out, controls)
    show(out, "guided")
    print(f"Texts: {out / 'results' / 'guided.parquet'}")
