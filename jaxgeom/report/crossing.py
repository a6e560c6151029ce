"""The crossing stage: each difference between two models, as the text's part and the model's."""

from jaxgeom.analysis.crossing.result import Crossed, Crossing, Split
from jaxgeom.analysis.geometry.table import MEANINGS, MEASURES
from jaxgeom.report.blocks import (
    NARROW,
    PALETTE,
    Blocks,
    Plot,
    Table,
    Term,
    Text,
    new_figure,
    shortened,
)
from jaxgeom.report.dots import CONTROL_COLOUR
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import ends, interval, number, verdict_cell
from jaxgeom.statistics.verdict import Verdict

_LEADING = [name for name, row in MEASURES.items() if row.of_paper]
_PARTS = {"text": "The text's part", "model": "The model's part"}


def about(_: Crossing) -> str:
    return (
        "Two models write different text, so each also read the other's. The text's part of a "
        "difference is what changes when one model reads both texts, and the model's part is what "
        "changes when both read one text. The two add up to the difference."
    )


def findings(result: Crossing) -> list[Finding]:
    found = (_finding(name, result) for name in _LEADING)
    return [each for each in found if each]


def _finding(name: str, result: Crossing) -> Finding | None:
    """It gives the figures of the pair with the largest difference, among those with a part."""
    tested = [(x, x.splits[name]) for x in result.pairs if x.splits[name].text.tested]
    if not tested:
        return None
    pair, split = max(tested, key=lambda x: (_has_a_part(x[1]), abs(x[1].difference)))
    spec, (text, model) = _spec(name), (ends(getattr(split, part).effect)[0] for part in _PARTS)
    texts, models = (sum(getattr(each, part).found for _, each in tested) for part in _PARTS)
    sentence = (
        f"{split.title} differs by {split.difference:+{spec}} between the models on "
        f"{_name(pair, result)}. Of that, {text:+{spec}} comes from the text that is written"
        f"{', its length included,' * (name == 'd95_local')} and {model:+{spec}} from the model "
        "that reads it"
        f"{', whose width differs too' * ('W' in split.marks)}. The text's part was found in "
        f"{texts} of {len(tested)} comparisons, and the model's in {models}."
    )
    strength = Strength.FOUND if _has_a_part(split) else Strength.NOT_DETECTED
    return Finding(sentence, strength, "parts")


def _has_a_part(split: Split) -> bool:
    return split.text.found or split.model.found


def _name(pair: Crossed, result: Crossing) -> str:
    """The task is enough where there are two models."""
    is_enough = len({(each.first, each.second) for each in result.pairs}) == 1
    return pair.task if is_enough else f"{pair.task}, {pair.first} → {pair.second}"


def _spec(name: str) -> str:
    return ".3f" if name in MEASURES and MEASURES[name].spec == ".3f" else ".3g"


def tables(result: Crossing) -> Blocks:
    blocks: Blocks = [Text(note) for note in result.notes]
    if not result.pairs:
        return blocks
    every = [(_name(x, result), *each) for x in result.pairs for each in x.splits.items()]
    order = list(dict.fromkeys(name for _, name, _ in every))
    every.sort(key=lambda each: order.index(each[1]))

    def parts(caption: str, name: str, leading: bool) -> Table:
        meanings = dict(MEANINGS)  # Each is given once.
        rows = [
            [Term(split.title, meanings.pop(key, "")), *_parts(task, key, split)]
            for task, key, split in every
            if (key in _LEADING) == leading
        ]
        columns = ("Measure", "Task", "Difference", "Text's part", "Model's part", "Flags")
        return Table(caption, columns, rows, name, not leading)

    models = "; ".join(dict.fromkeys(f"{x.second} minus {x.first}" for x in result.pairs))
    caption = (
        f"{models}. Intervals are 95%, paired by prompt, and not corrected for their number. "
        "Start states precede the text, so a difference in their measures is all the model's."
    )
    readings = Table(
        "The four readings, as writer and reader. The interaction is how much larger the text's "
        "part is under the second reader; where it is found, the two parts above are averages of "
        "unlike values.",
        (
            *("Measure", "Task", "n", "First by first", "First by second", "Second by first"),
            *("Second by second", "Interaction", "Verdict"),
        ),
        [_readings(*each) for each in every],
        "readings",
        detail=True,
    )
    return [
        parts(caption, "parts", leading=True),
        *map(Text, dict.fromkeys(x for pair in result.pairs for x in _remarks(pair))),
        *blocks,
        parts("The other measures", "other-parts", leading=False),
        readings,
    ]


def _parts(task: str, name: str, split: Split) -> list[object]:
    spec = _spec(name)
    cells = (_with_verdict(each, spec) for each in (split.text, split.model))
    return [task, number(split.difference, "+" + spec), *cells, split.marks]


def _with_verdict(verdict: Verdict, spec: str) -> Term:
    said = verdict_cell(verdict, spec)
    part = interval(verdict.effect, "+" + spec)
    return part.of(said) if part else said


def _readings(task: str, name: str, split: Split) -> list[object]:
    spec, both = _spec(name), split.interaction
    levels = (number(level, spec) for of_writer in split.levels for level in of_writer)
    return [
        split.title,
        task,
        split.n,
        *levels,
        interval(both.effect, "+" + spec),
        verdict_cell(both, spec),
    ]


def _remarks(pair: Crossed) -> list[str]:
    remarks = [f"{mark}: {sentence}" for mark, sentence in pair.flags.items()]
    if pair.left_out:
        remarks.append(
            f"On {pair.task}, {pair.left_out:,} of {pair.prompts + pair.left_out:,} prompts are "
            f"left out, since {pair.first} or {pair.second} could not read a reply to them."
        )
    return remarks


def plots(result: Crossing) -> list[Plot]:
    shown = [name for name in _LEADING if any(x.splits[name].text.tested for x in result.pairs)]
    if not shown:
        return []
    labels = [shortened(_name(pair, result), 32) for pair in result.pairs]
    figure = new_figure(NARROW, 0.4 + len(shown) * (0.75 + 0.32 * len(labels)))
    for axes, name in zip(figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True):
        for row, split in enumerate(pair.splits[name] for pair in result.pairs):
            axes.plot(split.difference, row, "|", color="black", ms=14, label="The difference")
            for place, (part, label) in enumerate(_PARTS.items()):
                estimate, low, high = ends(getattr(split, part).effect)
                look = {"color": PALETTE[place], "markevery": [1], "ms": 4, "label": label}
                axes.plot([low, estimate, high], [row - 0.15 + 0.3 * place] * 3, "o-", **look)
        axes.axvline(0, color=CONTROL_COLOUR, linestyle="--", linewidth=0.8)
        axes.set_yticks(range(len(labels)), labels)
        axes.set(title=MEASURES[name].title, ylim=(len(labels) - 0.5, -0.5))
        axes.locator_params(axis="x", nbins=5)
    handles = figure.axes[0].get_legend_handles_labels()[0][:3]
    figure.legend(handles=handles, loc="outside upper center", ncols=3, columnspacing=1, fontsize=8)
    caption = "The second model minus the first, and its two parts with their 95% intervals."
    return [Plot("parts", caption, figure)]


SECTION = Section(Crossing, "The text or the model?", tables, plots, findings=findings, about=about)
