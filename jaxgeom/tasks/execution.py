"""Run generated code against its tests in a child process. This is not a sandbox."""

import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from jaxgeom.tasks.task import Example

_FUTURE = re.compile(r"^from __future__ import .*", re.MULTILINE)
_MEMORY_BYTES = 4 * 2**30
# The processor limit ends a loop even if this process is killed first. Code can exit with any
# status, so the proof that the tests ran to their end is a folder whose name it is not told.
_RUNNER = """
import contextlib, os, resource, runpy
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with contextlib.suppress(ValueError):
    resource.setrlimit(resource.RLIMIT_CPU, ({seconds}, {seconds}))
    resource.setrlimit(resource.RLIMIT_AS, ({memory}, {memory}))
runpy.run_path("candidate.py")
os.mkdir({proof!r})
os._exit(0)
"""


def passes_tests(example: Example, code: str, *, seconds: float = 10.0) -> bool:
    """Whether `code`, a whole function or the body of the example's stub, passes in time."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        proof = Path(folder, secrets.token_hex(16))
        runner = _RUNNER.format(seconds=int(seconds) + 1, memory=_MEMORY_BYTES, proof=str(proof))
        Path(folder, "candidate.py").write_text(_program(example, code), "utf-8", "replace")
        process = subprocess.Popen(
            [sys.executable, "-I", "-c", runner],
            cwd=folder,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            return proof.exists()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _program(example: Example, code: str) -> str:
    """Stub, code and tests as one module, with `from __future__` first, where Python wants it."""
    stub = example.code_stub
    if stub.rstrip().endswith(":") and not code.lstrip("\n")[:1].isspace():
        stub += "\n    pass"
    program = "\n".join([stub, code, example.code_test])
    return "\n".join([*_FUTURE.findall(program), _FUTURE.sub("", program)])
