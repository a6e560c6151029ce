"""Hidden-state trajectories from anywhere, read one at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxgeom.analysis import padding
from jaxgeom.analysis.array_files import open_arrays
from jaxgeom.errors import JaxgeomError
from jaxgeom.store.chain import StopReason
from jaxgeom.store.run import Run

RECORD_COLUMNS = ("id", "example", "sample", "stop_reason", "correct", "mean_logprob")


@dataclass(frozen=True, eq=False, repr=False)
class Trajectories:
    """Ragged trajectories; `chains[i]` reads the [t d] states of one. Nothing else is held."""

    lengths: np.ndarray
    width: int
    read: Callable[[int], np.ndarray]
    prompts: np.ndarray
    """Chains with the same value answer the same prompt."""
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """What else is known of each chain, such as `stop_reason`."""
    notes: tuple[str, ...] = ()
    """How the input was understood, where that was not certain."""
    prompts_given: bool = False
    """If not, `prompts` only numbers the chains."""
    tokens: Callable[[int], np.ndarray] | None = None
    """Reads the generated tokens of one chain, where they are known."""

    @classmethod
    def from_arrays(
        cls,
        arrays: Any,
        lengths: Any = None,
        *,
        mask: Any = None,
        prompts: ArrayLike | None = None,
        stop_reasons: Sequence[str] | None = None,
    ) -> Self:
        """Wrap NumPy, JAX or torch states without copying them.

        `arrays` is a list of [t d] arrays; or a padded [n t d] array, with its [n] `lengths` or
        an [n t] `mask` that is 1 at the states, or both if they agree; or all states end to end,
        [total d], with their `lengths`. A mask may also be given in place of `lengths`.
        `prompts` says which chains share a prompt, and `stop_reasons` why each one ended:
        "stop" or "length".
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
        for name, values in ("prompts", prompts), ("stop_reasons", stop_reasons):
            if values is not None and np.shape(values) != (len(chains),):
                raise JaxgeomError(f"{name} needs one value for each of {len(chains)} chains.")
        if prompts is not None:
            chains = replace(chains, prompts=np.asarray(prompts), prompts_given=True)
        if stop_reasons is not None:
            if unknown := set(map(str, stop_reasons)) - set(get_args(StopReason)):
                raise JaxgeomError(
                    f"stop_reasons holds {min(unknown)!r}; use 'stop' for a chain that finished "
                    "and 'length' for one cut at the token limit."
                )
            chains = replace(chains, columns={"stop_reason": list(stop_reasons)})
        return chains

    @classmethod
    def from_run(cls, run: Run) -> Self:
        if not len(run):
            raise JaxgeomError(f"{run.path} holds no chains yet; collect some first.")
        columns = {name: [getattr(r, name) for r in run.records] for name in RECORD_COLUMNS}
        prompts = np.array([record.prompt_hash for record in run.records])
        return cls(
            run.lengths,
            run.width,
            lambda index: run[index].states,
            prompts,
            columns,
            prompts_given=True,
            tokens=lambda index: run.tokens(index)[1],
        )

    @classmethod
    def open(cls, path: str | Path, *, lengths: str | Path | None = None) -> Self:
        """Open a run folder, or a .npy, .npz or .safetensors file, which is then streamed.

        `lengths` names a .npy file of lengths, for a file that does not hold its own.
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
            note = f"With no lengths, the {len(states):,} rows were read as start states."
            return replace(chains, notes=(*found.notes, note))
        chains = cls.from_arrays(states, found.lengths, mask=found.mask, prompts=found.prompts)
        columns = {"id": [each.name for each in states]} if isinstance(states, list) else {}
        return replace(chains, columns=columns, notes=found.notes + chains.notes)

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
