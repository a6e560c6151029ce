"""The forks stage: when answers are settled, early exits, and the steps that matter."""

import math
from functools import partial

from jaxgeom.analysis.forks.result import MEASURES, Forks, Mark, Resampling
from jaxgeom.errors import option
from jaxgeom.report.blocks import Blocks, Table, Text
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.forks.plots import READERS, WAYS, plots
from jaxgeom.report.section import Along, Section
from jaxgeom.report.wording import interval, number

_OUTCOMES = {"forced": "Forced answer", "sampled": "Sampled answers"}
_percent = partial(interval, spec=".0f", scale=100)


def about(result: Forks) -> str:
    return (
        f"Each of {result.chains:,} chains is cut after every {result.unit}, and the model is made "
        f'to answer at once by appending "{result.delimiter}".'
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
    return Finding(
        f"Whole chains are right in {whole.accuracy.estimate:.0%} of cases, against "
        f"{none.accuracy.estimate:.0%} with no reasoning, which gives the chain's own answer in "
        f"{none.agreement.estimate:.0%}.",
        Strength.of(result.exits.reasoning),
        "exits",
    )


def _on_exits(result: Forks) -> Finding:
    bound, rule, budget = (result.exits.ways[way] for way in ("hindsight", "rule", "budget"))
    sentence = f"In hindsight, {bound.saved.estimate:.0%} of the tokens follow a settled answer"
    if not rule.saved.estimate or math.isnan(rule.agreement.estimate):
        return Finding(f"{sentence}, but the exit rule saves none.", Strength.UNTESTED, "exits")
    return Finding(
        f"{sentence}. The exit rule saves {rule.saved.estimate:.0%} ({rule.net_saved.estimate:.0%} "
        f"after its own cost) and keeps {rule.agreement.estimate:.0%} of the answers; a fixed "
        f"budget keeps {budget.agreement.estimate:.0%}.",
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
        ["", "Tokens saved", "Net", "Same answer", "Accuracy"],
        [[WAYS[way], *map(_percent, each)] for way, each in result.exits.ways.items()],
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
        exits.reasoning.sentence("the whole chain's accuracy", "that with no reasoning", ".2f"),
        exits.rule.sentence("the rule's accuracy", "the whole chain's", ".2f"),
    ]
    return [Text(line, detail=True) for line in lines]


def _reading(result: Forks) -> Table:
    operator = f" The operator is {result.operator}, on the prompts it was not fitted on."
    return Table(
        "How often the first token of a chain's answer is read at a fork before the chain states "
        f"it, in %.{operator if result.operator else ''}",
        ["", "Chains", "Own answer", "Another chain's", "Commonest", "Own against another's"],
        [
            [READERS[reader], own.n, *map(_percent, (own, others, majority)), verdict.brief(".2f")]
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
            [_OUTCOMES[outcome], MEASURES[measure]]
            + [interval(each, ".2f") for each in (alone, position, verdict.effect)]
            + [verdict.brief(".2f", ("positive", "negative"))]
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
