"""Typed records to strict JSON, and back."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from cattrs import Converter

Record = TypeVar("Record")


def unsaved() -> Any:
    """A dataclass field that is left out of the JSON, and is None when that is read."""
    return dataclasses.field(default=None, kw_only=True, compare=False, metadata={"unsaved": True})


def plain(value: Any) -> Any:
    """`value` in the types that strict JSON has. NaN and infinity become None."""
    if type(value) is float:  # first, since a page's chains hold up to a million of them
        return value if math.isfinite(value) else None
    if dataclasses.is_dataclass(value):
        saved = (each.name for each in dataclasses.fields(value) if "unsaved" not in each.metadata)
        return {name: plain(getattr(value, name)) for name in saved}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def typed(saved: Any, kind: type[Record]) -> Record:
    """What `plain` was given. A `float` saved as null is NaN, and a missing field has its default.

    >>> typed({"depth": [1, None]}, dict[str, list[float]])
    {'depth': [1.0, nan]}
    """
    return _converter().structure(saved, kind)


@cache
def _converter() -> "Converter":
    from cattrs import Converter, cols, strategies

    converter = Converter()
    strategies.configure_union_passthrough(str | bool | int | float | None, converter)
    converter.register_structure_hook(float, lambda x, _: math.nan if x is None else float(x))
    converter.register_structure_hook(np.ndarray, lambda x, _: np.array(x, float))
    converter.register_structure_hook_factory(
        cols.is_namedtuple, cols.namedtuple_dict_structure_factory
    )
    return converter
