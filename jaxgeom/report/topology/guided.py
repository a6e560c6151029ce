"""Guided decoding against greedy decoding and its controls, beside the published tables."""

from operator import attrgetter

from jaxgeom.analysis.topology.evaluation import GuidedEvaluation
from jaxgeom.report.blocks import PALETTE, Plot, Table, Text, new_figure
from jaxgeom.report.section import Section
from jaxgeom.report.topology.published import ACCURACY, IMPROVEMENT
from jaxgeom.report.wording import interval, number
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import NO_VERDICT

_ARMS = {
    "greedy": "Greedy",
    "guided": "Guided",
    "random": "Random rewrites",
    "voting": "Self-consistency",
}


def tables(result: GuidedEvaluation) -> list[Text | Table]:
    return [_what_ran(result), _accuracy(result), *_improvement(result), ACCURACY, IMPROVEMENT]


def plots(result: GuidedEvaluation) -> list[Plot]:
    from matplotlib.ticker import MultipleLocator

    options, rows = result.options, result.table
    figure, step = new_figure(8, 3.2), options.interval
    monitored, fired = figure.subplots(1, 2)
    for gains in rows.gains[rows.arm == "greedy"][:200]:
        checks = range(step, step * len(gains) + 1, step)
        monitored.plot(checks, gains, ".-", color=PALETTE[0], alpha=0.3, lw=0.7, ms=3)
    monitored.axhline(options.tau, color=PALETTE[3], label=f"τ = {options.tau:.3g}")
    monitored.set(xlabel="Generated tokens", ylabel="Persistence gained per token")
    monitored.legend()
    for arm, side in (("guided", -1), ("random", 1)):
        counts = rows.rewritten_at[rows.arm == arm].explode().value_counts()
        if len(counts):
            fired.bar(counts.index + side * step / 6, counts, step / 3, label=_ARMS[arm])
            fired.legend()
    fired.set(xlabel="Generated tokens", ylabel="Rewrites")
    fired.locator_params("y", integer=True)
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MultipleLocator(step * (1 + rows.length.max() // (9 * step))))
    caption = "What the monitor saw on the greedy chains, and where rewrites fired."
    return [Plot("monitor", caption, figure)]


def _what_ran(result: GuidedEvaluation) -> Table:
    about, options = result.about, result.options
    source = f"calibrated on {options.held_out} other problems" if options.held_out else "given"
    rows = [
        ("Model", f"{about.model} ({about.dtype}, {about.revision[:10]})"),
        ("Task", f"{about.task_title}, from {about.data_source}"),
        ("Problems", f"{about.examples - options.held_out:,}"),
        ("Longest chain allowed", f"{about.max_new_tokens} tokens"),
        ("τ", f"{options.tau:.4g}, {source}"),
        (
            "Rewrites",
            f"a check every {options.interval} tokens; the last {options.window} are "
            f"searched with {options.beam_width} beams, at most {options.max_rewrites} times",
        ),
    ]
    if about.rows_skipped:
        rows.append(("Input rows skipped", f"{about.rows_skipped:,}"))
    if failed := sum(arm.non_finite for arm in result.arms.values()):
        rows.append(("Chains left ungraded as non-finite", f"{failed:,}"))
    return Table("What ran", ("", ""), rows, "what-ran")


def _accuracy(result: GuidedEvaluation) -> Table:
    counts = attrgetter("tokens", "rewrites", "chains_rewritten", "chains_changed")
    return Table(
        "Table 2: accuracy with 95% intervals. Tokens include those that were discarded.",
        ("", "Accuracy", "Tokens", "Rewrites", "In chains", "Changed"),
        [
            (_ARMS[name], interval(arm.accuracy, ".1%"), *counts(arm))
            for name, arm in result.arms.items()
        ],
        "accuracy",
    )


def _improvement(result: GuidedEvaluation) -> list[Text | Table]:
    if result.not_measurable:
        return [Text(f"The effect on accuracy is not measurable: {result.not_measurable}.")]
    verdicts = {name: result.verdicts.get(name, NO_VERDICT) for name in result.improvements}
    rows = [
        (
            _ARMS[name],
            interval(verdicts[name].effect or each.mean, "+.1%"),
            number(each.sd, ".1%"),
            each.gained,
            each.lost,
            each.p_paired_t,
            each.p_mcnemar,
        )
        for name, each in result.improvements.items()
    ]
    columns = ("Against", "Improvement", "SD", "Gained", "Lost", "p, paired t", "p, McNemar")
    findings = [
        each.sentence("guided accuracy", f"that of {_ARMS[name].lower()}", ".1%")
        for name, each in verdicts.items()
    ]
    accuracy = {name: arm.accuracy.estimate for name, arm in result.arms.items()}
    if verdicts["greedy"].direction > 0 and reproduces_nearly_all(
        accuracy.get("random"), accuracy["guided"], accuracy["greedy"]
    ):
        findings.insert(0, "Rewrites at random places reproduce all or nearly all of the gain.")
    summary = " ".join(findings)
    if voting := result.arms.get("voting"):
        samples = voting.samples_per_problem
        summary += f" Self-consistency had {samples:.1f} samples per problem"
        summary += ", and under three there is no real vote." if samples < 3 else "."
    caption = (
        "Table 3: guided accuracy minus each other arm's, paired by problem. The paired t is "
        "the paper's test; the verdicts rest on McNemar's exact one"
    )
    return [Table(caption, columns, rows, "improvement"), Text(summary)]


SECTION = Section(GuidedEvaluation, "Topology-guided decoding", tables, plots)
