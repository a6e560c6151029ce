"""Rows that a program holds, as the values that a JSON file of them would give."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized
from typing import Any

import numpy as np

from jaxgeom.errors import JaxgeomError
from jaxgeom.tasks.cells import Record


def held_records(source: str, data: Iterable[Any], text_column: str) -> Iterator[Record]:
    """The rows of a DataFrame, or the dicts or texts of a list, an array or a Dataset."""
    if isinstance(data, Mapping):
        raise JaxgeomError(
            f"There are several parts in {source}, {str(list(data))[:80]}; give one of its splits, "
            'such as `data["train"]`, or `pandas.DataFrame(data)` if those are columns.'
        )
    # A set has no lasting order, and an iterator can be read only once.
    if isinstance(data, Set) or not isinstance(data, Sized):
        raise JaxgeomError(f"Cannot read {source}; give a file, a list, a DataFrame or a Dataset.")
    if not isinstance(data, Sequence):
        import pandas as pd

        data = _frame_rows(data) if isinstance(data, pd.DataFrame) else data
    for number, row in enumerate(map(_plain, data), 1):
        if not isinstance(row, dict | str | float | None) and not _is_conversation(row):
            raise JaxgeomError(f"{source}, row {number}: give each row as a text or as a dict.")
        yield f"row {number}", row.items() if isinstance(row, dict) else [(text_column, row)]


def _is_conversation(row: Any) -> bool:
    return isinstance(row, list) and all(isinstance(each, dict) and "role" in each for each in row)


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    """An index counts as a column if it has a name."""
    frame = frame.reset_index([name for name in frame.index.names if name not in (None, *frame)])
    if twice := list(frame.columns[frame.columns.duplicated()]):
        raise JaxgeomError(f"Two of the DataFrame's columns are called {twice[0]!r}; rename one.")
    columns = [_as_entered(list(column.array)) for _, column in frame.items()]
    return (dict(zip(frame, cells, strict=True)) for cells in zip(*columns, strict=True))


def _as_entered(cells: list[Any]) -> list[Any]:
    """pandas turns 7 into 7.0 if the column also has a gap or a fraction."""
    whole = [isinstance(c, np.floating | float) and c.is_integer() for c in cells]
    if all(whole):
        return cells
    return [int(cell) if is_whole else cell for cell, is_whole in zip(cells, whole, strict=True)]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.floating):
        return float(str(value))  # A float32's 0.1 would otherwise be 0.10000000149011612.
    if hasattr(value, "tolist"):  # an array of any library
        return _plain(value.tolist())
    return None if type(value).__name__ == "NAType" else value
