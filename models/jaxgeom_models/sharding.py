"""The (data, model) mesh, and the one table that lays arrays out on it."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxgeom_models.errors import ModelError

AXES: dict[str, str | None] = {
    "batch": "data",
    "pages": "data",
    "embed": None,
    "heads": "model",
    "mlp": "model",
    "vocab": "model",
}


def make_mesh(
    data: int = 1, model: int | None = None, devices: Sequence[Any] | None = None
) -> Mesh:
    """Lay devices out as replicas, each of which splits one copy of a model.

    Args:
      data: the number of replicas.
      model: the devices in each; by default, an equal share of all.
      devices: those to use; by default, this host's.

    Returns:
      A mesh with the axes "data" and "model".

    Example:
      >>> dict(make_mesh(1, 1).shape)
      {'data': 1, 'model': 1}
    """
    devices = devices or jax.local_devices()
    if model is None:
        model = max(len(devices) // max(data, 1), 1)
    if min(data, model) < 1 or data * model > len(devices):
        raise ModelError(
            f"A {data}x{model} mesh does not fit the {len(devices)} device(s) that JAX sees; "
            f"choose sizes whose product is between 1 and {len(devices)}."
        )
    # jax.make_mesh would refuse GPUs on several nodes, and most shapes on a TPU pod.
    grid = mesh_utils.create_device_mesh(
        (data, model), devices[: data * model], allow_split_physical_axes=True
    )
    return Mesh(grid, ("data", "model"), (AxisType.Auto,) * 2)


def sharding_for(
    mesh: Mesh, shape: Sequence[int], logical_axes: Sequence[str | None]
) -> NamedSharding:
    """Split each axis as `AXES` says; one that the mesh does not divide is kept whole."""

    def mesh_axis(size: int, name: str | None) -> str | None:
        axis = AXES[name] if name else None
        return axis if axis and mesh.shape[axis] > 1 and size % mesh.shape[axis] == 0 else None

    axes = [mesh_axis(size, name) for size, name in zip(shape, logical_axes, strict=True)]
    return NamedSharding(mesh, PartitionSpec(*axes))


def by_token(x: jax.Array, mesh: Mesh) -> jax.Array:
    """Inside a program, have [features tokens] split over the replicas by token."""
    return jax.lax.with_sharding_constraint(x, sharding_for(mesh, x.shape, (None, "batch")))
