"""The lens stage: where a chain's answer leads, beside where other chains' answers do."""

import math
from functools import partial

import numpy as np

from jaxgeom.analysis.lens.result import Lens
from jaxgeom.report.blocks import NARROW, PALETTE, Blocks, Plot, Table, Term, Text, new_figure
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Along, Section
from jaxgeom.report.wording import interval, number, verdict_cell

_PLACES = {
    "start": "Before any reasoning",
    "steps": "Over the steps",
    "last": "At the last step",
    "written": "Where it is written",
}
_percent = partial(interval, spec=".0f", scale=100)


def about(result: Lens) -> str:
    return (
        "The logit lens asks which token the model would write if it stopped at a given layer. It "
        f"read the hidden states of {result.chains:,} chains. An answer leads where its first "
        f"token is the likeliest of the {result.rivals:,} that begin answers."
    )


def findings(result: Lens) -> list[Finding]:
    found = [
        Finding(
            f"{_PLACES[where]}, the logit lens ranks a chain's own answer first in "
            f"{own.estimate:.0%} of {result.cases(where)}, against {others.estimate:.0%} for "
            "another chain's.",
            Strength.of(result.verdicts[where]),
            "leads",
        )
        for where, (own, others) in result.leads.items()
        if others.n
    ]
    if not math.isnan(result.answer_layer):
        sentence = (
            f"Where the answer is written, it is the likeliest of all tokens from layer "
            f"{result.answer_layer:g} of {result.layers[-1]} on, in the median chain."
        )
        found.append(Finding(sentence, Strength.UNTESTED, "by-layer"))
    return found


def tables(result: Lens) -> Blocks:
    rows: list[list[object]] = [
        [
            Term(f"Leads {_PLACES[where].lower()}", "How often it is the likeliest of the answers"),
            *map(_percent, pair),
            verdict_cell(result.verdicts[where], ".1%"),
        ]
        for where, pair in result.leads.items()
    ]
    rows.append(
        [
            Term("Tokens before it first leads", "As a share of the chain"),
            *map(_percent, result.first_lead),
            None,
        ]
    )
    caption = (
        "A chain's own answer beside its control, the answer of another chain, in %. Only the "
        "steps that end before the chain states its answer are read."
    )
    blocks: Blocks = [Table(caption, ["", "Own answer", "Another's", "Verdict"], rows, "leads")]
    if len(result.layers) == 1:
        blocks.append(Text("The run kept no inner layers, so only its final states were read."))
    if result.pooled:
        blocks.append(Text("The run pooled its inner layers, so they were read only at the start."))
    if result.excluded:
        blocks.append(Text(f"Left out for having no answer: {result.excluded:,} chains.", True))
    return [*blocks, _by_layer(result)]


def _by_layer(result: Lens) -> Table:
    columns = {
        f"{_PLACES[where]}, {whose}": values
        for where, profile in result.profiles.items()
        for whose, values in zip(("own", "another's"), profile, strict=True)
    }
    return Table(
        "How often the answer leads in each layer, in %. Where it is written, all tokens compete.",
        ["Layer", *columns],
        [
            [layer, *(number(100 * values[place], ".0f") for values in columns.values())]
            for place, layer in enumerate(result.layers)
        ],
        "by-layer",
        detail=True,
    )


def plots(result: Lens) -> list[Plot]:
    if len(result.layers) == 1:
        return []
    figure = new_figure(NARROW, 3.6)
    axes = figure.subplots()
    for (where, (own, others)), colour in zip(result.profiles.items(), PALETTE, strict=False):
        axes.plot(result.layers, 100 * own, ".-", color=colour, label=_PLACES[where])
        axes.plot(result.layers, 100 * others, ":", color=colour, linewidth=1)
    axes.set(xlabel="Layer", ylabel="Chains in which it leads (%)", ylim=(-3, 103))
    axes.locator_params(axis="x", integer=True)
    axes.legend(loc="upper left")
    caption = "How often a chain's own answer leads (solid), and another chain's (dotted)."
    return [Plot("layers", caption, figure)]


def along(result: Lens) -> Along:
    """For the chain browser: the answer's probability among its rivals, at every token."""
    return {
        (row.example, row.sample): {"Answer by the lens": (np.arange(len(shares)), shares)}
        for row in result.table.itertuples()
        for shares in [row.answer_share]
    }


SECTION = Section(Lens, "Logit lens", tables, plots, findings=findings, about=about, along=along)
