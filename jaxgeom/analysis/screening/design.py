"""The chains that can be set against each other, their two halves, and what is held fixed."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from jaxgeom.errors import JaxgeomError, option
from jaxgeom.statistics.auroc import ranked
from jaxgeom.statistics.pairs import Pairs

FEWEST_PROMPTS = 40
"""With both grades. Each half has to carry a fit of the controls."""
MOST_CLASSES = 20
_USUAL = 0.1  # the share of the replies that makes a shape of the last line a class of its own


@dataclass(frozen=True)
class Design:
    """Every array has a row for each of `rows`, the chains whose prompt has both grades.

    Attributes:
      prompts: numbered from 0 in a random order, which their names and the seed alone decide.
      controls: by name, the [chains k] terms that stand for it.
      terms: all of those, and their products.
      terms_with_form: the same with the form of a reply's last line among the controls.
    """

    rows: np.ndarray
    correct: np.ndarray
    prompts: np.ndarray
    controls: dict[str, np.ndarray]
    terms: np.ndarray
    terms_with_form: np.ndarray

    @classmethod
    def of(
        cls,
        correct: np.ndarray,
        prompts: Sequence[Any] | np.ndarray,
        controls: Mapping[str, pd.DataFrame],
        seed: int = 0,
        texts: Sequence[str] = (),
    ) -> Self:
        """`correct` is 1, 0 or NaN. A control's columns hold amounts, or else classes."""
        keys = np.array([hashlib.sha256(f"{seed} {p}".encode()).hexdigest() for p in prompts])
        mixed = np.intersect1d(keys[correct == 1], keys[correct == 0])
        if len(mixed) < FEWEST_PROMPTS:
            raise JaxgeomError(
                f"{len(mixed)} prompts have both a right and a wrong reply, and screening needs "
                f"{FEWEST_PROMPTS}; replay several marked replies to each prompt, or collect with "
                f"{option('samples')} and a {option('temperature')}."
            )
        rows = np.flatnonzero(np.isin(keys, mixed) & np.isfinite(correct))
        held = {name: columns.iloc[rows] for name, columns in controls.items()}
        form = {"form": last_line_form([texts[row] for row in rows.tolist()])} if texts else {}
        places = np.searchsorted(mixed, keys[rows])
        return cls(rows, correct[rows], places, *_terms(held), _terms(held | form)[1])

    @property
    def is_first(self) -> np.ndarray:
        """Whether a chain is in the half that everything is chosen and fitted on."""
        return self.prompts < (self.prompts.max() + 1) // 2

    def pairs(self, chains: np.ndarray, *, with_form: bool = False) -> Pairs:
        terms = self.terms_with_form if with_form else self.terms
        return Pairs(np.flatnonzero(chains), self.correct, self.prompts, terms)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """[chains k] less the mean of each chain's prompt."""
        return values - pd.DataFrame(values).groupby(self.prompts).transform("mean").to_numpy()


def last_line_form(texts: Sequence[str]) -> pd.DataFrame:
    """Each last line's length, and its shape with the words and the digits taken out.

    >>> last_line_form(["So\\nA: 12"] * 10 + ["So\\nA: 1.5"]).tail(2).to_numpy().tolist()
    [[5, 'a: 0'], [6, '']]
    """
    lines = [text.rstrip().rpartition("\n")[2] for text in texts]
    shapes = pd.Series([re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", line)) for line in lines])
    is_usual = shapes.map(shapes.value_counts(normalize=True)) >= _USUAL
    return pd.DataFrame({"length": map(len, lines), "shape": shapes.where(is_usual, "")})


def normal_scores(values: np.ndarray) -> np.ndarray:
    """The same order on a standard normal scale, where no outlier carries a fit. NaN is kept."""
    known = np.isfinite(values)
    return special.ndtri((ranked(np.where(known, values, np.nan)) - 0.5) / max(known.sum(), 1))


def _terms(controls: Mapping[str, pd.DataFrame]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Columns that never vary are left out. A control's first amount may differ by class."""
    found: dict[str, list[np.ndarray]] = {}
    slopes: dict[str, np.ndarray] = {}
    classes: list[np.ndarray] = []
    for name, columns in controls.items():
        for _, column in columns.loc[:, columns.nunique(dropna=False) > 1].items():
            terms = found.setdefault(name, [])
            if pd.api.types.is_numeric_dtype(column) and column.dtype != bool:
                amount = normal_scores(column.to_numpy(float, na_value=np.nan))
                terms += [np.isnan(amount) * 1.0] if np.isnan(amount).any() else []
                slope = np.nan_to_num(amount)
                terms += [slope, *_bends(slope)]
                slopes.setdefault(name, slope)
            else:
                classes += (marks := _indicators(name, column))
                terms += marks
    products = [slope * mark for slope in slopes.values() for mark in classes]
    if not found:
        raise JaxgeomError("All replies have the same length and log-probability; give others.")
    blocks = {name: np.column_stack(terms) for name, terms in found.items()}
    return blocks, np.column_stack([*blocks.values(), *products])


def _bends(amount: np.ndarray) -> list[np.ndarray]:
    """With the amount itself, these span the lines that bend at its quartiles."""
    return [np.maximum(amount - knot, 0) for knot in special.ndtri([0.25, 0.5, 0.75])]


def _indicators(name: str, column: pd.Series) -> list[np.ndarray]:
    classes, codes = np.unique([*map(str, column)], return_inverse=True)
    if len(classes) > MOST_CLASSES:
        raise JaxgeomError(
            f"{name} has {len(classes):,} different values, and at most {MOST_CLASSES} can be held "
            f"fixed; group them, or leave it out of {option('hold')}."
        )
    return [(codes == code) * 1.0 for code in range(1, len(classes))]
