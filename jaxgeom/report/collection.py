"""What was collected: the model and data that really ran, and how the chains ended."""

from collections import Counter
from pathlib import Path

from jaxgeom.report.blocks import Number, Table, Text
from jaxgeom.report.section import Section
from jaxgeom.stages import STAGES
from jaxgeom.store.results import has_result
from jaxgeom.store.run import Run

_USUAL_STAGES = [STAGES[name] for name in ("geometry", "operators", "paths")]


def tables(run: Run) -> list[Text | Table]:
    identity, records = run.manifest["identity"], run.records
    endings = Counter(record.stop_reason for record in records)
    finite = [record for record in records if record.stop_reason != "non_finite"]
    answered = [record for record in finite if record.answer_token is not None]
    graded = [record for record in finite if record.correct is not None]
    decoding = "greedy"
    if identity["temperature"]:
        decoding = f"temperature {identity['temperature']}, seed {identity['seed']}"
    facts: list[tuple[str, object]] = [
        ("Model", f"{identity['model']} ({identity['dtype']}, {identity['revision'][:10]})"),
        ("Task", f"{run.manifest['task_title']}, from {run.manifest['data_source']}"),
        ("Decoding", f"{decoding}, up to {identity['max_new_tokens']} new tokens"),
        ("Chains collected", _share(len(run), identity["examples"] * identity["samples"])),
        ("Prompts cut to fit", _share(sum(record.prompt_cut for record in records), len(run))),
        ("Chains cut at the token limit", _share(endings["length"], len(run))),
    ]
    if run.manifest["rows_skipped"]:
        facts.append(("Input rows skipped", run.manifest["rows_skipped"]))
    if endings["non_finite"]:
        facts.append(("Chains skipped as non-finite", _share(endings["non_finite"], len(run))))
    if answered:
        forced = sum(record.answer_forced for record in answered)
        facts.append(("Answer given unprompted", _share(len(answered) - forced, len(finite))))
        facts.append(("Answer forced by the delimiter", _share(forced, len(finite))))
    if unreadable := [record for record in graded if record.answer is None]:
        several = sum(record.unreadable == "several" for record in unreadable)
        facts.append(("No readable answer, so wrong", _share(len(unreadable), len(graded))))
        facts.append(("Of those, gave none", _share(len(unreadable) - several, len(unreadable))))
        facts.append(("Of those, gave several", _share(several, len(unreadable))))
    if graded:
        facts.append(("Correct", _share(sum(bool(r.correct) for r in graded), len(graded))))
    return [Table("What ran", ("", ""), facts, "what-ran"), *_missing(run.path)]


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
