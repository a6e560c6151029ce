"""Whether a collection fits its devices and disk, with no weights, data set or accelerator."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgeom.engine import Engine, Request
from jaxgeom.engine.engine import check_request
from jaxgeom.engine.memory import bytes_per_device, free_beside_weights, page_bytes
from jaxgeom.engine.placement import best_placement, candidate_decoders, ways_to_fit
from jaxgeom.engine.programs import programs
from jaxgeom.engine.tuning import tuning_for
from jaxgeom.errors import JaxgeomError, option
from jaxgeom.pipeline.collection.filling import stored_bytes
from jaxgeom.pipeline.collection.job import engine_for
from jaxgeom.pipeline.collection.settings import CARD_SHARE, Collection, mesh_shape
from jaxgeom.report.blocks import Table, Text
from jaxgeom.tasks import forcing_reserve
from jaxgeom.tasks.loading import find_task, load_examples
from jaxgeom_models.attention.backend import Backend
from jaxgeom_models.attention.cpu import Cpu
from jaxgeom_models.checkpoint import Checkpoint
from jaxgeom_models.decoder import Decoder, default_dtype
from jaxgeom_models.decoder_config import KNOWN_MODELS, DecoderConfig
from jaxgeom_models.hub import cached_folder, download_folder, free_disk, same_disk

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
        candidates = candidate_decoders(
            config, settings.dtype or default_dtype(), shape, here, settings.quantize
        )
        simulated = on_cpu and max(map(free_beside_weights, candidates)) <= 0
    card = (device_gb or USUAL_GB) * 1e9
    if simulated:
        devices = jax.devices("cpu")
        candidates = candidate_decoders(
            config, settings.dtype or "bfloat16", shape, devices, settings.quantize
        )

    def free(decoder: Decoder) -> int:
        if simulated:
            return int(card * CARD_SHARE) - bytes_per_device(decoder)
        return free_beside_weights(decoder)

    # Simulated devices are of this machine's kind, and GPUs if it has only a CPU.
    platform = "gpu" if on_cpu and simulated else jax.default_backend()
    tuning = tuning_for(platform, str(candidates[0].activation_dtype))
    new_engine = partial(engine_for, settings, tuning=tuning)
    decoder = best_placement(candidates, requests, free, new_engine)
    kind = "TPU chips" if platform == "tpu" else "cards"
    target = f"{card / 1e9:g} GB {kind} (simulated)" if simulated else here[0].device_kind
    rows = [
        ("Model", f"{name} ({config.layers} layers, {decoder.precision})"),
        ("Devices", f"{decoder.mesh.size} × {target}"),
        ("Mesh (data × model)", "{data}x{model}".format(**decoder.mesh.shape)),
        ("Chains", f"{len(requests):,}, with prompts of {lengths_from}"),
        ("Usable per device", _gb(free(decoder) + bytes_per_device(decoder))),
        ("Weights per device", _gb(bytes_per_device(decoder))),
    ]
    problem = _size_steps(new_engine(decoder), requests, free(decoder), simulated, rows)
    if decoder.quantize and settings.drift_chains and not problem:
        exact = Decoder.abstract(config, decoder.mesh, decoder.dtype)
        how = " read a layer at a time" * (free(exact) <= 0)
        count = min(settings.drift_chains, len(requests) // settings.samples)
        rows.append(("Check of the drift", f"{count:,} chains, with the exact weights{how}"))
    needed = stored_bytes(new_engine(decoder), requests)
    verdict, remedy = "It fits.", _size_disks(out, needed, _download_bytes(name), rows)
    if remedy and not problem:
        verdict = "It fits the devices, and needs a larger disk than the one here."
        problem = None if simulated else remedy
    verdict = f"It does not fit. {problem}" if problem else verdict
    return DryRun([Table("Memory and disk", ("", ""), rows), Text(verdict)], not problem, needed)


def _download_bytes(name: str) -> int:
    """For the presets' models, which are in bfloat16, the hub is not asked."""
    if name not in KNOWN_MODELS:
        return Checkpoint.open(name).download_bytes()
    if folder := cached_folder(name):
        return Checkpoint(name, folder, folder.name).download_bytes()
    return 2 * KNOWN_MODELS[name].parameters


def _size_disks(out: Path, run: int, download: int, rows: list[tuple[str, str]]) -> str | None:
    """Add the run's and the download's sizes to `rows`; say which disk is too small."""
    for_run, for_download = free_disk(out), free_disk(cache := download_folder())
    shared = same_disk(out, cache)
    rows.append(("Disk for the run, at most", f"{_gb(run)} ({_gb(for_run)} free here)"))
    if download:
        where = "on the same disk" if shared else f"{_gb(for_download)} free in {cache}"
        rows.append(("Disk for the download", f"{_gb(download)} ({where})"))
    if download > for_download:
        return "The disk is too small for the download; set HF_HOME to a folder on a larger one."
    if run + download * shared > for_run:
        return f"The disk is too small; change {option('out')} or {option('limit')}."
    return None


def _size_steps(
    engine: Engine, requests: list[Request], free: int, simulated: bool, rows: list[tuple[str, str]]
) -> str | None:
    """Add the cache, the temporaries and the batch size to `rows`; say what does not fit."""
    if free <= 0:
        room = free + bytes_per_device(engine.decoder)
        return f"The weights alone are too large; {ways_to_fit(engine.decoder, room)}."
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
    if not isinstance(tuning.attention, Cpu):  # A run uses a kernel only after a trial of it.
        tuning = replace(tuning, attention=Backend())
    compiled_as = Engine(decoder, **engine.sampling._asdict(), tuning=tuning)
    for program in programs(compiled_as, plan).values():
        memory: Any = program.compile().memory_analysis()
        fresh = memory.output_size_in_bytes - memory.alias_size_in_bytes
        temporaries = max(temporaries, memory.temp_size_in_bytes + fresh)
    if simulated and engine.decoder.quantize:  # A card may widen one matrix to multiply by it.
        temporaries += bytes_per_device(decoder.layers[0].up) // 2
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
            texts = (example.message, settings.system or "", *(text for _, text in example.turns))
            length = sum(map(len, texts)) // _CHARACTERS_PER_TOKEN + _TEMPLATE_TOKENS
            lengths.append(min(length, budget) if example.document else length)
        source = f"about {np.mean(lengths):,.0f} tokens (from the rows' characters)"
    reserve = forcing_reserve(task, str.encode)  # No token is shorter than a byte.
    # Neighbours differ from their first token on, so only a prompt's own samples share its pages.
    prompts = (np.full(length, example % 127, np.int8) for example, length in enumerate(lengths))
    requests = [Request(prompt, settings.max_new_tokens, reserve=reserve) for prompt in prompts]
    return [request for request in requests for _ in range(settings.samples)], source


def _gb(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"
