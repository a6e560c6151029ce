"""The study in the terminal and on the page: its conditions, and the differences between them."""

from jaxgeom.analysis.comparison import published
from jaxgeom.analysis.comparison.result import FLAGS, TITLES, Condition, Difference, Study, marks_on
from jaxgeom.analysis.geometry.result import is_near_bound
from jaxgeom.report.blocks import Number, Plot, Table, Text
from jaxgeom.report.comparison import checks
from jaxgeom.report.comparison.grid import LEVELS, scale_pairs, short_names
from jaxgeom.report.section import Section
from jaxgeom.report.wording import ends, interval, number

_COUNT = ".4g"
_FORMATS = {
    **dict.fromkeys(("d_mle", "d95_local_equal_length"), ".1f"),
    **dict.fromkeys(("d95_global", "d95_local", "clusters"), _COUNT),
    "gl_ratio": ".2f",
}
_DIFFERENCE_COLUMNS = ("Measure", "n", "First", "Second", "Difference", "Verdict", "Flags")
# Beyond this many, pairs that only share a model are left to the page.
_FEW_PAIRS = 3


def tables(study: Study) -> list[Text | Table]:
    models = dict(zip(study.models, short_names(study.models)[1], strict=True))

    def label(each: Condition) -> str:
        """Without the model or the task that all have."""
        model, task = models[each.model] * (len(models) > 1), each.task * (len(study.tasks) > 1)
        return f"{model} {task}".strip() or each.model

    named = {label(each): each for each in study.conditions}
    return [
        _conditions(study),
        *_geometry(study, named),
        *_differences(study),
        *map(Text, study.notes),
        *checks.controls(named),
        *checks.answers(named),
        *checks.correctness(named),
        *checks.learnability(named, study.learnability),
        *_published(study),
    ]


def _spec(name: str, size: float = 1.0) -> str:
    """A measure whose scale is not known keeps three digits, however small it is."""
    return _FORMATS.get(name, ".3f" if name in TITLES or 0.05 < abs(size) < 100 else ".3g")


def _conditions(study: Study) -> Table:
    def chains(each: Condition) -> Number:
        of = f" of {each.planned:,}" if each.chains < (each.planned or 0) else ""
        return Number(f"{each.chains:,}{of}", each.chains, planned=each.planned)

    rows = [
        [each.model, each.task, chains(each), each.geometry.width]
        + [checks.percent(share) for share in (each.cut_share, each.loop_share, each.accuracy)]
        for each in study.conditions
    ]
    columns = ("Model", "Task", "Chains", "Width", "Cut off %", "Loops %", "Correct %")
    return Table("What is compared", columns, rows, "conditions")


def _geometry(study: Study, named: checks.Named) -> list[Text | Table]:
    def cell(each: Condition, name: str) -> Number | None:
        value, k = each.level(name), each.level("clusters")
        if not (text := number(value, _spec(name))):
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
        "largely reflects n or the chains' length. Flags are those of the differences below.",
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
            *(number(found.value, _spec(name, found.value)), found.n),
            *(interval(found.interval, ".3g"), found.reason),
        ]
        for label, each in named.items()
        for name, found in each.geometry.measures.items()
    ]
    columns = ("Condition", "Measure", "Value", "n", "95% interval", "Not measurable")
    whole = Table("Each condition on all of its chains", columns, rows, "intervals", detail=True)
    return [summary, whole]


def _differences(study: Study) -> list[Text | Table]:
    if not (pairs := study.pairs):
        return []
    legend = "; ".join(f"{mark}, {FLAGS[mark]}" for mark in marks_on(pairs))
    blocks: list[Text | Table] = [
        Text(
            "Differences are second minus first, at equal n, with 95% intervals over prompts. One "
            "that was not "
            "detected may still exist, up to the size that is ruled out."
            + (f" Flags mark what else could move a number: {legend}." if legend else "")
        )
    ]
    others, is_crowded = [], len(pairs) > _FEW_PAIRS and any(p.kind == "scale" for p in pairs)
    for place, pair in enumerate(pairs, 1):
        first, second = study.names(pair)
        rows = [_row(name, found) for name, found in pair.everything.items()]
        flags = " ".join(f"{flag.mark}: {flag.sentence}" for flag in pair.flags)
        if pair.kind == "domain" and is_crowded:
            others += [[first, second, *row] for row in rows]
            blocks += [Text(f"{first} → {second}. {flags}", detail=True)] if flags else []
            continue
        caption = f"{first} → {second}: {pair.n:,} prompts each, {pair.shared:,} paired"
        blocks.append(Table(caption, _DIFFERENCE_COLUMNS, rows, f"differences-{place}"))
        blocks += [Text(flags)] if flags else []
    if others:
        columns = ("First condition", "Second condition", *_DIFFERENCE_COLUMNS)
        caption = "Differences between the tasks of one model"
        blocks.append(Table(caption, columns, others, "differences-between-tasks", detail=True))
    return blocks


def _row(name: str, found: Difference) -> list[object]:
    level = _spec(name, found.first)
    spec = level.replace(_COUNT, ".1f")
    change = number(found.value, "+" + spec)
    if found.interval:
        estimate, low, high = ends(found.interval)
        text = f"{estimate:+{spec}} [{low:{spec}}, {high:{spec}}]"
        change = Number(text, estimate, low=low, high=high)
    levels = number(found.first, level), number(found.second, level)
    verdict = found.verdict.brief(spec) if change else "not measured"
    return [found.title, found.n, *levels, change, verdict, found.marks]


def _published(study: Study) -> list[Table]:
    """Each task's models, beside the paper's two in the task's domain."""
    rows = []
    for task in study.tasks:
        conditions = [each for each in study.conditions if each.task == task]
        conditions.sort(key=lambda each: study.models.index(each.model))
        domain = conditions[0].domain or ""
        for name, by_domain in published.PUBLISHED.items():
            if theirs := " → ".join(f"{value:g}" for value in by_domain.get(domain, ())):
                ours = [each.geometry.measures[name] for each in conditions]
                values = " → ".join(number(x.value, _spec(name)) or "–" for x in ours)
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
    from jaxgeom.report.comparison.plots import plots

    return plots(study)


SECTION = Section(Study, "Study", tables, _plots, above_figures=2)
