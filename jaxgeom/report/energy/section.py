"""The energy stage's tables: what was measured, the paper's tests, then their controls."""

from collections.abc import Iterator
from dataclasses import astuple

import numpy as np

from jaxgeom.analysis.energy.result import (
    Classification,
    EnergyResult,
    PaperProtocol,
    SoundProtocol,
)
from jaxgeom.analysis.energy.titles import TITLES
from jaxgeom.report.blocks import Blocks, Plot, Table, Text
from jaxgeom.report.section import Section
from jaxgeom.report.wording import interval, number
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
    blocks: Blocks = [_what_ran(result), _means(result), *_conservation(result)]
    if not (result.paper and result.sound):
        valid, invalid = result.counts["valid"], result.counts["invalid"]
        untested = Text(
            f"No test of valid against invalid was run: {valid:,} measured chains are valid and "
            f"{invalid:,} invalid, and the tests need two of each."
        )
        return [*blocks, untested]
    blocks += [*_paper(result.paper), *_sound(result.sound), *_published(result)]
    return [*blocks, *map(Text, _findings(result.paper, result.sound, result.energy_column))]


def plots(result: EnergyResult) -> list[Plot]:
    from jaxgeom.report.energy import distributions, paths

    chains = result.table[result.table.status == "measured"]
    return [] if chains.empty else distributions.plots(result, chains) + paths.plots(result, chains)


def _what_ran(result: EnergyResult) -> Table:
    options, counts = result.options, result.counts
    classes = f"{counts['valid']:,} valid, {counts['invalid']:,} invalid"
    encoder = f"{options.model} ({options.revision[:10]}), {options.pooling} pooling"
    shares = ", ".join(f"{x:.1%}" for x in np.nan_to_num(result.variance_shares))
    rows = [
        ("Chains", f"{counts['chains']:,} from {options.source}"),
        ("Measured", f"{counts['measured']:,} for {counts['questions']:,} questions: {classes}"),
        ("Encoder", encoder if options.model else None),
        ("Energy", f"{options.variant}, with goal: {options.goal}"),
        ("Variance in PC1, PC2, PC3", shares),
        *((title, f"{counts[name]:,}") for name, title in _COUNTS.items() if counts.get(name)),
    ]
    return Table("What ran", ("", ""), rows, "what-ran")


def _means(result: EnergyResult) -> Table:
    return Table(
        "Mean over chains. Path length to normal acceleration follow question, steps and answer",
        ("Measure", "Mean [95%]", "Undefined"),
        [
            (title, interval(result.means[name], ".4g"), result.means[name].excluded or "")
            for name, title in TITLES.items()
        ],
        "means",
        detail=bool(result.paper),
    )


def _conservation(result: EnergyResult) -> Blocks:
    rows = []
    for name, each in result.conservation.items():
        verdict = each.verdict
        difference = interval(verdict.effect or each.difference, "+.2f")
        finding = verdict.brief(".2g", ("own is larger", "own is smaller"))
        if verdict.direction < 0 and reproduces_nearly_all(each.within, each.across):
            finding = f"nearly the same, though {finding}"
        rows.append((TITLES[f"{name}_change"], each.within, each.across, difference, finding))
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
            [(title, interval(sound.auroc[name])) for name, title in TITLES.items()],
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
        (x.where, x.quantity, x.published, _digits(x.computed), "yes" if x.reproduced else "NO")
        for x in result.published
    ]
    agreeing = sum(x.reproduced for x in result.published)
    note = f"{agreeing} of {len(rows)} published values are met, within 1% or their last digit."
    if not result.as_published:
        note += " The paper used all of eOBQA and bert-base-uncased; this run is not known to."
    columns = ("Where", "Quantity", "Published", "Computed", "Met")
    return [Table("Beside the paper", columns, rows, "published"), Text(note)] if rows else []


def _digits(value: float | None) -> object:
    """Four decimals, as most published values have."""
    return number(value, ".4f") if isinstance(value, float) and abs(value) > 1e-4 else value


def _findings(paper: PaperProtocol, sound: SoundProtocol, column: str) -> Iterator[str]:
    """A result without verdicts says so once."""
    energy, relevance = sound.auroc[column], sound.auroc["relevance"]
    chance, first = sound.verdicts.get("chance", NO_VERDICT), sound.first_choice
    line = (
        f"The AUROC of −H is {interval(energy)}, and that of plain cosine relevance "
        f"{interval(relevance) or 'undefined'}."
    )
    if chance.found and reproduces_nearly_all(relevance.estimate, energy.estimate, 0.5):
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


SECTION = Section(EnergyResult, "Energy", tables, plots)
