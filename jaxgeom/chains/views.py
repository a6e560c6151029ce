"""Reading a run's chains in a view. Only runs that did not store their steps need a tokenizer."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise, product
from typing import get_args

import numpy as np

from jaxgeom.chains.steps import ENDS, IS_THINKING, Steps, marked_ends, mean_by_step
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.store.chain import Anchor
from jaxgeom.store.run import Run
from jaxgeom.store.view import Unit, View
from jaxgeom.tasks.thinking import CLOSES


class RunView:
    """A run's chains in one view.

    A chain's rows are h_0, and then the mean state of each step's tokens, where h_{t+1} is the
    state at token t. A part keeps its own steps and the row before them, and a chain without that
    part has no rows.

    Attributes:
      view: with its layer as the run names it.
      lengths: each chain's number of rows.
    """

    def __init__(self, run: Run, view: View) -> None:
        self.run, self.view = run, view.of(run.manifest)
        require_stored(run, self.view)
        self.lengths, self._marks = run.lengths, cache(run_marks(run))
        self._tokens = self.lengths - 1
        if self.view.unit != "token" or self.view.part != "all":
            self.lengths = np.array([len(self.ends(index)) for index in range(len(run))], int)
        if self.view.part != "all" and not self._thinks():
            raise JaxgeomError(
                f"No chain of {run.path} has thinking, which ends with {CLOSES}; leave "
                f"{option('part')} out."
            )
        if self.view.part != "all" and not self.lengths.any():
            raise JaxgeomError(
                f"Every chain of {run.path} ends inside its thinking; collect it with a higher "
                f"{option('max_new_tokens')}."
            )

    def ends(self, index: int) -> np.ndarray:
        """For each of a chain's rows, how many of its tokens have been read by then."""
        return self._all_ends(index)[self._rows(index)]

    def tokens(self, index: int) -> np.ndarray:
        """The tokens of a chain's steps."""
        tokens, ends = self.run.tokens(index)[1], self.ends(index)
        return tokens[ends[0] : ends[-1]] if len(ends) else tokens[:0]

    def states(self, index: int) -> np.ndarray:
        """A chain's rows, [t d]. Means are float32, and single states are as they were stored."""
        if not self.lengths[index]:
            return np.empty((0, self.run.width), np.float32)
        if self.view.layer is None:
            return self.rows(index, self.run[index].states)
        identity = self.run.manifest["identity"]
        states = self.run.layer_states(index)[:, identity["layers"].index(self.view.layer)]
        return self.rows(index, states, identity.get("pool_by") or "token")

    def rows(self, index: int, states: np.ndarray, stored: Unit = "token") -> np.ndarray:
        """The same rows of any [t x] values of a chain: one for h_0, and one by `stored` unit."""
        unit, rows = self.view.unit, self._rows(index)
        if unit == stored:
            return np.ascontiguousarray(states[rows])
        ends = self._all_ends(index)
        if stored == "token":
            return mean_by_step(states, ends + 1)[rows]
        finer = np.append(0, marked_ends(self._marks(index), stored))
        sizes = np.diff(finer, prepend=-1)
        return mean_by_step(states, np.searchsorted(finer, ends) + 1, sizes)[rows]

    def anchors(self, name: Anchor) -> np.ndarray:
        """As `Run.anchors`. "before_answer" is the last row before an unforced answer."""
        return self.run.anchors(name) if self.view.is_default else self._anchors[name]

    @cached_property
    def _anchors(self) -> dict[Anchor, np.ndarray]:
        shape = len(self.run), self.run.width
        found = {name: np.full(shape, np.nan, np.float32) for name in get_args(Anchor)}
        for index in np.flatnonzero(self.lengths).tolist():
            states, ends = self.states(index), self.ends(index)
            rows = {"start": 0, "end": -1} | ({"second": 1} if len(states) > 1 else {})
            answer = self.run.records[index].answer_position
            if answer is not None and ends[0] <= answer < ends[-1]:
                rows["before_answer"] = int(np.searchsorted(ends, answer, "right")) - 1
            for name, row in rows.items():
                found[name][index] = states[row]
        return found

    def _all_ends(self, index: int) -> np.ndarray:
        if self.view.unit == "token" or self._tokens[index] < 1:
            return np.arange(self._tokens[index] + 1)
        return np.append(0, marked_ends(self._marks(index), self.view.unit))

    def _rows(self, index: int) -> slice:
        if self.view.part == "all":
            return slice(None)
        ends = self._all_ends(index)
        last = int(np.searchsorted(ends, np.count_nonzero(self._marks(index) & IS_THINKING)))
        start, stop = (0, last + 1) if self.view.part == "thinking" else (last, len(ends))
        return slice(start, stop) if stop - start > 1 else slice(0)

    def _thinks(self) -> bool:
        return any((self._marks(index) & IS_THINKING).any() for index in range(len(self.run)))


def run_step_ends(run: Run, unit: Unit) -> Callable[[int], np.ndarray]:
    """Gives the counts of tokens at which the steps of the chain with that index end."""
    marks = run_marks(run)
    return lambda index: marked_ends(marks(index), unit)


def run_marks(run: Run) -> Callable[[int], np.ndarray]:
    """Gives a chain's `Steps.marks`: those that were stored, or else those of its tokenizer."""
    steps = cache(lambda: _steps_of(run))

    def marks(index: int) -> np.ndarray:
        if (stored := run.marks(index)) is not None:
            return stored
        prompt, tokens = run.tokens(index)
        return steps().marks(tokens, prompt)

    return marks


def _steps_of(run: Run) -> Steps:
    from jaxgeom_models.checkpoint import Checkpoint

    about = run.about
    needs = f"{run.path} did not store its steps, so it needs the tokenizer of {about.model}"
    try:
        tokenizer = Checkpoint.open(about.model, about.revision).tokenizer()
    except JaxgeomError as error:
        raise JaxgeomError(f"{needs}; restore that, or collect the run again. {error}") from error
    steps = Steps(tokenizer, run.manifest.get("stop_tokens") or ())
    index = int(np.argmax(run.lengths))
    spelled = b"".join(steps.pieces(run.tokens(index)[1])).decode(errors="ignore")
    if not _is_like(spelled, run.records[index].text):
        raise JaxgeomError(f"{needs}, which has changed; restore it, or collect the run again.")
    return steps


def _is_like(spelled: str, text: str) -> bool:
    """Decoders differ in spaces, broken characters and control tokens, but not in most letters."""
    these, those = ({*pairwise(filter(str.isalnum, each))} for each in (spelled, text))
    return len(these & those) >= min(len(these), len(those)) * 0.9


def require_stored(run: Run, view: View) -> None:
    """Refuse a layer that the run lacks, or that it pooled more coarsely than the view does."""
    if view.layer is None:
        return
    identity = run.manifest["identity"]
    layers, pooled_by = identity.get("layers") or [], identity.get("pool_by")
    if view.layer not in layers:
        held = f"the layers {', '.join(map(str, layers))}" if layers else "only its final states"
        raise JaxgeomError(
            f"{run.path} holds {held}; for layer {view.layer}, collect or replay it with "
            f"{option('layers', view.layer)}."
        )
    if pooled_by and view.unit not in ENDS.keys() & {pooled_by, "line"}:
        other = f"without {option('pool_by')}"
        raise JaxgeomError(
            f"{run.path} holds layer {view.layer} pooled by {pooled_by}; choose "
            f"{option('unit', pooled_by)}, or collect or replay it "
            f"{other if view.unit == 'token' else 'with ' + option('pool_by', view.unit)}."
        )
    if identity.get("pool_layers") and not pooled_by:
        by_step = "" if view.unit == "token" else f", or with {option('pool_by', view.unit)}"
        raise JaxgeomError(
            f"{run.path} holds only each chain's mean of layer {view.layer}; collect or replay it "
            f"without {option('pool_layers')}{by_step}."
        )


def stored_views(run: Run) -> list[View]:
    """Every layer and unit in which the run's whole chains can be read."""
    found = []
    layers = run.manifest["identity"].get("layers") or []
    for layer, unit in product([*layers, None], get_args(Unit)):
        with suppress(JaxgeomError):
            require_stored(run, view := View(layer, unit).of(run.manifest))
            found.append(view)
    return list(dict.fromkeys(found))
