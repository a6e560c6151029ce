"""The energy stage's tables: what was reproduced, the claims beside their controls, the rest."""

from collections.abc import Iterator
from dataclasses import astuple, replace

import numpy as np

from jaxgeom.analysis.energy.result import (
    Classification,
    EnergyResult,
    PaperProtocol,
    SoundProtocol,
)
from jaxgeom.analysis.energy.titles import MEANINGS, TITLES
from jaxgeom.report.blocks import Blocks, Number, Plot, Table, Term, Text
from jaxgeom.report.energy import findings
from jaxgeom.report.findings import Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import counted, interval, number
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import NO_VERDICT

_COUNTS = {
    "one_step": "Left out: one step, so no momentum",
    "no_steps": "Left out: no steps",
    "no_goal": "Left out: blank goal",
    "unlabelled": "Measured but not labelled",
    "repeated_steps": "Steps that repeat the one before",
    "texts_cut": "Distinct texts cut to BERT's context",
    "blank_steps": "Blank steps skipped",
    "blank_questions": "Chains without a question",
    "blank_answers": "Chains without an answer",
    "blank_rows": "Blank rows skipped",
}
_CORRELATIONS = {
    "conservation_validity": "Conservation score and validity",
    "angle_magnitude": "Angle and magnitude",
    "angle_magnitude_valid": "Angle and magnitude, valid chains",
    "angle_magnitude_invalid": "Angle and magnitude, invalid chains",
}
_MANOVA_COLUMNS = ("Value", "Num DF", "Den DF", "F Value", "Pr > F")


def tables(result: EnergyResult) -> Blocks:
    left_out = [
        f"{x:,} ({_COUNTS[k][10:]})"
        for k in ("one_step", "no_steps", "no_goal")
        if (x := result.counts.get(k))
    ]
    cautions = [Text(f"Chains left out: {', '.join(left_out)}.", caution=True)] * bool(left_out)
    if not (result.paper and result.sound):
        return [*_conservation(result), *cautions, _means(result), _what_ran(result)]
    sentences = map(Text, _sentences(result, result.paper, result.sound))
    folded = [
        *sentences,
        *_sound(result.sound),
        *_published(result),
        *_paper(result.paper),
        _means(result),
    ]
    return [
        *_reproduction(result),
        _claims(result, result.sound),
        *_conservation(result),
        *cautions,
        *(replace(each, detail=True) for each in folded),
        _what_ran(result),
    ]


def plots(result: EnergyResult) -> list[Plot]:
    from jaxgeom.report.energy import distributions, paths

    chains = result.table[result.table.status == "measured"]
    drawn = (
        [] if chains.empty else distributions.plots(result, chains) + paths.plots(result, chains)
    )
    return [replace(each, detail=each.name != "definitions") for each in drawn]


def _term(name: str) -> Term:
    return Term(TITLES[name], MEANINGS[name])


def _reproduction(result: EnergyResult) -> Blocks:
    rows = [
        (
            Term(
                topic.title[0].upper() + topic.title[1:],
                ", ".join(dict.fromkeys(x.where for x in topic.values)),
            ),
            Number(f"{topic.met} of {len(topic.values)}", topic.met, of=len(topic.values)),
            topic.why * (topic.met < len(topic.values)),
        )
        for topic in findings.topics(result)
    ]
    caption = "The paper's values that are met, within 1% or their last digit"
    return [Table(caption, ("Topic", "Met", "Why not"), rows, "reproduction")] if rows else []


def _claims(result: EnergyResult, sound: SoundProtocol) -> Table:
    def row(
        claim: Term, value: Number | None, control: Number | None, of: str, verdict: str
    ) -> tuple[object, ...]:
        return claim, value, control and control.of(of), str(verdict)

    explained = findings.is_relevance(result, sound)
    rows = [
        row(
            Term(
                "Low energy marks valid chains",
                "The AUROC of −H: the chance that a valid chain has less energy than an invalid "
                "one",
            ),
            interval(sound.auroc[result.energy_column]),
            interval(sound.auroc["relevance"]),
            "for relevance, the steps' mean cosine to the goal",
            Strength.of(sound.verdicts.get("chance", NO_VERDICT), explained=explained),
        )
    ]
    if held_out := sound.cross_validation:
        both, alone = (held_out.models[x].auroc for x in ("relevance and energy", "relevance"))
        claim = Term(
            "Energy adds to relevance", "The AUROC of both together, on held-out questions"
        )
        rows.append(
            row(
                claim,
                interval(both),
                interval(alone),
                "for relevance alone",
                held_out.verdict.brief(".3f"),
            )
        )
    if (first := sound.first_choice)["energy"].n:
        meaning = (
            f"How often the lowest is valid, in {counted(first['energy'].n, 'question')} with "
            "both kinds"
        )
        rates = interval(first["energy"], ".0%"), number(first["chance"].estimate, ".0%")
        verdict = sound.verdicts.get("first_choice", NO_VERDICT)
        rows.append(
            row(
                Term("Energy picks a valid chain", meaning),
                *rates,
                "by chance",
                Strength.of(verdict) if not verdict.found else verdict.brief(),
            )
        )
    return Table(
        "Each claim beside its control",
        ("Claim", "Value [95%]", "Control", "Verdict"),
        rows,
        "claims",
    )


def _what_ran(result: EnergyResult) -> Table:
    options, counts = result.options, result.counts
    classes = f"{counts['valid']:,} valid, {counts['invalid']:,} invalid"
    how = f"its own states: {result.view}" if result.view else f"{options.pooling} pooling"
    how += f", in {options.dtype}" if options.dtype != "float32" else ""
    encoder = f"{options.model} ({options.revision[:10]}), {how}"
    shares = ", ".join(f"{x:.1%}" for x in np.nan_to_num(result.variance_shares))
    rows = [
        ("Chains", f"{counts['chains']:,} from {options.source}"),
        ("Measured", f"{counts['measured']:,} for {counts['questions']:,} questions: {classes}"),
        ("Decoder" if result.view else "Encoder", encoder if options.model else None),
        ("Energy", f"{options.variant}, with goal: {options.goal}"),
        ("Variance in PC1, PC2, PC3", shares),
        *((title, f"{counts[name]:,}") for name, title in _COUNTS.items() if counts.get(name)),
    ]
    return Table("What ran", ("", ""), rows, "what-ran", detail=True)


def _means(result: EnergyResult) -> Table:
    return Table(
        "Mean over chains. Path length to normal acceleration follow "
        + ("the first state and the steps" if result.view else "question, steps and answer"),
        ("Measure", "Mean [95%]", "Undefined"),
        [
            (_term(name), interval(result.means[name], ".4g"), result.means[name].excluded or "")
            for name in TITLES
        ],
        "means",
        detail=True,
    )


def _conservation(result: EnergyResult) -> Blocks:
    rows = []
    for name, each in result.conservation.items():
        verdict = each.verdict
        difference = interval(verdict.effect or each.difference, "+.2f")
        finding = verdict.brief(".2g", ("own is larger", "own is smaller"))
        if verdict.direction < 0 and reproduces_nearly_all(each.within, each.across):
            finding = f"nearly the same, though {finding}"
        changes = number(each.within, ".3g"), number(each.across, ".3g")
        rows.append((_term(f"{name}_change"), *changes, difference, finding))
    caption = (
        "Conservation: from a chain's first step to its last, and to another chain's last. "
        "A conserved quantity would not change at all"
    )
    columns = ("", "Own", "Another", "Difference [95%]", "Verdict")
    return [Table(caption, columns, rows, "conservation")] if rows else []


def _paper(paper: PaperProtocol) -> Blocks:
    blocks: Blocks = [
        Table(
            "The paper's protocol, which gives no verdict here: Student's t, with every chain "
            "taken as independent and p not corrected for the number of tests",
            ("Measure", "Valid", "Invalid", "t", "p", "d"),
            [(title, *astuple(paper.t_tests[name])[:5]) for name, title in TITLES.items()],
            "t-tests",
            detail=True,
        ),
        Table(
            "The paper's correlations",
            ("Between", "r"),
            [(title, paper.correlations[name]) for name, title in _CORRELATIONS.items()],
            "correlations",
        ),
    ]
    if paper.manova:
        rows = [
            (term, test, *(values[column] for column in _MANOVA_COLUMNS))
            for term, tests in paper.manova.items()
            for test, values in tests.items()
        ]
        columns = ("Term", "Test", "Value", "DF", "Error DF", "F", "p")
        caption = "The paper's MANOVA of a chain's mean in three PCs"
        blocks.append(Table(caption, columns, rows, "manova", detail=True))
    else:
        blocks.append(Text("No MANOVA: the chains span under three PCs, or an effect is zero."))
    return [*blocks, _classification(paper.classification)]


def _classification(scores: Classification) -> Table:
    columns = ("precision", "recall", "f1-score")
    called = dict(zip(("invalid", "valid"), scores.confusion, strict=True))
    return Table(
        "The paper's rule: valid if the action changes by less than 0.5, on its 20% of the rows",
        ("Truth", "Called invalid", "Called valid", "Precision", "Recall", "F1", "Chains"),
        [
            (name, *called.get(name, ("", "")), *(row[x] for x in columns), round(row["support"]))
            for name, row in scores.report.items()
        ],
        "action-rule",
    )


def _sound(sound: SoundProtocol) -> Blocks:
    blocks: Blocks = [
        Table(
            "The sound protocol: AUROC for validity, with each question as one draw. 0.5 is "
            "chance; higher values count as valid, but lower ones for H. The intervals do not "
            "allow for their number",
            ("Measure", "AUROC [95%]"),
            [(_term(name), interval(sound.auroc[name])) for name in TITLES],
            "auroc",
            detail=True,
        )
    ]
    if not sound.cross_validation:
        return [*blocks, Text("No cross-validation: each class must occur in five questions.")]
    rows: list[tuple[object, ...]] = [
        (name, interval(scores.auroc), number(scores.accuracy, ".2%"))
        for name, scores in sound.cross_validation.models.items()
    ]
    rows.append(("majority class", 0.5, number(sound.majority_rate, ".2%")))
    gain = interval(sound.cross_validation.energy_gain, "+.3f")
    rows.append(("gain from adding energy to relevance", gain, None))
    caption = "Logistic regression, in five folds grouped by question"
    return [*blocks, Table(caption, ("Features", "AUROC [95%]", "Accuracy"), rows, "regression")]


def _published(result: EnergyResult) -> Blocks:
    rows = [
        (x.where, x.quantity, x.published, _digits(x.computed), "yes" if x.reproduced else "no")
        for x in result.published
    ]
    columns = ("Where", "Quantity", "Published", "Computed", "Met")
    return [Table("Beside the paper", columns, rows, "published")] if rows else []


def _digits(value: float | None) -> object:
    """Four decimals, as most published values have."""
    return number(value, ".4f") if isinstance(value, float) and abs(value) > 1e-4 else value


def _sentences(result: EnergyResult, paper: PaperProtocol, sound: SoundProtocol) -> Iterator[str]:
    """A result without verdicts says so once."""
    energy, relevance = sound.auroc[result.energy_column], sound.auroc["relevance"]
    chance, first = sound.verdicts.get("chance", NO_VERDICT), sound.first_choice
    line = (
        f"The AUROC of −H is {interval(energy)}, and that of plain cosine relevance "
        f"{interval(relevance) or 'undefined'}."
    )
    if findings.is_relevance(result, sound):
        line = f"Relevance alone reproduces all or nearly all of what energy finds. {line}"
    yield line
    yield chance.sentence("the AUROC of −H", "chance", ".3f")
    if sound.verdicts:
        yield sound.verdicts["relevance"].sentence("the AUROC of −H", "that of relevance", ".3f")
    if held_out := sound.cross_validation:
        if sound.verdicts:
            subject = "the held-out AUROC of relevance with energy"
            yield held_out.verdict.sentence(subject, "that of relevance alone", ".3f")
        if steps := held_out.models.get("number of steps"):
            yield f"The number of steps alone has an AUROC of {interval(steps.auroc)}."
    if first["energy"].n:
        line = (
            f"In the {first['energy'].n:,} question(s) with chains of both kinds, the lowest "
            f"energy picks a valid one in {first['energy']:.0%}, the highest relevance in "
            f"{first['relevance']:.0%} and chance in {first['chance'].estimate:.0%}."
        )
        if choice := sound.verdicts.get("first_choice"):
            line += " " + choice.sentence("energy's rate", "chance", ".0%")
        yield line
    yield (
        f"The paper's logistic regression scores {paper.logistic_accuracy:.2%} where the "
        f"majority class scores {sound.majority_rate:.2%}; its action rule scores "
        f"{paper.classification.accuracy:.1%} against {paper.classification.majority_rate:.1%}."
    )


SECTION = Section(
    EnergyResult, "Energy", tables, plots, findings=findings.findings, about=findings.about
)
