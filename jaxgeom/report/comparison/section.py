"""The study in the terminal and on the page: its conditions, and the differences between them."""

from dataclasses import replace

from jaxgeom.analysis.comparison import published
from jaxgeom.analysis.comparison.result import (
    FLAGS,
    TITLES,
    Condition,
    Difference,
    Pair,
    Study,
    marks_on,
)
from jaxgeom.analysis.geometry.result import is_near_bound
from jaxgeom.analysis.geometry.table import MEANINGS
from jaxgeom.report.blocks import Blocks, Number, Plot, Table, Term, Text
from jaxgeom.report.comparison import checks, findings
from jaxgeom.report.comparison.grid import LEVELS, labels, scale_pairs
from jaxgeom.report.findings import Strength
from jaxgeom.report.geometry.section import value_spec
from jaxgeom.report.section import Section
from jaxgeom.report.wording import interval, number

_COLUMNS = ("Measure", "First", "Second", "Difference [95%]", "Verdict")


def tables(study: Study) -> Blocks:
    named, main = labels(study), findings.main_pairs(study)
    folded = [
        *_geometry(study, named),
        *_other_pairs(study, [pair for pair in study.pairs if not any(pair is x for x in main)]),
        *checks.controls(named),
        *checks.answers(named),
        *checks.correctness(named),
        *checks.learnability(named, study.learnability),
    ]
    return [
        *(block for pair in main for block in _differences(study, pair)),
        *(Text(note, caution=True) for note in study.notes if study.pairs),
        _conditions(study),
        *_published(study),
        *(replace(block, detail=True) for block in folded),
    ]


def _conditions(study: Study) -> Table:
    def chains(each: Condition) -> Number:
        of = f" of {each.planned:,}" if each.chains < (each.planned or 0) else ""
        return Number(f"{each.chains:,}{of}", each.chains, planned=each.planned)

    def name(label: str, each: Condition) -> Term:
        return Term(label, f"{each.model} on {each.task}" * (each.model != each.name))

    rows = [
        [name(label, each), chains(each), each.geometry.width]
        + [checks.percent(share) for share in (each.cut_share, each.loop_share, each.accuracy)]
        for label, each in labels(study).items()
    ]
    columns = ("Condition", "Chains", "Width", "Cut off %", "Loops %", "Correct %")
    return Table("What is compared", columns, rows, "conditions")


def _geometry(study: Study, named: checks.Named) -> list[Text | Table]:
    def cell(each: Condition, name: str) -> Number | None:
        value, k = each.level(name), each.level("clusters")
        if not (text := number(value, value_spec(name, value))):
            return None
        bounds = {"d95_global": study.common_n - 1, "d95_local": each.median_states - 1}
        if name in bounds:
            near = is_near_bound(value, bounds[name], each.geometry.width)
            return Number(text + "^" * near, value, near_bound=near)
        return Number(f"{text} ({k:.0f})", value, k=k) if name == "silhouette" else text

    def marks(place: int) -> str:
        """Its flags against other models on its task, or if there are none, against anything."""
        pairs = [pair for pair in study.pairs if place in (pair.first, pair.second)]
        return marks_on([pair for pair in pairs if pair.kind == "scale"] or pairs)

    summary = Table(
        f"Geometry. {checks.reproduced(named)}"
        "Measures of the start states (d_mle, global d95, G/L, silhouette and its k) are on "
        f"{study.common_n:,} prompts each. A d95 marked ^ is at half of its bound or more, so it "
        "largely reflects n or the chains' length. "
        + " ".join(f"{mark}: {FLAGS[mark]}." for mark in marks_on(study.pairs)),
        ("Condition", "d_mle", "d95", "Local", "G/L", "Align.", "Coher.", "Silh.", "Flags"),
        [
            [label, *(cell(each, name) for name in LEVELS), marks(place)]
            for place, (label, each) in enumerate(named.items())
        ],
        "geometry",
    )
    rows = [
        [
            *(label, TITLES.get(name) or each.geometry.rows[name].title),
            interval(found.interval, spec) or number(found.value, spec),
            *(found.n, found.reason),
        ]
        for label, each in named.items()
        for name, found in each.geometry.measures.items()
        for spec in [_spec(name, found.value)]
    ]
    columns = ("Condition", "Measure", "Value [95%]", "n", "Not measurable")
    whole = Table("Each condition on all of its chains", columns, rows, "intervals", detail=True)
    return [summary, whole]


def _differences(study: Study, pair: Pair) -> Blocks:
    first, second = (list(labels(study))[place] for place in (pair.first, pair.second))
    rows, controls = [], dict(pair.controls)
    for name in findings.in_order(study, pair.differences):
        found = pair.differences[name]
        strength, sentence = findings.account(pair, name)
        title, *cells, verdict = _row(name, found)
        if found.verdict.found:
            verdict = Term(
                strength if strength == Strength.EXPLAINED else f"found: {verdict}", sentence
            )
        rows.append([Term(found.title, MEANINGS.get(name, "")), *cells, verdict])
        for key in (*findings.CONTROLS.get(name, ()), f"{name}_halves"):
            if control := controls.pop(key, None):
                title, *cells = _row(name, control)
                rows.append(
                    [Term(str(title), f"A control, on {control.n:,} chains a side"), *cells]
                )
    caption = (
        f"From {first} (first) to {second} (second), on {pair.n:,} prompts each, of which "
        f"{pair.shared:,} are paired"
    )
    flags = " ".join(flag.sentence for flag in pair.flags)
    is_alone = len(study.pairs) == 1
    said = [Text(f"What else differs: {flags}", caution=is_alone)] if flags else []
    return [Table(caption, _COLUMNS, rows, findings.table_of(study, pair)), *said]


def _other_pairs(study: Study, pairs: list[Pair]) -> Blocks:
    rows = [
        [*study.names(pair), *_row(name, found), found.marks]
        for pair in pairs
        for name, found in pair.everything.items()
    ]
    flags = [
        Text(f"{' → '.join(study.names(pair))}. {' '.join(flag.sentence for flag in pair.flags)}")
        for pair in pairs
        if pair.flags
    ]
    columns = ("First condition", "Second condition", *_COLUMNS, "Flags")
    table = Table("The differences of every other pair", columns, rows, "differences-between-tasks")
    return [table, *flags] if rows else []


def _spec(name: str, size: float) -> str:
    """For a value with its interval, whose ends need no more digits than a count's half."""
    return value_spec(name, size).replace(".4g", ".1f")


def _row(name: str, found: Difference) -> list[object]:
    level, spec = value_spec(name, found.first), _spec(name, found.first)
    change = interval(found.interval, "+" + spec) or number(found.value, "+" + spec)
    verdict = Term("not measured")
    if change:
        change.parts["n"], verdict = found.n, Term(found.verdict.brief(), found.verdict.reason)
    if found.verdict.tested and not found.verdict.found:
        bound = f"a difference over {found.verdict.ruled_out:{spec}} is ruled out"
        verdict = Term(str(found.verdict.outcome), bound)
    return [found.title, number(found.first, level), number(found.second, level), change, verdict]


def _published(study: Study) -> list[Table]:
    """Each task's models, beside the paper's two in the task's domain."""
    rows = []
    for task in study.tasks if study.published else ():
        conditions = [each for each in study.conditions if each.task == task]
        conditions.sort(key=lambda each: study.models.index(each.model))
        domain = conditions[0].domain or ""
        for name, by_domain in published.PUBLISHED.items():
            if theirs := " → ".join(f"{value:g}" for value in by_domain.get(domain, ())):
                ours = [each.geometry.measures[name] for each in conditions]
                values = " → ".join(number(x.value, value_spec(name, x.value)) or "–" for x in ours)
                sizes = ", ".join(dict.fromkeys(f"{x.n:,}" for x in ours))
                marks = marks_on(scale_pairs(study, task), name)
                rows.append([task, TITLES[name], values, sizes, marks, domain, theirs])
    caption = (
        f"Ours ({' → '.join(study.models)}) beside the published values (Llama 3 "
        f"{' → '.join(published.MODELS)}), which are for other models and other n."
    )
    columns = ("Task", "Measure", "Ours", "Our n", "Flags", "Domain", "Published")
    return [Table(caption, columns, rows, "published")] if rows else []


def _plots(study: Study) -> list[Plot]:
    from jaxgeom.report.comparison import own_plots, plots

    return own_plots.plots(study) + plots.plots(study)


SECTION = Section(
    Study, "Comparison", tables, _plots, findings=findings.findings, about=findings.about
)
