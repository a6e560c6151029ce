"""Another run as the texts to replay. Its chains keep their numbers, grades and labels."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxgeom import tasks
from jaxgeom.chains.steps import IS_THINKING
from jaxgeom.engine import Completion, Request
from jaxgeom.errors import JaxgeomError, notices, option
from jaxgeom.pipeline.collection.job import Job, open_model, prepare
from jaxgeom.pipeline.collection.settings import Collection
from jaxgeom.pipeline.collection.setup import recorded_settings
from jaxgeom.pipeline.collection.workload import prompt_hash
from jaxgeom.store import edit_files
from jaxgeom.store.chain import Chain, ChainRecord
from jaxgeom.store.manifest import same_model
from jaxgeom.store.regrading import example_of
from jaxgeom.store.run import Run
from jaxgeom.tasks.loading import find_task
from jaxgeom.tasks.templates import is_raw
from jaxgeom.tasks.thinking import OPENS, began_thinking

_FRAMING = ("system", "raw", "template_options")
_SETTLED = ("task", "delimiter", "max_prompt_tokens", "seed", "execute_code")  # by the run
# What a record says of the model that read the chain. All else is true of its text.
_OF_THE_READER = ("answer_token", "gold_token", "answer_position", "mean_logprob")


@dataclass(frozen=True)
class RunJob(Job):
    records: Mapping[tuple[int, int], ChainRecord]
    source: Run

    @property
    def description(self) -> dict[str, Any]:
        about = self.source.about
        writer = about.written_by if about.replayed else about.model
        return super().description | {"source_run": str(self.source.path), "written_by": writer}

    def chain(self, request: Request, completion: Completion) -> Chain:
        chain, source = super().chain(request, completion), self.records[request.stream]
        if completion.stop_reason == "non_finite":
            source = replace(source, stop_reason="non_finite", text=chain.record.text)
        own = {name: getattr(chain.record, name) for name in _OF_THE_READER}
        if source.answer_forced:  # That answer followed the chain, so it has no state here.
            own |= {"answer_token": None, "answer_position": None}
            chain = replace(chain, before_answer=np.full_like(chain.before_answer, np.nan))
        return replace(chain, record=replace(source, **own))


def prepare_run(given: Collection, run: Run, earlier: Mapping[str, Any]) -> RunJob:
    identity, about = run.manifest["identity"], run.about
    checkpoint = open_model(given.model, earlier or identity)
    is_writer = same_model(identity, checkpoint.identity)
    settings = _settings(given, run, is_writer, is_raw(checkpoint.tokenizer()))
    count = min(given.limit or about.examples, about.examples)
    places = {
        (record.example, record.sample): index
        for index, record in enumerate(run.records)
        if record.example < count and record.stop_reason != "non_finite"
    }
    if not places:
        raise JaxgeomError(f"{run.path} holds no chain to replay; collect it first.")
    if len(places) < count * about.samples and not run.is_slice:
        notices.warning(
            f"{run.path} has {len(places):,} of its {count * about.samples:,} chains with finite "
            "states, and only those are replayed."
        )
    records = {stream: run.records[index] for stream, index in places.items()}

    task = find_task(tasks.TASKS.get(settings.task, "prompts"), settings.delimiter)
    examples = [tasks.Example("", reply="")] * count
    for (example, _), record in records.items():
        examples[example] = replace(example_of(task, record), turns=record.turns, reply="")
    if is_writer and given.edits is None and "edits" in identity:
        settings = replace(settings, edits=_edits_of(run, count))
    elif given.edits is None and "edits" in identity:
        notices.warning(f"The edits of {run.path} are for its own model, and are not applied.")
    data = tasks.TaskData(task, examples, about.data_source, about.rows_skipped)
    job = prepare(settings, earlier, data, checkpoint)

    as_written = is_writer and not any(getattr(given, name) for name in _FRAMING)
    requests = _requests(job, run, places, as_written)
    if given.edits is None:  # A chain may have ended before the position of one of the run's own.
        requests = [
            replace(each, edits=job.edits.placed(each.stream[0], len(each.prompt), each.positions))
            for each in requests
        ]
    labels = [(each.labels, each.correct_given and each.correct) for each in records.values()]
    identity = job.identity | {"labels_hash": prompt_hash(json.dumps(labels, sort_keys=True))}
    parts: dict[str, Any] = vars(job) | {"requests": requests, "identity": identity}
    return RunJob(**parts, records=records, source=run)


def _settings(given: Collection, run: Run, is_writer: bool, has_no_template: bool) -> Collection:
    """The run's prompts and decoding, with the framing and the way of computing that were given."""
    recorded = recorded_settings(run.manifest["identity"])
    for name in _SETTLED:
        if getattr(given, name) not in (getattr(Collection, name), recorded.get(name)):
            raise JaxgeomError(
                f"The chains of {run.path} keep their own prompts and grades; leave "
                f"{option(name)} out."
            )
    recorded |= {"execute_code": False, "quantize": given.quantize}
    # Only these say how many steps each of the run's synthetic problems has.
    recorded["steps"] = run.manifest["invocations"][-1].get("settings", {}).get("steps")
    recorded["dtype"] = given.dtype or (recorded["dtype"] if is_writer else None)
    if given.raw or has_no_template or not is_writer:  # Options belong to one template.
        recorded["template_options"] = None
    recorded |= {name: getattr(given, name) for name in _FRAMING if getattr(given, name)}
    return replace(given, **recorded)


def _edits_of(run: Run, count: int) -> Any:
    edits = edit_files.load(run.path)
    return edits if edit_files.is_one_list(edits) else edits[:count]


def _requests(
    job: Job, run: Run, places: Mapping[tuple[int, int], int], as_written: bool
) -> list[Request]:
    """A chain keeps its tokens where this model reads them as their writer did."""
    workload, writing = job.workload, job.workload.writing
    opened = began_thinking(each.text for each in run.records)
    requests, encoded_anew = [], 0
    for (example, sample), index in places.items():
        record, (prompt, reply) = run.records[index], run.tokens(index)
        agrees = np.array_equal(prompt, workload.prompts[example].tokens)
        if as_written:
            workload.prompts[example] = tasks.Prompt(prompt, record.prompt, record.prompt_cut)
        elif not (agrees and writing.text(reply) == record.text):
            marks, encoded_anew = run.marks(index), encoded_anew + 1
            thinks = opened if marks is None else marks[0] & IS_THINKING
            text = f"{OPENS}\n" * bool(thinks and OPENS not in record.text) + record.text
            reply = tasks.reply_tokens(writing.tokenizer, text, writing.end_of_turn)
            if record.stop_reason == "length" and len(reply) > 1 and reply[-1] in job.stop_tokens:
                reply = reply[:-1]
        prompt, edits = workload.prompts[example].tokens, job.edits(example)
        requests.append(Request(prompt, len(reply), (example, sample), edits=edits, reply=reply))
    if encoded_anew:
        notices.info(
            f"{encoded_anew:,} of {len(places):,} chains are encoded anew from their text, as "
            "this model's tokenizer or template gives other tokens than they were written with."
        )
    return requests
