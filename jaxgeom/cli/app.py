"""The `jaxgeom` command. Subcommands import what they need when they run, so help is instant."""

import atexit
import gc
import os
from collections.abc import Callable
from typing import Any

import typer

from jaxgeom import __version__
from jaxgeom.cli import (
    analyze,
    collect,
    compare,
    drift,
    energy,
    forks,
    operators,
    replay,
    report,
    screen,
    steer,
    topology,
)
from jaxgeom.cli.endings import plain_endings
from jaxgeom.cli.verbosity import with_details
from jaxgeom.compilation import use_compilation_cache
from jaxgeom.pipeline.collection.settings import CARD_SHARE


class _App(typer.Typer):
    def command(self, *names: Any, **options: Any) -> Callable[[Any], Any]:
        """Every command takes --details."""
        register = super().command(*names, **options)
        return lambda function: register(with_details(function))


def new_app() -> typer.Typer:
    # Tracebacks stay plain: the decorated kind can print local variables, such as a hub token.
    return _App(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def run_app(app: typer.Typer) -> None:
    """Run a command; what the user can put right ends in one sentence and exit status 1."""
    use_compilation_cache()
    if "XLA_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses to be told in both spellings
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", str(CARD_SHARE))
    # Imports leave millions of lasting objects; searching them for cycles took a second or two.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # On a GPU, timing kernels for every product takes longer than most stages then run.
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=false")
    with plain_endings():
        app()


app = new_app()


@app.callback(invoke_without_command=True)
def _start(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """Record how a language model reasons, and measure it."""
    if version:
        print(f"jaxgeom {__version__}")
        raise typer.Exit


app.command()(collect.collect)
app.command()(replay.replay)
app.command()(drift.drift)
app.command()(analyze.analyze)
app.command()(compare.compare)
app.command()(screen.screen)
app.command()(operators.train_operators)
app.command()(operators.predict)
app.command()(steer.patch)
app.command()(steer.steer)
app.command()(forks.fork)
app.command()(forks.lens)
app.command()(energy.energy)
app.command()(energy.rank)
app.command()(energy.train_classifier)
app.command()(topology.topology)
app.command()(topology.guide)
app.command()(report.report)


def main() -> None:
    run_app(app)
