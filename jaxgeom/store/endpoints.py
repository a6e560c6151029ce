"""results/geometry.npz: each chain's first and last state, where no run beside it holds them."""

import zlib
from pathlib import Path

import numpy as np

from jaxgeom.errors import DamagedFile
from jaxgeom.store.files import atomic_write
from jaxgeom.store.integrity import ARRAY_DAMAGE, read_npz
from jaxgeom.store.ownership import MARK
from jaxgeom.store.results import result_path


def write_endpoints(folder: Path, starts: np.ndarray, ends: np.ndarray) -> None:
    arrays = {"starts": starts} | ({} if np.array_equal(starts, ends) else {"ends": ends})
    with atomic_write(result_path(folder, "geometry", ".npz")) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays, **{MARK: np.array(True)})


def read_endpoints(folder: Path, checksum: int | None) -> tuple[np.ndarray, np.ndarray]:
    path = result_path(folder, "geometry", ".npz")
    try:
        arrays = read_npz(path)
        starts, ends = arrays["starts"], arrays.get("ends", arrays["starts"])
        if endpoints_checksum(starts, ends) != checksum:
            raise ValueError("they were not saved with this result")
    except ARRAY_DAMAGE as error:
        raise DamagedFile(
            f"{path} is missing or damaged; run `jaxgeom analyze` on the states again, or give "
            "their file in place of this folder."
        ) from error
    return starts, ends


def endpoints_checksum(starts: np.ndarray, ends: np.ndarray) -> int:
    """What ties them to the result they were saved with."""
    return zlib.crc32(ends.data, zlib.crc32(starts.data))
