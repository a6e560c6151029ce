"""What every kernel starts from: checked inputs, padding masks, and norms safe at zero."""

import sys
from collections.abc import Callable, Sized
from functools import partial, wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, PartitionSpec, auto_axes, use_abstract_mesh
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool, Float

from .errors import JaxgeomError

# Accelerators round float32 products to TF32 or bfloat16 unless told otherwise.
matmul = partial(jnp.matmul, precision="highest")
einsum = partial(jnp.einsum, precision="highest")

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(*static: str) -> Callable[[Function], Function]:
    """Compile a public kernel; `static` names the options that fix shapes.

    On a mesh with explicit axes the compiler lays out the work, and the result is replicated.
    The arguments are checked before `jit` sees them; `__wrapped__` is the jitted function.
    """

    def compile_(function: Function) -> Function:
        @wraps(function)
        def on_any_mesh(*args: Any, **kwargs: Any) -> Any:
            leaves, tree = jax.tree.flatten((args, kwargs))
            arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
            meshes = (jax.typeof(array).sharding.mesh for array in arrays.values())
            mesh = next((mesh for mesh in meshes if AxisType.Explicit in mesh.axis_types), None)
            if mesh is None:
                return function(*args, **kwargs)

            def call(arrays: dict[int, Array]) -> Any:
                merged = [arrays.get(i, leaf) for i, leaf in enumerate(leaves)]
                args, kwargs = jax.tree.unflatten(tree, merged)
                return function(*args, **kwargs)

            with use_abstract_mesh(mesh):
                return auto_axes(call, out_sharding=PartitionSpec())(arrays)

        compiled = jax.jit(on_any_mesh, static_argnames=static)

        @wraps(compiled, updated=())
        def checked(*args: Any, **kwargs: Any) -> Any:
            return compiled(*map(_accepted, args), **{k: _accepted(v) for k, v in kwargs.items()})

        return cast(Function, checked)

    return compile_


def _accepted(value: Any) -> Any:
    """An argument as `jit` can take it: a list becomes one array, and options stay as they are."""
    torch = sys.modules.get("torch")
    first = value[0] if isinstance(value, list | tuple) and value else value
    if torch and isinstance(first, torch.Tensor):
        raise JaxgeomError(
            "Kernels take NumPy or JAX arrays, not torch tensors. Pass `t.detach().cpu().numpy()`, "
            "after `.float()` for bfloat16; or give tensors to jaxgeom.Trajectories.from_arrays."
        )
    is_array = isinstance(value, jax.Array | np.ndarray) and value.dtype != object
    is_option = isinstance(value, str) or not isinstance(value, Sized)
    try:
        return value if is_array or is_option else jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise JaxgeomError(
            "Kernels take rectangular arrays of numbers. If chains differ in length, pad them and "
            "jax.vmap over their `length`, or give the list to jaxgeom.Trajectories.from_arrays."
        ) from error


def as_float(x: ArrayLike, name: str = "x", axes: str | None = None) -> Array:
    """`x` as float32, or float64 if it is that already, with one axis per word of `axes`."""
    array = jnp.asarray(_accepted(x))
    if axes is not None and (array.ndim != len(axes.split()) or 0 in array.shape):
        raise JaxgeomError(
            f"{name} must have the non-empty shape [{axes}], not {list(array.shape)}; "
            "use jax.vmap for a batch."
        )
    if jnp.iscomplexobj(array):
        raise JaxgeomError(f"{name} must be real; stack its real and imaginary parts as columns.")
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def as_rows(
    x: ArrayLike, length: ArrayLike | None, name: str = "x", axes: str = "n d"
) -> tuple[Array, Bool[Array, " n"]]:
    """`as_float` of a padded array, and which of its rows are valid."""
    array = as_float(x, name, axes)
    return array, valid_rows(len(array), length)


def same_shape(axes: str | None = None, **given: ArrayLike) -> tuple[Array, ...]:
    """`as_float` of arrays that must agree in shape."""
    arrays = {name: as_float(x, name, axes) for name, x in given.items()}
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = " and ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
        raise JaxgeomError(f"{shapes} must have the same shape; make them equal.")
    return tuple(arrays.values())


def row_numbers(size: int) -> Array:
    """0 to size - 1 as int32, the type of `top_k`'s indices, whether or not x64 is on."""
    return jnp.arange(size, dtype=jnp.int32)


def valid_rows(size: int, length: ArrayLike | None) -> Bool[Array, " size"]:
    """True for the first `length` of `size` rows; for all of them when `length` is None.

    A length beyond `size` describes some other array, so no row is valid and results are NaN.
    """
    if length is None:
        return jnp.ones(size, bool)
    count = jnp.asarray(length)
    if count.ndim or not jnp.issubdtype(count.dtype, jnp.integer):
        raise JaxgeomError(
            f"length must be one integer, not {count.dtype}{list(count.shape)}; "
            "use jax.vmap for a batch."
        )
    count = count.astype(jnp.int32)
    return (row_numbers(size) < count) & (count <= size)


def mask_rows(x: Float[Array, "n d"], valid: Bool[Array, " n"]) -> Float[Array, "n d"]:
    """Zero the padding, which may hold NaN, before any arithmetic or gradient touches it."""
    return jnp.where(valid[:, None], x, 0)


def masked_mean(values: Float[Array, " n"], valid: Bool[Array, " n"]) -> Float[Array, ""]:
    """Mean of the valid values; NaN when there are none."""
    count = valid.sum().astype(values.dtype)
    return nan_unless(count > 0, jnp.where(valid, values, 0).sum() / jnp.maximum(count, 1))


def nan_unless(defined: ArrayLike, value: Array) -> Array:
    """`value` where it is defined and NaN elsewhere, never a plausible number."""
    return jnp.where(defined, value, jnp.nan)


def mean_weights(valid: Bool[Array, " n"], dtype: DTypeLike) -> Float[Array, " n"]:
    return valid.astype(dtype) / jnp.maximum(valid.sum(), 1).astype(dtype)


def shift(x: Float[Array, "n d"], valid: Bool[Array, " n"]) -> tuple[Array, Array]:
    """The valid rows minus the mean of a few, with zeros for padding; and that rough mean.

    It is taken by way of the first row, which keeps the digits under a large common offset, and
    turns constant data into exact zeros.
    """
    rows = row_numbers(16) * valid.sum(dtype=jnp.int32) // 16
    rough = x[0] + mask_rows(x[rows] - x[:1], valid[rows]).mean(0)
    return mask_rows(x - rough[None], valid), rough


def centre(
    x: Float[Array, "n d"], valid: Bool[Array, " n"]
) -> tuple[Float[Array, "n d"], Float[Array, " d"]]:
    """The valid rows minus their mean, with zeros for padding; and that mean."""
    shifted, rough = shift(x, valid)
    rest = matmul(mean_weights(valid, x.dtype), shifted)
    return mask_rows(shifted - rest[None], valid), rough + rest


def safe_sqrt(squares: Array) -> Array:
    """Square root that is 0, with gradient 0, at and below zero. NaN stays NaN."""
    vanishes = squares <= 0
    return jnp.where(vanishes, 0, jnp.sqrt(jnp.where(vanishes, 1, squares)))


def safe_divide(numerator: Array, denominator: Array) -> Array:
    """Quotient that is 0, with gradient 0, where the denominator is zero."""
    vanishes = denominator == 0
    return jnp.where(vanishes, 0, numerator / jnp.where(vanishes, 1, denominator))


def safe_norm(x: ArrayLike, axis: int = -1, keepdims: bool = False) -> Array:
    """The Euclidean norm √Σx², whose gradient at zero is zero rather than NaN.

    Args:
      x: any array.
      axis: the axis to sum over.
      keepdims: whether that axis stays, with size one.

    Returns:
      The norms.

    Example:
      >>> jax.grad(safe_norm)(jnp.zeros(2)).tolist()
      [0.0, 0.0]
    """
    return safe_sqrt(jnp.square(as_float(x)).sum(axis, keepdims=keepdims))


def unit(x: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    """`x` scaled to length one along its last axis; the zero vector stays zero."""
    return safe_divide(x, safe_norm(x, keepdims=True))


def cosine(a: ArrayLike, b: ArrayLike) -> Array:
    """a·b / (‖a‖ ‖b‖) along the last axis, broadcasting the others.

    Args:
      a, b: vectors, [... d].

    Returns:
      The cosines, [...]. A zero vector has no direction: the result is NaN there, with gradient
      zero, so masking it with `where` is safe.

    Example:
      >>> round(float(cosine(jnp.array([1, 0]), jnp.array([3, 4]))), 4)
      0.6
    """
    a, b = jnp.broadcast_arrays(as_float(a), as_float(b))
    scale = safe_norm(a) * safe_norm(b)
    return nan_unless(scale > 0, jnp.clip(safe_divide((a * b).sum(-1), scale), -1, 1))


def trace(matrix: Float[Array, "n n"]) -> Float[Array, ""]:
    """`jnp.trace` without its masked copy of the whole matrix."""
    return jnp.diagonal(matrix).sum()


def round_up(size: int, multiple: int) -> int:
    """The smallest multiple of `multiple` that is at least `size`."""
    return -(-size // multiple) * multiple
