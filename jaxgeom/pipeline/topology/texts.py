"""Attention and guided decoding for texts in hand, with no task and no run folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxgeom.analysis.topology.options import GuideOptions, check_tokens
from jaxgeom.analysis.topology.requirement import require_gudhi
from jaxgeom.engine import Engine, Request, Rewrite
from jaxgeom.engine.placement import candidate_decoders, load_best_placed, require_room
from jaxgeom.errors import JaxgeomError
from jaxgeom.options import takes
from jaxgeom.pipeline.collection.job import engine_for
from jaxgeom.pipeline.collection.settings import Collection, mesh_shape
from jaxgeom.pipeline.topology.guidance import calibrate, generate_monitored
from jaxgeom.store.chain import StopReason
from jaxgeom.tasks import Example, decode, encode_prompts
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.decoder import default_dtype
from jaxgeom_models.decoder_config import DecoderConfig

_RUNNING = {"model", "dtype", "mesh", "batch_size", "device_memory"}
_OF_TASKS = [name for name in Collection.__dataclass_fields__ if name not in _RUNNING]


@dataclass(frozen=True)
class GuidedText:
    """A reply, with the τ in use, the gain that the monitor saw at each check, and the rewrites."""

    text: str
    tokens: np.ndarray = field(repr=False)
    stop_reason: StopReason
    tau: float
    gains: list[float] = field(repr=False)
    rewrites: tuple[Rewrite, ...]


def attention_engine(
    settings: Collection,
    checkpoint: Checkpoint,
    requests: Sequence[Request],
    heads: Sequence[int] | None,
) -> Engine:
    """An engine that records attention, on the mesh that runs the most of these at once."""
    config, dtype = DecoderConfig.from_dict(checkpoint.config), settings.dtype or default_dtype()
    candidates = candidate_decoders(
        config, dtype, mesh_shape(settings.mesh), quantize=settings.quantize
    )
    require_room(checkpoint.name, candidates, settings.device_memory)
    decoder = load_best_placed(checkpoint, candidates, requests, settings.device_memory)
    stops = checkpoint.stop_tokens() if requests[0].max_new_tokens else ()
    return engine_for(settings, decoder, stops, attention=True, heads=heads)


@takes(Collection, without=_OF_TASKS)
def read_attention(
    settings: Collection,
    texts: Sequence[str | Sequence[int]],
    *,
    heads: Sequence[int] | None = None,
) -> Iterator[np.ndarray]:
    """Read texts through a model, for `attention_persistence` and `layer_persistence`.

    Args:
      model: A hub id or a model folder.
      texts: Each is a string, which gets no chat template, or token ids.
      heads: Average only these heads' attention; by default, all.
      {Collection}

    Yields:
      Each text's attention in turn, [layers n n].

    Example:
      model = "HuggingFaceTB/SmolLM2-135M-Instruct"
      (attention,) = jaxgeom.read_attention(model, ["Tom has 3 bags of 12 apples."])
    """
    checkpoint = Checkpoint.open(settings.model)
    tokenizer = checkpoint.tokenizer()
    ids = [tokenizer.encode(text) if isinstance(text, str) else text for text in _several(texts)]
    requests = [Request(tokens, 0) for tokens in ids]
    early, due = {}, 0
    for completion in attention_engine(settings, checkpoint, requests, heads).generate(requests):
        early[completion.index] = completion.attention
        while due in early:
            yield np.asarray(early.pop(due))
            due += 1


@takes(GuideOptions, without=("held_out", "controls"))
@takes(Collection, without=[name for name in _OF_TASKS if name != "max_new_tokens"])
def guided_generate(
    settings: Collection,
    prompts: Sequence[str],
    guiding: GuideOptions,
    *,
    calibration: Sequence[str] = (),
) -> list[GuidedText]:
    """Answer each prompt greedily, rewriting where persistence grows by less than τ a token.

    Args:
      model: A hub id or a model folder.
      prompts: The user's messages. Each gets the model's chat template.
      calibration: Unless `tau` is given, a few dozen other prompts of the same kind to set it by.
      {Collection}
      {GuideOptions}

    Returns:
      For each prompt, a reply with `text`, `tokens`, `stop_reason`, `tau`, `gains` and `rewrites`.

    Example:
      model = "HuggingFaceTB/SmolLM2-135M-Instruct"
      (reply,) = jaxgeom.guided_generate(model, ["Why is the sky blue?"], tau=2.0)
      print(reply.text, reply.rewrites)
    """
    require_gudhi()
    if (guiding.tau is None) == (len(calibration) == 0):
        raise JaxgeomError(
            "τ depends on the model and the task; give either tau or, as calibration, a few "
            "dozen other prompts of the same kind."
        )
    checkpoint = Checkpoint.open(settings.model)
    tokenizer = checkpoint.tokenizer()
    messages = [*_several(prompts), *(_several(calibration) if len(calibration) else ())]
    examples = [Example(str(index), message) for index, message in enumerate(messages)]
    encoded = encode_prompts(tokenizer, examples, max_prompt_tokens=2**31)
    requests = [Request(prompt.tokens, settings.max_new_tokens) for prompt in encoded]
    longest = max(request.positions for request in requests)
    remedy = "shorten the prompts, lower max_new_tokens, or raise max_tokens"
    check_tokens("The longest prompt with its reply", longest, guiding.max_tokens, remedy)

    engine = attention_engine(settings, checkpoint, requests, guiding.heads)
    tau = guiding.tau
    if tau is None:
        watched = generate_monitored(engine, requests[len(prompts) :], guiding)
        tau = calibrate((gains for _, gains in watched), guiding)
    replies = generate_monitored(engine, requests[: len(prompts)], replace(guiding, tau=tau))
    return [
        GuidedText(decode(tokenizer, c.tokens), c.tokens, c.stop_reason, tau, gains, c.rewrites)
        for c, gains in sorted(replies, key=lambda reply: reply[0].index)
    ]


def _several(texts: Sequence[Any]) -> Sequence[Any]:
    is_table = hasattr(texts, "columns") or hasattr(texts, "column_names")
    if isinstance(texts, str | dict) or is_table or not len(texts):
        raise JaxgeomError("Give a list of one or more texts, such as [text] or a table's column.")
    return texts
