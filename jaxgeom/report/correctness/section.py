"""The correctness stage: each per-chain measure's AUROC, beside length and log-probability."""

from pathlib import Path

from jaxgeom.analysis.correctness import DIRECTIONS
from jaxgeom.report.blocks import Number, Plot, Table, Text
from jaxgeom.report.section import Folder, Section
from jaxgeom.report.wording import Saved, interval
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.store.results import read_result

COLUMNS = ("Measure", "Stage", "n", "AUROC", "Length held fixed", "Verdict")
_SUMMARY_STAGES = ("baseline", "geometry", "layers")


def tables(folder: Path) -> list[Text | Table]:
    saved = read_result(folder, "correctness")
    blocks: list[Text | Table] = [Text(sentence) for sentence in saved["sentences"]]
    if saved["not_measurable"]:
        return blocks
    measures = list(saved["measures"].values())
    if "verdict" not in measures[0]:
        blocks = [Text(Verdict.read(None).sentence("these measures", "chance"))]
    caption = (
        f"{saved['correct']:,} of {saved['graded']:,} graded chains are correct. An AUROC above "
        f"0.5 means higher on those. Length is held fixed within {saved['strata']} group(s) of "
        "similar length. Intervals are 95%; with length held fixed, they and the verdicts allow "
        "for the number of measures."
    )
    brief = [m for m in measures if m["stage"] in _SUMMARY_STAGES or verdict_of(m).found]
    blocks.insert(0, Table(caption, COLUMNS, [row(each) for each in brief], "auroc"))
    if len(brief) < len(measures):
        rows = [row(each) for each in measures]
        blocks.append(Table("Every measure", COLUMNS, rows, "every-measure", detail=True))
    if (unforced := saved.get("unforced")) and unforced["measures"]:
        caption = f"Only the {unforced['graded']:,} chains that answered by themselves"
        rows = [row(each) for each in unforced["measures"].values()]
        blocks.append(Table(caption, COLUMNS, rows, "unforced", detail=True))
    return blocks


def verdict_of(measure: Saved) -> Verdict:
    return Verdict.read(measure.get("verdict"))


def at_fixed_length(measure: Saved) -> Saved:
    """The interval that agrees with the verdict, where there is one."""
    return measure.get("verdict", {}).get("effect") or measure["fixed_length"]


def judged(measure: Saved) -> tuple[Number | None, str]:
    return interval(at_fixed_length(measure), ".2f"), verdict_of(measure).brief(".2f", DIRECTIONS)


def row(measure: Saved) -> list[object]:
    constant = measure["constant"]
    remark = measure["not_measurable"] if constant is None else f"always {constant:.4g}"
    return [
        measure["title"] + (f" ({remark})" if remark else ""),
        measure["stage"],
        measure["auroc"]["n"] or None,
        interval(measure["auroc"], ".2f"),
        *judged(measure),
    ]


def plots(folder: Path) -> list[Plot]:
    from jaxgeom.report.correctness import plots as correctness_plots

    return correctness_plots.plots(folder)


SECTION: Section = Section(Folder, "Does it predict correctness?", tables, plots)
