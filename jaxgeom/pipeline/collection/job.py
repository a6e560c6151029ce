"""A model and a task, checked against each other before any weight is loaded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from jaxgeom.chains.steps import Steps, Unit
from jaxgeom.engine import Completion, Engine, Request
from jaxgeom.engine.capture import Capture
from jaxgeom.engine.engine import check_request
from jaxgeom.engine.placement import candidate_decoders, require_room
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.collection.edits import RunEdits
from jaxgeom.pipeline.collection.settings import Collection, mesh_shape
from jaxgeom.pipeline.collection.workload import Workload, Writing, data_hash
from jaxgeom.store.chain import Chain
from jaxgeom.store.manifest import same_model
from jaxgeom.tasks import Example, TaskData, load_examples
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.decoder import Decoder, default_dtype
from jaxgeom_models.decoder_config import KNOWN_MODELS, DecoderConfig

_MOST_CHARACTERS_PER_TOKEN = 64  # over a whole prompt; prose has about 4


@dataclass(frozen=True)
class Job:
    checkpoint: Checkpoint
    candidates: list[Decoder]  # without weights, one on each mesh that might be used
    workload: Workload
    requests: list[Request]
    identity: dict[str, Any]  # what may not change when it is resumed
    stop_tokens: frozenset[int]
    edits: RunEdits

    @property
    def description(self) -> dict[str, Any]:
        """What a manifest says of it, beside its identity."""
        return {
            "task_title": self.workload.task.title,
            "data_source": self.workload.data.source,
            "rows_skipped": self.workload.data.skipped,
            "model_config": self.checkpoint.config,
            "stop_tokens": sorted(self.stop_tokens),
        }

    def engine(self, decoder: Decoder, **options: Any) -> Engine:
        """An engine that decodes as the job's settings say, unless `options` say otherwise."""
        settings, steps = self.workload.settings, self.workload.writing.steps
        return engine_for(settings, decoder, self.stop_tokens, steps, **options)

    def chain(self, request: Request, completion: Completion) -> Chain:
        return self.workload.chain(request, completion, len(self.identity.get("layers", ())))


def engine_for(
    settings: Collection,
    decoder: Decoder,
    stop_tokens: Iterable[int] = (),
    steps: Steps | None = None,
    **options: Any,
) -> Engine:
    """Without `steps`, an engine that pools by step can only plan."""

    def step_ends(tokens: Sequence[int]) -> np.ndarray:
        assert steps
        return steps.ends(tokens, cast(Unit, settings.pool_by))

    names = ("temperature", "top_p", "top_k", "seed", "batch_size", "device_memory")
    given = {name: getattr(settings, name) for name in names}
    if settings.layers is not None:
        given["layers"] = Capture(
            settings.layers, settings.pool_layers, step_ends if settings.pool_by else None
        )
    return Engine(decoder, stop_tokens, **given | options)


def open_model(model: str | Path, earlier: Mapping[str, Any]) -> Checkpoint:
    """A model from the hub stays at the commit of the `earlier` identity that names it."""
    commit = earlier["revision"] if earlier.get("model") == str(model) else None
    return Checkpoint.open(model, commit)


def candidates_for(
    settings: Collection, config: DecoderConfig, dtype: str, streamed: bool = False
) -> list[Decoder]:
    """The decoder without weights on each mesh that might be used, unless none can hold it."""
    candidates = candidate_decoders(
        config, dtype, mesh_shape(settings.mesh), quantize=settings.quantize
    )
    if not streamed:
        require_room(str(settings.model), candidates, settings.device_memory)
    return candidates


def prepare(
    settings: Collection,
    earlier: Mapping[str, Any],
    data: TaskData | None = None,
    checkpoint: Checkpoint | None = None,
) -> Job:
    """Going on from an `earlier` identity keeps its dtype, revision, ids and stop tokens.

    `data` takes the place of the rows that the settings name. If it has replies, the model need
    not fit, as replay can stream it, and the requests' lengths are left for the caller to check.
    """
    name = str(settings.model)
    dtype = settings.dtype or earlier.get("dtype") or default_dtype()
    replays = data is not None and data.examples[0].reply is not None
    if name in KNOWN_MODELS:
        candidates_for(settings, KNOWN_MODELS[name], dtype, replays)
    checkpoint = checkpoint or open_model(name, earlier)
    config = DecoderConfig.from_dict(checkpoint.config)
    candidates = candidates_for(settings, config, dtype, replays)

    data = data or load_examples(
        settings.task,
        settings.data,
        limit=settings.limit,
        seed=settings.seed,
        steps=settings.steps,
        delimiter=settings.delimiter,
    )
    _refuse_vast_texts(data.examples, config.context)
    edits = RunEdits(settings.edits, [example.id for example in data.examples], config)
    identity: dict[str, Any] = {**checkpoint.identity, "dtype": dtype}
    stop_tokens = checkpoint.stop_tokens()
    if "revision" in earlier and same_model(earlier, identity):
        identity["revision"] = earlier["revision"]  # Stored diagrams and operators go by it.
        stop_tokens = _kept_stop_tokens(checkpoint, earlier)
        if (earlier.get("model_config") or {}).get("tie_word_embeddings") and not config.tied_head:
            raise JaxgeomError(
                f"The run was begun with the embedding of {name} in place of its own head, so its "
                f"chains are not that model's; collect it again with another {option('out')}."
            )

    def new_workload(rows: TaskData, tokenizer: Any) -> Workload:
        writing = Writing.of(settings, tokenizer, stop_tokens, checkpoint.end_of_turn)
        return Workload(settings, rows, writing, edits)

    workload = _as_begun(new_workload, data, checkpoint, earlier)
    requests = workload.requests()
    for request in () if replays else requests[:: settings.samples]:
        check_request(config, request, f"The prompt with id {data.examples[request.stream[0]].id}")
    if capture := engine_for(settings, candidates[0]).capture:
        identity |= {"layers": list(capture.numbers), "pool_layers": capture.pools}
    identity |= {name: x for name in ("pool_by", "quantize") if (x := getattr(settings, name))}
    if candidates[0].fp8_products:
        identity["fp8_products"] = True
    identity |= workload.identity() | edits.identity
    return Job(checkpoint, candidates, workload, requests, identity, stop_tokens, edits)


def _as_begun(
    new_workload: Callable[[TaskData, Any], Workload],
    data: TaskData,
    checkpoint: Checkpoint,
    earlier: Mapping[str, Any],
) -> Workload:
    """A run that was begun without labels, or with AutoTokenizer's ids, goes on in the same way."""
    if not earlier or earlier.get("data_hash") != data_hash(data.examples):
        return new_workload(data, checkpoint.tokenizer())
    if "labels_hash" not in earlier:
        data = replace(data, examples=[replace(each, labels={}) for each in data.examples])
    workload, ids = new_workload(data, checkpoint.tokenizer()), earlier.get("prompt_hash")
    if ids != workload.identity()["prompt_hash"] and (former := checkpoint.former_tokenizer()):
        as_begun = new_workload(data, former)
        if as_begun.identity()["prompt_hash"] == ids:
            return as_begun
    return workload


def _kept_stop_tokens(checkpoint: Checkpoint, earlier: Mapping[str, Any]) -> frozenset[int]:
    """All of a run's chains stop by one rule, though the first release missed some ends of turn."""
    now = checkpoint.stop_tokens()
    kept = frozenset(earlier.get("stop_tokens") or now)
    ends_of_turn = {
        checkpoint.end_of_turn,
        checkpoint.tokenizer().get_added_vocab().get("<|eot_id|>"),
    }
    if (kept ^ now) - ends_of_turn:
        raise JaxgeomError(
            f"The run was begun with the stop tokens {sorted(kept)}, and {checkpoint.name} now has "
            f"{sorted(now)}; restore its configs to resume it, or choose another {option('out')}."
        )
    return kept


def _refuse_vast_texts(examples: Sequence[Example], context: int) -> None:
    """Tokenizing them, only to refuse them by their tokens, would take minutes and gigabytes."""
    for example in examples:
        texts = (example.opening, example.reply or "", *(text for _, text in example.turns))
        if (length := sum(map(len, texts))) > _MOST_CHARACTERS_PER_TOKEN * context:
            raise JaxgeomError(
                f"The {'row' if example.reply else 'prompt'} with id {example.id} has {length:,} "
                f"characters, far past the model's context of {context:,} tokens; shorten it."
            )
