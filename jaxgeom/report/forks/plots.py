"""The answer along the chain, and what an early exit trades."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxgeom.analysis.forks.result import Forks
from jaxgeom.report.blocks import NARROW, PALETTE, Plot, new_figure
from jaxgeom.report.dots import CONTROL_COLOUR
from jaxgeom.report.wording import ends

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WAYS = {
    "none": "No reasoning",
    "hindsight": "In hindsight",
    "rule": "Exit rule",
    "budget": "Fixed budget",
    "whole": "Whole chain",
}
READERS = {"forced": "Forced answer", "probe": "Probe", "operator": "Operator"}
_ANSWERS = {
    "agrees": "Same as the chain's",
    "correct": "Right",
    "gold_probability": "Right one's probability",
    "sampled_accuracy": "Right when sampled",
}


def plots(result: Forks) -> list[Plot]:
    return [_along(result), _trades(result)]


def _along(result: Forks) -> Plot:
    figure = new_figure(8.0, 3.6)
    answers, readers = figure.subplots(1, 2)
    _draw(answers, result, _ANSWERS, "The answer")
    _draw(readers, result, READERS | {"majority": "Commonest"}, "Its first token, as read by")
    caption = (
        "What a fork gives after each share of a chain's tokens, with 95% intervals. On the right, "
        "how often each reader has the first token of the chain's final answer. At 100% the "
        "answer is forced too, so it can differ from the one that the chain wrote."
    )
    return Plot("along", caption, figure)


def _draw(axes: "Axes", result: Forks, titles: Mapping[str, str], title: str) -> None:
    shares = 100 * np.array(result.shares)
    for (name, label), colour in zip(titles.items(), PALETTE, strict=False):
        if name in result.along:
            colour = CONTROL_COLOUR if name == "majority" else colour
            mean, low, high = np.transpose([ends(each, 100) for each in result.along[name]])
            axes.plot(shares, mean, "o-", color=colour, markersize=3, label=label)
            axes.fill_between(shares, low, high, color=colour, alpha=0.12, linewidth=0)
    axes.set(title=title, xlabel="Tokens kept (%)", ylabel="%", ylim=(-3, 128), xticks=shares)
    axes.set_yticks(range(0, 101, 25))  # The legend has the room above.
    if axes.lines:
        axes.legend(loc="upper left", ncols=2, fontsize=8, columnspacing=1)


def _trades(result: Forks) -> Plot:
    figure = new_figure(NARROW, 3.6)
    axes = figure.subplots()
    saved, agreement = 100 * np.transpose([(x.saved, x.agreement) for x in result.exits.trades])
    axes.plot(saved, agreement, ".-", color=CONTROL_COLOUR, linewidth=0.8, label="Each threshold")
    for (way, each), colour in zip(result.exits.ways.items(), PALETTE, strict=False):
        point = 100 * each.saved.estimate, 100 * each.agreement.estimate
        axes.plot(*point, "o", color=colour, label=WAYS[way])
    axes.set(xlabel="Tokens saved (%)", ylabel="Same answer (%)", xlim=(-3, 103), ylim=(-3, 103))
    axes.legend(loc="lower left")
    caption = "How many answers each way of stopping keeps, against the tokens that it saves."
    return Plot("trade", caption, figure)
