"""How far quantisation moved a run's measures, in the terminal and on the page."""

import numpy as np

from jaxgeom.analysis.drift.result import Drift, Shift
from jaxgeom.analysis.geometry.table import MEANINGS
from jaxgeom.report.blocks import NARROW, Blocks, Plot, Table, Term, Text, new_figure
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import ends, interval, number

_FURTHEST_DRAWN = 5  # margins


def about(result: Drift) -> str:
    return (
        f"The texts of {result.chains:,} of the run's {result.of_chains:,} chains were read again "
        f"with the exact {result.dtype} weights, and each measure was taken on both sets of hidden "
        "states. A move matters if it passes the measure's margin: half of the run's 95% interval."
    )


def findings(result: Drift) -> list[Finding]:
    cause = f"Quantising to {result.quantize}" if result.quantize else f"Rounding in {result.dtype}"
    sentences = [
        f"{cause} moved the hidden states by {result.state_error.estimate:.1%} of their size, in "
        f"{result.chains:,} chains that were read again with the exact weights."
    ]
    judged = result.by_share
    if not judged:
        sentences.append("The run has too few prompts for intervals to set the measures' moves by.")
    elif beyond := [shift for shift in judged if shift.share > 1]:
        sentences.append(
            f"{len(beyond)} of {len(judged)} measures moved by more than their margin; "
            f"the furthest is {_move(beyond[0])}. Replay the run for exact states."
        )
    else:
        sentences.append(
            f"None of {len(judged)} measures moved by more than its margin; the "
            f"nearest is {_move(judged[0])}."
        )
    return [Finding(sentence, Strength.UNTESTED, "shifts") for sentence in sentences]


def _move(shift: Shift) -> str:
    return f"“{shift.title}”, by {shift.moved.estimate:+.2g} against ±{shift.margin:.2g}"


def tables(result: Drift) -> Blocks:
    rows = [
        [
            Term(shift.title, MEANINGS.get(name, "How sure the model is of the text")),
            number(shift.exact, ".4g"),
            interval(shift.moved, "+.2g"),
            number(shift.margin, ".2g"),
        ]
        for name, shift in result.shifts.items()
    ]
    caption = f"The states moved by {result.state_error:.2%} of their size"
    return [
        Table(caption, ("Measure", "Exact", "Moved by", "Margin ±"), rows, "shifts"),
        Text(
            "A move is the run's value less the exact one, on the same texts; its 95% interval is "
            "paired. The margin is half the width of that measure's interval in the whole run. "
            "Dimensions of the start states and the silhouette depend on the number of prompts, "
            "so their moves in a sample are only a guide. The exact model might also have written "
            "other texts, which this does not show.",
            detail=True,
        ),
    ]


def plots(result: Drift) -> list[Plot]:
    if not (shifts := [shift for shift in result.by_share if shift.margin > 0]):
        return []
    moves = np.transpose([ends(shift.moved, 1 / shift.margin) for shift in shifts])
    (moved, low, high), places = moves, range(len(shifts))
    figure = new_figure(NARROW, 1 + 0.26 * len(shifts))
    axes = figure.subplots()
    axes.axvspan(-1, 1, color="#999999", alpha=0.25, linewidth=0)
    axes.hlines(places, low, high)
    axes.plot(moved, places, "o")
    axes.set_yticks(places, [shift.title for shift in shifts])
    axes.invert_yaxis()
    axes.set_xlabel("Move, in margins")
    if np.nanmax(np.abs(moves)) > _FURTHEST_DRAWN:
        axes.set_xscale("symlog", linthresh=1)
        axes.xaxis.set_major_formatter("{x:g}")
    caption = "Each measure's move, with its 95% interval. The band is its margin."
    return [Plot("shifts", caption, figure)]


SECTION = Section(
    Drift, "Drift from the exact weights", tables, plots, findings=findings, about=about
)
