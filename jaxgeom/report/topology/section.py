"""The topology stage's tables: the measures, the correlation study and the collapse study."""

import math
from collections.abc import Sequence
from dataclasses import replace

from jaxgeom.analysis.topology import measures
from jaxgeom.analysis.topology.collapse import Collapse
from jaxgeom.analysis.topology.diagram import Diagram
from jaxgeom.analysis.topology.result import Topology
from jaxgeom.report.blocks import Blocks, Number, Table, Term, Text
from jaxgeom.report.findings import Finding, Strength, tested_first
from jaxgeom.report.section import Section
from jaxgeom.report.topology import plots, published
from jaxgeom.report.wording import counted, interval, listed, number
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import NO_VERDICT

_TITLES = measures.TITLES | {
    "tokens": "Length in tokens",
    "mean_logprob": "Mean log-probability",
    "accuracy": "Accuracy",
}
_CLAIMED = {"accuracy": "accuracy", "total_persistence": "total persistence", "betti_1": "β1"}
_MEANINGS = {
    "total_persistence": "The summed lifetimes, in layers, of all features",
    "h0_persistence": "That of separate groups of tokens",
    "h1_persistence": "That of loops",
    "h2_persistence": "That of enclosed hollows",
    "mean_persistence": "The mean lifetime of a feature",
    "persistence_gain": "The persistence that each generated token adds",
    "capacity": "The paper's estimate of how many steps a model can take, up to a factor",
    "h1_bars": "The number of loops that ever form",
    "h2_bars": "The number of hollows that ever form",
    "betti_0": "The groups that are left at the last layer",
    "betti_1": "The loops that are left",
    "betti_2": "The hollows that are left",
    "rips_persistence": "Lifetimes within each single layer, as weaker attention is let in",
}
_ABOUT = (
    "Here attention is measured, and not hidden states. Layer by layer, strong attention links "
    "tokens into groups, loops and hollows; a feature's persistence is how many layers it lasts."
)


def tables(result: Topology) -> Blocks:
    collapse = _collapse(result.collapse) if result.collapse else []
    folded = [*_correlations(result), published.CORRELATIONS, *collapse[1:]]
    return [
        *_claim(result),
        *collapse[:1],
        *_measures(result),
        *(replace(x, detail=True) for x in folded),
    ]


def findings(result: Topology) -> list[Finding]:
    total, tokens = (result.means[name].estimate for name in ("total_persistence", "tokens"))
    dropped = result.means["total_persistence_without_first"].estimate
    said = [
        f"A chain's total persistence is {total:.4g} on average, over {tokens:.0f} tokens; without "
        f"the first token, which often draws most attention, it is {dropped:.4g}.",
    ]
    if constants := [_TITLES[name] for name in result.constants if name in measures.PER_CHAIN]:
        said.append(
            f"These are the same on every chain, and so tell nothing: {', '.join(constants)}."
        )
    described = [Finding(each, Strength.UNTESTED, "measures") for each in said]
    falls = _on_the_falls(result.collapse) if result.collapse else []
    return tested_first([_on_correctness(result), *falls, *described])


def _on_correctness(result: Topology) -> Finding:
    if result.not_measurable:
        sentence = (
            "Whether persistence goes with correct answers was not tested: "
            f"{result.not_measurable}."
        )
        return Finding(sentence, Strength.TOO_LITTLE_DATA)
    total, length = (result.correlations[name] for name in ("total_persistence", "tokens"))
    raw, fixed = (result.verdicts.get(k, NO_VERDICT) for k in ("pearson", "pearson_fixed_length"))
    by_length = reproduces_nearly_all(length.pearson.estimate, total.pearson.estimate)
    strength = Strength.of(
        fixed if fixed.tested else raw, explained=raw.found and by_length and not fixed.found
    )
    deciding = total.pearson_fixed_length if fixed.found else total.pearson
    claim = f"More persistence goes with {'correct' if deciding.estimate > 0 else 'wrong'} answers"
    opening = {
        Strength.FOUND: claim,
        Strength.EXPLAINED: f"{claim}, but length alone tells as much",
        Strength.NOT_DETECTED: (
            "There is no clear sign that persistence goes with correct answers beyond length"
        ),
    }.get(strength, "Persistence was not tested against correct answers")
    figures = {
        " as it is": total.pearson,
        " with length held fixed": total.pearson_fixed_length,
        " for length alone": length.pearson,
    }
    known = [f"{x.estimate:.2f}{what}" for what, x in figures.items() if not math.isnan(x.estimate)]
    sentence = f"{opening}: its correlation with being correct is {listed(known or ['undefined'])}."
    return Finding(sentence, strength, "claim")


def _on_the_falls(collapse: Collapse) -> list[Finding]:
    found = []
    for name in ("accuracy", "total_persistence") if collapse.verdicts else ():
        verdict, spec = collapse.verdicts[name], ".0%" if name == "accuracy" else ".0f"
        first, last = (collapse.curves[name][end].estimate for end in (0, -1))
        said = (
            f"A fall in {_CLAIMED[name]} on longer problems was not "
            f"{'seen' if verdict.tested else 'tested'}"
        )
        if verdict.found:
            said = f"{_TITLES[name]} falls once a problem needs {collapse.drops[name]} steps"
        if not math.isnan(first - last):
            said += (
                f": it is {first:{spec}} at {counted(collapse.steps[0], 'step')} and "
                f"{last:{spec}} at {collapse.steps[-1]}"
            )
        found.append(Finding(f"{said}.", Strength.of(verdict), "collapse"))
    return found


def _claim(result: Topology) -> Blocks:
    if result.not_measurable:
        return []
    rows = [
        (
            Term(_TITLES[name], meaning),
            *(interval(x, ".2f") for x in (each.pearson, each.pearson_fixed_length)),
        )
        for name, meaning in {
            "total_persistence": _MEANINGS["total_persistence"],
            "tokens": "A control, since longer texts have more features",
            "mean_logprob": "A control: how sure the model was of its own tokens",
        }.items()
        if (each := result.correlations.get(name))
    ]
    caption = "Correlation with a chain's being correct: the paper's measure, and two controls"
    return [Table(caption, ("Measure", "Pearson", "Length held fixed"), rows, "claim")]


def _measures(result: Topology) -> Blocks:
    counts, options, means = result.counts, result.options, result.means

    def cell(name: str) -> str | None:
        if name in result.constants:
            return Number(f"constant, {means[name].estimate:g}", means[name].estimate)
        return interval(means[name], ".4g")

    heads = f"heads {', '.join(map(str, options.heads))}" if options.heads else "all heads"
    skipped = f", less {counts['non_finite']:,} that were not finite" * bool(counts["non_finite"])
    return [
        Text(
            f"{counts['chains']:,} chains{skipped}, of {counts['problems']:,} problems and "
            f"{means['tokens'].estimate:.0f} tokens on average with the prompt. Attention is "
            f"the mean of {heads}, and an edge enters at a weight of {options.threshold}. Rips "
            f"persistence, summed over layers, is of {counts['rips']:,} chains; without the first "
            f"token, of the {counts['rips_without_first']:,} among them that are short enough.",
            detail=True,
        ),
        Table(
            "The layer filtration: means with 95% intervals by problem",
            ("", "First token kept", "First token dropped"),
            [
                (Term(_TITLES[n], _MEANINGS[n]), cell(n), cell(f"{n}_without_first"))
                for n in measures.PER_CHAIN
            ],
            "measures",
        ),
    ]


def _correlations(result: Topology) -> Blocks:
    findings = Text(" ".join(result.findings()))
    if result.not_measurable:
        return [findings]
    varying = {name: each for name, each in result.correlations.items() if each.constant is None}

    def table(file: str, caption: str, **columns: str) -> Table:
        rows = [
            (_TITLES[name], *(interval(getattr(each, key), ".2f") for key in columns))
            for name, each in varying.items()
        ]
        return Table(caption, ("", *columns.values()), rows, file)

    blocks: Blocks = [
        table(
            "correlations",
            "Correlation with a chain's being correct",
            pearson="Pearson",
            spearman="Spearman",
            auroc="AUROC",
        ),
        table(
            "correlations-fixed-length",
            "The same with the lengths of prompt and chain held fixed",
            pearson_fixed_length="Pearson",
            spearman_fixed_length="Spearman",
        ),
    ]
    if any(each.pearson_by_problem.n for each in varying.values()):
        blocks.append(
            table(
                "correlations-by-problem",
                "Pearson correlation of a problem's mean with its share of correct chains",
                pearson_by_problem="Raw",
                pearson_by_problem_fixed_length="Length held fixed",
            )
        )
    if constants := [_TITLES[name] for name in result.correlations if name not in varying]:
        blocks.append(Text(f"Constant, so correlated with nothing: {'; '.join(constants)}."))
    if any(math.isnan(each.pearson.low) for each in varying.values()):
        blocks.append(Text("A measure has no interval where it varies too little."))
    note = (
        "The tables' intervals do not allow for their number: expect one in twenty to miss zero "
        "by chance."
    )
    return [*blocks, findings, Text(note)]


def _drop_findings(collapse: Collapse) -> list[str]:
    claim = "Published: accuracy, persistence and β1 fall together, at 8 steps for LLaMA-70B."
    if not collapse.verdicts:
        return [NO_VERDICT.sentence("each length", "the shorter ones"), claim]
    lines = ["A measure drops at the first length where it is below a shorter length's."]
    for name, steps in collapse.drops.items():
        verdict, spec = collapse.verdicts[name], ".0%" if name == "accuracy" else ".3g"
        if verdict.found:
            lines.append(f"{_TITLES[name]} drops at {steps} steps, by {verdict.effect:{spec}}.")
        elif name in _CLAIMED and verdict.tested:
            lines.append(f"A drop in {_CLAIMED[name]} was {verdict.brief(spec)}.")
        elif name in _CLAIMED and name != "accuracy":
            lines.append(f"A drop in {_CLAIMED[name]} was not tested: {verdict.reason}.")
    return [*lines, "The tests allow for the search over lengths and measures.", claim]


def _collapse(collapse: Collapse) -> Blocks:
    shown = {"accuracy": ".0%", "total_persistence": ".0f", "persistence_gain": ".2f"}
    columns: dict[str, Sequence[object]] = {"Steps": collapse.steps}
    columns["Tokens"] = [round(each.estimate) for each in collapse.curves["tokens"]]
    for name, spec in shown.items():
        columns[_TITLES[name]] = [interval(each, spec) for each in collapse.curves[name]]
    for name in "betti_0", "betti_1", "betti_2":
        columns[_TITLES[name]] = [number(each.estimate, ".3g") for each in collapse.curves[name]]
    caption = "Collapse: by the number of steps that a problem needs"
    blocks: Blocks = [
        Table(caption, list(columns), list(zip(*columns.values(), strict=True)), "collapse"),
        Text(" ".join(_drop_findings(collapse))),
    ]
    if collapse.not_measurable:
        blocks.append(Text(f"A fall in accuracy is not measurable: {collapse.not_measurable}."))
    elif collapse.verdicts and math.isfinite(collapse.c):
        fit = (
            f"The estimate c·Π/log Π equals the last length before accuracy drops, "
            f"{collapse.longest_solved}, at c = {collapse.c:.3g}. With that c it gives "
            f"{collapse.capacity[-1]:.2g} steps on the longest problems. It is a fit, and "
            "no guarantee."
        )
        blocks.append(Text(fit))
    return blocks


def _bar_counts(diagram: Diagram) -> Blocks:
    rows = [
        (f"H{k}", len(diagram[k]), diagram.betti_signature[k], lifetimes.sum())
        for k, lifetimes in enumerate(diagram.lifetimes)
    ]
    return [Table("By dimension", ("", "Bars", "Never dying", "Total persistence"), rows)]


SECTION = Section(
    Topology, "Attention topology", tables, plots.of_run, findings=findings, about=lambda _: _ABOUT
)
DIAGRAM = Section(Diagram, "Persistence diagram", _bar_counts, plots.of_diagram)
