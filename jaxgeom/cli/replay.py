"""`jaxgeom replay`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from jaxgeom.cli import options
from jaxgeom.cli.terminal import print_results
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.replay.settings import NOT_REPLAYED, Replay

_DATA = "A run folder, or a file of rows with `prompt` and `reply` or with `messages`."


@options.with_options(Collection, without=NOT_REPLAYED)
def replay(
    context: Context,
    data: Annotated[Path, Option(metavar="FILE_OR_RUN", help=_DATA)],
    out: Annotated[Path, Option(metavar="DIR", help="The run folder.")],
    skip_long: Annotated[
        bool, Option("--skip-long", help="Leave out the texts that are past the model's context.")
    ] = False,
    **_: Any,
) -> None:
    """Read given replies through a model and store every hidden state. The same command resumes."""
    settings = Collection(**options.given_options(context))
    options.take_memory_as_needed(settings.device_memory)

    from jaxgeom.pipeline.replay.replay import replay_run

    replay_run(settings, out, Replay(data, skip_long))
    print_results(out, "drift")
