"""Writing a run folder: one writer at a time, committing in the background."""

import errno
import fcntl
import queue
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from filelock import FileLock, SoftFileLock, Timeout

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.stages import STAGES
from jaxgeom.store.chain import Chain
from jaxgeom.store.earlier import EARLIER
from jaxgeom.store.files import is_partial, remove, require_space, write_json, writing_to
from jaxgeom.store.integrity import FORMAT_VERSION
from jaxgeom.store.manifest import MANIFEST, read_manifest, require_same_run
from jaxgeom.store.results import has_result
from jaxgeom.store.run import Run, shard_paths
from jaxgeom.store.shard import write_shard

COMMIT_SECONDS = 20.0
COMMIT_BYTES = 128 * 2**20
_QUEUED_CHAINS = 32


class FolderInUse(JaxgeomError):
    """Another process holds the folder's lock."""


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold the folder's lock. The holding thread may take it again."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        kind, name = (
            (FileLock, ".lock") if _has_flock(folder) else (SoftFileLock, ".jaxgeom-writer")
        )
        lock = kind(folder.resolve() / name, is_singleton=True)
        try:
            lock.acquire(blocking=False)
        except Timeout as error:
            if kind is SoftFileLock:
                raise FolderInUse(
                    f"Another process is writing to {folder}, or was killed while it did, which "
                    f"this file system cannot tell; if none is running, remove {lock.lock_file}."
                ) from error
            raise FolderInUse(
                f"Another process is writing to {folder}; wait for it, or choose another "
                f"{option('out')}."
            ) from error
    try:
        if lock.lock_counter == 1:
            kept = (name for stage in STAGES.values() for name in stage.checkpoints + stage.scratch)
            for name in ("shards", "results", EARLIER, *kept):
                for left_by_a_crash in filter(is_partial, (folder / name).glob(".*")):
                    remove(left_by_a_crash)
        yield
    finally:
        lock.release()


def _has_flock(folder: Path) -> bool:
    """Such a lock ends with its process. Lustre can be mounted without them, and so can NFS."""
    with TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
    return True


class RunWriter:
    """Adds chains to a new or unfinished run. Use it while holding `sole_writer(folder)`."""

    def __init__(self, folder: Path, identity: Mapping[str, Any]) -> None:
        self.folder = folder
        self.done: set[tuple[int, int]] = set()
        self._manifest: dict[str, Any] = {"invocations": []}
        results = [stage for stage in STAGES.values() if has_result(folder, stage.name)]
        if (folder / MANIFEST).exists():
            read_manifest(folder)
        elif mixed := [stage for stage in results if stage.inputs]:
            raise JaxgeomError(
                f"{folder} holds {mixed[0].subject} of other chains; give the run a folder of "
                "its own."
            )
        # A start that committed nothing has no claim on the folder.
        if shard_paths(folder) or (results and (folder / MANIFEST).exists()):
            run = Run.open(folder)
            require_same_run(folder, run.manifest["identity"], identity)
            self._manifest = run.manifest
            self.done = {(record.example, record.sample) for record in run.records}
        # A run of the first release gains its model's full digest, and is held to it from now on.
        self._manifest["identity"] = {**identity, **self._manifest.get("identity", {})}

    def begin(self, description: Mapping[str, Any], invocation: Mapping[str, Any]) -> None:
        """Save the manifest, with the settings of this start that may change at the next."""
        self._manifest = {**description, **self._manifest, "format_version": FORMAT_VERSION}
        self._manifest["invocations"].append(dict(invocation))
        write_json(self.folder / MANIFEST, self._manifest)

    @contextmanager
    def committing(self) -> Iterator[Callable[[Callable[[], Chain]], None]]:
        """Yield `add(make_chain)`. Chains are made and written in a thread, beside decoding.

        Whatever ends the block, Ctrl-C included, the chains added so far are committed.
        """
        waiting: queue.Queue[Callable[[], Chain] | None] = queue.Queue(_QUEUED_CHAINS)
        with ThreadPoolExecutor(1, "jaxgeom-writer") as pool:
            writing = pool.submit(self._write_until_none, waiting)

            def add(item: Callable[[], Chain] | None) -> None:
                while not writing.done():
                    try:
                        return waiting.put(item, timeout=0.1)
                    except queue.Full:
                        continue
                return writing.result()

            try:
                yield add
            finally:
                add(None)
                writing.result()

    def _write_until_none(self, waiting: "queue.Queue[Callable[[], Chain] | None]") -> None:
        while True:
            chains: list[Chain] = []
            size, deadline = 0, time.monotonic() + COMMIT_SECONDS
            try:
                while size < COMMIT_BYTES and (left := deadline - time.monotonic()) > 0:
                    make_chain = waiting.get(timeout=left)
                    if make_chain is None:
                        return
                    chains.append(make_chain())
                    size += _state_bytes(chains[-1])
            except queue.Empty:
                pass
            finally:
                if chains:
                    self._commit(chains)

    def _commit(self, chains: list[Chain]) -> None:
        require_space(self.folder, 2 * sum(map(_state_bytes, chains)), "Going on with the run")
        number = max((int(path.name) for path in shard_paths(self.folder)), default=0) + 1
        write_shard(self.folder / "shards" / f"{number:06d}", chains)


def _state_bytes(chain: Chain) -> int:
    return chain.states.nbytes + getattr(chain.layers, "nbytes", 0)
