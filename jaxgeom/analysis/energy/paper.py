"""The paper's own protocol (its tables 1 to 5): every chain taken as independent."""

from collections.abc import Mapping

import numpy as np

from jaxgeom.analysis.energy.result import Classification, PaperProtocol, TTest

ACTION_THRESHOLD = 0.5
COMPONENT_MEANS = ("pc1", "pc2", "pc3")

Columns = Mapping[str, np.ndarray]


def paper_protocol(values: Columns, valid: np.ndarray) -> PaperProtocol:
    """`values` are the measures of chains with labels `valid`, of which both kinds occur."""
    from sklearn.linear_model import LogisticRegression

    angle, magnitude = values["angle"], values["magnitude"]
    centres = np.column_stack([values[name] for name in COMPONENT_MEANS])
    return PaperProtocol(
        {name: t_test(column, valid) for name, column in values.items()},
        {
            "conservation_validity": correlation(values["conservation_score"], valid),
            "angle_magnitude": correlation(angle, magnitude),
            "angle_magnitude_valid": correlation(angle[valid], magnitude[valid]),
            "angle_magnitude_invalid": correlation(angle[~valid], magnitude[~valid]),
        },
        manova(centres, valid),
        float(LogisticRegression().fit(centres, valid).score(centres, valid)),
        classify(values["action_change"], valid),
    )


def t_test(values: np.ndarray, valid: np.ndarray) -> TTest:
    """Over the finite values."""
    from scipy.stats import ttest_ind_from_stats

    finite = np.isfinite(values)
    classes = values[finite & valid], values[finite & ~valid]
    first, second = (float(part.mean()) if len(part) else np.nan for part in classes)
    t = p = d = np.nan
    if min(map(len, classes)) > 1 and max(map(np.ptp, classes)) > 0:
        moments = (x for part in classes for x in (part.mean(), part.std(ddof=1), len(part)))
        t, p = ttest_ind_from_stats(*moments)
        d = t * np.sqrt(sum(1 / len(part) for part in classes))
    return TTest(first, second, float(t), float(p), float(d), int(finite.sum()))


def correlation(x: np.ndarray, y: np.ndarray) -> float:
    """Pearson's r over the finite pairs; NaN if either is constant."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite].astype(float)
    if len(x) < 3 or not (np.ptp(x) and np.ptp(y)):
        return np.nan
    return float(np.corrcoef(x, y)[0, 1])


def manova(points: np.ndarray, valid: np.ndarray) -> dict[str, dict[str, dict[str, float]]] | None:
    from statsmodels.multivariate.manova import MANOVA

    design = np.column_stack([np.ones(len(valid)), valid])
    both = np.column_stack([design, points])
    if len(both) < both.shape[1] + 2 or np.linalg.matrix_rank(both, rtol=1e-6) < both.shape[1]:
        return None
    terms = [("intercept", np.array([[1.0, 0.0]])), ("valid", np.array([[0.0, 1.0]]))]
    try:
        results = MANOVA(points, design).mv_test(terms).results
    except ValueError:  # statsmodels fails on an effect of zero, as of the same steps reshuffled
        return None
    return {term: results[term]["stat"].astype(float).to_dict("index") for term, _ in terms}


def classify(action_change: np.ndarray, valid: np.ndarray) -> Classification:
    from sklearn.metrics import classification_report, confusion_matrix
    from sklearn.model_selection import train_test_split

    _, test = train_test_split(np.arange(len(valid)), test_size=0.2, random_state=42)
    truth, predicted = valid[test], action_change[test] < ACTION_THRESHOLD
    report = classification_report(
        truth,
        predicted,
        labels=[False, True],
        target_names=["invalid", "valid"],
        output_dict=True,
        zero_division=0,
    )
    report.pop("accuracy", None)
    confusion = confusion_matrix(truth, predicted, labels=[False, True])
    return Classification(confusion.tolist(), report, majority_rate(truth))


def majority_rate(valid: np.ndarray) -> float:
    """The accuracy of always naming the larger class."""
    return float(max(valid.mean(), 1 - valid.mean()))
