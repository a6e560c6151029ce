"""The energy stage's tables: what was measured, the paper's tests, then their controls."""

from pathlib import Path

from jaxgeom.report.blocks import Number, Plot, Table, Text
from jaxgeom.report.energy.titles import TITLES
from jaxgeom.report.section import Folder, Section
from jaxgeom.report.wording import Saved, interval, number
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_per_example, read_result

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
_MANOVA_COLUMNS = ("Value", "Num DF", "Den DF", "F Value", "Pr > F")

Blocks = list[Text | Table]


def tables(folder: Path) -> Blocks:
    result = read_result(folder, "energy")
    blocks: Blocks = [_what_ran(result), _means(result), *_conservation(result)]
    if result["paper"]:
        blocks += [*_paper(result["paper"]), *_sound(result)]
    else:
        counts = result["counts"]
        blocks.append(
            Text(
                f"No test of valid against invalid was run: {counts['valid']:,} measured chains "
                f"are valid and {counts['invalid']:,} invalid, and the tests need two of each."
            )
        )
    if result.get("published"):
        blocks += _published(result)
    return blocks + (_findings(result) if result["sound"] else [])


def plots(folder: Path) -> list[Plot]:
    from jaxgeom.report.energy import distributions as energy_distributions
    from jaxgeom.report.energy import paths as energy_paths

    result, chains = read_result(folder, "energy"), read_per_example(folder, "energy")
    chains = chains[chains.status == "measured"]
    if chains.empty:
        return []
    return energy_distributions.plots(result, chains) + energy_paths.plots(result, chains)


def _what_ran(result: Saved) -> Table:
    options, counts = result["options"], result["counts"]
    rows = [
        ("Chains", f"{counts['chains']:,} from {options['source']}"),
        (
            "Measured",
            f"{counts['measured']:,} for {counts['questions']:,} questions: "
            f"{counts['valid']:,} valid, {counts['invalid']:,} invalid",
        ),
        (
            "Encoder",
            f"{options['model']} ({options['revision'][:10]}), {options['pooling']} pooling",
        ),
        ("Energy", f"{options['variant']}, with goal: {options['goal']}"),
        (
            "Variance in PC1, PC2, PC3",
            ", ".join(f"{x or 0:.1%}" for x in result["variance_shares"]),
        ),
        *((title, f"{counts[name]:,}") for name, title in _COUNTS.items() if counts[name]),
    ]
    return Table("What ran", ("", ""), rows, "what-ran")


def _means(result: Saved) -> Table:
    return Table(
        "Mean over chains. Path length to normal acceleration follow question, steps and answer",
        ("Measure", "Mean [95%]", "Undefined"),
        [
            (title, interval(result["means"][name], ".4g"), result["undefined"].get(name, ""))
            for name, title in TITLES.items()
        ],
        "means",
        detail=bool(result["paper"]),
    )


def _conservation(result: Saved) -> Blocks:
    rows = []
    for name, each in result["conservation"].items():
        verdict = Verdict.read(each.get("verdict"))
        difference = interval(plain(verdict.effect) or each["difference"], "+.2f")
        finding = verdict.brief(".2g", ("own is larger", "own is smaller"))
        if verdict.direction < 0 and reproduces_nearly_all(each["within"], each["across"]):
            finding = f"nearly the same, though {finding}"
        rows.append((TITLES[f"{name}_change"], each["within"], each["across"], difference, finding))
    caption = (
        "Conservation: from a chain's first step to its last, and to another chain's last. "
        "A conserved quantity would not change at all"
    )
    columns = ("", "Own", "Another", "Difference [95%]", "Verdict")
    return [Table(caption, columns, rows, "conservation")] if rows else []


def _paper(paper: Saved) -> Blocks:
    fields = ("valid_mean", "invalid_mean", "t", "p", "cohens_d")
    blocks: Blocks = [
        Table(
            "The paper's protocol, which gives no verdict here: Student's t, with every chain "
            "taken as independent and p not corrected for the number of tests",
            ("Measure", "Valid", "Invalid", "t", "p", "d"),
            [
                (title, *(paper["t_tests"][name][x] for x in fields))
                for name, title in TITLES.items()
            ],
            "t-tests",
            detail=True,
        ),
        Table(
            "The paper's correlations",
            ("Between", "r"),
            [
                (title, paper["correlations"][name])
                for name, title in (
                    ("conservation_validity", "Conservation score and validity"),
                    ("angle_magnitude", "Angle and magnitude"),
                    ("angle_magnitude_valid", "Angle and magnitude, valid chains"),
                    ("angle_magnitude_invalid", "Angle and magnitude, invalid chains"),
                )
            ],
            "correlations",
        ),
    ]
    if paper["manova"]:
        rows = [
            (term, test, *(values[column] for column in _MANOVA_COLUMNS))
            for term, tests in paper["manova"].items()
            for test, values in tests.items()
        ]
        columns = ("Term", "Test", "Value", "DF", "Error DF", "F", "p")
        caption = "The paper's MANOVA of a chain's mean in three PCs"
        blocks.append(Table(caption, columns, rows, "manova", detail=True))
    else:
        blocks.append(Text("No MANOVA: the chains span under three PCs, or an effect is zero."))
    return [*blocks, _classification(paper["classification"])]


def _classification(scores: Saved) -> Table:
    columns = ("precision", "recall", "f1-score")
    called = dict(zip(("invalid", "valid"), scores["confusion"], strict=True))
    return Table(
        "The paper's rule: valid if the action changes by less than 0.5, on its 20% of the rows",
        ("Truth", "Called invalid", "Called valid", "Precision", "Recall", "F1", "Chains"),
        [
            (name, *called.get(name, ("", "")), *(row[x] for x in columns), round(row["support"]))
            for name, row in scores["report"].items()
            if name != "accuracy"
        ],
        "action-rule",
    )


def _sound(result: Saved) -> Blocks:
    sound = result["sound"]
    blocks: Blocks = [
        Table(
            "The sound protocol: AUROC for validity, with each question as one draw. 0.5 is "
            "chance; higher values count as valid, but lower ones for H. The intervals do not "
            "allow for their number",
            ("Measure", "AUROC [95%]"),
            [(title, interval(sound["auroc"][name])) for name, title in TITLES.items()],
            "auroc",
            detail=True,
        )
    ]
    if not sound["cross_validation"]:
        return [*blocks, Text("No cross-validation: each class must occur in five questions.")]
    rows: list[tuple[object, ...]] = [
        (name, interval(scores["auroc"]), number(scores["accuracy"], ".2%"))
        for name, scores in sound["cross_validation"]["models"].items()
    ]
    rows.append(("majority class", 0.5, number(sound["majority_rate"], ".2%")))
    gain = interval(sound["cross_validation"]["energy_gain"], "+.3f")
    rows.append(("gain from adding energy to relevance", gain, None))
    caption = "Logistic regression, in five folds grouped by question"
    return [*blocks, Table(caption, ("Features", "AUROC [95%]", "Accuracy"), rows, "regression")]


def _published(result: Saved) -> Blocks:
    rows = [
        (x["where"], x["quantity"], x["published"], _digits(x), "yes" if x["reproduced"] else "NO")
        for x in result["published"]
    ]
    agreeing = sum(x["reproduced"] for x in result["published"])
    note = f"{agreeing} of {len(rows)} published values are met, within 1% or their last digit."
    if not result["as_published"]:
        note += " The paper used all of eOBQA and bert-base-uncased; this run is not known to."
    columns = ("Where", "Quantity", "Published", "Computed", "Met")
    return [Table("Beside the paper", columns, rows, "published"), Text(note)]


def _digits(row: Saved) -> object:
    """Four decimals, as most published values have."""
    value = row["computed"]
    return (
        Number(f"{value:.4f}", value) if isinstance(value, float) and abs(value) > 1e-4 else value
    )


def _findings(result: Saved) -> Blocks:
    paper, sound = result["paper"], result["sound"]
    energy = sound["auroc"][f"energy_{result['options']['variant']}"]
    relevance, saved = sound["auroc"]["relevance"], sound.get("verdicts", {})
    chance, against_relevance, choice = (
        Verdict.read(saved.get(name)) for name in ("chance", "relevance", "first_choice")
    )
    scores, first = paper["classification"], sound["first_choice"]
    lines = [
        f"The AUROC of −H is {interval(energy)}, and that of plain cosine relevance "
        f"{interval(relevance) or 'undefined'}."
    ]
    if chance.found and reproduces_nearly_all(relevance["estimate"], energy["estimate"], 0.5):
        lines[0] = f"Relevance alone reproduces all or nearly all of what energy finds. {lines[0]}"
    lines.append(chance.sentence("the AUROC of −H", "chance", ".3f"))
    if saved:
        lines.append(against_relevance.sentence("the AUROC of −H", "that of relevance", ".3f"))
    if sound["cross_validation"]:
        if added := sound["cross_validation"].get("verdict"):
            subject = "the held-out AUROC of relevance with energy"
            lines.append(Verdict.read(added).sentence(subject, "that of relevance alone", ".3f"))
        if steps := sound["cross_validation"]["models"].get("number of steps"):
            lines.append(f"The number of steps alone has an AUROC of {interval(steps['auroc'])}.")
    if first["energy"]["n"]:
        lines.append(
            f"In the {first['energy']['n']:,} question(s) with chains of both kinds, the lowest "
            f"energy picks a valid one in {interval(first['energy'], '.0%')}, the highest "
            f"relevance in {interval(first['relevance'], '.0%')} and chance in "
            f"{first['chance']['estimate']:.0%}."
        )
        if saved:
            lines[-1] += " " + choice.sentence("energy's rate", "chance", ".0%")
    lines.append(
        f"The paper's logistic regression scores {paper['logistic_accuracy']:.2%} where the "
        f"majority class scores {sound['majority_rate']:.2%}; its action rule scores "
        f"{scores['report']['accuracy']:.1%} against {scores['majority_rate']:.1%}."
    )
    return [Text(line) for line in lines]


SECTION: Section = Section(Folder, "Energy", tables, plots)
