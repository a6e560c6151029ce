"""A condition's chains, in an order that owes nothing to the order of its rows."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jaxgeom.analysis.comparison.result import Condition
from jaxgeom.analysis.geometry.displacements import Displacements
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.analysis.geometry.starts import StartGeometry, measure_starts, random_orders
from jaxgeom.analysis.geometry.table import ChainMeasure

SPLITS = 32


@dataclass(frozen=True, eq=False)
class ConditionChains:
    """What a comparison needs of one condition. Every array has a row for each chain."""

    condition: Condition
    columns: Mapping[str, np.ndarray]
    measures: Mapping[str, ChainMeasure]
    """The columns that are per-chain measures."""
    starts: np.ndarray
    ends: np.ndarray
    has_prompts: bool
    """Whether `prompt_key` names the prompts, and is more than the row numbers of arrays."""
    options: Options
    _measured: dict[bytes, StartGeometry] = field(default_factory=dict)

    @cached_property
    def by_prompt(self) -> list[list[int]]:
        """The usable chains of each prompt, with any exact copies of them.

        The order is random, and the same in every condition that has the same prompts.
        """

        def place(row: int) -> tuple[bytes, int]:
            prompt = self.columns["prompt_key"][row] if self.has_prompts else ""
            key = f"{self.options.seed} {prompt}"
            return hashlib.sha256(key.encode()).digest(), self.columns["order"][row]

        found: dict[object, list[int]] = {}
        for row in sorted(np.flatnonzero(self.columns["usable"]).tolist(), key=place):
            found.setdefault(self.columns["draw"][row], []).append(row)
        return list(found.values())

    @cached_property
    def first_rows(self) -> np.ndarray:
        return np.array([rows[0] for rows in self.by_prompt], int)

    def of_prompts(self, column: str) -> list[str]:
        return list(map(str, self.columns[column][self.first_rows]))

    @cached_property
    def start_rows(self) -> np.ndarray:
        """The chains that stand for their prompts in the start-state measures."""
        distinct = {self.starts[row].tobytes(): row for row in reversed(self.first_rows)}
        return self.first_rows[np.isin(self.first_rows, list(distinct.values()))]

    @cached_property
    def moves(self) -> Displacements:
        return Displacements(self.starts, self.ends, np.arange(len(self.starts)))

    def start_values(self, rows: np.ndarray) -> StartGeometry:
        """The measures of the chains in `rows`, which have distinct starts.

        The first half of every split comes first, then the second. Equal sizes are split alike.
        """
        if (key := rows.tobytes()) not in self._measured:
            orders = random_orders(len(rows), SPLITS, self.options.seed)
            # In the order that seeds k-means, so that a whole run gives what `analyze` does.
            ranked = np.argsort(self.columns["order"][rows])
            rows, places = rows[ranked], np.argsort(ranked)
            orders = places.astype(np.int32)[np.concatenate([orders, orders[:, ::-1]])]
            found = measure_starts(self.starts[rows], replace(self.options, controls=False), orders)
            self._measured[key] = found.with_ratio(self.columns, rows)
        return self._measured[key]
