"""Attention and guided decoding for texts in hand, with no task and no run folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxgeom.analysis.topology.options import GuideOptions, check_tokens
from jaxgeom.engine import Engine, Request, Rewrite
from jaxgeom.engine.placement import candidate_decoders, load_best_placed, require_room
from jaxgeom.errors import JaxgeomError
from jaxgeom.pipeline.topology.guidance import calibrate, steer
from jaxgeom.store.chain import StopReason
from jaxgeom.tasks import Example, decode, encode_prompts
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.decoder import Decoder, default_dtype
from jaxgeom_models.decoder_config import DecoderConfig


@dataclass(frozen=True)
class GuidedText:
    text: str
    tokens: np.ndarray = field(repr=False)
    stop_reason: StopReason
    tau: float
    gains: list[float]  # what the monitor saw at each check
    rewrites: tuple[Rewrite, ...]


def load_decoder(
    checkpoint: Checkpoint, requests: Sequence[Request], dtype: str | None = None
) -> Decoder:
    """The weights, on the mesh that runs the most of these requests at once."""
    config = DecoderConfig.from_dict(checkpoint.config)
    candidates = candidate_decoders(config, dtype or default_dtype(), None)
    require_room(checkpoint.name, candidates)
    return load_best_placed(checkpoint, candidates, requests)


def read_attention(
    model: str | Path, texts: Sequence[str | Sequence[int]], *, heads: Sequence[int] | None = None
) -> Iterator[np.ndarray]:
    """Yield each text's attention in turn, [layers n n], averaged over `heads` or all of them.

    A text is a string, which gets no chat template, or token ids.
    """
    checkpoint = Checkpoint.open(model)
    tokenizer = checkpoint.tokenizer()
    ids = [tokenizer.encode(text) if isinstance(text, str) else text for text in _several(texts)]
    requests = [Request(tokens, 0) for tokens in ids]
    engine = Engine(load_decoder(checkpoint, requests), attention=True, heads=heads)
    early, due = {}, 0
    for completion in engine.generate(requests):
        early[completion.index] = completion.attention
        while due in early:
            yield np.asarray(early.pop(due))
            due += 1


def guided_generate(
    model: str | Path,
    prompts: Sequence[str],
    *,
    calibration: Sequence[str] = (),
    max_new_tokens: int = 512,
    **options: Any,
) -> list[GuidedText]:
    """Answer each prompt greedily, rewriting where persistence grows by less than τ a token.

    Give `tau`, or other prompts of the same kind as `calibration`. `options` are the fields of
    `GuideOptions`.
    """
    guiding = GuideOptions(**options)
    if (guiding.tau is None) == (not calibration):
        raise JaxgeomError(
            "τ depends on the model and the task; give either tau or, as calibration, a few "
            "dozen other prompts of the same kind."
        )
    if max_new_tokens < 1:
        raise JaxgeomError(f"max_new_tokens is {max_new_tokens}; give at least 1.")
    checkpoint = Checkpoint.open(model)
    tokenizer = checkpoint.tokenizer()
    messages = [*_several(prompts), *(calibration and _several(calibration))]
    examples = [Example(str(index), message) for index, message in enumerate(messages)]
    encoded = encode_prompts(tokenizer, examples, max_prompt_tokens=2**31)
    requests = [Request(prompt.tokens, max_new_tokens) for prompt in encoded]
    longest = max(request.positions for request in requests)
    remedy = "shorten the prompts, lower max_new_tokens, or raise max_tokens"
    check_tokens("The longest prompt with its reply", longest, guiding.max_tokens, remedy)

    decoder = load_decoder(checkpoint, requests)
    engine = Engine(decoder, checkpoint.stop_tokens(), attention=True, heads=guiding.heads)
    tau = guiding.tau
    if tau is None:
        watched = steer(engine, requests[len(prompts) :], guiding)
        tau = calibrate((gains for _, gains in watched), guiding)
    results = {}
    for done, gains in steer(engine, requests[: len(prompts)], replace(guiding, tau=tau)):
        text = decode(tokenizer, done.tokens)
        outcome = GuidedText(text, done.tokens, done.stop_reason, tau, gains, done.rewrites)
        results[done.index] = outcome
    return [results[index] for index in range(len(prompts))]


def _several(texts: Sequence[Any]) -> Sequence[Any]:
    if isinstance(texts, str) or not len(texts):
        raise JaxgeomError("Give a list of one or more texts, such as [text].")
    return texts
