"""Whether the answer survives an operator's prediction, beside states that know nothing of it."""

from jaxgeom.analysis.operators.options import KINDS
from jaxgeom.analysis.patching.result import CONTROLS, STATES, Patching
from jaxgeom.report.blocks import NARROW, PALETTE, Blocks, Plot, Table, Term, Text, new_figure
from jaxgeom.report.dots import CONTROL_COLOUR, draw_dots
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import interval, verdict_cell
from jaxgeom.statistics.reproduced import reproduces_nearly_all

_MEANINGS = {
    "predicted": "What the operator makes of the chain's start",
    "mean": "A control that is the same for every prompt",
    "other": "A control that is a real state, of the wrong prompt",
    "other_predicted": "A control that is a predicted state, of the wrong prompt",
    "true": "A check that putting a state in does no harm by itself",
}


def about(result: Patching) -> str:
    return (
        f"In {result.chains:,} held-out chains, the hidden state just before the answer was "
        f"replaced by what an operator ({KINDS[result.kind]}) predicts from the chain's start, "
        "and the model wrote its answer again."
    )


def findings(result: Patching) -> list[Finding]:
    rates = {name: each.answer.estimate for name, each in result.survival.items()}
    # It must beat every control, so it is shown against one that it fails to beat, if there is one.
    rival = max(CONTROLS, key=lambda name: (result.verdicts[name].direction < 1, rates[name]))
    verdict = result.verdicts[rival]
    explained = verdict.direction < 0 or (
        not verdict.found and reproduces_nearly_all(rates[rival], rates["predicted"])
    )
    sentence = (
        f"The answer survives the operator's prediction in {rates['predicted']:.0%} of chains, "
        f"against {rates[rival]:.0%} with {CONTROLS[rival].lower()}, the hardest control."
    )
    check = (
        f"Putting the true state back keeps {rates['true']:.0%} of the answers, and "
        f"{result.commonest:.0%} of the chains give one and the same answer."
    )
    return [
        Finding(sentence, Strength.of(verdict, explained=explained), "survival"),
        Finding(check, Strength.UNTESTED, "survival"),
    ]


def tables(result: Patching) -> Blocks:
    survival = [
        (
            Term(title, _MEANINGS[name]),
            interval(result.survival[name].answer, ".1%"),
            interval(verdict.effect if verdict else None, "+.1%"),
            verdict
            and verdict_cell(verdict, ".1%", ("the prediction does better", "it does worse")),
        )
        for name, title in STATES.items()
        for verdict in [result.verdicts.get(name)]
    ]
    details = [
        (title, interval(each.first_token, ".1%"), interval(each.accuracy, ".1%"))
        for name, title in STATES.items()
        for each in [result.survival[name]]
    ]
    return [
        Table(
            "How often the chain's own answer survives, with 95% intervals over prompts",
            ("State put in", "Survives", "The prediction's lead", "Verdict"),
            survival,
            "survival",
        ),
        Table(
            "How often its first token survives, and how often the new answer is right",
            ("State put in", "First token", "Accuracy"),
            details,
            "first-token",
            detail=True,
        ),
        Text(
            f"The state goes in at layer {result.layer}. The chain stays in the context, so the "
            "model can still read it for the answer's later tokens. The answer had been forced in "
            f"{result.forced:,} of the {result.chains:,} chains.",
            detail=True,
        ),
    ]


def plots(result: Patching) -> list[Plot]:
    figure = new_figure(NARROW, 2.4)
    axes = figure.subplots()
    rows = [
        (title, result.survival[name].answer, PALETTE[0] if name == "predicted" else CONTROL_COLOUR)
        for name, title in STATES.items()
    ]
    draw_dots(axes, rows, result.commonest, 100)
    axes.set(xlabel="Answers that survive, %", xlim=(-3, 103))
    caption = "Survival under each state. Always giving the commonest answer would reach the line."
    return [Plot("states", caption, figure)]


SECTION = Section(Patching, "The operators' test", tables, plots, findings=findings, about=about)
