"""What operators learn from: each chain's first states, its target state and its answer."""

import dataclasses
from typing import Self, cast

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.chains.views import RunView
from jaxgeom.errors import JaxgeomError
from jaxgeom.store.chain import Anchor
from jaxgeom.store.run import Run

NO_TOKEN = -1


@dataclasses.dataclass(frozen=True)
class Endpoints:
    """One row per chain.

    Attributes:
      starts, seconds, targets: h0, h1 (or None) and the state to predict, each [n d].
      groups: equal for the chains of one question.
      tokens: the answer tokens to probe for, "own" (the model's) and "gold"; NO_TOKEN if unknown.
      rows: each row's place in the input.
    """

    starts: np.ndarray
    seconds: np.ndarray | None
    targets: np.ndarray
    groups: np.ndarray
    tokens: dict[str, np.ndarray]
    rows: np.ndarray

    @classmethod
    def from_arrays(
        cls,
        starts: ArrayLike,
        targets: ArrayLike,
        *,
        seconds: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        answers: ArrayLike | None = None,
        gold: ArrayLike | None = None,
    ) -> Self:
        """Without `groups`, rows with the same start state count as one question."""
        starts = as_states(starts, "starts")
        if groups is None:
            contents = np.array([row.tobytes() for row in starts], object)
            groups = np.unique(contents, return_inverse=True)[1]
        tokens = {
            name: _per_row(values, argument, len(starts))
            for name, argument, values in [("own", "answers", answers), ("gold", "gold", gold)]
            if values is not None
        }
        if any(values.dtype.kind not in "iu" for values in tokens.values()):
            raise JaxgeomError("answers and gold must be token ids; give -1 where there is none.")
        return cls(
            starts,
            None if seconds is None else as_states(seconds, "seconds", starts.shape),
            as_states(targets, "targets", starts.shape),
            _per_row(groups, "groups", len(starts)),
            tokens,
            np.arange(len(starts)),
        )

    @classmethod
    def from_run(cls, source: Run | RunView, target: str) -> Self:
        run = source if isinstance(source, Run) else source.run

        def tokens(field: str) -> np.ndarray:
            found = [getattr(record, field) for record in run.records]
            return np.array([NO_TOKEN if token is None else token for token in found], np.int32)

        return cls(
            source.anchors("start"),
            source.anchors("second"),
            source.anchors(cast(Anchor, target)),
            np.array([record.prompt_hash for record in run.records]),
            {"own": tokens("answer_token"), "gold": tokens("gold_token")},
            np.arange(len(run)),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(**jax.tree.map(lambda column: column[rows], vars(self)))

    def complete(self) -> Self:
        """The rows whose states are all there and finite, in an order that their content gives."""
        states = [s for s in (self.starts, self.seconds, self.targets) if s is not None]
        rows = np.flatnonzero(np.all([np.isfinite(s).all(axis=1) for s in states], axis=0))
        with np.errstate(invalid="ignore"):
            keys = *(s.sum(axis=1, dtype=float) for s in states), *self.tokens.values(), self.groups
        return self[rows[np.lexsort([key[rows] for key in keys])]]


def as_states(values: ArrayLike, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    states = np.asarray(values, np.float32)
    if states.ndim != 2 or not states.size or states.shape != (shape or states.shape):
        wanted = list(shape) if shape else "[chains, width]"
        raise JaxgeomError(
            f"{name} has shape {list(states.shape)}; give one state per chain, as {wanted}."
        )
    return states


def _per_row(values: ArrayLike, name: str, rows: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != (rows,):
        raise JaxgeomError(f"{name} has shape {list(array.shape)}; give one per chain, [{rows}].")
    return array
