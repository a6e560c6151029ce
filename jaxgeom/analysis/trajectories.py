"""Hidden-state trajectories from anywhere, read one at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.analysis import padding
from jaxgeom.analysis.array_files import open_arrays
from jaxgeom.analysis.geometry.table import GIVEN
from jaxgeom.analysis.labels import TAKEN, checked_labels, run_labels
from jaxgeom.chains.views import RunView
from jaxgeom.errors import JaxgeomError
from jaxgeom.store.run import Run
from jaxgeom.store.view import Part, Unit, View


@dataclass(frozen=True, eq=False, repr=False)
class Trajectories:
    """Chains of states, of any lengths; `chains[i]` reads the [t d] states of one.

    Make them with `from_arrays`, `from_run` or `open`. No states are held or copied.

    Attributes:
      lengths: each chain's number of states.
      width: the size of a state.
      read: gives the states of the chain with that index.
      prompts: chains with the same value answer the same prompt.
      columns: what else is known of each chain, such as `correct` and `stop_reason`.
      notes: how the input was understood, where that was not certain.
      prompts_given: if not, `prompts` only numbers the chains.
      tokens: gives the generated tokens of one chain, where they are known.
      view: which layer, unit and part these are, if they come from a run.

    Example:
      >>> Trajectories.from_arrays(np.ones((2, 5, 3)), [5, 4])[1].shape
      (4, 3)
    """

    lengths: np.ndarray
    width: int
    read: Callable[[int], np.ndarray]
    prompts: np.ndarray
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    prompts_given: bool = False
    tokens: Callable[[int], np.ndarray] | None = None
    view: View | None = None

    @classmethod
    def from_arrays(
        cls,
        arrays: Any,
        lengths: Any = None,
        *,
        mask: Any = None,
        prompts: ArrayLike | None = None,
        stop_reasons: Sequence[str] | None = None,
        correct: Any = None,
        labels: Mapping[str, Any] | None = None,
    ) -> Self:
        """Wrap NumPy, JAX or torch states without copying them.

        Args:
          arrays: a list of [t d] arrays; a padded [n t d] array; or all states end to end,
            [total d].
          lengths: [n], each chain's number of states. A mask may stand here too.
          mask: [n t], 1 at the states of a padded array. It must agree with any `lengths`.
          prompts: [n], equal for chains that share a prompt.
          stop_reasons: [n], why each chain ended: "stop" or "length".
          correct: [n] grades: booleans, 1 and 0, or words such as "yes" and "wrong". None, NaN
            or an empty text is a chain without a grade.
          labels: other columns by name, each with a number, boolean, text or None for every
            chain. "id" names the chains, and "mean_logprob" is a baseline for correctness.

        Returns:
          The chains, without their padding.

        Example:
          >>> states = [np.zeros((5, 3)), np.ones((9, 3))]
          >>> chains = Trajectories.from_arrays(states, correct=[1, None], labels={"level": [3, 1]})
          >>> chains, chains.columns["correct"]
          (Trajectories(2 chains of 5 to 9 states, width 3), [True, None])
        """
        counts, mask = _described(lengths, mask)
        if not hasattr(arrays, "shape"):
            arrays = arrays if isinstance(arrays, Iterable) else [arrays]
            items = [item if hasattr(item, "shape") else _from_lists(item) for item in arrays]
            whole = cls._from_rows(lambda i: items[i][:], [tuple(x.shape) for x in items])
            chains = whole._unpadded(counts, mask)
        elif len(arrays.shape) == 3:
            whole = cls._from_rows(arrays.__getitem__, [tuple(arrays.shape[1:])] * len(arrays))
            chains = whole._unpadded(counts, mask)
        elif len(arrays.shape) == 2 and counts is not None:
            chains = cls._from_joined(arrays, counts)
        else:
            raise JaxgeomError(
                f"An array of shape {list(arrays.shape)} is not a set of trajectories; give "
                "[n t d] or a list of [t d] arrays ([x] for one, x[:, None] for start states only)."
            )
        if prompts is not None:
            if np.shape(prompts) != (len(chains),):
                raise JaxgeomError(f"prompts needs one value for each of {len(chains)} chains.")
            chains = replace(chains, prompts=np.asarray(prompts), prompts_given=True)
        named = {"stop_reason": stop_reasons, "correct": correct}
        given = {name: values for name, values in named.items() if values is not None}
        others = {} if labels is None else dict(labels)
        return replace(chains, columns=checked_labels(others | given, len(chains)))

    @classmethod
    def from_run(
        cls, run: Run, layer: int | None = None, unit: Unit = "token", part: Part = "all"
    ) -> Self:
        """The chains of a run, with their prompts, grades, labels, stop reasons and tokens.

        Args:
          run: an open run.
          layer: one that the run stored, numbered as `hidden_states`. By default, the final states.
          unit: with "line" or "sentence", row 0 is h_0 and each further row is the mean state of
            one step's tokens.
          part: "thinking" or "answer" keeps that part's rows, and the row before them.

        Returns:
          Its chains in its order. States are read from disk when they are asked for.

        Example:
          chains = jaxgeom.Trajectories.from_run(jaxgeom.Run("runs/demo"), unit="sentence")
        """
        if not len(run):
            raise JaxgeomError(f"{run.path} holds no chains yet; collect some first.")
        seen = RunView(run, View(layer, unit, part))
        columns = {name: [getattr(r, name) for r in run.records] for name in GIVEN}
        lacking = np.sum((seen.lengths == 0) & (run.lengths > 0))
        return cls(
            seen.lengths,
            run.width,
            seen.states,
            np.array([record.prompt_hash for record in run.records]),
            columns | run_labels(run),
            notes=(f"{lacking:,} chains have no {part}, and so no states.",) if lacking else (),
            prompts_given=True,
            tokens=seen.tokens,
            view=seen.view,
        )

    @classmethod
    def open(cls, path: str | Path, *, lengths: str | Path | None = None) -> Self:
        """Open a run folder, or a .npy, .npz or .safetensors file, which is then streamed.

        Args:
          path: the folder or file. An array in it with one value for each chain is a label, as
            in `from_arrays`; one named `correct` holds the grades.
          lengths: a .npy file of lengths, for a file that does not hold its own.

        Returns:
          The chains, whose `notes` say how the file was understood.

        Example:
          chains = jaxgeom.Trajectories.open("states.safetensors")
        """
        if Path(path).is_dir():
            if lengths is not None:
                raise JaxgeomError(
                    f"{path} is a run, which has its lengths; leave that option out."
                )
            return cls.from_run(Run.open(path))
        found = open_arrays(Path(path), None if lengths is None else Path(lengths))
        states, described = found.states, found.lengths is not None or found.mask is not None
        if not isinstance(states, list) and len(states.shape) == 2 and not described:
            chains = cls.from_arrays(states[:], np.ones(len(states), int), prompts=found.prompts)
            notes = [f"With no lengths, the {len(states):,} rows were read as start states."]
        else:
            chains = cls.from_arrays(states, found.lengths, mask=found.mask, prompts=found.prompts)
            notes = [*found.notes, *chains.notes]
        labels: dict[str, Any] = {
            name: array[:]
            for name, array in found.others.items()
            if name == "correct" or (array.shape == (len(chains),) and name not in TAKEN)
        }
        if unused := sorted(found.others.keys() - labels.keys()):
            notes.append(f"Arrays not used: {', '.join(unused[:6])}{', …' * (len(unused) > 6)}.")
        if isinstance(states, list):
            labels.setdefault("id", [each.name for each in states])
        return replace(chains, columns=checked_labels(labels, len(chains)), notes=tuple(notes))

    def select(self, indices: ArrayLike) -> Self:
        """Some of the chains, without reading them.

        Args:
          indices: their places.

        Returns:
          Those chains, in that order.
        """
        rows, tokens = np.arange(len(self))[np.asarray(indices)], self.tokens
        return replace(
            self,
            lengths=self.lengths[rows],
            read=lambda index: self.read(int(rows[index])),
            prompts=self.prompts[rows],
            columns={name: [values[row] for row in rows] for name, values in self.columns.items()},
            notes=(),
            tokens=tokens and (lambda index: tokens(int(rows[index]))),
        )

    @cached_property
    def ids(self) -> list[str]:
        """What each chain is called: its `id`, or else its number."""
        return [*map(str, self.columns.get("id", range(len(self))))]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.read(range(len(self))[index])

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.read, range(len(self)))

    def __repr__(self) -> str:
        span = f"{self.lengths.min()} to {self.lengths.max()} states"
        return f"Trajectories({len(self)} chains of {span}, width {self.width})"

    @classmethod
    def _from_rows(cls, row: Callable[[int], Any], shapes: list[tuple[int, ...]]) -> Self:
        if not shapes:
            raise JaxgeomError("There are no trajectories to measure; give at least one.")
        for index, shape in enumerate(shapes):
            if len(shape) != 2 or shape[1] != shapes[0][-1] or not shape[1]:
                raise JaxgeomError(
                    f"Trajectory {index} has shape {list(shape)}; all must be [states, width] "
                    "with one width."
                )
        sizes = np.array([shape[0] for shape in shapes])
        return cls(sizes, shapes[0][1], lambda i: to_numpy(row(i)), np.arange(len(sizes)))

    def _unpadded(self, counts: np.ndarray | None, mask: np.ndarray | None) -> Self:
        """These chains without their padding. Rows are cut on the host, which compiles nothing."""
        room, notes = self.lengths, []
        if mask is not None and (room != mask.shape[1]).any() and np.array_equal(room, mask.sum(1)):
            return self  # The mask has been applied already.
        if mask is not None:
            if len(mask) != len(room) or (room != mask.shape[1]).any():
                raise JaxgeomError(
                    f"The mask has shape {list(mask.shape)}, but there are {len(room)} chains of "
                    f"up to {room.max()} rows; give it one value for each row."
                )
        elif counts is not None:
            sizes, positions = _checked_lengths(counts, room), np.arange(room.max())
            on_left = padding.is_on_the_left(self.read, room - sizes)
            first = (room - sizes)[:, None] * on_left
            mask = (first <= positions) & (positions < first + sizes[:, None])
            notes += ["The padding was found on the left, before each chain's states."] * on_left
        elif room.min() < room.max():
            return self
        elif not (mask := padding.found_mask(self.read, len(room))).all():
            notes.append(
                "With no lengths, rows of zeros or NaN at either end of "
                f"{(~mask).any(1).sum():,} chains were taken for padding."
            )

        def read(index: int) -> np.ndarray:
            return padding.without_padding(self.read(index), mask[index], index)

        return replace(self, lengths=mask.sum(1), read=read, notes=tuple(notes))

    @classmethod
    def _from_joined(cls, joined: Any, counts: np.ndarray) -> Self:
        total, width = joined.shape
        sizes = _checked_lengths(counts, np.full(counts.size, total))
        if sizes.sum() != total or not joined.shape[0] * width:
            raise JaxgeomError(
                f"The lengths add up to {sizes.sum():,} but the states have shape "
                f"{[total, width]}; give the length of every trajectory."
            )
        source = np.asarray(joined) if isinstance(joined, jax.Array) else joined
        offsets = [0, *np.cumsum(sizes).tolist()]

        def read(index: int) -> np.ndarray:
            return to_numpy(source[offsets[index] : offsets[index + 1]])

        return cls(sizes, width, read, np.arange(len(sizes)))


def as_trajectories(source: object) -> Trajectories:
    if isinstance(source, Run):
        return Trajectories.from_run(source)
    if not isinstance(source, Trajectories):
        raise JaxgeomError(
            f"Cannot measure a {type(source).__name__}; wrap arrays with Trajectories.from_arrays "
            "and paths with Trajectories.open."
        )
    return source


def to_numpy(array: Any) -> np.ndarray:
    """A NumPy, JAX or torch array on the host."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        # NumPy cannot take torch's bfloat16 or float8.
        is_foreign = "bfloat16" in str(array.dtype) or "float8" in str(array.dtype)
        array = (array.float() if is_foreign else array).numpy()
    result = np.asarray(np.ma.filled(array * 1.0, np.nan) if np.ma.is_masked(array) else array)
    if not any(jnp.issubdtype(result.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise JaxgeomError(f"States and lengths must be real numbers, not {result.dtype}.")
    if jnp.issubdtype(result.dtype, jnp.floating) and result.itemsize not in (2, 4, 8):
        return result.astype(np.float32 if result.itemsize == 1 else np.float64)
    return result if result.dtype.isnative else result.astype(result.dtype.newbyteorder())


def _described(lengths: Any, mask: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The chains' lengths if they are known, and the mask if there is one."""
    counts = None if lengths is None else to_numpy(lengths)
    if mask is None and counts is not None and counts.ndim == 2:
        counts, mask = None, counts
    if mask is None:
        return counts, None
    mask = padding.checked_mask(to_numpy(mask), counts)
    return mask.sum(1), mask


def _from_lists(item: Any) -> np.ndarray:
    try:
        return np.asarray(item, float)
    except (TypeError, ValueError) as error:
        raise JaxgeomError(
            f"A trajectory must be a [states, width] array, not {type(item).__name__}; "
            "use Trajectories.open for a file."
        ) from error


def _checked_lengths(counts: np.ndarray, room: np.ndarray) -> np.ndarray:
    if (
        counts.shape != room.shape
        or not ((counts % 1 == 0) & (counts >= 0) & (counts <= room)).all()
    ):
        raise JaxgeomError(
            f"lengths must be {len(room)} whole numbers, each from 0 to the states there are "
            f"(at most {room.max(initial=0)}); got shape {list(counts.shape)}."
        )
    return counts.astype(int)
