"""What a stored run was made with, for the stages that run its model again."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxgeom import tasks
from jaxgeom.engine import Engine, Request
from jaxgeom.engine.engine import check_request
from jaxgeom.engine.placement import load_best_placed, require_room
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.collection.edits import RunEdits
from jaxgeom.pipeline.collection.job import Job, candidates_for, engine_for, open_model
from jaxgeom.pipeline.collection.settings import DECODING, WHEN_SET, Collection
from jaxgeom.pipeline.collection.workload import Workload, Writing, data_hash
from jaxgeom.store.manifest import same_model
from jaxgeom.store.regrading import example_of
from jaxgeom.store.run import Run
from jaxgeom.tasks.loading import find_task
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.decoder_config import DecoderConfig


def recorded_settings(identity: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Collection` with which a run wrote its prompts and its chains."""
    names = ("task", "delimiter", "dtype", "quantize", *DECODING, *WHEN_SET)
    return {name: identity[name] for name in names if name in identity}


@dataclass(frozen=True)
class Setup:
    """A run's model, task, way of decoding and edits. Only `load` reads the weights.

    `settings` keeps no inner layers, and has no edits: `edits(example)` gives each prompt's.
    """

    run: Run
    settings: Collection
    checkpoint: Checkpoint
    config: DecoderConfig
    task: tasks.Task
    writing: Writing
    edits: RunEdits

    @classmethod
    def of(cls, run: Run, model: str | Path | None = None, **changes: Any) -> Self:
        """`model` is where the run's model is now. `changes` are fields of `Collection`."""
        identity = run.manifest["identity"]
        # Generated code is run only where this call asks for it, never on a stored file's word.
        fields: dict[str, Any] = recorded_settings(identity) | {"execute_code": False} | changes
        settings = Collection(model or identity["model"], **fields)
        checkpoint = open_model(settings.model, identity)
        if not same_model(identity, checkpoint.identity):
            raise JaxgeomError(
                f"{checkpoint.name} is not the model that wrote {run.path}, which was "
                f"{run.about.model} at {run.about.revision[:10]}; give that one as "
                f"{option('model')}."
            )
        config = DecoderConfig.from_dict(checkpoint.config)
        # A task of the user's own is not stored, so its golds decide how answers are read.
        task = find_task(tasks.TASKS.get(settings.task, "prompts"), settings.delimiter)
        stops = run.manifest.get("stop_tokens") or checkpoint.stop_tokens()
        writing = Writing.of(settings, checkpoint.tokenizer(), stops, checkpoint.end_of_turn)
        edits = RunEdits.stored(run.path, identity, config)
        return cls(run, settings, checkpoint, config, task, writing, edits)

    @property
    def tokenizer(self) -> Any:
        """For `jaxgeom.tasks`: unlike the checkpoint's, it knows how the prompts were written."""
        return self.writing.tokenizer

    @property
    def stop_tokens(self) -> frozenset[int]:
        return self.writing.stop_tokens

    @property
    def stop(self) -> tasks.StopTexts | None:
        """For `Request.stop`."""
        return self.writing.stop

    def written(self, tokens: Iterable[int]) -> list[int]:
        """A chain's tokens, less the stop token or the stop text that ended it."""
        return self.writing.written(tokens)

    @cached_property
    def candidates(self) -> list[Decoder]:
        settings, cap = self.settings, self.settings.device_memory
        remedy = f"raise {option('device_memory')}, or " * bool(cap) + "use more or larger devices"
        if not settings.quantize:
            remedy += f", or use a run that was made with {option('quantize', 'int8')}"
        candidates = candidates_for(settings, self.config, str(settings.dtype), streamed=True)
        require_room(str(settings.model), candidates, cap, remedy)
        return candidates

    def load(self, requests: Sequence[Request]) -> Decoder:
        """The weights, on the mesh that runs the most of these requests at once."""
        cap = self.settings.device_memory
        return load_best_placed(self.checkpoint, self.candidates, requests, cap)

    def engine(self, decoder: Decoder, **options: Any) -> Engine:
        """An engine that decodes as the run did, unless `options` say otherwise."""
        return engine_for(self.settings, decoder, self.stop_tokens, self.writing.steps, **options)

    def job(self) -> Job:
        """The job of writing new chains for the run's stored prompts, replayed ones too."""
        run, identity = self.run, self.run.manifest["identity"]
        # Examples keep their numbers, which seed their chains, in an unfinished run as well.
        examples = [tasks.Example("")] * identity["examples"]
        prompts = [tasks.Prompt(np.empty(0, np.int32), "", False)] * len(examples)
        stored = {record.example: index for index, record in enumerate(run.records)}
        for example, index in stored.items():
            record = run.records[index]
            examples[example] = example_of(self.task, record)
            prompts[example] = tasks.Prompt(run.tokens(index)[0], record.prompt, record.prompt_cut)
        if self.settings.execute_code and self.task.answer_kind == "code":
            examples = self._examples_with_tests()
        data = tasks.TaskData(self.task, examples, run.about.data_source, run.about.rows_skipped)
        workload = Workload(self.settings, data, self.writing, self.edits, prompts)
        requests = [request for request in workload.requests() if request.stream[0] in stored]
        for request in requests[:: self.settings.samples]:
            name = f"The prompt with id {examples[request.stream[0]].id}"
            check_request(self.config, request, name)
        chosen = {name: getattr(self.settings, name) for name in DECODING}
        identity = identity | chosen | self.settings.when_set()
        return Job(
            self.checkpoint,
            self.candidates,
            workload,
            requests,
            identity,
            self.stop_tokens,
            self.edits,
        )

    def _examples_with_tests(self) -> list[tasks.Example]:
        """A run does not store the tests of its code, so its rows are read again."""
        about, first = self.run.about, self.run.manifest["invocations"][0]["settings"]
        rows = self.settings.data if self.settings.data is not None else first["data"]
        with suppress(JaxgeomError):
            data = tasks.load_examples(self.task, rows, limit=first["limit"], seed=about.seed)
            if data_hash(data.examples) == self.run.manifest["identity"]["data_hash"]:
                return data.examples
        raise JaxgeomError(
            f"Running the code needs the tests of the run's rows, {about.data_source}, which are "
            "gone or have changed; restore them."
        )
