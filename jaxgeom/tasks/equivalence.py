"""Mathematical equivalence by math-verify, with a time limit that holds in any thread.

math-verify's own limit uses signals, which only the main thread gets, and without one an answer
such as 9^{9^{9^9}} never returns. So comparisons run in one long-lived child process.
"""

import atexit
import faulthandler
import json
import re
import subprocess
import sys
import threading
from functools import lru_cache

from jaxgeom.errors import JaxgeomError

_READY = "ready\n"


class _Checker:
    """The child process, started on first use and again after it runs out of time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def ask(self, gold: str, answer: str, seconds: float) -> bool | None:
        with self._lock:
            process = self._process or self._start()
            assert process.stdin and process.stdout
            print(json.dumps([gold, answer, seconds]), file=process.stdin, flush=True)
            if verdict := process.stdout.readline():
                return json.loads(verdict)
            self.close()
            return None

    def close(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()
            self._process = None

    def _start(self) -> subprocess.Popen[str]:
        # Its own session keeps Ctrl-C from it while the last chains are graded.
        process = self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        if process.stdout is None or process.stdout.readline() != _READY:
            self.close()
            raise JaxgeomError("math-verify did not start; reinstall it with pip.")
        return process


_checker = _Checker()
atexit.register(_checker.close)


@lru_cache(maxsize=2**16)
def equivalent(gold: str, answer: str, *, seconds: float = 10.0) -> bool | None:
    """Whether two expressions are equal, or None if that was not decided in time."""
    return _checker.ask(gold, answer, seconds)


def _has_math_markup(text: str) -> bool:
    """Whether `text` marks where its LaTeX starts and ends."""
    return re.search(r"(?<!\\)\$|(?<!\\)\\[(\[]|\\boxed", text) is not None


def _serve() -> None:
    from math_verify import parse, verify

    def read(text: str) -> list[object]:
        return parse(text if _has_math_markup(text) else f"${text}$", parsing_timeout=None)

    print(_READY, end="", flush=True)
    for request in sys.stdin:
        gold, answer, seconds = json.loads(request)
        # This watchdog needs no GIL, so it also ends a computation that is stuck in C.
        faulthandler.dump_traceback_later(seconds, exit=True)
        verdict = verify(read(gold), read(answer), timeout_seconds=None)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(bool(verdict)), flush=True)


if __name__ == "__main__":
    _serve()
