"""SIGTERM, with which a scheduler ends a job. It unwinds like Ctrl-C, so that work is saved."""

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

TERMINATED = 128 + signal.SIGTERM
# Longer than a run's writer waits between commits; SLURM and Kubernetes kill after 30.
GRACE_SECONDS = 25.0


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Meanwhile SIGTERM unwinds the block, then ends the process. A program's own handler stays."""
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    terminated = unwinding = False
    usual = sys.unraisablehook

    def unwind(*_: object) -> None:
        nonlocal terminated, unwinding
        if not unwinding:  # A second signal must not cut the saving short.
            terminated = unwinding = True
            raise KeyboardInterrupt

    def repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
        # Python drops an interrupt that lands in a callback. JAX has one in the garbage collector.
        nonlocal unwinding
        if lost.exc_type is KeyboardInterrupt:
            unwinding, number = False, signal.SIGTERM if terminated else signal.SIGINT
            _thread.start_new_thread(_thread.interrupt_main, (number,))
        else:
            usual(lost)

    sys.unraisablehook = repeat_lost_interrupt
    try:
        signal.signal(signal.SIGTERM, unwind)
        with _deadline():
            yield
    finally:
        if terminated:
            exit_now(TERMINATED)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.unraisablehook = usual


def exit_now(status: int) -> NoReturn:
    """Without JAX's clean-up, which would wait for steps that other hosts have abandoned."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


@contextmanager
def _deadline() -> Iterator[None]:
    """A Python handler never runs while the main thread is stuck in a step, so a thread listens."""
    signals, sink = os.pipe()
    os.set_blocking(sink, False)

    def listen() -> None:
        while number := os.read(signals, 1):
            if number[0] == signal.SIGTERM:
                time.sleep(GRACE_SECONDS)
                os._exit(TERMINATED)
        os.close(signals)

    threading.Thread(target=listen, name="jaxgeom-sigterm", daemon=True).start()
    earlier = signal.set_wakeup_fd(sink)
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        os.close(sink)
