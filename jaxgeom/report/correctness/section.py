"""The correctness stage: each per-chain measure's AUROC, beside length and log-probability."""

from jaxgeom.analysis.correctness import BASELINE, DIRECTIONS, Correctness, Predictor, best_of
from jaxgeom.analysis.geometry.table import MEANINGS
from jaxgeom.report.blocks import Number, Table, Term, Text
from jaxgeom.report.correctness.plots import plots
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import counted, interval

COLUMNS = ("Measure", "Stage", "n", "AUROC", "Length held fixed", "Verdict")
_SUMMARY_STAGES = ("baseline", "geometry", "layers")
_MEANINGS = {f"geometry.{name}": meaning for name, meaning in MEANINGS.items()} | {
    "baseline.length": "The chain's number of tokens",
    "baseline.mean_logprob": "How sure the model was of its own tokens",
    "layers.coe_r": "How far the mean state moves, less how far it turns, from layer to layer",
    "layers.coe_c": "The same moves and turns, added as arrows in a plane",
}
_ABOUT = (
    "Each measure of a chain's hidden states is scored by its AUROC: the chance that a correct "
    "chain has a higher value than a wrong one, so that 0.5 is no use. Length alone often tells "
    "them apart, so the verdict is on the AUROC with length held fixed."
)


def tables(result: Correctness) -> list[Text | Table]:
    blocks: list[Text | Table] = [Text(sentence, detail=True) for sentence in result.sentences]
    if result.not_measurable:
        return []
    measures = result.measures
    caption = (
        f"{result.correct:,} of {result.graded:,} graded chains are correct. Length is held fixed "
        f"within {counted(result.strata, 'group')} of similar length; those intervals and the "
        "verdicts allow for the number of measures."
    )
    brief = [
        [Term(str(title), _MEANINGS.get(name, f"A measure of the {stage} stage")), *scores]
        for name, each in measures.items()
        if each.stage in _SUMMARY_STAGES or each.verdict.found
        for title, stage, _, *scores in [row(each)]
    ]
    blocks.insert(0, Table(caption, (COLUMNS[0], *COLUMNS[3:]), brief, "auroc"))
    rows = [row(each) for each in measures.values()]
    blocks.append(Table("Every measure", COLUMNS, rows, "every-measure", detail=True))
    if (unforced := result.unforced) and unforced.measures:
        caption = f"Only the {unforced.graded:,} chains that answered by themselves"
        rows = [row(each) for each in unforced.measures.values()]
        blocks.append(Table(caption, COLUMNS, rows, "unforced", detail=True))
    return blocks


def judged(measure: Predictor) -> tuple[Number | None, str]:
    verdict = measure.verdict
    said = Term(verdict.brief(words=DIRECTIONS) if verdict.found else str(verdict.outcome))
    if verdict.tested and not verdict.found:
        said.meaning = f"over {verdict.ruled_out:.2f} from 0.5 is ruled out"
    return interval(measure.shown, ".2f"), said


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


def findings(result: Correctness) -> list[Finding]:
    if result.not_measurable:
        sentence = (
            "Whether any measure tells correct chains from wrong ones was not tested: "
            f"{result.not_measurable}."
        )
        return [Finding(sentence, Strength.TOO_LITTLE_DATA)]
    found = [_best(result, "", "auroc")]
    if (own := result.unforced) and own.measures:
        unforced = _best(own, " among those that answered unprompted", "unforced")
        found += [unforced] * (unforced.strength != found[0].strength)
    return found


def _best(result: Correctness, scope: str, evidence: str) -> Finding:
    others = [each for each in result.measures.values() if each.stage != BASELINE]
    tested, task = (
        [each for each in others if each.verdict.tested],
        f"correct chains from wrong{scope}",
    )
    if not (best := best_of(tested)):
        if any(each.verdict.outdated for each in others):
            sentence = f"To learn whether a measure tells {task}, run `jaxgeom analyze` again."
            return Finding(sentence, Strength.UNTESTED, evidence)
        sentence = f"No measure varies on enough graded chains to tell {task}."
        return Finding(sentence, Strength.TOO_LITTLE_DATA, evidence)
    if best.verdict.found:
        more = sum(each.verdict.found for each in tested) - 1
        sentence = (
            f"{best.title} tells {task}, even at equal length: it is "
            f"{best.verdict.brief(words=DIRECTIONS)}, with an AUROC of {best.shown.estimate:.2f} "
            f"against 0.5 by chance.{f' So do {more} more measures.' * (more > 1)}"
            f"{' So does one more measure.' * (more == 1)}"
        )
        return Finding(sentence, Strength.FOUND, evidence)
    sentence = (
        f"At equal length, none of {counted(len(tested), 'measure')} was seen to tell {task}: the "
        f"closest ({best.title}) has an AUROC of {best.shown.estimate:.2f}, against 0.5 by chance."
    )
    return Finding(sentence, Strength.NOT_DETECTED, evidence)


SECTION = Section(
    Correctness,
    "Does it predict correctness?",
    tables,
    lambda result: plots({"": result}),
    findings=findings,
    about=lambda result: "" if result.not_measurable else _ABOUT,
)
