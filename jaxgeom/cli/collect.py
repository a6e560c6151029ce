"""`jaxgeom collect`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from jaxgeom.cli import options
from jaxgeom.cli.terminal import print_results
from jaxgeom.pipeline.collection.settings import Collection


@options.with_options(Collection)
def collect(
    context: Context,
    out: Annotated[Path, Option(metavar="DIR", help="The run folder.")],
    dry_run: options.DryRun = False,
    **_: Any,
) -> None:
    """Decode prompts and store every hidden state. The same command resumes."""
    settings = Collection(**options.given_options(context))
    if options.planned_only({out: settings}, dry_run):
        return

    from jaxgeom.pipeline.collection.collect import collect_run

    collect_run(settings, out)
    print_results(out, "drift")
