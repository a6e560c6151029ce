"""The topology stage's tables: the measures, the correlation study and the collapse study."""

from pathlib import Path

from jaxgeom.report.blocks import Number, Plot, Table, Text
from jaxgeom.report.section import Folder, Section
from jaxgeom.report.topology.wording import (
    PER_CHAIN,
    PUBLISHED_CORRELATIONS,
    TASKS,
    TITLES,
)
from jaxgeom.report.wording import Saved, interval, number
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.store.results import read_per_example, read_result

Blocks = list[Text | Table]

_CLAIMED = {"accuracy": "accuracy", "total_persistence": "total persistence", "betti_1": "β1"}


def tables(folder: Path) -> Blocks:
    result = read_result(folder, "topology")
    blocks = [*_measures(result), *_correlations(result), _published()]
    return blocks + (_collapse(result["collapse"]) if result["collapse"] else [])


def plots(folder: Path) -> list[Plot]:
    from jaxgeom.report.topology import plots as topology_plots

    return topology_plots.plots(
        read_result(folder, "topology"), read_per_example(folder, "topology")
    )


def _measures(result: Saved) -> Blocks:
    counts, options, means = result["counts"], result["options"], result["means"]

    def cell(name: str) -> str | None:
        if name in result["constants"]:
            return Number(f"constant, {means[name]['estimate']:g}", means[name]["estimate"])
        return interval(means[name], ".4g")

    heads = f"heads {', '.join(map(str, options['heads']))}" if options["heads"] else "all heads"
    skipped = (
        f", less {counts['non_finite']:,} that were not finite" if counts["non_finite"] else ""
    )
    return [
        Text(
            f"{counts['chains']:,} chains{skipped}, of {counts['problems']:,} problems and "
            f"{means['tokens']['estimate']:.0f} tokens on average with the prompt. Attention is "
            f"the mean of {heads}, and an edge enters at a weight of {options['threshold']}. Rips "
            f"persistence, summed over layers, is of {counts['rips']:,} chains; without the first "
            f"token, of the {counts['rips_without_first']:,} among them that are short enough."
        ),
        Table(
            "The layer filtration: means with 95% intervals by problem",
            ("", "First token kept", "First token dropped"),
            [(TITLES[name], cell(name), cell(f"{name}_without_first")) for name in PER_CHAIN],
            "measures",
        ),
    ]


def _correlations(result: Saved) -> Blocks:
    if result["not_measurable"]:
        return [
            Text(f"The correlation with accuracy is not measurable: {result['not_measurable']}.")
        ]
    found = result["correlations"]
    varying = {name: each for name, each in found.items() if each["constant"] is None}

    def table(file: str, caption: str, **columns: str) -> Table:
        rows = [
            (TITLES[name], *(interval(each[key], ".2f") for key in columns))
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
    if result["options"]["samples"] > 1:
        blocks.append(
            table(
                "correlations-by-problem",
                "Pearson correlation of a problem's mean with its share of correct chains",
                pearson_by_problem="Raw",
                pearson_by_problem_fixed_length="Length held fixed",
            )
        )
    if constants := [TITLES[name] for name in found if name not in varying]:
        blocks.append(Text(f"Constant, so correlated with nothing: {'; '.join(constants)}."))
    if any(each["pearson"]["low"] is None for each in varying.values()):
        blocks.append(Text("A measure has no interval where it varies too little."))
    if "total_persistence" in varying:
        blocks.append(Text(" ".join(_persistence_findings(result))))
    note = (
        "The tables' intervals do not allow for their number: expect one in twenty to miss zero "
        "by chance."
    )
    return [*blocks, Text(note)]


def _persistence_findings(result: Saved) -> list[str]:
    raw, fixed = (
        Verdict.read(result.get("verdicts", {}).get(name))
        for name in ("pearson", "pearson_fixed_length")
    )
    total, length = (
        result["correlations"][name]["pearson"]["estimate"]
        for name in ("total_persistence", "tokens")
    )
    lines = [
        raw.sentence("the correlation of total persistence with correctness", "zero", ".2f"),
        fixed.sentence("the correlation with length held fixed", "zero", ".2f"),
    ]
    if raw.found and reproduces_nearly_all(length, total):
        lines.insert(
            0,
            "Length alone reproduces all or nearly all of persistence's correlation: "
            f"{length:.2f} against {total:.2f}.",
        )
    return lines


def _published() -> Table:
    return Table(
        "Published Table 1, for much larger models",
        ("Pearson, Spearman", *TASKS.values()),
        [
            (
                TITLES[name],
                *(
                    Number(f"{r:.2f}, {rho:.2f}", r, Spearman=rho)
                    for r, rho in zip(values[:3], values[3:], strict=True)
                ),
            )
            for name, values in PUBLISHED_CORRELATIONS.items()
        ],
        "published",
    )


def _drop_findings(collapse: Saved) -> list[str]:
    published = "Published: accuracy, persistence and β1 fall together, at 8 steps for LLaMA-70B."
    if "verdicts" not in collapse:
        return [Verdict.read(None).sentence("each length", "the shorter ones"), published]
    lines = ["A measure drops at the first length where it is below a shorter length's."]
    for name, steps in collapse["drops"].items():
        verdict = Verdict.read(collapse["verdicts"][name])
        spec = ".0%" if name == "accuracy" else ".3g"
        if verdict.found:
            lines.append(f"{TITLES[name]} drops at {steps} steps, by {verdict.effect:{spec}}.")
        elif name in _CLAIMED and verdict.tested:
            lines.append(f"A drop in {_CLAIMED[name]} was {verdict.brief(spec)}.")
        elif name in _CLAIMED and name != "accuracy":
            lines.append(f"A drop in {_CLAIMED[name]} was not tested: {verdict.reason}.")
    return [*lines, "The tests allow for the search over lengths and measures.", published]


def _collapse(collapse: Saved) -> Blocks:
    curves = collapse["curves"]
    shown = {"accuracy": ".0%", "total_persistence": ".0f", "persistence_gain": ".2f"}

    def row(index: int) -> list[object]:
        betti = [number(curves[f"betti_{k}"][index]["estimate"], ".3g") for k in range(3)]
        cells = [interval(curves[name][index], spec) for name, spec in shown.items()]
        return [
            collapse["steps"][index],
            round(curves["tokens"][index]["estimate"]),
            *cells,
            *betti,
        ]

    blocks: Blocks = [
        Table(
            "Collapse: by the number of steps that a problem needs",
            ("Steps", "Tokens", *(TITLES[name] for name in shown), "β0", "β1", "β2"),
            [row(index) for index in range(len(collapse["steps"]))],
            "collapse",
        ),
        Text(" ".join(_drop_findings(collapse))),
    ]
    if collapse["not_measurable"]:
        blocks.append(Text(f"A fall in accuracy is not measurable: {collapse['not_measurable']}."))
    elif collapse["c"] and "verdicts" in collapse:
        blocks.append(
            Text(
                f"The estimate c·Π/log Π equals the last length before accuracy drops, "
                f"{collapse['longest_solved']}, at c = {collapse['c']:.3g}. With that c it gives "
                f"{collapse['capacity'][-1]:.2g} steps on the longest problems. It is a fit, and "
                "no guarantee."
            )
        )
    return blocks


SECTION: Section = Section(Folder, "Attention topology", tables, plots)
