"""The screening stage: scores chosen on one half of the prompts, and tested on the other."""

from typing import TYPE_CHECKING

from jaxgeom.analysis.geometry.table import MEANINGS
from jaxgeom.analysis.screening.result import KINDS, Candidate, Choice, Screening
from jaxgeom.report.blocks import (
    NARROW,
    PALETTE,
    Blocks,
    Plot,
    Table,
    Term,
    Text,
    footnote,
    new_figure,
)
from jaxgeom.report.dots import CONTROL_COLOUR
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import ends, interval, listed, number, verdict_cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DIRECTIONS = ("higher when right", "lower when right")
_COLOURS = dict(zip(KINDS, PALETTE, strict=False))
_SUBJECTS = {"geometry": "measures of geometry", "energy": "measures of energy", "probe": "probes"}


def about(result: Screening) -> str:
    return (
        "This asks whether a number computed from a reply's hidden states tells a right reply from "
        "a wrong one to the same prompt. An AUROC is the share of such pairs in which the right "
        f"one scores higher, so 0.5 is chance. The controls are {listed(result.controls)}; a score "
        "that passes them is tested again with the form of the reply's last line held fixed too."
    )


def findings(result: Screening) -> list[Finding]:
    found = [_finding(kind, each) for kind, each in result.choices.items()]
    sentence = (
        f"The controls alone, without any hidden state, pick the right one of two replies "
        f"{result.baseline.estimate:.1%} of the time"
    )
    tested = [x for x in result.choices.values() if x.gain.tested and not _is_undone(x)]
    if not tested:
        return [*found, Finding(f"{sentence}.", Strength.UNTESTED, "controls")]
    best = max(tested, key=lambda each: (each.gain.found, each.combined.estimate))
    opening = f"No chosen score was seen to add to the controls. {sentence}; with the best score,"
    if best.gain.found:
        change = "adds to" if best.gain.direction > 0 else "takes from"
        opening = f"A chosen score {change} the controls. {sentence}; with it,"
    return [
        *found,
        Finding(f"{opening} {best.combined.estimate:.1%}.", Strength.of(best.gain), "gains"),
    ]


def _is_undone(choice: Choice) -> bool:
    """A gain means nothing if the form of the last line may be all that the score knows."""
    return choice.gain.direction > 0 and not choice.beyond_form.found


def _finding(kind: str, choice: Choice) -> Finding:
    first, verdict = choice.beyond, choice.verdict
    lead = f"The best of {choice.tried:,} {_SUBJECTS[kind]}, {choice.candidate},"
    if verdict.outdated:
        sentence = (
            f"{lead} was not tested against the last line's form; run `jaxgeom screen` again."
        )
        return Finding(sentence, Strength.UNTESTED, "chosen")
    if not (first.effect and verdict.effect):
        sentence = f"{lead} could not be tested, as {verdict.reason}."
        return Finding(sentence, Strength.of(verdict), "chosen")
    said = "was not seen to tell right from wrong"
    if verdict.found:
        said = f"is {verdict.brief(words=_DIRECTIONS)}"
    elif choice.reads_the_form:
        said = "seems to read only the form of the last line"
    figures = f"{first.effect.estimate:.2f} with the controls held fixed"
    if first.found:
        figures += f" and {verdict.effect.estimate:.2f} with the last line's form too"
    sentence = f"{lead} {said}: its AUROC is {figures}, against 0.5 by chance."
    return Finding(sentence, Strength.of(verdict, explained=choice.reads_the_form), "chosen")


def _judged(choice: Choice) -> str:
    if choice.reads_the_form:
        return "explained by the last line's form"
    return verdict_cell(choice.verdict, ".3f", _DIRECTIONS)


def _meaning(candidate: Candidate) -> str:
    return {
        "geometry": MEANINGS.get(candidate.measure, ""),
        "energy": "One of the energy stage's measures of how a chain moves from step to step",
        "probe": "A linear fit of the grade to the hidden state, which shows what the state holds",
    }[candidate.kind]


def tables(result: Screening) -> Blocks:
    first, second = result.prompts
    chosen = Table(
        f"Chosen on {first:,} prompts and tested on {second:,} others. Intervals are 95%, and "
        "those with a verdict allow for the number of rows.",
        ("Score", "AUROC alone", "Controls held fixed", "Last line's form too", "Verdict"),
        [
            [
                *(
                    Term(str(each.candidate), _meaning(each.candidate)),
                    number(each.alone.estimate, ".3f"),
                ),
                *(interval(each.beyond.effect), interval(each.beyond_form.effect), _judged(each)),
            ]
            for each in result.choices.values()
        ],
        "chosen",
    )
    gains = Table(
        "What each score adds to the controls, in a model that was fitted on the first half",
        ("Score", "Controls", "With the score", "Gain", "Verdict"),
        [
            [
                *(KINDS[kind], number(result.baseline.estimate, ".3f")),
                *(number(each.combined.estimate, ".3f"), interval(each.gain.effect, "+.3f")),
                "the last line's form may explain it"
                if _is_undone(each)
                else verdict_cell(each.gain, ".3f"),
            ]
            for kind, each in result.choices.items()
        ],
        "gains",
    )
    named = {**result.controls, "all together": result.baseline}
    rows = [[name[:1].upper() + name[1:], interval(each)] for name, each in named.items()]
    controls = Table("The controls, on the second half", ("Control", "AUROC"), rows, "controls")
    method = Text(
        f"Of {result.graded:,} graded chains, {result.chains:,} answer a prompt that has both a "
        "right and a wrong reply, and only those count. To hold the controls fixed, what they "
        "predict of a score is taken off it, and each pair counts by the chance that they would "
        "order it wrongly. The form of the last line is its length, and its shape once words and "
        "digits are taken out, so that `A: 12` and `A: 1.5` differ. A measure that fewer than half "
        "of the pairs differ in is not tried.",
        detail=True,
    )
    return [chosen, gains, controls, method]


def plots(result: Screening) -> list[Plot]:
    if not result.choices:
        return []
    return [_halves(result), *([_layers(result)] if result.table["layer"].notna().any() else [])]


def _halves(result: Screening) -> Plot:
    figure = new_figure(NARROW, 4.2)
    axes = figure.subplots()
    for kind, choice in result.choices.items():
        rows, colour = result.table[result.table["kind"] == kind], _COLOURS[kind]
        axes.plot(rows["first_half"], rows["second_half"], ".", color=colour, alpha=0.45, ms=5)
        estimate, low, high = ends(choice.beyond.effect)
        points = [choice.when_chosen] * 3, [low, estimate, high]
        axes.plot(*points, "o-", color=colour, markevery=[1], mec="black", label=KINDS[kind])
    axes.axvline(0.5, color=CONTROL_COLOUR, linestyle="--", linewidth=0.8)
    _finish(axes, "AUROC on the first half")
    footnote(figure, "Large dots were chosen, and have 95% intervals.")
    caption = (
        "Every candidate on both halves of the prompts, with the controls held fixed. Real "
        "relations repeat, and so lie along the rising diagonal; chance makes a round cloud. "
        "The last line's form is not held fixed here, and its effects repeat too."
    )
    return Plot("halves", caption, figure)


def _layers(result: Screening) -> Plot:
    figure = new_figure(NARROW, 3.4)
    axes, layers = figure.subplots(), result.table["layer"]
    names = [*sorted(layers.dropna().unique()), "final"]
    lead = result.table["first_half"] - 0.5
    sign = (2 * (lead >= 0) - 1).where(result.table["kind"] != "probe", 1)
    table = result.table.assign(
        place=layers.rank(method="dense", na_option="bottom").astype(int) - 1,
        merit=sign * lead,
        tested=0.5 + sign * (result.table["second_half"] - 0.5),
    )
    for kind in result.choices:
        rows = table[table["kind"] == kind]
        best = rows.loc[rows.groupby("place")["merit"].idxmax()]
        axes.plot(
            best["place"], best["tested"], "o-", ms=4, color=_COLOURS[kind], label=KINDS[kind]
        )
    shown = range(len(names) - 1, -1, -(len(names) // 9 + 1))
    axes.set_xticks(shown, [str(names[place]) for place in shown])
    _finish(axes, "Layer")
    caption = (
        "Each layer's best candidate on the first half, scored on the second in the direction that "
        "it had on the first, with the controls held fixed. These points have no verdicts."
    )
    return Plot("layers", caption, figure)


def _finish(axes: "Axes", xlabel: str) -> None:
    axes.axhline(0.5, color=CONTROL_COLOUR, linestyle="--", linewidth=0.8)
    axes.set(xlabel=xlabel, ylabel="AUROC on the second half")
    axes.figure.legend(loc="outside upper center", ncols=3)


SECTION = Section(
    Screening,
    "Right against wrong, for the same prompt",
    tables,
    plots,
    findings=findings,
    about=about,
)
