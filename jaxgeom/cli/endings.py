"""How a command ends when something goes wrong: in one sentence, unless it is a bug."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from jaxgeom.cli.verbosity import OUTPUT
from jaxgeom.errors import JaxgeomError, disk_refusal, is_out_of_memory, notices
from jaxgeom.termination import exit_now, stopping_cleanly
from jaxgeom_kernels.errors import naming_flags
from jaxgeom_models.hub import without_tokens

_INTERRUPTED = 130  # the exit status that Typer, like a shell, gives to Ctrl-C


@contextmanager
def plain_endings() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has τ or é.
    logged = notices.level, notices.handlers, notices.propagate
    notices.setLevel(logging.INFO)
    notices.handlers, notices.propagate = [_Stderr()], False  # Libraries give the root a handler.
    try:
        with stopping_cleanly(), _saying_stopped(), naming_flags():
            yield
    except SystemExit as ending:
        joined = sys.modules.get("jax.distributed")
        if ending.code == _INTERRUPTED and joined and joined.is_initialized():
            exit_now(_INTERRUPTED)
        raise
    except Exception as error:
        if (sentence := _explain(error)) is None:
            raise
        sys.exit(f"Error: {without_tokens(sentence)}")
    finally:
        level, notices.handlers, notices.propagate = logged
        notices.setLevel(level)


@contextmanager
def _saying_stopped() -> Iterator[None]:
    try:
        yield
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:
            print("Stopped. Finished work is saved; the same command resumes.", file=sys.stderr)
        raise


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if OUTPUT.admits(text := self.format(record), is_progress=record.levelno < logging.WARNING):
            print(text, file=sys.stderr)  # A progress bar may have replaced the stream.


def _explain(error: Exception) -> str | None:
    if isinstance(error, JaxgeomError):
        return str(error)
    if cause := disk_refusal(error):
        return f"A write failed ({cause}); finished work is saved, so make room and run it again."
    if is_out_of_memory(error):
        return (
            "The device ran out of memory; finished work is saved, so run it again with a smaller "
            "--batch-size if it has one, on more devices, or on the host with JAX_PLATFORMS=cpu."
        )
    return str(error) if isinstance(error, OSError) else None
