"""What was collected: the model and data that really ran, and how the chains ended."""

from dataclasses import replace
from numbers import Real
from pathlib import Path

import numpy as np

from jaxgeom.report.blocks import Number, Plot, Table, Text, new_figure, shortened
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import counted, listed
from jaxgeom.stages import STAGES
from jaxgeom.store.results import has_result
from jaxgeom.store.run import About, Run
from jaxgeom_models.precision import precision_name

_USUAL_STAGES = [STAGES[name] for name in ("geometry", "operators", "paths")]
# The settings that a run has only if they were given.
_SETTINGS = {
    "system": "System prompt",
    "raw": "Without the chat template",
    "template_options": "Template options",
    "stop": "Stop texts",
    "top_p": "Top-p",
    "top_k": "Top-k",
    "pool_by": "Layers pooled by",
}


def tables(run: Run) -> list[Text | Table]:
    about, records = run.about, run.records
    finite = [record for record in records if record.stop_reason != "non_finite"]
    forced = [x.answer_forced for x in finite if x.answer_forced or x.answer_token is not None]
    graded = [record for record in finite if record.correct is not None]
    by_rule = [record for record in graded if not record.correct_given]
    several = [record.unreadable == "several" for record in by_rule if record.answer is None]
    cut = sum(record.stop_reason == "length" for record in records)
    precision = precision_name(about.dtype, about.quantize)
    facts: list[tuple[str, object]] = [
        ("Model", f"{about.model} ({precision}, {about.revision[:10]})"),
        ("Task", f"{about.task_title}, from {about.data_source}"),
        ("Decoding", _origin(about)),
        *_unusual(run),
        (
            "Chains read" if about.replayed else "Chains collected",
            _share(len(run), about.examples * about.samples),
        ),
        ("Prompts cut to fit", _share(sum(record.prompt_cut for record in records), len(run))),
        ("Chains cut at the token limit", _share(cut, len(run))),
    ]
    if about.rows_skipped:
        facts.append(("Input rows skipped", about.rows_skipped))
    if about.too_long:
        facts.append(("Texts left out as past the context", about.too_long))
    if len(finite) < len(run):
        facts.append(("Chains skipped as non-finite", _share(len(run) - len(finite), len(run))))
    if forced:
        facts.append(("Answer given unprompted", _share(forced.count(False), len(finite))))
        facts.append(("Answer forced by the delimiter", _share(sum(forced), len(finite))))
    if several:
        facts.append(("No readable answer either way, so wrong", _share(len(several), len(graded))))
        facts.append(("Of those, gave none", _share(several.count(False), len(several))))
        facts.append(("Of those, gave several", _share(sum(several), len(several))))
    if graded:
        facts.append(("Correct", _share(sum(bool(r.correct) for r in graded), len(graded))))
    return [
        Table("The model, the data and how the chains ended", ("", ""), facts, "what-ran"),
        *_missing(run.path),
    ]


def describe(run: Run) -> str:
    """The run in a sentence, with whatever is amiss in it."""
    about, records = run.about, run.records
    graded = [record.correct for record in records if record.correct is not None]
    counts = {
        "cut at the token limit": sum(record.stop_reason == "length" for record in records),
        "with a shortened prompt": sum(record.prompt_cut for record in records),
        "skipped as not finite": sum(record.stop_reason == "non_finite" for record in records),
    }
    parts = [f"{sum(graded):,} correct"] * bool(graded)
    parts += [f"{count:,} {what}" for what, count in counts.items() if count]
    planned = about.examples * about.samples
    chains = f"{len(run):,} of " * (len(run) < planned) + counted(max(planned, len(run)), "chain")
    return (
        f"{Path(about.model).name} {'read' if about.replayed else 'wrote'} {chains} of reasoning "
        f"on {about.task_title.replace('Your ', 'your ')}{': ' + listed(parts) if parts else ''}."
        + " Its states were edited as it ran." * ("edits" in run.manifest["identity"])
        + f" It was quantised to {about.quantize}." * bool(about.quantize)
    )


def findings(run: Run) -> list[Finding]:
    """Plain counts, for a page that has little else to say."""
    finite = run.lengths[run.lengths > 0] - 1
    cut = sum(record.stop_reason == "length" for record in run.records)
    graded = [record.correct for record in run.records if record.correct is not None]
    said = [
        f"The run holds the hidden states of {counted(len(finite), 'chain')}, with "
        f"{counted(int(finite.sum()), 'token')} in all.",
        f"Of the {counted(len(run), 'chain')}, {cut:,} reached the token limit.",
        f"The answer is correct in {sum(graded):,} of {counted(len(graded), 'graded chain')}."
        if graded
        else "No chain has a grade, so nothing is set against correctness.",
    ]
    return [Finding(sentence, Strength.UNTESTED, "what-ran") for sentence in said]


def plots(run: Run) -> list[Plot]:
    tokens, grades = run.lengths - 1, np.array([record.correct for record in run.records], object)
    names = {True: "correct", False: "wrong", None: "ungraded"}
    groups = [tokens[(grades == grade) & (tokens >= 0)] for grade in names]
    figure = new_figure()
    axes = figure.subplots()
    axes.hist(groups, bins=20, stacked=True, label=list(names.values()))
    axes.set(xlabel="Tokens", ylabel="Chains")
    axes.legend()
    return [Plot("lengths", "The lengths of the chains, by their grade.", figure)]


def _unusual(run: Run) -> list[tuple[str, object]]:
    identity = run.manifest["identity"]
    given = [(title, identity[key]) for key, title in _SETTINGS.items() if key in identity]
    facts = [(title, x if isinstance(x, Real) else shortened(str(x), 160)) for title, x in given]
    return [*facts, *[("States", "edited while the model ran")] * ("edits" in identity)]


def _origin(about: About) -> str:
    if about.replayed:
        return f"none: replayed the text of {about.written_by or 'the rows'}"
    sampling = f"temperature {about.temperature}, seed {about.seed}"
    return f"{sampling if about.temperature else 'greedy'}, up to {about.max_new_tokens} new tokens"


def _missing(folder: Path) -> list[Text]:
    missing = [
        f"{stage.subject} (`jaxgeom {stage.command}`)"
        for stage in _USUAL_STAGES
        if not has_result(folder, stage.name)
    ]
    return [Text(f"Not in this folder yet: {', '.join(missing)}.", detail=True)] if missing else []


def _share(count: int, total: int) -> Number:
    share = f" ({count / total:.0%})" if total else ""
    return Number(f"{count:,} of {total:,}{share}", count, of=total)


SECTION = Section(Run, "What ran", tables, rows=Run.to_frame, findings=findings, about=describe)
NOTEBOOK = replace(SECTION, plots=plots, findings=lambda _: ())
