"""Matrices in eight bits with a scale for each row: making them, and multiplying by them."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from jaxgeom_models.precision import FP8

_FIRST_WITH_FP8 = 8.9  # NVIDIA's compute capability: Ada, then Hopper and Blackwell
_BLOCK = 2**21  # the weights that a CPU widens at a time, so that they stay in its cache
_MATMUL = (((1,), (0,)), ((), ()))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quantized:
    """The matrix `values * scales`.

    A CPU keeps fp8 as its bits, in uint8, since XLA would widen all of it to take a slice.
    """

    values: Any  # [rows columns]
    scales: Any  # float32 [rows 1]
    fp8_products: bool = field(default=False, metadata={"static": True})

    def times(self, x: Float[Array, "columns tokens"], written: Any) -> Float[Array, "rows tokens"]:
        """The product in float32, from sums that were rounded to `written`."""
        if self.fp8_products and x.dtype == jnp.bfloat16:
            return _fp8_product(self, x)
        if jax.default_backend() == "cpu":
            return _by_blocks(self.values, x) * self.scales
        return _widened_product(self.values, x, written) * self.scales


def abstract_quantized(shape: Any, sharding: NamedSharding, dtype: str) -> Quantized:
    device, fp8 = sharding.mesh.devices.flat[0], dtype == FP8
    stored = jnp.uint8 if fp8 and device.platform == "cpu" else dtype
    by_row = NamedSharding(sharding.mesh, PartitionSpec(sharding.spec[0], None))
    return Quantized(
        jax.ShapeDtypeStruct(shape, stored, sharding=sharding),
        jax.ShapeDtypeStruct((shape[0], 1), jnp.float32, sharding=by_row),
        fp8 and has_fp8_products(sharding.mesh.local_devices[0]),
    )


def has_fp8_products(device: Any) -> bool:
    nvidia = "cuda" in device.client.platform_version.lower()
    return nvidia and float(device.compute_capability) >= _FIRST_WITH_FP8


def read_quantized(like: Quantized, read_rows: Callable[[slice], np.ndarray]) -> Quantized:
    """Convert a matrix into its shards.

    Whole rows are converted on one device. So the values do not depend on the mesh, and no device
    waits for another, as it must not while a second thread runs programs on them.
    """
    shape, sharding = like.values.shape, like.values.sharding
    holders = defaultdict(list)
    for device, (rows, columns) in sharding.addressable_devices_indices_map(shape).items():
        holders[rows.indices(shape[0])].append((device, columns))
    values, scales = [], []
    for rows, places in holders.items():
        exact = jax.device_put(read_rows(slice(*rows)), places[0][0])
        whole, scale = jax.block_until_ready(_quantize(exact, like.values.dtype))
        for device, columns in places:
            part = whole if columns == slice(None) else whole[:, columns]
            values.append(jax.device_put(part, device))
            scales.append(jax.device_put(scale, device))
    join = jax.make_array_from_single_device_arrays
    return replace(
        like,
        values=join(shape, sharding, values),
        scales=join(like.scales.shape, like.scales.sharding, scales),
    )


@partial(jax.jit, static_argnames="stored")
def _quantize(matrix: Array, stored: np.dtype) -> tuple[Array, Array]:
    import qwix

    dtype = jnp.int8 if stored == jnp.int8 else jnp.dtype(FP8)
    rows = qwix.quantize(matrix.astype(jnp.float32), dtype, channelwise_axes=[0])
    return rows.qvalue.view(stored), rows.scale


def _numbers(values: Array) -> Array:
    return values.view(FP8) if values.dtype == jnp.uint8 else values


def _widened_product(values: Array, x: Array, written: Any = jnp.float32) -> Array:
    """bfloat16 holds every 8-bit number exactly. An accelerator widens them as it multiplies."""
    matrix = _numbers(values).astype(x.dtype)
    result = jnp.matmul(matrix, x, precision="highest", preferred_element_type=written)
    return result.astype(jnp.float32)


def _by_blocks(values: Array, x: Array) -> Array:
    """A block is every nth row, so that each device of a mesh has its share of every block."""
    rows, columns = values.shape
    unit = math.gcd(rows, 16)
    heights = [height for height in range(unit, rows + 1, unit) if rows % height == 0]
    height = min(heights, key=lambda height: abs(math.log(height * columns / _BLOCK)))
    if height == rows:
        return _widened_product(values, x)
    blocks = values.reshape(height, -1, columns)

    @partial(jax.checkpoint, prevent_cse=False)  # or a gradient would keep every widened block
    def add_block(index: Array, result: Array) -> Array:
        block = jax.lax.dynamic_index_in_dim(blocks, index, 1, keepdims=False)
        return jax.lax.dynamic_update_index_in_dim(result, _widened_product(block, x), index, 1)

    empty = jnp.zeros((*blocks.shape[:2], x.shape[1]), jnp.float32)
    return jax.lax.fori_loop(0, blocks.shape[1], add_block, empty).reshape(rows, -1)


@jax.custom_jvp
def _fp8_product(matrix: Quantized, x: Array) -> Array:
    """Each token's vector is rounded to fp8 too, with a scale of its own."""
    import qwix

    weights = qwix.QArray(_numbers(matrix.values), matrix.scales)
    tokens = qwix.quantize(x.astype(jnp.float32), jnp.dtype(FP8), channelwise_axes=[1])
    return qwix.dot_general(weights, tokens, _MATMUL, "highest", jnp.float32)


@_fp8_product.defjvp
def _through_rounding(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Rounding has no slope, so the derivative is that of the product without it."""
    (matrix, x), (_, change) = primals, tangents
    return _fp8_product(matrix, x), _widened_product(matrix.values, change) * matrix.scales
