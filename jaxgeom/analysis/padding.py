"""Which rows of a padded array are states."""

from collections.abc import Callable

import numpy as np

from jaxgeom.errors import JaxgeomError, option

Read = Callable[[int], np.ndarray]  # a chain's [t d] rows, padding included

_CHAINS_ASKED = 16  # the most padded ones, which show the side best


def padded(states: np.ndarray) -> np.ndarray:
    """With rows of zeros up to a power of two, so that a compiled function sees few shapes."""
    missing = 2 ** max(len(states) - 1, 31).bit_length() - len(states)
    return np.pad(states, [(0, missing)] + [(0, 0)] * (states.ndim - 1))


def checked_mask(mask: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
    """An [n t] mask as booleans, if it counts the same states as `lengths`."""
    if mask.ndim != 2 or not np.isin(mask, (0, 1)).all():
        raise JaxgeomError(
            "A mask must be [chains, positions], with 1 for a state and 0 for padding; got shape "
            f"{list(mask.shape)} with the values {np.unique(mask)[:3].tolist()}."
        )
    mask = mask.astype(bool)
    if lengths is not None and not np.array_equal(lengths, counts := mask.sum(1)):
        raise JaxgeomError(
            f"The mask and the lengths disagree ({_difference(counts, lengths)}); "
            "keep only the one that is right."
        )
    return mask


def _difference(counts: np.ndarray, lengths: np.ndarray) -> str:
    if counts.shape != lengths.shape:
        return f"{len(counts)} chains against lengths of shape {list(lengths.shape)}"
    index = (counts != lengths).argmax()
    return f"{counts[index]} against {lengths[index]} states in chain {index}"


def is_on_the_left(read: Read, padding: np.ndarray) -> bool:
    """Whether the `padding[i]` rows that are not states open the chains, and do not close them.

    They do if the opening rows repeat one row and the closing rows do not.
    """
    asked = [i for i in np.argsort(-padding, kind="stable")[:_CHAINS_ASKED].tolist() if padding[i]]
    shown = False
    for index in asked:
        rows, count = read(index), padding[index]
        if not _repeats(rows[:count]):
            return False
        if count > 1:
            shown |= not _repeats(rows[-count:])
        elif _is_flat(rows[0]) and not _is_flat(rows[-1]):
            # A single row is a fill value, unless every chain starts from it.
            shown |= not _repeats(np.stack([rows[0], read(int(padding.argmin()))[0]]))
    return shown


def without_padding(rows: np.ndarray, kept: np.ndarray, index: int) -> np.ndarray:
    """The `kept` rows, which must not include the zeros that pad the chain."""
    at = np.flatnonzero(kept)
    if len(at) == len(rows) or not len(at):
        return rows[: len(at)]
    states = rows[at[0] : at[-1] + 1] if at[-1] - at[0] < len(at) else rows[at]
    # A walk may start at the origin, and then come back to it.
    if len(states) > 1 and not states[1 if not states[0].any() else -1].any():
        raise JaxgeomError(
            f"The lengths or mask keep rows of zeros at an end of chain {index}, which look like "
            "padding; give a mask with 1 for each state, or a list of arrays without padding."
        )
    return states


def found_mask(read: Read, count: int) -> np.ndarray:
    """An [n t] mask without the rows of zeros or NaN that start or end each chain.

    Any other padding could as well be states, and is refused.
    """
    masks, from_origin, starts, ends = [], True, [], []
    for index in range(count):
        rows = read(index)
        first, last = 0, len(rows)
        while last and _is_blank(rows[last - 1]):
            last -= 1
        while first < last and _is_blank(rows[first]):
            first += 1
        masks.append((np.arange(len(rows)) >= first) & (np.arange(len(rows)) < last))
        from_origin &= first == 1 and not rows[0].any()
        if last - first == len(rows) > 1:
            if (_repeats(rows[:2]) or _repeats(rows[-2:])) and not _repeats(rows):
                raise _unexplained(f"Chain {index} starts or ends by repeating one row")
            starts.append(_is_flat(rows[0]) and not _is_flat(rows[1]))
            ends.append((hash(rows[-2].tobytes()), hash(rows[-1].tobytes())))
    # One row of padding is no repeat. It shows as a start or an end that only some chains have.
    lasts = {last for _, last in ends}
    if 1 < len(lasts) < len(set(ends)) or (any(starts) and not all(starts)):
        raise _unexplained("Some of the chains start or end with the very same row")
    mask = np.array(masks)
    # One row of zeros before every chain is a common start, which padding would not be.
    mask[:, :1] |= from_origin
    return mask


def _unexplained(sign: str) -> JaxgeomError:
    return JaxgeomError(
        f"{sign}, which looks like padding; give the chains' lengths (with {option('lengths')}) or "
        "a mask. If every row is a state, give each chain its full length."
    )


def _repeats(rows: np.ndarray) -> bool:
    return all(row.tobytes() == rows[0].tobytes() for row in rows[1:])


def _is_blank(row: np.ndarray) -> bool:
    return not row.any() or bool(np.isnan(row).all())


def _is_flat(row: np.ndarray) -> bool:
    """Whether a row is one fill value, such as -100. A few numbers may be equal by chance."""
    return _is_blank(row) or (len(row) > 3 and bool((row == row[0]).all()))
