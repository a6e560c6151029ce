"""The rows of the forks' table, found by their chain."""

from typing import Any

import numpy as np

from jaxgeom.result import DataFrame

FOLDS = 5


class Grid:
    """A table whose rows are each chain's forks in order, from step 0 to the whole chain.

    Attributes:
      first, last: the rows that open and close each chain.
      chain: each row's chain, from 0.
      prompts, tokens: each chain's prompt, as a number, and its length.
      folds: each chain's part for cross-validation, which all chains of a prompt share.
    """

    def __init__(self, table: DataFrame) -> None:
        self.table = table
        opens = table["step"].to_numpy() == 0
        self.first, self.chain = np.flatnonzero(opens), opens.cumsum() - 1
        self.last = np.append(self.first[1:], len(table)) - 1
        self.kept = table["kept"].to_numpy()
        self.tokens = self.kept[self.last]
        # Hashes are in no meaningful order, so dealing them out in turn is a random split.
        self.prompts = np.unique(table["prompt_hash"].to_numpy()[self.first], return_inverse=True)[
            1
        ]
        self.folds = self.prompts % FOLDS

    def __getitem__(self, column: str) -> np.ndarray:
        """As floats, with NaN for what is missing."""
        values: Any = self.table[column]
        return values.to_numpy(float, na_value=np.nan)

    def first_where(self, holds: np.ndarray) -> np.ndarray:
        """Each chain's first row that `holds`, or else its last."""
        rows = np.where(holds, np.arange(len(holds)), self.last[self.chain])
        return np.minimum.reduceat(rows, self.first)

    def after_share(self, share: float) -> np.ndarray:
        """Each chain's last row that keeps no more than this share of its tokens."""
        within = self.kept <= share * self.tokens[self.chain]
        return self.first + np.bincount(self.chain, within).astype(int) - 1
