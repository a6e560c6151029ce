"""The study in the terminal and on the page: its conditions, and the differences between them."""

from pathlib import Path

from jaxgeom.analysis.comparison.flags import MEANINGS
from jaxgeom.analysis.comparison.result import TITLES
from jaxgeom.analysis.geometry.controls import is_near_bound
from jaxgeom.report.blocks import Number, Plot, Table, Text
from jaxgeom.report.comparison import checks as study_checks
from jaxgeom.report.section import Folder, Section
from jaxgeom.report.wording import Saved, ends, interval, number
from jaxgeom.statistics.verdict import Verdict
from jaxgeom.store.results import read_result

FORMATS = {
    **dict.fromkeys(TITLES, ".3f"),
    **dict.fromkeys(("d_mle", "d95_local_equal_length"), ".1f"),
    **dict.fromkeys(("d95_global", "d95_local", "clusters"), ".4g"),
    "gl_ratio": ".2f",
}
_DIFFERENCE_COLUMNS = ("Measure", "n", "First", "Second", "Difference", "Verdict", "Flags")
# Beyond this many, pairs that only share a model are left to the page.
_FEW_PAIRS = 3
_OUTDATED = (
    "This study is from a version whose tests gave too many false alarms. Its numbers stand; for "
    "verdicts, run `jaxgeom compare` again."
)


def tables(folder: Path) -> list[Text | Table]:
    study = read_result(folder, "study")
    named = dict(zip(_labels(study), study["conditions"], strict=True))
    return [
        _conditions(study),
        *_geometry(study, named),
        *_differences(study),
        *map(Text, study["notes"] if _has_verdicts(study) else [_OUTDATED]),
        *study_checks.controls(named),
        *study_checks.answers(named),
        *study_checks.correctness(named),
        *study_checks.learnability(named, study["learnability"], _has_verdicts(study)),
        *_published(study),
    ]


def _has_verdicts(study: Saved) -> bool:
    return "loop_share" in study["conditions"][0]


def _labels(study: Saved) -> list[str]:
    """Model and task, without the words that all models share, or a task that all have."""
    words = [model.split("-") for model in study["models"]]
    common = set(words[0]).intersection(*words)
    short = ["-".join(word for word in each if word not in common) for each in words]
    if len(words) > 1 and (not all(short) or len(set(short)) < len(short)):
        short = study["models"]
    models = dict(zip(study["models"], short, strict=True))
    has_tasks = len(study["tasks"]) > 1
    return [
        f"{models[each['model']]} {each['task'] if has_tasks else ''}".strip() or each["model"]
        for each in study["conditions"]
    ]


def _conditions(study: Saved) -> Table:
    def chains(each: Saved) -> Number:
        of = f" of {each['planned']:,}" if each["chains"] < (each["planned"] or 0) else ""
        return Number(f"{each['chains']:,}{of}", each["chains"], planned=each["planned"])

    def percent(share: float | None) -> Number | None:
        return None if share is None else number(100 * share, ".0f")

    rows = [
        [
            *(each["model"], each["task"], chains(each), each["geometry"]["width"]),
            *(percent(each.get(share)) for share in ("cut_share", "loop_share")),
            interval(each["accuracy"], ".0f", 100),
        ]
        for each in study["conditions"]
    ]
    columns = ("Model", "Task", "Chains", "Width", "Cut off %", "Loops %", "Correct %")
    return Table("What is compared", columns, rows, "conditions")


def _geometry(study: Saved, named: Saved) -> list[Text | Table]:
    n = study["common_n"]

    def cell(each: Saved, name: str) -> Number | None:
        measured, common = each["geometry"], each["at_common_n"]
        value = common[name] if name in common else measured[name]["value"]
        if value is None:
            return None
        bounds = {"d95_global": n - 1, "d95_local": each["median_states"] - 1}
        near = is_near_bound(value, bounds[name], measured["width"]) if name in bounds else None
        text = format(value, FORMATS[name]) + ("^" if near else "")
        if name == "silhouette":
            return Number(f"{text} ({common['clusters']:.0f})", value, k=common["clusters"])
        return Number(text, value, **({"near_bound": near} if name in bounds else {}))

    summary = Table(
        f"Geometry. {study_checks.reproduced(named)}"
        "Measures of the start states (d_mle, global d95, G/L, silhouette and its k) "
        f"are on {n:,} prompts each. A d95 marked ^ is at half of its bound or more, so it largely "
        "reflects n or the chains' length. Flags are those of the differences below.",
        ("Condition", "d_mle", "d95", "Local", "G/L", "Align.", "Coher.", "Silh.", "Flags"),
        [
            [label, *(cell(each, name) for name in list(TITLES)[:7]), _marks(study, each)]
            for label, each in named.items()
        ],
        "geometry",
    )
    rows = [
        [
            *(label, TITLES[name], number(found["value"], FORMATS[name]), found["n"]),
            *(interval(found["interval"], ".3g"), found["half_n"] or found["n"], found["reason"]),
        ]
        for label, each in named.items()
        for name, found in ((name, each["geometry"][name]) for name in list(TITLES)[:7])
    ]
    columns = ("Condition", "Measure", "Value", "n", "95% interval", "At n", "Not measurable")
    whole = Table("Each condition on all of its chains", columns, rows, "intervals", detail=True)
    return [summary, whole]


def _marks(study: Saved, condition: Saved, measure: str | None = None) -> str:
    """Its flags against other models on its task, or if there are none, against anything."""
    place = study["conditions"].index(condition)
    pairs = [pair for pair in study["pairs"] if place in (pair["first"], pair["second"])]
    scales = [pair for pair in pairs if pair["kind"] == "scale"]
    flags = [flag for pair in (scales if scales or measure else pairs) for flag in pair["flags"]]
    marks = {flag["mark"] for flag in flags if measure in (None, *flag["measures"])}
    return "".join(mark for mark in MEANINGS if mark in marks)


def _differences(study: Saved) -> list[Text | Table]:
    pairs, conditions = study["pairs"], study["conditions"]
    if not pairs:
        return []
    has_scales = any(pair["kind"] == "scale" for pair in pairs)
    marks = {flag["mark"] for pair in pairs for flag in pair["flags"]}
    legend = "; ".join(f"{mark}, {meaning}" for mark, meaning in MEANINGS.items() if mark in marks)
    blocks: list[Text | Table] = [
        Text(
            "Differences are second minus first, at equal n, with 95% intervals over prompts. One "
            "marked ½ is estimated on half-samples, and belongs to half of n. One that was not "
            "detected may still exist, up to the size that is ruled out."
            + (f" Flags mark what else could move a number: {legend}." if legend else "")
        )
    ]
    others = []
    for place, pair in enumerate(pairs, 1):
        first, second = (conditions[pair[side]]["name"] for side in ("first", "second"))
        rows = [_row(name, d) for name, d in (pair["differences"] | pair["controls"]).items()]
        flags = " ".join(f"{flag['mark']}: {flag['sentence']}" for flag in pair["flags"])
        if pair["kind"] == "domain" and has_scales and len(pairs) > _FEW_PAIRS:
            others += [[first, second, *row] for row in rows]
            blocks += [Text(f"{first} → {second}. {flags}", detail=True)] if flags else []
            continue
        caption = f"{first} → {second}: {pair['n']:,} prompts each, {pair['shared']:,} paired"
        blocks.append(Table(caption, _DIFFERENCE_COLUMNS, rows, f"differences-{place}"))
        blocks += [Text(flags)] if flags else []
    if others:
        columns = ("First condition", "Second condition", *_DIFFERENCE_COLUMNS)
        caption = "Differences between the tasks of one model"
        blocks.append(Table(caption, columns, others, "differences-between-tasks", detail=True))
    return blocks


def _row(name: str, found: Saved) -> list[object]:
    spec = FORMATS[name].replace(".4g", ".1f")
    change = number(found["value"], "+" + spec)
    if found["interval"]:
        estimate, low, high = ends(found["interval"])
        text = f"{estimate:+{spec}} [{low:{spec}}, {high:{spec}}]" + " ½" * bool(found["half_n"])
        change = Number(text, estimate, low=low, high=high, at_n=found["half_n"] or found["n"])
    return [
        *(found["title"], found["n"]),
        *(number(found[side], FORMATS[name]) for side in ("first", "second")),
        change,
        Verdict.read(found.get("verdict")).brief(spec) if change else "not measured",
        found["marks"],
    ]


def _published(study: Saved) -> list[Table]:
    """Each task's models, beside the paper's two in the task's domain."""
    published, rows = study["published"], []
    for task in study["tasks"]:
        conditions = [each for each in study["conditions"] if each["task"] == task]
        conditions.sort(key=lambda each: study["models"].index(each["model"]))
        for name, by_domain in published["values"].items():
            if theirs := by_domain.get(conditions[0]["domain"]):
                ours = [each["geometry"][name] for each in conditions]
                values = " → ".join(number(x["value"], FORMATS[name]) or "–" for x in ours)
                sizes = ", ".join(dict.fromkeys(f"{x['n']:,}" for x in ours))
                marks = _marks(study, conditions[0], name)
                row = [task, TITLES[name], values, sizes, marks, conditions[0]["domain"]]
                rows.append([*row, " → ".join(f"{value:g}" for value in theirs)])
    caption = (
        f"Ours ({' → '.join(study['models'])}) beside the published values (Llama 3 "
        f"{' → '.join(published['models'])}), which are for other models and other n."
    )
    columns = ("Task", "Measure", "Ours", "Our n", "Flags", "Domain", "Published")
    return [Table(caption, columns, rows, "published")] if rows else []


def plots(folder: Path) -> list[Plot]:
    from jaxgeom.report.comparison import plots as study_plots

    return study_plots.plots(folder)


SECTION: Section = Section(Folder, "Study", tables, plots, above_figures=2)
