"""The geometry stage in the terminal and on the page."""

from jaxgeom.analysis.geometry import phases
from jaxgeom.analysis.geometry.result import Control, Geometry, Options
from jaxgeom.analysis.geometry.table import MEANINGS
from jaxgeom.report.blocks import Blocks, Number, Table, Term, Text
from jaxgeom.report.findings import Strength
from jaxgeom.report.geometry import findings
from jaxgeom.report.geometry.findings import WORDS, spec_of, strength
from jaxgeom.report.geometry.plots import plots
from jaxgeom.report.section import Section
from jaxgeom.report.wording import counted, interval, number
from jaxgeom.statistics.questions import QUESTIONS

# Each measure's control, and what its value is of.
_CONTROLS = {words.measure: (name, words.against) for name, words in WORDS.items()} | {
    "d95_global": ("d95_sample_size", "on half of the prompts"),
    "d95_local": ("d95_chain_length", "on average over the first half of a stretch of each chain"),
}
_GROWS = {"d95_global": "grows with the prompts", "d95_local": "grows with length"}


def tables(result: Geometry) -> Blocks:
    k, variance, controls = result.options.k, result.options.variance, result.controls
    caption = (
        f"{counted(result.chains, 'chain')} on {counted(result.prompts, 'prompt')}, with "
        f"{result.width:,} numbers in a state"
    )
    if (k, variance) != (Options.k, Options.variance):
        caption += f"; d_mle with k = {k}, d95 at {variance:.4g} of the variance"
    rows = [_row(name, result) for name in dict.fromkeys([*_CONTROLS, *result.measures])]
    blocks: Blocks = [
        Table(caption, ("Measure", "Value [95%]", "Control", "Verdict"), rows, "measures")
    ]
    excluded = {cause for each in result.measures.values() for cause in each.excluded}
    if causes := "; ".join(sorted(excluded - {"same prompt"})):
        said = f"Some measures leave out chains ({causes}); the details count them."
        blocks.append(Text(said, caution=True))
    blocks += [Text(note, caution=True) for note in result.notes]

    if tests := [_control_row(name, control) for name, control in controls.items()]:
        columns = ("Test", "Value", "Control", "Difference [95%]", "Verdict")
        blocks.append(Table("Every control", columns, tests, "controls", detail=True))
    sentences = dict.fromkeys(each.sentence for each in controls.values())
    blocks += [Text(sentence, detail=True) for sentence in sentences]
    return [*blocks, _left_out(result), _labels(result)]


def term(name: str, result: Geometry) -> Term:
    share = f"{result.options.variance * 100:g}%"
    meaning = MEANINGS.get(name, "A measure of your own").replace("95%", share)
    return Term(result.title(name), meaning)


def value_spec(name: str, size: float) -> str:
    """A measure whose scale is not known keeps three digits, however small it is."""
    if name in (*_CONTROLS, "gl_ratio", "clusters") or 0.1 <= abs(size) < 1:
        return spec_of(name)
    return ",.0f" if 100 <= abs(size) < 1e9 else ".3g"


def _row(name: str, result: Geometry) -> list[object]:
    measure = result.measures[name]
    spec = value_spec(name, measure.value).replace(
        ".4g", ".0f" if measure.value % 1 == 0 else ".1f"
    )
    value = interval(measure.interval, spec) or number(measure.value, spec)
    if value is None:
        return [term(name, result), None, None, Term("not measurable", measure.reason or "")]
    value.parts["n"] = measure.n
    if name == "silhouette":
        value.of(f"in {result.clusters} clusters")
    key, against = _CONTROLS.get(name, ("", ""))
    if not (control := result.controls.get(key)):
        return [term(name, result), value, None, None]
    if cell := number(control.control, spec):
        if findings.is_of_a_sample(control, measure.value):
            part = "the whole stretch" if name == "d95_local" else "the same sample of chains"
            against += f", against {control.value:{spec}} for {part}"
        cell.of(against)
    return [term(name, result), value, cell, _verdict(name, control, spec)]


def _verdict(name: str, control: Control, spec: str) -> Term:
    verdict = control.verdict
    if not verdict.tested:
        return Term(str(verdict.outcome))
    if name in _GROWS and verdict.direction > 0:
        return Term(_GROWS[name])
    if (kind := strength(control)) == Strength.FOUND:
        return Term(f"found: {verdict.brief()}")
    if verdict.found:
        return Term(kind, f"though slightly {verdict.brief()}")
    return Term(kind, f"a difference over {verdict.ruled_out:.2g} is ruled out")


def _control_row(name: str, control: Control) -> list[object]:
    spec = ".1f" if name.startswith(("d95", "d_mle")) else ".3f"
    values = number(control.value, spec), number(control.control, spec)
    difference = interval(control.difference, "+" + spec)
    return [QUESTIONS[f"geometry.{name}"], *values, difference, control.verdict.brief(spec)]


def _left_out(result: Geometry) -> Table:
    rows = [
        [result.title(name), each.n, ", ".join(f"{n:,} {why}" for why, n in each.excluded.items())]
        for name, each in result.measures.items()
    ]
    caption = f"The chains behind each measure, from {result.source}"
    return Table(caption, ("Measure", "n", "Left out"), rows, "left-out", detail=True)


def _labels(result: Geometry) -> Table:
    phase = (
        f"Liquid below a silhouette of {phases.CLUSTERED}; otherwise crystalline from an alignment "
        f"of {phases.ALIGNED}, and lattice below it"
    )
    compactness = f"1 − d95/{phases.COMPACTNESS_SCALE}, so few prompts make any run look compact"
    rows: list[tuple[Term, str | Number | None]] = [
        (Term("Phase", phase), result.phase),
        (Term("Compactness", compactness), number(result.compactness, ".2f")),
        (Term("SD of alignment", "Over the chains"), number(result.alignment_sd, ".2g")),
    ]
    caption = "The geometry paper's labels, which are descriptions and not tests"
    return Table(caption, ("Label", "Value"), rows, "labels", detail=True)


SECTION = Section(
    Geometry, "Geometry", tables, plots, findings=findings.findings, about=lambda _: findings.ABOUT
)
