"""What was collected: the model and data that really ran, and how the chains ended."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxgeom.report.blocks import Number, Plot, Table, Text, new_figure
from jaxgeom.report.section import Section
from jaxgeom.stages import STAGES
from jaxgeom.store.results import has_result
from jaxgeom.store.run import About, Run

_USUAL_STAGES = [STAGES[name] for name in ("geometry", "operators", "paths")]


def tables(run: Run) -> list[Text | Table]:
    about, records = run.about, run.records
    finite = [record for record in records if record.stop_reason != "non_finite"]
    forced = [record.answer_forced for record in finite if record.answer_token is not None]
    graded = [record for record in finite if record.correct is not None]
    several = [record.unreadable == "several" for record in graded if record.answer is None]
    cut = sum(record.stop_reason == "length" for record in records)
    facts: list[tuple[str, object]] = [
        ("Model", f"{about.model} ({about.dtype}, {about.revision[:10]})"),
        ("Task", f"{about.task_title}, from {about.data_source}"),
        ("Decoding", _origin(about)),
        ("Chains collected", _share(len(run), about.examples * about.samples)),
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
    return [Table("What ran", ("", ""), facts, "what-ran"), *_missing(run.path)]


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


SECTION = Section(Run, "Run", tables, rows=Run.to_frame)
NOTEBOOK = replace(SECTION, plots=plots)
