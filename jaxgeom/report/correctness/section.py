"""The correctness stage: each per-chain measure's AUROC, beside length and log-probability."""

from jaxgeom.analysis.correctness import DIRECTIONS, Correctness, Predictor
from jaxgeom.report.blocks import Number, Table, Text
from jaxgeom.report.correctness.plots import plots
from jaxgeom.report.section import Section
from jaxgeom.report.wording import interval

COLUMNS = ("Measure", "Stage", "n", "AUROC", "Length held fixed", "Verdict")
_SUMMARY_STAGES = ("baseline", "geometry", "layers")


def tables(result: Correctness) -> list[Text | Table]:
    blocks: list[Text | Table] = [Text(sentence) for sentence in result.sentences]
    if result.not_measurable:
        return blocks
    measures = list(result.measures.values())
    caption = (
        f"{result.correct:,} of {result.graded:,} graded chains are correct. An AUROC above "
        f"0.5 means higher on those. Length is held fixed within {result.strata} group(s) of "
        "similar length. Intervals are 95%; with length held fixed, they and the verdicts allow "
        "for the number of measures."
    )
    brief = [m for m in measures if m.stage in _SUMMARY_STAGES or m.verdict.found]
    blocks.insert(0, Table(caption, COLUMNS, [row(each) for each in brief], "auroc"))
    if len(brief) < len(measures):
        rows = [row(each) for each in measures]
        blocks.append(Table("Every measure", COLUMNS, rows, "every-measure", detail=True))
    if (unforced := result.unforced) and unforced.measures:
        caption = f"Only the {unforced.graded:,} chains that answered by themselves"
        rows = [row(each) for each in unforced.measures.values()]
        blocks.append(Table(caption, COLUMNS, rows, "unforced", detail=True))
    return blocks


def judged(measure: Predictor) -> tuple[Number | None, str]:
    return interval(measure.shown, ".2f"), measure.verdict.brief(".2f", DIRECTIONS)


def row(measure: Predictor) -> list[object]:
    constant = measure.constant
    remark = measure.not_measurable if constant is None else f"always {constant:.4g}"
    return [
        measure.title + (f" ({remark})" if remark else ""),
        measure.stage,
        measure.auroc.n or None,
        interval(measure.auroc, ".2f"),
        *judged(measure),
    ]


SECTION = Section(Correctness, "Does it predict correctness?", tables, lambda x: plots({"": x}))
