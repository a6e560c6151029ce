"""The forks stage: when answers are settled, early exits, and the steps that matter."""

import math
from functools import partial

from jaxgeom.analysis.forks.result import MEASURES, Forks, Mark, Resampling
from jaxgeom.errors import option
from jaxgeom.report.blocks import Blocks, Table, Term, Text
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.forks.plots import READERS, WAYS, plots
from jaxgeom.report.section import Along, Section
from jaxgeom.report.wording import interval, number, verdict_cell

_OUTCOMES = {"forced": "Forced answer", "sampled": "Sampled answers"}
_MEANINGS = {
    "none": "Answering before the first step",
    "hindsight": "Stopping once the answer never changes again, which no rule can know",
    "rule": "Stopping when the same likely answer comes twice in a row",
    "budget": "The rule's control: stopping every chain at one length",
    "whole": "Never stopping early",
    "forced": "What the model says when it is made to answer there",
    "probe": "A linear fit to the hidden state there",
    "operator": "A trained network's prediction from that state",
    "turning": "The angle between a step and the one before",
    "step_length": "How far the mean hidden state moves in the step",
    "energy": "How far the step moves, set against its closeness to the prompt",
}
_percent = partial(interval, spec=".0f", scale=100)


def about(result: Forks) -> str:
    return (
        f"Each of {result.chains:,} chains is cut after every {result.unit}, and the model is made "
        f'to answer at once by appending "{result.delimiter}". Each such fork shows what the '
        "reasoning so far has done for the answer."
    )


def findings(result: Forks) -> list[Finding]:
    found = [_on_reasoning(result), _on_exits(result)]
    if result.resampling:
        found.append(_on_resampling(result.resampling))
    return [*found, _on_marks(result.marks)]


def _on_reasoning(result: Forks) -> Finding:
    none, whole = (result.exits.ways[way] for way in ("none", "whole"))
    if math.isnan(none.agreement.estimate):
        return Finding(
            "No chain has an answer that can be read.", Strength.TOO_LITTLE_DATA, "exits"
        )
    sentence = (
        f"With no reasoning, {none.agreement.estimate:.0%} of the answers are the chain's own"
    )
    if not whole.accuracy.n:
        return Finding(f"{sentence}.", Strength.UNTESTED, "exits")
    verdict = result.exits.reasoning
    opening = f"Reasoning {'raises' if verdict.direction > 0 else 'lowers'} accuracy"
    if not verdict.found:
        opening = (
            f"An effect of reasoning on accuracy was not {'seen' if verdict.tested else 'tested'}"
        )
    return Finding(
        f"{opening}: {whole.accuracy.estimate:.0%} of the forked chains are "
        f"right, against {none.accuracy.estimate:.0%} with no reasoning.",
        Strength.of(verdict),
        "exits",
    )


def _on_exits(result: Forks) -> Finding:
    bound, rule, budget = (result.exits.ways[way] for way in ("hindsight", "rule", "budget"))
    sentence = (
        f"{bound.saved.estimate:.0%} of the tokens come after the answer has stopped changing"
    )
    if not rule.saved.estimate or math.isnan(rule.agreement.estimate):
        return Finding(
            f"{sentence}, but a rule for stopping early saves none.", Strength.UNTESTED, "exits"
        )
    net = f"{rule.net_saved.estimate:.0%} after its own cost"
    net = net if rule.net_saved.estimate > 0 else "less than its checks cost"
    return Finding(
        f"{sentence}. A rule for stopping early saves {rule.saved.estimate:.0%} ({net}) and keeps "
        f"{rule.agreement.estimate:.0%} of the answers; stopping at a fixed length keeps "
        f"{budget.agreement.estimate:.0%}.",
        Strength.UNTESTED,
        "exits",
    )


def _on_resampling(found: Resampling) -> Finding:
    return Finding(
        f"A step changes {found.change.estimate:.0%} of the sampled answers, against "
        f"{found.noise.estimate:.0%} from sampling alone; {found.steps_that_matter:,} of "
        f"{found.steps:,} steps stand out by themselves.",
        Strength.UNTESTED,
        "resampling",
    )


def _on_marks(marks: list[Mark]) -> Finding:
    tested = [mark for mark in marks if mark.verdict.tested]
    if not tested:
        sentence = "Too few steps change the answer to test whether their geometry marks them."
        return Finding(sentence, Strength.TOO_LITTLE_DATA, "geometry")
    best = min(tested, key=lambda mark: (not mark.verdict.found, -abs(_held(mark))))
    assert best.position
    figures = (
        f"a correlation of {_held(best):+.2f} with position held fixed, against "
        f"{best.position.estimate:+.2f} for position alone"
    )
    name, outcome = MEASURES[best.measure], _OUTCOMES[best.outcome].lower()
    sentence = f"{name} marks the steps that change the {outcome}: {figures}."
    if not best.verdict.found:
        sentence = f"No measure was seen to mark the steps that matter. {name} has {figures}."
    return Finding(sentence, Strength.of(best.verdict), "geometry")


def _held(mark: Mark) -> float:
    return mark.verdict.effect.estimate if mark.verdict.effect else math.nan


def tables(result: Forks) -> Blocks:
    blocks: Blocks = [_exits(result), *_exit_notes(result), _reading(result), _marks(result)]
    if found := result.resampling:
        blocks.append(_resampling(found))
    if result.cut_off:
        warning = (
            f"{result.cut_off:,} of the {result.forks:,} forced replies reached their limit within "
            f"a line, and may be misread; {option('answer_tokens')} raises it."
        )
        blocks.append(Text(warning, caution=result.cut_off > result.forks / 10))
    if result.excluded:
        blocks.append(Text(f"Left out for non-finite states: {result.excluded:,} chains."))
    return blocks


def _exits(result: Forks) -> Table:
    return Table(
        "Ways of stopping, in %. The net saving counts the tokens of the forced answers.",
        ["Way", "Tokens saved", "Net", "Same answer", "Accuracy"],
        [
            [Term(WAYS[way], _MEANINGS[way]), *map(_percent, each)]
            for way, each in result.exits.ways.items()
        ],
        "exits",
    )


def _exit_notes(result: Forks) -> list[Text]:
    exits = result.exits
    threshold = "No threshold does that here, so it never exits"
    if math.isfinite(exits.threshold):
        threshold = f"All chains together would choose {exits.threshold:g}"
    lines = [
        "The rule stops when the same answer is forced twice in a row, with a probability above a "
        f"threshold that keeps 95% of the other prompts' answers. {threshold}. The fixed budget "
        "stops every chain at the first fork past one count of tokens.",
        f"The answer is settled from the start in {result.settled_at_start.estimate:.0%} of the "
        f"chains, and {exits.after_statement:.0%} of the tokens follow the step that states it.",
        exits.reasoning.sentence("the whole chain's accuracy", "that with no reasoning", ".0%"),
        exits.rule.sentence("the rule's accuracy", "the whole chain's", ".0%"),
    ]
    return [Text(line, detail=True) for line in lines]


def _reading(result: Forks) -> Table:
    operator = f" The operator is {result.operator}, on the prompts it was not fitted on."
    return Table(
        "How often the first token of a chain's answer is read at a fork before the chain states "
        f"it, in %.{operator if result.operator else ''}",
        ["", "Chains", "Own answer", "Another chain's", "Commonest", "Own against another's"],
        [
            [
                Term(READERS[reader], _MEANINGS[reader]),
                own.n,
                *map(_percent, (own, others, majority)),
                verdict_cell(verdict, ".0%"),
            ]
            for reader, (own, others, majority, verdict) in result.reading.items()
        ],
        "reading",
        detail=True,
    )


def _marks(result: Forks) -> Table:
    return Table(
        "Correlations of a step's geometry with how much it changes the answer. The test holds "
        "the step's position and its count of tokens fixed.",
        ["Change in", "Measure", "Alone", "Position alone", "Held fixed", "Verdict"],
        [
            [_OUTCOMES[outcome], Term(MEASURES[measure], _MEANINGS[measure])]
            + [interval(each, ".2f") for each in (alone, position, verdict.effect)]
            + [verdict_cell(verdict, ".2f", ("positive", "negative"))]
            for outcome, measure, alone, position, verdict in result.marks
        ],
        "geometry",
        detail=True,
    )


def _resampling(found: Resampling) -> Table:
    return Table(
        f"{found.samples} continuations from each fork, at temperature {found.temperature:g}. A "
        "change is the share of their answers that differ across a step.",
        ["", "Value"],
        [
            ["Mean change, %", _percent(found.change)],
            ["From sampling alone, %", _percent(found.noise)],
            ["Steps", number(found.steps, ",")],
            ["Steps that matter", number(found.steps_that_matter, ",")],
            ["Chains", number(found.chains, ",")],
            ["Chains with such a step", number(found.chains_that_turn, ",")],
        ],
        "resampling",
        detail=True,
    )


def along(result: Forks) -> Along:
    """For the chain browser: each chain's probabilities, with the positions at which they hold."""
    titles = {"probability": "Forced answer", "gold_probability": "Gold answer"}
    return {
        chain: {
            title: (rows["kept"].to_numpy(), rows[name].to_numpy())
            for name, title in titles.items()
            if rows[name].notna().any()
        }
        for chain, rows in result.table.groupby(["example", "sample"])
    }


SECTION = Section(Forks, "Forks", tables, plots, findings=findings, about=about, along=along)
