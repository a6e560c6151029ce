"""A linear probe for the grade: what the states hold, beside what a measure keeps of it."""

import numpy as np
from scipy import linalg

from jaxgeom.analysis.screening.design import Design

FOLDS = 5
# As multiples of the states' mean variance times the number of chains.
PENALTIES = np.logspace(-1.5, 1.5, 4)


def probe_scores(states: np.ndarray, design: Design) -> np.ndarray:
    """[penalties chains]: the scores of ridge regressions on `states` [chains d].

    No chain is scored by a fit that saw its prompt's grades. The second half is scored by a fit
    to the first, and each fold of the first by a fit to its other folds.
    """
    usable = np.isfinite(states).all(1)
    states = np.nan_to_num(design.centred(np.where(usable[:, None], states, np.nan).astype(float)))
    spread = states[design.is_first].std(0)
    states /= np.where(spread > 0, spread, 1)
    terms, grades = design.centred(design.terms), design.centred(design.correct[:, None])[:, 0]
    folds = np.where(design.is_first, design.prompts % FOLDS, FOLDS)
    scores = np.empty((len(PENALTIES), len(states)))
    for fold in range(FOLDS + 1):
        seen = design.is_first & (folds != fold)
        weights = _ridge(states[seen], grades[seen], terms[seen])
        scores[:, folds == fold] = weights @ states[folds == fold].T
    return np.where(usable, scores, np.nan)


def _ridge(states: np.ndarray, grades: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """[penalties d], in a regression that also has the controls' `terms`, without a penalty."""
    x = states - terms @ (np.linalg.pinv(terms, rcond=1e-8) @ states)
    is_wide = x.shape[1] > len(x)
    gram = x @ x.T if is_wide else x.T @ x
    target = grades if is_wide else x.T @ grades
    diagonal, solved = gram.diagonal().copy(), []
    for penalty in PENALTIES:
        np.fill_diagonal(gram, diagonal + penalty * len(x))
        solved.append(linalg.cho_solve(linalg.cho_factor(gram.T, lower=True), target))
    return np.array(solved) @ x if is_wide else np.array(solved)
