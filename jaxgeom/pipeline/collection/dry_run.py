"""Whether a collection fits its devices and disk, with no weights, data set or accelerator."""

import math
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgeom.engine import Engine, Request
from jaxgeom.engine.engine import check_request
from jaxgeom.engine.memory import bytes_per_device, free_beside_weights, page_bytes
from jaxgeom.engine.placement import best_placement, candidate_decoders
from jaxgeom.engine.programs import programs
from jaxgeom.engine.tuning import ACCELERATOR
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.collection.filling import stored_bytes
from jaxgeom.pipeline.collection.job import engine_for
from jaxgeom.pipeline.collection.settings import CARD_SHARE, Collection, mesh_shape
from jaxgeom.report.blocks import Table, Text
from jaxgeom.tasks import forcing_reserve
from jaxgeom.tasks.loading import find_task, load_examples
from jaxgeom_models.attention.backend import Backend
from jaxgeom_models.attention.fused import Fused
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.decoder import Decoder, default_dtype
from jaxgeom_models.decoder_config import KNOWN_MODELS, DecoderConfig

USUAL_CARDS, USUAL_GB = 8, 80.0
_CHARACTERS_PER_TOKEN, _TEMPLATE_TOKENS = 4, 40
# Without the rows, every prompt is taken to be this long; an opinion fills the whole budget.
_USUAL_PROMPT = 500


class DryRun(NamedTuple):
    blocks: list[Text | Table]
    fits: bool
    disk: int  # bytes, at most


def dry_run(settings: Collection, out: Path) -> DryRun:
    """Plan for `settings.mesh` and its `device_memory`. Call it before JAX is first used.

    With neither, plan for this machine, or for eight 80 GB cards if it has none and is too small.
    """
    device_gb = settings.device_memory
    shape = mesh_shape(settings.mesh)
    count = math.prod(shape) if shape else USUAL_CARDS
    jax.config.update("jax_num_cpu_devices", count)
    name = str(settings.model)
    config = KNOWN_MODELS.get(name) or DecoderConfig.from_dict(Checkpoint.open(name).config)
    requests, lengths_from = _requests(settings)
    check_request(config, max(requests, key=lambda request: request.positions), "A prompt")

    on_cpu = jax.default_backend() == "cpu"
    here = jax.devices()[:1] if on_cpu else jax.devices()
    simulated = device_gb is not None or (shape is not None and count > len(here))
    if not simulated:
        candidates = candidate_decoders(config, settings.dtype or default_dtype(), shape, here)
        simulated = on_cpu and max(map(free_beside_weights, candidates)) <= 0
    card = (device_gb or USUAL_GB) * 1e9
    if simulated:
        devices = jax.devices("cpu")
        candidates = candidate_decoders(config, settings.dtype or "bfloat16", shape, devices)

    def free(decoder: Decoder) -> int:
        if simulated:
            return int(card * CARD_SHARE) - bytes_per_device(decoder)
        return free_beside_weights(decoder)

    new_engine = partial(engine_for, settings, tuning=ACCELERATOR if simulated else None)
    decoder = best_placement(candidates, requests, free, new_engine)
    target = f"{card / 1e9:g} GB cards (simulated)" if simulated else here[0].device_kind
    rows = [
        ("Model", f"{name} ({config.layers} layers, {decoder.dtype})"),
        ("Devices", f"{decoder.mesh.size} × {target}"),
        ("Mesh (data × model)", "{data}x{model}".format(**decoder.mesh.shape)),
        ("Chains", f"{len(requests):,}, with prompts of {lengths_from}"),
        ("Usable per device", _gb(free(decoder) + bytes_per_device(decoder))),
        ("Weights per device", _gb(bytes_per_device(decoder))),
    ]
    problem = _size_steps(new_engine(decoder), requests, free(decoder), simulated, rows)
    disk = shutil.disk_usage(next(p for p in (out, *out.resolve().parents) if p.exists())).free
    needed = stored_bytes(new_engine(decoder), requests)
    rows.append(("Disk for the run, at most", f"{_gb(needed)} ({_gb(disk)} free here)"))
    verdict = "It fits."
    if needed > disk and not problem:
        verdict = "It fits the devices, and needs a larger disk than the one here."
        if not simulated:
            problem = f"The disk is too small; change {option('out')} or {option('limit')}."
    verdict = f"It does not fit. {problem}" if problem else verdict
    return DryRun([Table("Memory and disk", ("", ""), rows), Text(verdict)], not problem, needed)


def _size_steps(
    engine: Engine, requests: list[Request], free: int, simulated: bool, rows: list[tuple[str, str]]
) -> str | None:
    """Add the cache, the temporaries and the batch size to `rows`; say what does not fit."""
    if free <= 0:
        return "The weights alone are too large; use more or larger devices."
    try:
        plan = engine.plan(requests, free)
    except JaxgeomError as error:
        return str(error)
    cache = plan.pages * page_bytes(engine.decoder)
    temporaries, decoder = 0, engine.decoder
    if simulated:
        # A CPU makes float32 copies of bfloat16 weights and cache, which a card does not. In
        # float32 it makes none, and the activations are if anything too large.
        decoder = Decoder.abstract(decoder.config, decoder.mesh, "float32")
    tuning = engine.tuning
    if isinstance(tuning.attention, Fused):  # A run uses it only after a trial on the card.
        tuning = replace(tuning, attention=Backend())
    compiled_as = Engine(decoder, **engine.sampling._asdict(), tuning=tuning)
    for program in programs(compiled_as, plan).values():
        memory: Any = program.compile().memory_analysis()
        fresh = memory.output_size_in_bytes - memory.alias_size_in_bytes
        temporaries = max(temporaries, memory.temp_size_in_bytes + fresh)
    note = " (an estimate: compiled for a CPU in float32)" if simulated else ""
    rows += [
        ("Cache per device", _gb(cache)),
        ("Temporaries per device", _gb(temporaries) + note),
        ("Batch size", f"{plan.rows * engine.decoder.mesh.shape['data']:,} chains at once"),
    ]
    if cache + temporaries > free:
        return f"The temporaries are too large; lower {option('batch_size')}."
    return None


def _requests(settings: Collection) -> tuple[list[Request], str]:
    """Requests of about the right lengths, and where those came from."""
    budget, task = settings.max_prompt_tokens, find_task(settings.task, settings.delimiter)
    if settings.data is None and task.hub:
        if settings.limit is None:
            raise JaxgeomError(
                f"A dry run reads no data set; give {option('limit')} or {option('data')}."
            )
        lengths = [budget if task.name == "scotus" else min(_USUAL_PROMPT, budget)] * settings.limit
        source = f"{lengths[0]:,} tokens (assumed)"
    else:
        data = load_examples(task, settings.data, limit=settings.limit, steps=settings.steps)
        lengths = []
        for example in data.examples:
            length = len(example.message) // _CHARACTERS_PER_TOKEN + _TEMPLATE_TOKENS
            lengths.append(min(length, budget) if example.document else length)
        source = f"about {np.mean(lengths):,.0f} tokens (from the rows' characters)"
    reserve = forcing_reserve(task, str.encode)  # No token is shorter than a byte.
    return [
        Request(np.zeros(length, np.int8), settings.max_new_tokens, reserve=reserve)
        for length in lengths
    ] * settings.samples, source


def _gb(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"
