"""The user's own measures: a function of one chain's states becomes a column like any other."""

import inspect
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from jaxgeom.analysis.geometry.result import Geometry
from jaxgeom.analysis.geometry.summaries import summarised
from jaxgeom.analysis.geometry.table import RESERVED, all_rows
from jaxgeom.analysis.padding import padded
from jaxgeom.analysis.trajectories import Trajectories, to_numpy
from jaxgeom.errors import JaxgeomError

Functions = Mapping[str, Callable[..., Any]]
"""By name; each takes a chain's [t d] states and gives one number."""


def user_columns(chains: Trajectories, measures: Functions | None) -> dict[str, np.ndarray]:
    """Each function's value for every finite chain, and NaN where it has no finite one."""
    if not measures:
        return {}
    if not isinstance(measures, Mapping):
        raise JaxgeomError('Give each measure a name: `measures={"name": function}`.')
    for name, function in measures.items():
        if not (isinstance(name, str) and name and callable(function)):
            raise JaxgeomError(f"The measure {name!r} must be a name in text, with a function.")
        if name in RESERVED or name in chains.columns:
            raise JaxgeomError(f"{name!r} is a measure or column already; name yours otherwise.")
    columns = {name: np.full(len(chains), np.nan) for name in measures}
    functions = {name: _on_few_shapes(function) for name, function in measures.items()}
    for index, states in enumerate(chains):
        if not len(states) or not np.isfinite(states).all():
            continue
        chain = f"chain {index}" + (f" (id {chains.ids[index]!r})" * ("id" in chains.columns))
        for name, function in functions.items():
            # A copy, which the function may change, in a type that NumPy computes with.
            own = states.astype(float if states.itemsize > 4 else np.float32)
            columns[name][index] = _value(function, own, name, chain)
    return {name: np.where(np.isfinite(x), x, np.nan) for name, x in columns.items()}


def with_columns(result: Geometry, columns: Mapping[str, np.ndarray]) -> Geometry:
    """`result` with these of the user's measures in its table, and summarised like its own."""
    rows, table = all_rows(columns), result.table.copy()
    for name, values in columns.items():
        table[name] = values
    added = {name: summarised(rows[name], table, result.options) for name in columns}
    return replace(
        result,
        table=table,
        more_measures={**result.more_measures, **added},
        user_measures=tuple(dict.fromkeys([*result.user_measures, *columns])),
    )


def _on_few_shapes(function: Callable[..., Any]) -> Callable[[np.ndarray], Any]:
    """A function that takes `length=None`, as the kernels do, need not compile for every length."""
    with suppress(KeyError, ValueError):  # Some built-in functions have no signature.
        if inspect.signature(function).parameters["length"].default is None:
            return lambda states: function(padded(states), length=len(states))
    return function


def _value(function: Callable[..., Any], states: np.ndarray, name: str, chain: str) -> float:
    try:
        value = function(states)
    except Exception as error:
        raise JaxgeomError(
            f"The measure {name!r} failed on {chain}, of shape {list(states.shape)} "
            f"({type(error).__name__}: {error}); return NaN for a chain that it cannot measure."
        ) from error
    with suppress(ValueError):
        if (number := to_numpy(value)).ndim == 0:
            return float(number)
    raise JaxgeomError(
        f"The measure {name!r} gave {reprlib.repr(value)} for {chain}; it must give one real "
        "number, or NaN."
    )
