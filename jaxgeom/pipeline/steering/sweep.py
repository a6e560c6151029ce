"""Decoding each prompt under every direction and strength, and measuring the chains."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxgeom.analysis.geometry.loops import tokens_loop
from jaxgeom.analysis.geometry.table import FEWEST_STATES, MEASURES, Padded
from jaxgeom.analysis.steering.options import SteerOptions
from jaxgeom.analysis.steering.result import COLUMNS, GEOMETRY, added
from jaxgeom.engine import Completion, Request
from jaxgeom.pipeline.collection.workload import Workload
from jaxgeom.pipeline.passes import Key, Passes
from jaxgeom.result import DataFrame

_OF_THE_RECORD = ("example", "id", "text", "stop_reason", "answer", "answer_forced", "correct")


def sweep(
    passes: Passes,
    workload: Workload,
    plain: Sequence[Request],
    directions: np.ndarray,
    options: SteerOptions,
) -> DataFrame:
    """A row for each chain. Those of one prompt share its cache, and its random stream."""
    import pandas as pd

    arms = [(number, each) for number in range(len(directions)) for each in options.strengths]
    pushes = [[], *(added(strength * directions[number], options) for number, strength in arms)]
    groups = {
        request.stream: [replace(request, edits=[*request.edits, *push]) for push in pushes]
        for request in plain
    }
    chains = passes.run(
        "steering", groups, lambda key, place, done: _measured(workload, groups[key][place], done)
    )
    fluency = _fluency(passes, plain, chains)
    table = pd.DataFrame(
        {"direction": number, "strength": strength, **chain}
        | {"fluency": fluency[key].get(tuple(chain["tokens"]))}
        for key, own in chains.items()
        for (number, strength), chain in zip([(0, 0.0), *arms], own, strict=True)
    )
    kinds = dict.fromkeys(COLUMNS, "float") | dict.fromkeys(["correct", "looping"], "boolean")
    return table.drop(columns="tokens").astype(kinds)


def _measured(workload: Workload, request: Request, done: Completion) -> dict[str, Any]:
    record = workload.chain(request, done).record
    row = {name: getattr(record, name) for name in _OF_THE_RECORD}
    row = {**dict.fromkeys(COLUMNS), **row, "tokens": []}
    if done.stop_reason == "non_finite":
        return row
    row |= {"tokens": done.tokens, "length": len(done.tokens), "looping": tokens_loop(done.tokens)}
    if (count := len(done.states)) >= FEWEST_STATES:
        size = min(max(1 << count.bit_length(), 256), request.max_new_tokens + 1)  # few shapes
        row |= jax.device_get(_geometry(np.pad(done.states, ((0, size - count), (0, 0))), count))
    return row


@jax.jit
def _geometry(states: jax.Array, length: jax.Array) -> dict[str, jax.Array]:
    chain: Any = Padded(states, length, None, 0.0)  # type: ignore[arg-type]
    return {name: measure(chain) for name in GEOMETRY if (measure := MEASURES[name].function)}


def _fluency(
    passes: Passes, plain: Sequence[Request], chains: Mapping[Key, list[dict[str, Any]]]
) -> dict[Key, dict[tuple[int, ...], float | None]]:
    """The mean log-probability of each distinct text, as the model reads it without steering."""
    # Sorted, neighbours share most of their tokens, and those are read once.
    texts = {key: sorted({tuple(c["tokens"]) for c in own} - {()}) for key, own in chains.items()}
    groups = {
        each.stream: [
            Request(each.prompt, len(text), each.stream, edits=each.edits, reply=text)
            for text in texts[each.stream]
        ]
        for each in plain
    }

    def mean_logprob(key: Key, place: int, done: Completion) -> float | None:
        return None if done.stop_reason == "non_finite" else float(done.logprobs.mean())

    read = passes.run("fluency", groups, mean_logprob, replay=True)
    return {key: dict(zip(texts[key], read[key], strict=True)) for key in texts}
