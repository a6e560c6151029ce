"""Choosing the mesh, and refusing a model that no mesh can hold."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import jax
from rich.filesize import decimal

from jaxgeom.engine import hosts
from jaxgeom.engine.capture import Capture
from jaxgeom.engine.engine import Engine
from jaxgeom.engine.memory import bytes_per_device, free_beside_weights
from jaxgeom.engine.replay import wave_room
from jaxgeom.engine.requests import Request
from jaxgeom.engine.tuning import Tuning
from jaxgeom.errors import JaxgeomError, option
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.decoder_config import DecoderConfig
from jaxgeom_models.sharding import make_mesh

_ENOUGH_CHUNKS = 8  # in a wave; with room for fewer beside all the weights, streaming does better
_MOST_FOR_WEIGHTS = 0.9  # of a device, in advice; the rest is for the cache and the temporaries


def candidate_decoders(
    config: DecoderConfig,
    dtype: str,
    mesh_shape: tuple[int, int] | None,
    devices: Sequence[Any] | None = None,
    quantize: str | None = None,
) -> list[Decoder]:
    """The decoder without weights on the given mesh, or else on each that uses all devices."""
    devices = devices or jax.devices()
    count = len(devices)
    if mesh_shape and jax.process_count() > 1 and math.prod(mesh_shape) != count:
        raise JaxgeomError(
            f"On several hosts the mesh must use all {count} devices; change {option('mesh')}."
        )
    shapes = [(count // model, model) for model in range(1, count + 1) if count % model == 0]
    return [
        Decoder.abstract(config, make_mesh(*shape, devices), dtype, quantize)
        for shape in ([mesh_shape] if mesh_shape else shapes)
    ]


def require_room(
    name: str, candidates: Sequence[Decoder], cap_gb: float | None = None, remedy: str = ""
) -> None:
    """`remedy` is for a caller that cannot choose the model or its quantisation."""
    best = max(candidates, key=partial(free_beside_weights, cap_gb=cap_gb))
    if (left := free_beside_weights(best, cap_gb)) <= 0:
        mesh, weights = best.mesh, bytes_per_device(best)
        remedy = remedy or (
            f"{ways_to_fit(best, left + weights, bool(cap_gb))}, or try the preset `demo`, or "
            f"{option('model', 'HuggingFaceTB/SmolLM2-135M-Instruct')} {option('limit', 32)}"
        )
        raise JaxgeomError(
            f"{name} needs {decimal(weights)} for its {best.quantize or best.dtype} weights on "
            f"each device of a {mesh.shape['data']}x{mesh.shape['model']} mesh, and a "
            f"{mesh.devices.flat[0].platform} device here has {decimal(left + weights)} "
            f"free; {remedy}."
        )


def ways_to_fit(decoder: Decoder, room: int, capped: bool = False) -> str:
    """What would make a decoder fit devices that each have `room` bytes."""
    mesh, usable = decoder.mesh, max(room, 1) * _MOST_FOR_WEIGHTS
    ways = [f"raise {option('device_memory')}"] if capped else []
    if mesh.shape["data"] > 1:
        ways.append(f"choose another {option('mesh')}")
    for quantize, dtype in product((decoder.quantize, "int8"), (decoder.dtype, "bfloat16")):
        if (
            size := bytes_per_device(Decoder.abstract(decoder.config, mesh, dtype, quantize))
        ) < usable:
            changes = [option("quantize", quantize)] if quantize != decoder.quantize else []
            changes += [option("dtype", dtype)] if dtype != decoder.dtype else []
            ways += [f"add {' '.join(changes)} ({decimal(size)})"] if changes else []
            break
    count = 2 ** math.ceil(math.log2(bytes_per_device(decoder) / usable)) * mesh.shape["model"]
    if mesh.shape["model"] < count <= decoder.config.heads:
        ways.append(f"use {count} devices of this size (a dry run sizes them)")
    else:
        ways.append("use larger devices (a dry run sizes them)")
    if (streamed := bytes_per_device([decoder.embedding_and_head, decoder.layers[:2]])) < usable:
        ways.append(
            f"read texts that were written elsewhere with `jaxgeom replay`, which streams the "
            f"weights ({decimal(streamed)})"
        )
    return ", or ".join(ways)


def best_placement(
    candidates: Sequence[Decoder],
    requests: Sequence[Request],
    free: Callable[[Decoder], int] = free_beside_weights,
    new_engine: Callable[[Decoder], Engine] = Engine,
) -> Decoder:
    """The candidate that runs the most of these chains at once; of equals, the least split."""

    def chains_at_once(decoder: Decoder) -> int:
        try:
            rows = new_engine(decoder).plan(requests, free(decoder)).rows
        except JaxgeomError:
            return 0
        return min(rows * decoder.mesh.shape["data"], len(requests))

    best = max(candidates, key=chains_at_once)
    best = best if chains_at_once(best) else max(candidates, key=free)
    return candidates[hosts.from_each([candidates.index(best)])[0, 0]]


def replay_placement(
    candidates: Sequence[Decoder],
    requests: Sequence[Request],
    tuning: Tuning,
    cap_gb: float | None = None,
    capture: Capture | None = None,
) -> tuple[Decoder, bool]:
    """The mesh, and whether to stream. With room enough, resident and less split is better."""
    choices = [(decoder, streams) for streams in (False, True) for decoder in candidates]
    lengths = [request.positions for request in requests]
    longest = max(lengths)
    enough = max(min(sum(lengths), _ENOUGH_CHUNKS * tuning.chunks[-1]), longest)
    with hosts.all_or_none():
        rooms = [wave_room(d, tuning, longest, cap_gb, s, capture) for d, s in choices]
        best = max(rooms, key=lambda room: min(room.tokens, enough))
        best.require(longest)
    return choices[hosts.from_each([rooms.index(best)])[0, 0]]


def load_best_placed(
    checkpoint: Checkpoint,
    candidates: Sequence[Decoder],
    requests: Sequence[Request],
    cap_gb: float | None = None,
) -> Decoder:
    placed = best_placement(candidates, requests, partial(free_beside_weights, cap_gb=cap_gb))
    return load_placed(checkpoint, placed)


def load_placed(checkpoint: Checkpoint, placed: Decoder, on_demand: bool = False) -> Decoder:
    """The decoder that one without weights describes."""
    precision: dict[str, Any] = {"dtype": placed.dtype, "quantize": placed.quantize}
    return Decoder.load(checkpoint, mesh=placed.mesh, on_demand=on_demand, **precision)
