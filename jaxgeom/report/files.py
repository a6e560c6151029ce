"""A section's exported files. Those of a result that has not changed are not made again."""

import json
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxgeom import __version__
from jaxgeom.report.blocks import Table, Text, figure_style
from jaxgeom.report.section import Section, no_plots, view_of
from jaxgeom.store.exports import read_exports, write_exports
from jaxgeom.store.results import has_result, result_checksum

if TYPE_CHECKING:
    from pandas import DataFrame

_INDEX = ".index/sections.json"


class Picture(NamedTuple):
    """What the page needs of a plot, besides its files."""

    name: str
    caption: str
    detail: bool
    leads: bool
    inches: float
    cuts: list[float]


def table_name(block: Table, place: int) -> str:
    return block.name or str(place)


class Exports:
    """The files of one report, by their names within exports/."""

    def __init__(self, folder: Path, vector: str) -> None:
        self.files: dict[str, bytes] = {}
        self._folder, self._vector, self._earlier = folder, vector, read_exports(folder)
        self._index: dict[str, Any] = {}
        self._earlier_index: Mapping[str, Any] = {}
        with suppress(KeyError, ValueError):
            self._earlier_index = json.loads(self._earlier[_INDEX])

    def add(
        self, stage: str, section: Section, result: Any, blocks: Sequence[Text | Table]
    ) -> list[Picture]:
        key = None
        if has_result(self._folder, stage):
            key = [result_checksum(self._folder, stage), self._vector, __version__, _code()]
        entry = self._earlier_index.get(stage)
        if key and entry and entry["key"] == key and self._earlier.keys() >= set(entry["files"]):
            files = {name: self._earlier[name] for name in entry["files"]}
            pictures = [Picture(*each) for each in entry["pictures"]]
        else:
            files, pictures = self._made(stage, section, result, blocks)
        self.files |= files
        self._index[stage] = {"key": key, "files": list(files), "pictures": pictures}
        return pictures

    def write(self) -> None:
        write_exports(self._folder, self.files | {_INDEX: json.dumps(self._index).encode()})

    def _made(
        self, stage: str, section: Section, result: Any, blocks: Sequence[Text | Table]
    ) -> tuple[dict[str, bytes], list[Picture]]:
        from jaxgeom.report.exports import figure_files, table_files, table_frame

        def with_view(frame: "DataFrame") -> "DataFrame":
            view = view_of(result)
            return frame.assign(view=view) if view and "view" not in frame else frame

        made, pictures = {}, []
        for place, block in enumerate(blocks, 1):
            if isinstance(block, Table):
                files = table_files(with_view(table_frame(block)), of_page=True)
                made["tables", table_name(block, place)] = files
        if (rows := section.rows(result)) is not None:
            made["tables", "rows"] = table_files(with_view(rows))
        if section.plots is not no_plots:  # which spares the import of matplotlib
            with figure_style():
                for plot in section.drawn(result):
                    made["figures", plot.name], cuts = figure_files(plot.figure, self._vector)
                    inches = float(plot.figure.get_figwidth())
                    shown = plot.name, plot.caption, plot.detail, plot.leads
                    pictures.append(Picture(*shown, inches, cuts))
        named = {
            f"{kind}/{stage}-{name}.{suffix}": content
            for (kind, name), by_suffix in made.items()
            for suffix, content in by_suffix.items()
        }
        return named, pictures


@cache
def _code() -> int:
    """A checksum of the code that draws, which an install from git changes within one version."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))
