"""Orbax checkpoints: a tree of arrays, and a versioned JSON note on what they are.

A folder holds one checkpoint. A new one is complete on disk before the old one is removed,
so a crash during a save leaves the old one readable.
"""

import contextlib
import errno
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxgeom.errors import DamagedFile, JaxgeomError, is_out_of_memory
from jaxgeom.store.files import require_space, write_json, writing_to
from jaxgeom.store.integrity import file_checksum, refuse_newer

FORMAT_VERSION = 1
_CHECKSUMS = "checksums.json"  # Orbax checks its own index, but not the values that it points to.
_OVERHEAD = 2**16  # bytes of index and part-filled blocks, per array

# Orbax deletes older steps. Without a prefix it would take any numbered folder for one.
_STEP_NAMES = ocp.step.standard_name_format(step_prefix="jaxgeom")

Tree = TypeVar("Tree")


def has_checkpoint(folder: str | Path) -> bool:
    """Whether a save into `folder` ever finished."""
    return _latest(folder) is not None


def is_intact(folder: str | Path) -> bool:
    """Whether `folder` has a checkpoint that passes its checksums. A newer format is refused."""
    if not has_checkpoint(folder):
        return False
    try:
        read_about(folder)
        with _reading(folder) as latest:
            _verify(latest, "arrays")
    except DamagedFile:
        return False
    return True


def save_checkpoint(folder: str | Path, arrays: Any, about: Mapping[str, Any]) -> None:
    """Replace the checkpoint in `folder` with a tree of arrays and a JSON-serialisable note."""
    if jax.process_count() > 1:
        # There Orbax refuses one host's device arrays, and writes NumPy's on the first host only.
        if jax.process_index():
            raise JaxgeomError("Of several hosts only the first can save weights; train there.")
        arrays = jax.device_get(arrays)
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        step_name_format=_STEP_NAMES,
        enable_async_checkpointing=False,
        cleanup_tmp_directories=True,
        multiprocessing_options=_alone(),
    )
    root = Path(folder).resolve()
    with writing_to(root), ocp.CheckpointManager(root, options=options) as manager:
        # Orbax would find a full disk too, but says so in hundreds of lines.
        size = sum(leaf.nbytes + _OVERHEAD for leaf in jax.tree.leaves(arrays))
        require_space(root, size + 16 * _OVERHEAD, "A checkpoint")
        manager.save(
            (manager.latest_step() or 0) + 1,
            args=ocp.args.Composite(
                arrays=ocp.args.StandardSave(_by_name(arrays)),
                about=ocp.args.JsonSave({"format_version": FORMAT_VERSION, **about}),
            ),
        )
    saved = _latest(root)
    assert saved
    files = [file for file in saved.glob("*/**/*") if file.is_file()]
    checksums = {file.relative_to(saved).as_posix(): file_checksum(file) for file in files}
    write_json(saved / _CHECKSUMS, checksums)


def read_about(folder: str | Path) -> dict[str, Any]:
    """The note saved with the checkpoint, without reading its arrays."""
    with _reading(folder) as latest:
        about = _reader(ocp.JsonCheckpointHandler).restore(latest / "about")
        refuse_newer(f"The checkpoint in {folder}", about, FORMAT_VERSION)
        _verify(latest, "about")
        del about["format_version"]
    return about


def restore_checkpoint(folder: str | Path, like: Tree) -> Tree:
    """The saved arrays, in the structure and on the devices of `like`.

    `like` may hold arrays or `jax.ShapeDtypeStruct`s with a sharding; its mesh need not be
    the one that saved them.
    """
    read_about(folder)
    wanted = _by_name(like)
    with _reading(folder) as latest:
        _verify(latest, "arrays")
        found = _reader(ocp.StandardCheckpointHandler).restore(
            latest / "arrays", args=ocp.args.StandardRestore(wanted)
        )
    return jax.tree.unflatten(jax.tree.structure(like), [found[name] for name in wanted])


def fingerprint(tree: Any) -> str:
    """A short hash of a tree of arrays, to tell whether saved work was done on the same data."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        array = np.ascontiguousarray(leaf)
        digest.update(f"{array.shape}{array.dtype}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def _alone() -> ocp.options.MultiprocessingOptions:
    """Training takes one host's devices. Orbax would wait for every host that is joined to it."""
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})


def _reader(handler: Any) -> ocp.Checkpointer:
    alone = _alone()
    return ocp.Checkpointer(handler(multiprocessing_options=alone), multiprocessing_options=alone)


def _verify(saved: Path, part: str) -> None:
    if not (saved / _CHECKSUMS).exists():  # written by 0.1.0
        return
    for name, checksum in json.loads((saved / _CHECKSUMS).read_bytes()).items():
        if name.startswith(part) and file_checksum(saved / name) != checksum:
            raise ValueError(f"{name} fails its checksum")


def _by_name(tree: Any) -> dict[str, Any]:
    # Plain names keep the files independent of how Flax and Optax nest their state classes.
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _latest(folder: str | Path) -> Path | None:
    root = Path(folder).resolve()
    steps = list(_STEP_NAMES.find_all(root)) if root.is_dir() else []
    return Path(max(steps, key=lambda found: found.step).path) if steps else None


@contextlib.contextmanager
def _reading(folder: str | Path) -> Iterator[Path]:
    if (latest := _latest(folder)) is None:
        raise JaxgeomError(f"{folder} holds no checkpoint; train one first, or check the path.")
    try:
        yield latest
    except Exception as error:  # Orbax reports a damaged file as a bare Exception
        # Training replaces a damaged checkpoint, which one that cannot be opened just now is not.
        refused = isinstance(error, OSError) and error.errno not in (None, errno.ENOENT)
        if refused or isinstance(error, JaxgeomError) or is_out_of_memory(error):
            raise
        raise DamagedFile(
            f"The checkpoint in {folder} is damaged or belongs to another network; "
            "delete that folder and train again."
        ) from error
