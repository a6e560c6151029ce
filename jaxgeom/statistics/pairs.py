"""Pairs of a right and a wrong reply to one prompt, and how well a score puts them in order."""

from dataclasses import replace

import numpy as np
from scipy import special

from jaxgeom.statistics.intervals import Interval, mean_interval
from jaxgeom.statistics.permutations import sign_flip_test
from jaxgeom.statistics.verdict import Evidence

# The prior precision of a coefficient. It keeps a fit finite where the controls order every pair.
_PENALTY = 0.1
_ROUNDING = 1e-9


class Pairs:
    """Every such pair among `rows`. Each prompt counts the same, however many pairs it has.

    Scores and `controls` [chains k] have a row for every chain, and are of about unit size.
    """

    def __init__(
        self, rows: np.ndarray, correct: np.ndarray, prompts: np.ndarray, controls: np.ndarray
    ) -> None:
        rows = rows[np.argsort(prompts[rows], kind="stable")]
        replies = np.split(rows, np.unique(prompts[rows], return_index=True)[1][1:])
        grids = [np.meshgrid(x[correct[x] == 1], x[correct[x] == 0]) for x in replies]
        self.right, self.wrong = np.hstack([np.reshape(grid, (2, -1)) for grid in grids])
        self.members = np.unique(prompts[self.right], return_inverse=True)[1]
        self.weights = 1 / np.bincount(self.members)[self.members]
        self._controls = self.leads(controls)
        self._upset = special.expit(-self._controls @ self.fit(controls))
        # Fitting the controls makes residuals look small. As in HC3, the mean leverage undoes that.
        free = len(rows) - len(replies)
        self._widening = free / max(free - np.linalg.matrix_rank(self._controls), 1)

    def leads(self, scores: np.ndarray) -> np.ndarray:
        """The right reply's score minus the wrong one's."""
        return scores[self.right] - scores[self.wrong]

    def fit(self, scores: np.ndarray) -> np.ndarray:
        """The weights on `scores` [chains k] in a logistic model of which reply is right."""
        from sklearn.linear_model import LogisticRegression

        leads = np.nan_to_num(self.leads(scores))
        model = LogisticRegression(C=0.5 / _PENALTY, fit_intercept=False, solver="newton-cholesky")
        is_right = np.repeat([1, 0], len(leads))
        return model.fit(np.vstack([leads, -leads]), is_right, np.tile(self.weights, 2)).coef_[0]

    def won(self, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Each prompt's share of pairs that the score, or the weighted sum of several, orders."""
        leads = np.nan_to_num(self.leads(scores))
        return self._by_prompt((1 + _sign(leads if weights is None else leads @ weights)) / 2)

    def auroc(self, scores: np.ndarray, weights: np.ndarray | None = None) -> Interval:
        """The mean of `won`. A tie, or a missing score, counts a half."""
        return mean_interval(self.won(scores, weights))

    def balanced(self, scores: np.ndarray) -> np.ndarray:
        """Values by prompt, whose mean is the AUROC that is left with the controls held fixed.

        That is 0.5 if either of two adjustments works. What the controls predict of the score is
        taken off it. And a pair counts by the chance that the controls would order it wrongly,
        under which weights they are the same on right and wrong replies (overlap weights).
        """
        leads = self.leads(scores)
        known = np.isfinite(leads)
        leads, upset = np.nan_to_num(leads), self._upset * known
        weighted = self._controls.T * (self.weights * upset * (1 - upset))
        slopes = np.linalg.lstsq(weighted @ self._controls, weighted @ leads, rcond=1e-10)[0]
        wins = self._by_prompt(upset * _sign(leads - self._controls @ slopes))
        return 0.5 + wins / (2 * self._by_prompt(upset).mean() or np.nan)

    def balanced_test(self, scores: np.ndarray) -> Evidence:
        test = sign_flip_test(self.balanced(scores) - 0.5)
        lead = test.effect.estimate
        low, high = lead + self._widening * (np.array([test.effect.low, test.effect.high]) - lead)
        effect = replace(test.effect, estimate=0.5 + lead, low=0.5 + low, high=0.5 + high)
        return Evidence(effect, test.p, about=0.5, limits=(0, 1))

    def _by_prompt(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.members, self.weights * values)


def _sign(leads: np.ndarray) -> np.ndarray:
    return np.sign(leads) * (np.abs(leads) > _ROUNDING)
