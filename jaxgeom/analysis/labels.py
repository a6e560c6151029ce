"""What users know of each of their chains, as columns of the kind that a run has."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from jaxgeom.analysis.geometry.table import RESERVED
from jaxgeom.errors import JaxgeomError
from jaxgeom.store.chain import StopReason, label_column
from jaxgeom.store.records import plain
from jaxgeom.store.run import Run
from jaxgeom.tasks.cells import FLAGS

TAKEN = RESERVED - {"id", "correct", "stop_reason", "mean_logprob"}
"""The names that a label cannot have."""
_GRADES = FLAGS | dict.fromkeys(["", "nan", "none"])
_GRADES |= {"correct": True, "right": True, "incorrect": False, "wrong": False}


def checked_labels(labels: Mapping[str, Any], count: int) -> dict[str, list[Any]]:
    """Each label as `count` values of one type, with None for a missing one."""
    columns = {name: _column(name, values, count) for name, values in labels.items()}
    if "correct" in columns:
        words = [str(each).strip().lower() for each in columns["correct"]]
        if unknown := set(words) - _GRADES.keys():
            raise JaxgeomError(
                f"correct holds {min(unknown)!r}; use true and false, yes and no, or 1 and 0, "
                "with None or NaN for a chain that has no grade."
            )
        columns["correct"] = [_GRADES[word] for word in words]
    if unknown := set(map(str, columns.get("stop_reason", ()))) - set(get_args(StopReason)):
        raise JaxgeomError(
            f"stop_reasons holds {min(unknown)!r}; use 'stop' for a chain that finished "
            "and 'length' for one cut at the token limit."
        )
    if any(isinstance(each, str) for each in columns.get("mean_logprob", ())):
        raise JaxgeomError("mean_logprob holds text; give numbers, or name the label otherwise.")
    return columns


def run_labels(run: Run) -> dict[str, list[Any]]:
    """A run's labels as columns. One with a name of jaxgeom's own becomes label_NAME."""
    names = dict.fromkeys(name for record in run.records for name in record.labels)
    labels = {
        label_name(name): [record.labels.get(name) for record in run.records] for name in names
    }
    return checked_labels(labels, len(run))


def label_name(name: str) -> str:
    return f"label_{name}" if name in RESERVED else label_column(name)


def _column(name: str, values: Any, count: int) -> list[Any]:
    import pandas as pd

    if not isinstance(name, str) or name in TAKEN:
        raise JaxgeomError(f"A label cannot be named {name!r}; use a text that is not jaxgeom's.")
    column = np.array(plain(values), object)
    if column.shape != (count,):
        raise JaxgeomError(f"{name} needs one value for each of {count} chains.")
    known = ~pd.isna(column)
    kind = pd.api.types.infer_dtype(column[known])
    if kind == "bytes":
        column[known] = [each.decode(errors="replace") for each in column[known]]
    elif kind not in ("boolean", "integer", "floating", "mixed-integer-float"):
        column[known] = [*map(str, column[known])]
    column[~known] = None
    return column.tolist()
