"""A fused attention kernel is used only once it has agreed with the plain path on this device."""

from dataclasses import replace
from functools import cache

import numpy as np

from jaxgeom.engine import hosts
from jaxgeom.engine.memory import abstract_cache
from jaxgeom.engine.steps import compiled
from jaxgeom.engine.tuning import StepShape, Tuning
from jaxgeom.errors import notices
from jaxgeom_models.attention import hopper, tpu
from jaxgeom_models.attention.backend import PAGE, Backend, Tiles
from jaxgeom_models.attention.fused import Fused
from jaxgeom_models.decoder import Decoder

_TOLERANCE = 0.02  # relative; bfloat16 rounding of the weights and the result is about 0.003
_TRIAL_PAGES = 16


def with_best_kernel(tuning: Tuning, decoder: Decoder) -> Tuning:
    """The TPU's kernel only if it works, and Hopper's in place of cuDNN's if that does."""
    config, device = decoder.config, decoder.mesh.local_devices[0]
    group = config.heads // decoder.cache_heads
    if tuning.attention == tpu.Tpu():
        shape = tuning.decode_shape(1, _TRIAL_PAGES)
        suits = tpu.suits(device, config.head_dim)
        works = suits and _works_for(tuning.attention, decoder, shape, _TRIAL_PAGES)
        return tuning if works else replace(tuning, attention=Backend())
    if tuning.attention != Fused("cudnn") or decoder.cache_dtype.itemsize == 1:  # It reads no fp8.
        return tuning
    if not hosts.from_each([hopper.suits(device, config.head_dim, group)]).all():
        return tuning
    faster = tuning.on_hopper(group)
    shapes = faster.decode_shape(1, _TRIAL_PAGES), faster.prefill_shape(tuning.chunks[-1], 0)
    works = all(_works_for(faster.attention, decoder, shape, _TRIAL_PAGES) for shape in shapes)
    return faster if works else tuning


def for_prefill(backend: Backend, decoder: Decoder, shape: StepShape, table_pages: int) -> Backend:
    """cuDNN may refuse any one shape, which then takes the plain path."""
    refused = isinstance(backend, Fused) and not _works_for(backend, decoder, shape, table_pages)
    return Backend() if refused else backend


def _works_for(backend: Backend, decoder: Decoder, shape: StepShape, table_pages: int) -> bool:
    config, keys = decoder.config, abstract_cache(decoder, 1, backend).keys
    own_heads = keys.sharding.shard_shape(keys.shape)[1]
    heads = (own_heads, config.heads // decoder.cache_heads, config.head_dim)
    dtypes = decoder.activation_dtype, decoder.cache_dtype
    return works(backend, shape, table_pages, heads, config.window, *dtypes)


@cache
def works(
    backend: Backend,
    shape: StepShape,
    table_pages: int,
    heads: tuple[int, int, int],
    window: int | None,
    dtype: np.dtype,
    cache_dtype: np.dtype,
) -> bool:
    """Whether it does on every host, for tiles of this shape and (kv_heads, group, dim)."""
    kv_heads, _, dim = heads
    blocks = -(-table_pages // shape.block)
    pages, origin, rng = blocks * shape.block, 3, np.random.default_rng(0)
    if backend.starts_at_slot_zero:  # or the trial would never reach the kernel
        origin, window = 0, None

    def random(last: tuple[int, int], dtype: np.dtype) -> np.ndarray:
        return rng.standard_normal((pages, kv_heads, *last), np.float32).astype(dtype)

    stored = backend.new_cache(random, dim, cache_dtype)
    # A tile that starts past key 0, ends before the pages do, and is partly padding.
    count = max(min(shape.queries, pages * PAGE // 2) - 1, 1)
    slots = np.full((1, shape.queries), -1, np.int32)
    slots[0, :count] = np.arange(count) + pages * PAGE // 3
    table = rng.permutation(pages).astype(np.int32).reshape(1, blocks, shape.block)
    q = (2 * dim**-0.5 * rng.standard_normal((1, shape.queries, *heads))).astype(dtype)

    def attend(by: Backend) -> np.ndarray:
        program = compiled(
            lambda parts, stored: by.attend(Tiles._make([*parts, window, False]), stored)
        )
        return np.asarray(program((q, slots, table, origin), stored))[0, :count]

    expected, problem = attend(Backend()), None
    try:
        error = np.linalg.norm(attend(backend) - expected) / np.linalg.norm(expected)
        if not error < _TOLERANCE:
            problem = f"it differs from plain attention by {error:.2g}"
    except Exception as refusal:  # An old card, driver or cuDNN; each has its own kind of error.
        problem = str(refusal).partition("\n")[0]
    if problem is not None:
        notices.warning("Not using %s attention: %s", backend.name, problem)
    return not hosts.from_each([problem is not None]).any()
