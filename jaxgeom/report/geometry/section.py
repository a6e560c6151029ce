"""The geometry stage in the terminal and on the page."""

from jaxgeom.analysis.geometry import phases
from jaxgeom.analysis.geometry.result import Control, Geometry, Options
from jaxgeom.report.blocks import Number, Table, Text, format_cell
from jaxgeom.report.geometry.plots import plots
from jaxgeom.report.section import Section
from jaxgeom.report.wording import interval, number
from jaxgeom.statistics.questions import QUESTIONS


def tables(result: Geometry) -> list[Text | Table]:
    k, variance, controls = result.options.k, result.options.variance, result.controls
    caption = (
        f"{result.chains:,} chains on {result.prompts:,} prompts, width {result.width:,}, "
        f"from {result.source}"
    )
    if (k, variance) != (Options.k, Options.variance):
        caption += f"; d_mle with k = {k}, d95 at {variance:.4g} of the variance"
    rows = [_row(name, result) for name in result.measures]
    rows.append(["Compactness", _value(result.compactness), "", ""])
    rows.append(["Phase (descriptive)", result.phase or "not measurable", "", ""])
    blocks: list[Text | Table] = [Text(each.lead) for each in controls.values() if each.lead]
    blocks.append(Table(caption, ("Measure", "Value", "n", "95% interval"), rows, "measures"))

    sentences = [*dict.fromkeys(each.sentence for each in controls.values()), *result.notes]
    for name, measure in result.measures.items():
        if reason := measure.reason:
            sentences.append(f"{result.title(name, summary=False)} is not measurable: {reason}.")
    if result.phase:
        sentences.append(
            f"The phase is a label, not a test: liquid below a silhouette of {phases.CLUSTERED}, "
            f"otherwise crystalline from an alignment of {phases.ALIGNED} and lattice below it."
        )
    blocks += map(Text, sentences)

    if rows := [_control_row(name, control) for name, control in controls.items()]:
        columns = ("Control", "Value", "Control's value", "Difference", "Verdict")
        blocks.append(Table("Controls", columns, rows, "controls", detail=True))
    if rows := [
        [result.title(name), ", ".join(f"{n:,} {cause}" for cause, n in measure.excluded.items())]
        for name, measure in result.measures.items()
        if measure.excluded
    ]:
        blocks.append(Table("Chains left out", ("Measure", "Count and cause"), rows, "left-out"))
    return blocks


def _control_row(name: str, control: Control) -> list[object]:
    values = number(control.value, ".3g"), number(control.control, ".3g")
    difference = interval(control.difference, "+.2g")
    return [QUESTIONS[f"geometry.{name}"], *values, difference, control.verdict.brief(".2g")]


def _value(value: float) -> str:
    return Number(_short(value), value) if value == value else "not measurable"


def _short(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 100 else format_cell(value)


def _row(name: str, result: Geometry) -> list[object]:
    measure = result.measures[name]
    value, span = _value(measure.value), None
    if name == "alignment" and not measure.reason:
        sd = result.alignment_sd
        value = Number(f"{value} (SD {sd:.2g})", measure.value, SD=sd)
    if name == "silhouette" and not measure.reason:
        value = Number(f"{value} (k = {result.clusters})", measure.value, k=result.clusters)
    if ends := measure.interval:
        span = f"[{_short(ends.low)}, {_short(ends.high)}]"
        span = Number(span, ends.estimate, low=ends.low, high=ends.high)
    return [result.title(name), value, measure.n, span]


SECTION = Section(Geometry, "Geometry", tables, plots)
