"""Guided decoding against greedy decoding and its controls, beside the published tables."""

from pathlib import Path

from jaxgeom.report.blocks import PALETTE, Number, Plot, Table, Text, new_figure
from jaxgeom.report.section import Folder, Section
from jaxgeom.report.topology.wording import (
    PUBLISHED_ACCURACY,
    PUBLISHED_IMPROVEMENT,
    TASKS,
)
from jaxgeom.report.wording import Saved, interval, number
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.store.records import plain
from jaxgeom.store.results import read_per_example, read_result

_ARMS = {
    "greedy": "Greedy",
    "guided": "Guided",
    "random": "Random rewrites",
    "voting": "Self-consistency",
}


def tables(folder: Path) -> list[Text | Table]:
    result = read_result(folder, "guided")
    return [_what_ran(result), _accuracy(result), *_improvement(result), *_published()]


def plots(folder: Path) -> list[Plot]:
    from matplotlib.ticker import MaxNLocator, MultipleLocator

    options, rows = read_result(folder, "guided")["options"], read_per_example(folder, "guided")
    figure, step = new_figure(8, 3.2), options["interval"]
    monitored, fired = figure.subplots(1, 2)
    for gains in rows.gains[rows.arm == "greedy"][:200]:
        checks = range(step, step * len(gains) + 1, step)
        monitored.plot(checks, gains, ".-", color=PALETTE[0], alpha=0.3, lw=0.7, ms=3)
    monitored.axhline(options["tau"], color=PALETTE[3], label=f"τ = {options['tau']:.3g}")
    monitored.set(xlabel="Generated tokens", ylabel="Persistence gained per token")
    monitored.legend()
    for arm, side in (("guided", -1), ("random", 1)):
        counts = rows.rewritten_at[rows.arm == arm].explode().value_counts()
        if len(counts):
            fired.bar(counts.index + side * step / 6, counts, step / 3, label=_ARMS[arm])
            fired.legend()
    fired.set(xlabel="Generated tokens", ylabel="Rewrites")
    fired.yaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MultipleLocator(step * (1 + rows.length.max() // (9 * step))))
    return [
        Plot(
            "monitor",
            "What the monitor saw on the greedy chains, and where rewrites fired.",
            figure,
        )
    ]


def _what_ran(result: Saved) -> Table:
    options = result["options"]
    source = (
        f"calibrated on {options['held_out']} other problems" if options["held_out"] else "given"
    )
    rows = [
        ("Model", f"{options['model']} ({options['dtype']}, {options['revision'][:10]})"),
        ("Task", f"{options['task_title']}, from {options['data_source']}"),
        ("Problems", f"{options['examples'] - options['held_out']:,}"),
        ("Longest chain allowed", f"{options['max_new_tokens']} tokens"),
        ("τ", f"{options['tau']:.4g}, {source}"),
        (
            "Rewrites",
            f"a check every {options['interval']} tokens; the last {options['window']} are "
            f"searched with {options['beam_width']} beams, at most {options['max_rewrites']} times",
        ),
    ]
    if options["rows_skipped"]:
        rows.append(("Input rows skipped", f"{options['rows_skipped']:,}"))
    if failed := sum(arm["non_finite"] for arm in result["arms"].values()):
        rows.append(("Chains left ungraded as non-finite", f"{failed:,}"))
    return Table("What ran", ("", ""), rows, "what-ran")


def _accuracy(result: Saved) -> Table:
    counts = ("tokens", "rewrites", "chains_rewritten", "chains_changed")
    return Table(
        "Table 2: accuracy with 95% intervals. Tokens include those that were discarded.",
        ("", "Accuracy", "Tokens", "Rewrites", "In chains", "Changed"),
        [
            (_ARMS[name], interval(arm["accuracy"], ".1%"), *(arm[key] for key in counts))
            for name, arm in result["arms"].items()
        ],
        "accuracy",
    )


def _improvement(result: Saved) -> list[Text | Table]:
    if result["not_measurable"]:
        return [Text(f"The effect on accuracy is not measurable: {result['not_measurable']}.")]
    improvements, saved = result["improvements"], result.get("verdicts", {})
    verdicts = {name: Verdict.read(saved.get(name)) for name in improvements}
    rows = [
        (
            _ARMS[name],
            interval(plain(verdicts[name].effect) or each["mean"], "+.1%"),
            number(each["sd"], ".1%"),
            each["gained"],
            each["lost"],
            each["p_paired_t"],
            each["p_mcnemar"],
        )
        for name, each in improvements.items()
    ]
    columns = ("Against", "Improvement", "SD", "Gained", "Lost", "p, paired t", "p, McNemar")
    findings = [
        each.sentence("guided accuracy", f"that of {_ARMS[name].lower()}", ".1%")
        for name, each in verdicts.items()
    ]
    accuracy = {name: arm["accuracy"]["estimate"] for name, arm in result["arms"].items()}
    if verdicts["greedy"].direction > 0 and reproduces_nearly_all(
        accuracy.get("random"), accuracy["guided"], accuracy["greedy"]
    ):
        findings.insert(0, "Rewrites at random places reproduce all or nearly all of the gain.")
    summary = " ".join(findings)
    if voting := result["arms"].get("voting"):
        samples = voting["samples_per_problem"]
        summary += f" Self-consistency had {samples:.1f} samples per problem"
        summary += ", and under three there is no real vote." if samples < 3 else "."
    return [
        Table(
            "Table 3: guided accuracy minus each other arm's, paired by problem. The paired t is "
            "the paper's test; the verdicts rest on McNemar's exact one",
            columns,
            rows,
            "improvement",
        ),
        Text(summary),
    ]


def _published() -> list[Table]:
    return [
        Table(
            "Published Table 2, in percent. GPT-4's API gives no attention to repeat its row with.",
            ("Baseline → guided", *TASKS.values()),
            [
                (
                    model,
                    *(
                        Number(f"{a} → {b}", a, guided=b)
                        for a, b in zip(values[:3], values[3:], strict=True)
                    ),
                )
                for model, values in PUBLISHED_ACCURACY.items()
            ],
            "published-accuracy",
        ),
        Table(
            "Published Table 3, in points",
            ("", "Improvement", "SD", "p, paired t"),
            [(TASKS[task], *values) for task, values in PUBLISHED_IMPROVEMENT.items()],
            "published-improvement",
        ),
    ]


SECTION: Section = Section(Folder, "Topology-guided decoding", tables, plots)
