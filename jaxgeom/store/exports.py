"""exports/: the files of a report, among which a user may keep or edit their own."""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path

from jaxgeom.errors import notices
from jaxgeom.store.files import write_bytes

_LISTING = ".written"  # a line for each file: its name, and after a tab its checksum


def read_exports(folder: Path) -> dict[str, bytes]:
    """By name, the files that the last report wrote and that nobody has edited since."""
    exports = folder / "exports"
    listing = exports / _LISTING
    earlier = set(listing.read_text(errors="replace").splitlines()) if listing.exists() else set()
    listed = {line.partition("\t")[0] for line in earlier}
    present = {path.relative_to(exports).as_posix(): path for path in exports.glob("*/*")}
    return {
        name: content
        for name, path in present.items()
        if name in listed and path.is_file()
        # A line without a checksum is from before they were kept.
        if _line(name, content := path.read_bytes()) in earlier or name in earlier
    }


def write_exports(folder: Path, files: Mapping[str, bytes]) -> None:
    """What an earlier report left is removed, so that no stale figure gets published."""
    exports, ours = folder / "exports", read_exports(folder)
    listing = exports / _LISTING
    wanted = {}
    for name, content in files.items():
        if name in ours or not os.path.lexists(exports / name):
            wanted[name] = content
        else:
            notices.warning(f"{exports / name} is your own or edited, so it is not renewed.")
    lines = [_line(name, content) for name, content in wanted.items()]
    earlier = [_line(name, content) for name, content in ours.items()]
    write_bytes(listing, "\n".join([*earlier, *lines]).encode())  # A crash may leave either.
    for name in ours.keys() - wanted.keys():
        (exports / name).unlink(missing_ok=True)
    for name, content in wanted.items():
        if ours.get(name) != content:
            write_bytes(exports / name, content)
    write_bytes(listing, "\n".join(lines).encode())


def _line(name: str, content: bytes) -> str:
    return f"{name}\t{zlib.crc32(content)}"
