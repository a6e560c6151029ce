"""The geometry stage in the terminal and on the page."""

from pathlib import Path
from typing import Any

from jaxgeom.analysis.geometry import phases
from jaxgeom.analysis.geometry.result import TITLES
from jaxgeom.report.blocks import Number, Plot, Table, Text, format_cell
from jaxgeom.report.geometry import plots as geometry_plots
from jaxgeom.report.section import Folder, Section
from jaxgeom.report.wording import interval, number
from jaxgeom.statistics.questions import QUESTIONS
from jaxgeom.statistics.verdict import Outcome, Verdict
from jaxgeom.store.results import read_per_example, read_result


def tables(folder: Path) -> list[Text | Table]:
    result = read_result(folder, "geometry")
    options = result["options"]
    caption = (
        f"{result['chains']:,} chains on {result['prompts']:,} prompts, width {result['width']:,}, "
        f"from {result['source']}"
    )
    if (options["k"], options["variance"]) != (10, 0.95):
        caption += (
            f"; d_mle with k = {options['k']}, d95 at {options['variance']:.4g} of the variance"
        )
    rows = [_row(name, result) for name in TITLES]
    rows.append(["Compactness", _value(result["compactness"]), "", ""])
    rows.append(["Phase (descriptive)", _value(result["phase"]), "", ""])
    controls = result["controls"]
    blocks: list[Text | Table] = [Text(c["lead"]) for c in controls.values() if c.get("lead")]
    blocks.append(Table(caption, ("Measure", "Value", "n", "95% interval"), rows, "measures"))

    sentences = list(dict.fromkeys(map(_sentence, controls.values())))
    sentences += result["notes"]
    for name, title in TITLES.items():
        if reason := result[name]["reason"]:
            sentences.append(f"{title.split(',')[0]} is not measurable: {reason}.")
    if result["phase"]:
        sentences.append(
            f"The phase is a label, not a test: liquid below a silhouette of {phases.CLUSTERED}, "
            f"otherwise crystalline from an alignment of {phases.ALIGNED} and lattice below it."
        )
    blocks += map(Text, sentences)

    if controls:
        columns = ("Control", "Value", "Control's value", "Difference", "Verdict")
        rows = [_control_row(name, control) for name, control in controls.items()]
        blocks.append(Table("Controls", columns, rows, "controls", detail=True))

    left_out = [
        (
            title,
            ", ".join(f"{count:,} {cause}" for cause, count in result[name]["excluded"].items()),
        )
        for name, title in TITLES.items()
        if result[name]["excluded"]
    ]
    if left_out:
        blocks.append(
            Table("Chains left out", ("Measure", "Count and cause"), left_out, "left-out")
        )
    return blocks


def plots(folder: Path) -> list[Plot]:
    return geometry_plots.draw(
        read_result(folder, "geometry"), read_per_example(folder, "geometry")
    )


def _sentence(control: dict[str, Any]) -> str:
    verdict = Verdict.read(control.get("verdict"))
    if verdict.outcome == Outcome.OUTDATED:
        return verdict.sentence("each measure", "its control")
    return control["sentence"]


def _control_row(name: str, control: dict[str, Any]) -> list[object]:
    values = [number(control[side], ".3g") for side in ("value", "control")]
    verdict = Verdict.read(control.get("verdict")).brief(".2g")
    return [
        QUESTIONS[f"geometry.{name}"],
        *values,
        interval(control["difference"], "+.2g"),
        verdict,
    ]


def _value(value: object) -> str:
    if isinstance(value, float):
        return Number(_short(value), value)
    return "not measurable" if value is None else str(value)


def _short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 100 else format_cell(value)


def _row(name: str, result: dict[str, Any]) -> list[object]:
    measure = result[name]
    value, interval, span = _value(measure["value"]), measure["interval"], None
    if name == "alignment" and not measure["reason"]:
        sd = result["alignment_sd"]
        value = Number(f"{value} (SD {sd:.2g})", measure["value"], SD=sd)
    if name == "silhouette" and not measure["reason"]:
        k = result["clusters"]
        value = Number(f"{value} (k = {k})", measure["value"], k=k)
    if interval:
        span = f"[{_short(interval['low'])}, {_short(interval['high'])}]"
        if measure["half_n"]:
            span = f"{_short(interval['estimate'])} {span} at n={measure['half_n']:,}"
        ends = {end: interval[end] for end in ("low", "high")}
        span = Number(span, interval["estimate"], **ends, n=measure["half_n"] or measure["n"])
    return [TITLES[name], value, measure["n"], span]


SECTION: Section = Section(Folder, "Geometry", tables, plots)
