"""The topology stage's tables: the measures, the correlation study and the collapse study."""

import math
from collections.abc import Sequence

from jaxgeom.analysis.topology import measures
from jaxgeom.analysis.topology.collapse import Collapse
from jaxgeom.analysis.topology.diagram import Diagram
from jaxgeom.analysis.topology.result import Topology
from jaxgeom.report.blocks import Blocks, Number, Table, Text
from jaxgeom.report.section import Section
from jaxgeom.report.topology import plots, published
from jaxgeom.report.wording import interval, number
from jaxgeom.statistics.verdict import NO_VERDICT

_TITLES = measures.TITLES | {
    "tokens": "Length in tokens",
    "mean_logprob": "Mean log-probability",
    "accuracy": "Accuracy",
}
_CLAIMED = {"accuracy": "accuracy", "total_persistence": "total persistence", "betti_1": "β1"}


def tables(result: Topology) -> Blocks:
    blocks = [*_measures(result), *_correlations(result), published.CORRELATIONS]
    return blocks + (_collapse(result.collapse) if result.collapse else [])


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
            f"token, of the {counts['rips_without_first']:,} among them that are short enough."
        ),
        Table(
            "The layer filtration: means with 95% intervals by problem",
            ("", "First token kept", "First token dropped"),
            [(_TITLES[n], cell(n), cell(f"{n}_without_first")) for n in measures.PER_CHAIN],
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
            "Table 1: correlation with a chain's being correct",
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


SECTION = Section(Topology, "Attention topology", tables, plots.of_run)
DIAGRAM = Section(Diagram, "Persistence diagram", _bar_counts, plots.of_diagram)
