"""What a result was computed from, as it is saved with the result."""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from jaxgeom import __version__
from jaxgeom.store.manifest import MANIFEST
from jaxgeom.store.records import plain
from jaxgeom.store.run import Run
from jaxgeom.store.view import View


@dataclass(frozen=True)
class Input:
    """Two are equal if they hold the same chains with the same grades, wherever they lie."""

    kind: Literal["run", "file", "memory"]
    name: str = field(compare=False)
    place: Path | None = field(default=None, compare=False)
    chains: int | None = None
    content_crc32: int | None = None
    grades_crc32: int | None = None

    @classmethod
    def of(cls, source: Run | str | Path) -> Self:
        path = Path(source).resolve()
        if not (path / MANIFEST).exists():
            # Its size and time stand for its content, which may be too large to read twice.
            stamp = checksum_of([path.stat().st_size, path.stat().st_mtime_ns])
            return cls("file", path.name, path, content_crc32=stamp)
        run = source if isinstance(source, Run) else Run(source)
        chains = [[r.example, r.sample, r.prompt_hash] for r in run.records], run.checksums
        grades = [[r.answer, r.answer_forced, r.correct] for r in run.records]
        return cls("run", path.name, path, len(run), checksum_of(chains), checksum_of(grades))

    def is_same_source(self, other: "Input") -> bool:
        """Whether they are one run or file, which may have grown, changed or moved since."""
        if self.kind == "run" and self.content_crc32 and self.content_crc32 == other.content_crc32:
            return True
        return self.place == other.place if self.place and other.place else self.name == other.name


@dataclass(frozen=True)
class Origin:
    """Equal origins give the same result.

    Attributes:
      options: in JSON's types.
      results_crc32: the checksum of each result beside it that it was computed from.
      version: of jaxgeom; None if the result was saved without its origin.
      view: of the runs' states. A folder holds the results of one view.
    """

    inputs: tuple[Input, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    results_crc32: Mapping[str, int] = field(default_factory=dict)
    version: str | None = __version__
    view: View = field(default_factory=View)

    def saved_in(self, folder: Path) -> dict[str, Any]:
        """Places are relative to the folder, so that both can move."""
        record = asdict(self) | {"options": plain(self.options)}
        for each in record["inputs"]:
            each["place"] = each["place"] and os.path.relpath(each["place"], folder.resolve())
        return record

    @classmethod
    def read(cls, record: Mapping[str, Any], folder: Path) -> Self:
        inputs = tuple(
            Input(**each | {"place": each["place"] and (folder / each["place"]).resolve()})
            for each in record["inputs"]
        )
        return cls(**{**record, "inputs": inputs, "view": View(**record.get("view", {}))})


def checksum_of(values: Any) -> int:
    return zlib.crc32(json.dumps(values, default=str).encode())
