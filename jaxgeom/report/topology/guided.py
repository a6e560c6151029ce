"""Guided decoding against greedy decoding and its controls, beside the published tables."""

from operator import attrgetter

from jaxgeom.analysis.topology.evaluation import GuidedEvaluation
from jaxgeom.report.blocks import PALETTE, Plot, Table, Term, Text, new_figure
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.topology.published import ACCURACY, IMPROVEMENT
from jaxgeom.report.wording import counted, interval, number
from jaxgeom.statistics.reproduced import reproduces_nearly_all
from jaxgeom.statistics.verdict import NO_VERDICT
from jaxgeom_models.precision import precision_name

_ARMS = {
    "greedy": "Greedy",
    "guided": "Guided",
    "random": "Random rewrites",
    "voting": "Self-consistency",
}
_MEANINGS = {
    "greedy": "always taking the likeliest token",
    "guided": "rewriting the last tokens when attention's persistence stops growing",
    "random": "as many rewrites at random places",
    "voting": "a vote among sampled chains that cost as many tokens",
}
_ABOUT = (
    "Guided decoding watches the shape of the model's attention as it writes, and rewrites the "
    "last tokens when that stops growing. It is set against three other ways to answer."
)


def tables(result: GuidedEvaluation) -> list[Text | Table]:
    return [_accuracy(result), *_improvement(result), _what_ran(result), ACCURACY, IMPROVEMENT]


def findings(result: GuidedEvaluation) -> list[Finding]:
    accuracy, guided = (
        {k: arm.accuracy.estimate for k, arm in result.arms.items()},
        result.arms["guided"],
    )
    counts = [
        f"The guide made {counted(guided.rewrites, 'rewrite')} in "
        f"{counted(guided.chains_rewritten, 'chain')}, and changed "
        f"{guided.chains_changed:,} of them.",
        f"It spent {guided.tokens:,} tokens, against {result.arms['greedy'].tokens:,} for greedy "
        "decoding.",
    ]
    found = []
    if result.not_measurable:
        sentence = f"The effect on accuracy is not measurable: {result.not_measurable}."
        found.append(Finding(sentence, Strength.TOO_LITTLE_DATA, "accuracy"))
    for name in () if result.not_measurable else result.improvements:
        verdict = result.verdicts.get(name, NO_VERDICT)
        explained = name == "greedy" and _is_as_good_at_random(result)
        sentence = (
            f"Guided decoding is right on {accuracy['guided']:.1%} of the problems, against "
            f"{accuracy[name]:.1%} for {_MEANINGS[name]}"
        ) + (f"; random rewrites give {accuracy['random']:.1%}." if explained else ".")
        found.append(Finding(sentence, Strength.of(verdict, explained=explained), "improvement"))
    return [*found, *(Finding(each, Strength.UNTESTED, "accuracy") for each in counts)]


def _is_as_good_at_random(result: GuidedEvaluation) -> bool:
    accuracy = {name: arm.accuracy.estimate for name, arm in result.arms.items()}
    return result.verdicts.get("greedy", NO_VERDICT).direction > 0 and reproduces_nearly_all(
        accuracy.get("random"), accuracy["guided"], accuracy["greedy"]
    )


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
            fired.legend(loc="upper center", ncols=2)
    fired.set(xlabel="Generated tokens", ylabel="Rewrites")
    fired.margins(y=0.2)
    fired.locator_params("y", integer=True)
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MultipleLocator(step * (1 + rows.length.max() // (9 * step))))
    caption = (
        "The persistence that each greedy chain gained between checks, and where tokens were "
        "rewritten. A gain below the threshold τ causes a rewrite."
    )
    return [Plot("monitor", caption, figure)]


def _what_ran(result: GuidedEvaluation) -> Table:
    about, options = result.about, result.options
    precision = precision_name(about.dtype, about.quantize)
    source = f"calibrated on {options.held_out} other problems" if options.held_out else "given"
    rows = [
        ("Model", f"{about.model} ({precision}, {about.revision[:10]})"),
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
    return Table("What ran", ("", ""), rows, "what-ran", detail=True)


def _accuracy(result: GuidedEvaluation) -> Table:
    counts = attrgetter("tokens", "rewrites", "chains_rewritten", "chains_changed")
    return Table(
        "Accuracy with 95% intervals. Tokens include those that were discarded.",
        ("", "Accuracy", "Tokens", "Rewrites", "In chains", "Changed"),
        [
            (
                Term(_ARMS[name], _MEANINGS[name].capitalize()),
                interval(arm.accuracy, ".1%"),
                *counts(arm),
            )
            for name, arm in result.arms.items()
        ],
        "accuracy",
    )


def _improvement(result: GuidedEvaluation) -> list[Text | Table]:
    if result.not_measurable:
        return []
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
    said = [
        each.sentence("guided accuracy", f"that of {_ARMS[name].lower()}", ".1%")
        for name, each in verdicts.items()
    ]
    if _is_as_good_at_random(result):
        said.insert(0, "Rewrites at random places reproduce all or nearly all of the gain.")
    summary = " ".join(said)
    if voting := result.arms.get("voting"):
        samples = voting.samples_per_problem
        summary += f" Self-consistency had {samples:.1f} samples per problem"
        summary += ", and under three there is no real vote." if samples < 3 else "."
    caption = (
        "Guided accuracy minus each other arm's, paired by problem. The paired t is "
        "the paper's test; the verdicts rest on McNemar's exact one"
    )
    return [Table(caption, columns, rows, "improvement"), Text(summary, detail=True)]


SECTION = Section(
    GuidedEvaluation,
    "Topology-guided decoding",
    tables,
    plots,
    findings=findings,
    about=lambda _: _ABOUT,
)
