"""Small records saved one by one, so that a study resumes where it stopped."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxgeom.store.files import write_json
from jaxgeom.store.integrity import FORMAT_VERSION, sealed, unsealed
from jaxgeom.store.manifest import MANIFEST, read_manifest, require_same_run


def journal_identity(folder: Path) -> dict[str, Any]:
    """What the records in `folder` belong to; empty if there are none."""
    return read_manifest(folder)["identity"] if any(folder.glob("*/[!.]*.json")) else {}


class Journal:
    """Use it while holding `sole_writer`. It refuses a folder that has another study's records.

    A folder that is named by all that its records depend on needs no `identity`.
    """

    def __init__(self, folder: Path, identity: Mapping[str, Any] | None = None) -> None:
        self._folder = folder
        if identity is None:
            return
        if (folder / MANIFEST).exists():
            read_manifest(folder)  # It may be the user's own.
        if stored := journal_identity(folder):
            require_same_run(folder, stored, identity)
        write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "identity": identity})

    def read(self, section: str, key: tuple[int, ...]) -> dict[str, Any] | None:
        """The record, or None if it is absent or damaged and so has to be made again."""
        try:
            return unsealed(json.loads(self._path(section, key).read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def write(self, section: str, key: tuple[int, ...], record: Mapping[str, Any]) -> None:
        write_json(self._path(section, key), sealed(record))

    def _path(self, section: str, key: tuple[int, ...]) -> Path:
        return self._folder / section / f"{'-'.join(map(str, key))}.json"
