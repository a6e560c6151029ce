"""Mathematical equivalence by math-verify, with a time limit that holds in any thread.

math-verify's own limit uses signals, which only the main thread gets, and without one an answer
such as 9^{9^{9^9}} never returns. So comparisons run in one long-lived child process.
"""

import atexit
import faulthandler
import json
import re
import sys
import threading
from functools import cache, lru_cache
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from jaxgeom.errors import JaxgeomError

_READY = "ready\n"
_DELIMITED = re.compile(r"(?<!\\)\$|(?<!\\)\\[(\[]|\\boxed")  # marks where its LaTeX starts
_lock = threading.Lock()


@lru_cache(maxsize=2**16)
def equivalent(gold: str, answer: str, *, seconds: float = 10.0) -> bool | None:
    """Whether two expressions are equal, or None if that was not decided in time."""
    with _lock:
        process = _checker()
        print(json.dumps([gold, answer, seconds]), file=process.stdin, flush=True)
        if verdict := process.stdout.readline():
            return json.loads(verdict)
        process.communicate()
        _checker.cache_clear()
        return None


@cache
def _checker() -> Any:
    # Its own session keeps Ctrl-C from it while the last chains are graded.
    pipes: Any = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL, "text": True}
    process: Any = Popen([sys.executable, "-P", __file__], start_new_session=True, **pipes)
    atexit.register(process.kill)
    if process.stdout.readline() != _READY:
        raise JaxgeomError("math-verify did not start; reinstall it with pip.")
    return process


def _serve() -> None:
    from math_verify import parse, verify

    def read(text: str) -> list[object]:
        return parse(text if _DELIMITED.search(text) else f"${text}$", parsing_timeout=None)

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
