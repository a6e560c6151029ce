"""Which edits each prompt of a run has."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.store import edit_files
from jaxgeom.store.files import write_bytes
from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.edits import FIRST_GENERATED, NO_END, Edit, check_edit


class RunEdits:
    """A list of edits for each prompt. How they were given makes no difference to it."""

    def __init__(self, given: Any, ids: Sequence[str], config: DecoderConfig) -> None:
        if isinstance(given, str | PathLike):
            given = edit_files.load(Path(given))
        self._lists = _by_prompt([] if given is None else given, ids)
        self._distinct = list({id(own): own for own in self._lists}.values())
        for edit in (edit for own in self._distinct for edit in own):
            check_edit(edit, config, NO_END)

    @classmethod
    def stored(cls, folder: Path, identity: Mapping[str, Any], config: DecoderConfig) -> Self:
        given = folder / edit_files.EDITS if "edits" in identity else None
        edits = cls(given, [""] * identity["examples"], config)
        if edits.identity.get("edits") != identity.get("edits"):
            raise JaxgeomError(f"{given} is not what the run was made with; restore that file.")
        return edits

    def __call__(self, example: int) -> Sequence[Edit]:
        return self._lists[example]

    def placed(self, example: int, prompt_length: int, length: int) -> list[Edit]:
        """Its edits for a request of `length` positions whose prompt takes in some of the chain.

        The engine would begin "generated" after that longer prompt, and refuse a later position.
        """
        return [
            edit._replace(start=prompt_length) if edit.start == FIRST_GENERATED else edit
            for edit in self(example)
            if edit.start == FIRST_GENERATED or edit.start < length
        ]

    @property
    def identity(self) -> dict[str, str]:
        return {"edits": hashlib.sha256(self._saved).hexdigest()[:16]} if any(self._lists) else {}

    def save(self, folder: Path) -> None:
        if any(self._lists):
            write_bytes(folder / edit_files.EDITS, self._saved)

    @cached_property
    def _saved(self) -> bytes:
        alike = len(set(map(edit_files.as_bytes, self._distinct))) == 1
        return edit_files.as_bytes(self._lists[0] if alike else self._lists)


def _by_prompt(given: Any, ids: Sequence[str]) -> list[Sequence[Edit]]:
    if edit_files.is_one_list(given):
        return [given] * len(ids)
    lists = edit_files.lists_of(given)
    if isinstance(given, Mapping):
        by_id = dict(zip(map(str, given), lists, strict=True))
        if unknown := sorted(by_id.keys() - set(ids)):
            raise JaxgeomError(
                f"{option('edits')} names the id {unknown[0][:40]!r}, which none of the "
                f"{len(ids):,} prompts has; correct it, or take it out."
            )
        return [by_id.get(id, ()) for id in ids]
    if len(lists) != len(ids):
        raise JaxgeomError(
            f"{option('edits')} has lists for {len(lists):,} prompts, and there are {len(ids):,}; "
            "give one for each, or a single list of edits for all."
        )
    return lists
