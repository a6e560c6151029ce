"""The paper's numbers for eOBQA, beside ours. They are shown, and never used in a computation."""

from collections.abc import Iterator
from dataclasses import replace

from jaxgeom.analysis.energy.result import EnergyResult, PublishedValue
from jaxgeom.chains.eobqa import is_whole_eobqa
from jaxgeom.chains.text import TextChains

# Too coarse to hide a different definition, and wide enough for the paper's randomised PCA.
RELATIVE_TOLERANCE = 0.01

_Pair = tuple[str, str, str, float]  # where, the quantity, as published, as computed


def beside_the_paper(result: EnergyResult, chains: TextChains) -> EnergyResult:
    """No value is added when there are too few labelled chains for the paper's tests."""
    rows = []
    for where, quantity, published, computed in _pairs(result) if result.paper else ():
        value, decimals = float(published), len(published.partition(".")[2])
        allowed = max(10**-decimals, RELATIVE_TOLERANCE * abs(value)) if decimals else 0
        agrees = bool(abs(computed - value) <= allowed)
        rows.append(PublishedValue(where, quantity, published, computed, agrees))
    same = result.options.model.endswith("bert-base-uncased") and is_whole_eobqa(chains)
    return replace(result, published=rows, as_published=same)


def _pairs(result: EnergyResult) -> Iterator[_Pair]:
    assert result.paper
    paper, means = result.paper, result.means
    tests, r = paper.t_tests, paper.correlations

    def t_and_p(where: str, of: str, name: str, t: str, p: str) -> Iterator[_Pair]:
        yield where, f"t of {of}", t, tests[name].t
        yield where, f"p of {of}", p, tests[name].p

    yield "Table 1", "Mean conservation score", "0.019", means["conservation_score"].estimate
    yield "Table 1", "Its correlation with validity", "-0.189", r["conservation_validity"]
    yield from t_and_p("Table 1", "H", "energy_published", "-6.5304", "0.0001")

    manova = {"intercept": ("1.5475", "0.2006"), "valid": ("2.2313", "0.0830")}
    for term, (f, p) in manova.items() if paper.manova else ():
        wilks = paper.manova[term]["Wilks' lambda"]  # type: ignore[index]
        yield "Table 2", f"MANOVA F, {term}", f, wilks["F Value"]
        yield "Table 2", f"MANOVA p, {term}", p, wilks["Pr > F"]
    for name, t, p, d in (
        ("pc1", "1.7552", "0.0800", "0.2006"),
        ("pc2", "0.4261", "0.6701", "0.0476"),
        ("pc3", "1.9655", "0.0496", "0.2134"),
    ):
        yield from t_and_p("Table 2", name.upper(), name, t, p)
        yield "Table 2", f"Cohen's d of {name.upper()}", d, tests[name].cohens_d
    yield "Table 2", "Logistic regression's accuracy", "0.9048", paper.logistic_accuracy
    yield from t_and_p("Table 2", "length", "length", "-2.0666", "0.0390")

    yield "Section 5.1", "Mean action, valid", "229.8741", tests["action"].valid_mean
    yield "Section 5.1", "Mean action, invalid", "253.4054", tests["action"].invalid_mean
    yield from t_and_p("Section 5.1", "action", "action", "-2.5152", "0.0121")
    yield "Section 5.1", "Mean angle range, valid", "3.3961", tests["angle_range"].valid_mean
    yield "Section 5.1", "Mean angle range, invalid", "3.3409", tests["angle_range"].invalid_mean
    yield from t_and_p("Section 5.1", "angle range", "angle_range", "1.1158", "0.2648")

    yield "Table 3", "r of angle and magnitude", "-0.029", r["angle_magnitude"]
    yield "Table 3", "r in valid chains", "-0.129", r["angle_magnitude_valid"]
    yield "Table 3", "r in invalid chains", "-0.020", r["angle_magnitude_invalid"]
    yield from t_and_p("Table 3", "angle", "angle", "0.1439", "0.8856")
    yield from t_and_p("Table 3", "magnitude", "magnitude", "0.2467", "0.8052")

    yield "Figure 20", "Mean entropy", "1.3004", means["entropy"].estimate
    yield "Figure 20", "Mean free energy", "4.0237", means["free_energy"].estimate

    kinds, scores = ("invalid", "valid"), paper.classification
    for truth, printed, found in zip(
        kinds, (("148", "31"), ("14", "7")), scores.confusion, strict=True
    ):
        for called, count, ours in zip(kinds, printed, found, strict=True):
            yield "Table 4", f"{truth.capitalize()} chains called {called}", count, ours
    for kind, row in zip(kinds, (("0.91", "0.83", "0.87"), ("0.18", "0.33", "0.24")), strict=True):
        for score, value in zip(("precision", "recall", "f1-score"), row, strict=True):
            yield "Table 5", f"{score.capitalize()}, {kind}", value, scores.report[kind][score]
    yield "Table 5", "Accuracy", "0.78", scores.accuracy
