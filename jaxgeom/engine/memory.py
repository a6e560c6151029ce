"""How much of a model and its cache the devices can hold."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import psutil
from jax.sharding import Mesh

from jaxgeom.engine import cgroups
from jaxgeom.engine.tuning import Tuning
from jaxgeom.errors import JaxgeomError, option
from jaxgeom_models.attention.backend import Backend, LayerCache
from jaxgeom_models.attention.paged import CACHE_AXES
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.sharding import sharding_for

_MOST_FOR_ONE_CHAIN = 0.85  # of the free memory
RECORDING_SHARE = 0.3  # of the host's, for the attention or the layers of chains under way


class Plan(NamedTuple):
    """The sizes that an engine gives a list of requests."""

    rows: int  # chains per replica
    pages: int  # the most cache pages per replica
    lanes: int  # the rows of a decoding step, which beams take too
    beams: int  # of the widest search; 0 without guides
    table_pages: int  # enough for the longest chain
    origin: int  # the slot of position 0
    typical_prompt: float
    first_pages: int  # what the cache starts with, if `pages` allows
    ahead: int = 0  # further chains per replica, which are prefilled before a row is free


def free_bytes(mesh: Mesh) -> int:
    """The memory that each device of the mesh can still give. CPU devices share the host's."""
    devices = mesh.local_devices
    if devices[0].platform != "cpu":
        stats = [device.memory_stats() for device in devices]
        return min(each["bytes_limit"] - each["bytes_in_use"] for each in stats)
    return free_host_bytes() // len(devices)


def free_beside_weights(decoder: Decoder, cap_gb: float | None = None, loaded: bool = False) -> int:
    """On each device, of which at most `cap_gb` may be used in all."""
    weights = bytes_per_device(decoder)
    room = free_bytes(decoder.mesh) + loaded * weights
    return min(room, int(cap_gb * 1e9) if cap_gb else room) - weights


def free_host_bytes() -> int:
    return min([psutil.virtual_memory().available, *cgroups.allowances()])


def bytes_per_device(arrays: Any) -> int:
    return sum(
        math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize
        for array in jax.tree.leaves(arrays)
    )


def abstract_cache(decoder: Decoder, pages: int, backend: Backend) -> LayerCache:
    """The shapes of one layer's cache, with `pages` on each replica."""
    config, mesh = decoder.config, decoder.mesh

    def part(last: tuple[int, int], dtype: Any) -> Any:
        shape = (pages * mesh.shape["data"], decoder.cache_heads, *last)
        sharding = sharding_for(mesh, shape, CACHE_AXES)
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    return backend.new_cache(part, config.head_dim, decoder.cache_dtype)


def page_bytes(decoder: Decoder) -> int:
    """What one page, in all layers, takes on each device."""
    return decoder.config.layers * bytes_per_device(abstract_cache(decoder, 1, Backend()))


def plan_capacity(
    decoder: Decoder,
    chain_pages: Sequence[tuple[int, int]],
    most_rows: int,
    free: int,
    tuning: Tuning,
    most_pages: int,
) -> tuple[int, int, int]:
    """Rows, most pages and first pages, for chains of these (expected, most) pages."""
    affordable = min(int(free * tuning.cache_share) // page_bytes(decoder), most_pages)
    longest = max(most for _, most in chain_pages)
    if longest * page_bytes(decoder) > free * _MOST_FOR_ONE_CHAIN:
        raise JaxgeomError(
            f"The longest chain needs {longest * page_bytes(decoder) / 1e9:.3g} GB of cache on "
            f"each device and {max(free, 0) / 1e9:.3g} GB is free beside the weights; lower "
            f"{option('max_prompt_tokens')} or {option('max_new_tokens')}, or use more devices "
            f"or a higher {option('device_memory')}."
        )
    count, (expected, most) = len(chain_pages), map(sum, zip(*chain_pages, strict=True))
    rows = min(most_rows, -(-count // decoder.mesh.shape["data"]))
    pages = max(min(math.ceil(rows * most / count), affordable), longest)
    first = max(math.ceil(rows * expected * tuning.cache_growth / count), longest)
    return min(rows, pages * count // expected), pages, first
