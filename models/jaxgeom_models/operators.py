"""Neural reasoning operators: maps from the start of a chain of thought to a later state.

Anderson, *The Geometry of Thought*, sections 2.8 and 3.5.
"""

import bisect
import dataclasses
import itertools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxgeom_models.dense import (
    HIGHEST,
    Dense,
    Perceptron,
    Standardize,
    assign,
    gelu,
    matmul,
    place,
    random_weights,
)
from jaxgeom_models.errors import ModelError

OPERATORS = ("linear", "mlp", "deeponet", "turbo", "spectral_kan")
RIDGES = ("ridge", "ridge_velocity")
WITH_VELOCITY = ("turbo", "ridge_velocity")

SPLINE_INTERVALS = 5
SPLINE_REACH = 3.0  # standard deviations on each side of a mode's mean
SPLINES = SPLINE_INTERVALS + 3


@dataclasses.dataclass(frozen=True)
class Architecture:
    """An operator's kind and size.

    Attributes:
      kind: linear, mlp, deeponet, turbo, spectral_kan, ridge or ridge_velocity.
      width: d, the width of the states.
      hidden: the hidden width, or Spectral KAN's number of modes; 0 for the affine kinds.

    Example:
      >>> Architecture.sized("mlp", 576)
      Architecture(kind='mlp', width=576, hidden=1152)
    """

    kind: str
    width: int
    hidden: int = 0

    def __post_init__(self) -> None:
        if self.kind not in OPERATORS + RIDGES:
            raise ModelError(
                f"There is no operator {self.kind!r}; choose from {', '.join(OPERATORS + RIDGES)}."
            )

    @classmethod
    def sized(cls, kind: str, width: int, *, equal_parameters: bool = False) -> Self:
        """The paper's size, or the size whose parameter count is nearest the linear operator's."""
        sizes = {"mlp": 2 * width, "turbo": 2 * width, "deeponet": 512}
        hidden = (sizes | {"spectral_kan": min(64, width)}).get(kind, 0)
        if hidden and equal_parameters:
            budget = cls("linear", width).parameters

            def excess(size: int) -> int:
                return cls(kind, width, size).parameters - budget

            above = bisect.bisect(range(width + 1), 0, lo=1, key=excess)
            hidden = min(max(above - 1, 1), above, key=lambda size: abs(excess(size)))
        return cls(kind, width, hidden)

    @property
    def uses_velocity(self) -> bool:
        return self.kind in WITH_VELOCITY

    @property
    def layer_widths(self) -> tuple[int, ...]:
        """From the features to the output; for DeepONet, of its branch and of its trunk."""
        d, hidden = self.width, self.hidden
        if self.kind == "deeponet":
            return d, hidden, max(hidden // 4, 1)
        if self.kind == "spectral_kan":
            return hidden * (SPLINES + 1), d  # each mode's splines, and its coordinate itself
        inputs = 2 * d if self.uses_velocity else d
        return (inputs, hidden, hidden, d) if hidden else (inputs, d)

    @property
    def parameters(self) -> int:
        count = sum((i + 1) * o for i, o in itertools.pairwise(self.layer_widths))
        # The trunk's first layer is a table, so it has no bias; the output has one.
        return 2 * count - self.hidden + self.width if self.kind == "deeponet" else count


class DeepONet(nnx.Module):
    """output[j] = branch(h0) · trunk(j) + bias[j] (Lu et al. 2021).

    A state is read as a function of its coordinate j. Coordinates have no order, so the trunk
    takes j one-hot, which makes its first layer a table.
    """

    def __init__(self, widths: tuple[int, ...], mesh: Mesh, rng: np.random.Generator) -> None:
        width, hidden, rank = widths
        self.branch = Perceptron(widths, mesh, rng)
        table = random_weights(rng, (width, hidden), 1.0)
        self.coordinates = nnx.Param(place(table.T, mesh, "mlp", "embed"))
        self.trunk = Dense((hidden, rank), ("mlp", "embed"), mesh, rng)
        self.bias = nnx.Param(place(np.zeros(width), mesh))

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        # The trunk runs on columns, so that neither pass transposes its large table.
        basis = matmul(self.trunk.weight[...].T, gelu(self.coordinates[...]))
        return matmul(self.branch(x), basis + self.trunk.bias[...][:, None]) + self.bias[...]


def new_network(architecture: Architecture, mesh: Mesh, seed: int = 0) -> DeepONet | Perceptron:
    """The trainable part of an operator. Spectral KAN's is linear in the values of its splines."""
    network = DeepONet if architecture.kind == "deeponet" else Perceptron
    return network(architecture.layer_widths, mesh, np.random.default_rng(seed))


def spline_basis(z: Float[Array, "n k"]) -> Float[Array, "n k splines"]:
    """Uniform cubic B-splines on ±SPLINE_REACH; beyond it they keep their value at the edge."""
    position = (jnp.clip(z / SPLINE_REACH, -1, 1) + 1) / 2 * SPLINE_INTERVALS
    centres = np.arange(-1, SPLINE_INTERVALS + 2, dtype=np.float32)
    distance = jnp.abs(position[:, :, None] - centres[None, None])
    return (jnp.maximum(2 - distance, 0) ** 3 - 4 * jnp.maximum(1 - distance, 0) ** 3) / 6


class Operator(nnx.Module):
    """prediction = origin + undo_scaling(network(features(h0, h1))).

    Only `network` is trained, so the features of a data set are computed once. It starts at
    zero: an untrained operator predicts the training mean, or for Turbo, whose origin is h0,
    h0 plus the mean displacement.

    Args:
      architecture: its kind and size.
      mesh: the devices that its weights are split over.
      seed: decides the starting weights.

    Example:
      >>> from jaxgeom.models import make_mesh
      >>> Operator(Architecture.sized("mlp", 8), make_mesh())(jnp.ones((3, 8))).shape
      (3, 8)
    """

    def __init__(self, architecture: Architecture, mesh: Mesh, seed: int = 0) -> None:
        self.architecture = architecture
        width, kind = architecture.width, architecture.kind
        self.start = Standardize(width, mesh)
        self.output = Standardize(width, mesh)
        if architecture.uses_velocity:
            self.velocity = Standardize(width, mesh)
        if kind == "spectral_kan":
            # Principal axes of the training starts, each divided by its standard deviation.
            self.modes = nnx.Variable(place(np.zeros((width, architecture.hidden)), mesh))
            self.splines = Standardize(architecture.hidden * SPLINES, mesh)
        self.network = new_network(architecture, mesh, seed)

    def measure(self, starts: np.ndarray, seconds: np.ndarray | None, targets: np.ndarray) -> None:
        """Take the means and scales from the training rows."""
        self.start.measure(starts)
        self.output.measure(targets - self.origin(starts))
        if self.architecture.uses_velocity:
            assert seconds is not None
            self.velocity.measure(seconds - starts)

    def use_modes(self, axes: np.ndarray, variances: np.ndarray, starts: np.ndarray) -> None:
        """Give Spectral KAN the principal axes [k d] of its training starts, after `measure`."""
        spanned = variances > 1e-5 * variances[0]
        modes = np.zeros(self.modes.shape)
        modes[:, : spanned.sum()] = axes[spanned].T / np.sqrt(variances[spanned])
        assign(self.modes, modes * np.asarray(self.start.scale[...])[:, None])
        self.splines.measure(np.asarray(self._spectral(starts)[1]))

    def origin(self, starts: Array | np.ndarray) -> Array | np.ndarray | float:
        return starts if self.architecture.kind == "turbo" else 0.0

    def features(
        self, starts: Float[Array, "n d"], seconds: Float[Array, "n d"] | None
    ) -> Float[Array, "n features"]:
        if self.architecture.uses_velocity:
            assert seconds is not None
            return jnp.hstack([self.start(starts), self.velocity(seconds - starts)])
        if self.architecture.kind == "spectral_kan":
            coordinates, splines = self._spectral(starts)
            return jnp.hstack([coordinates, self.splines(splines)])
        return self.start(starts)

    @jax.jit
    def _spectral(self, starts: Float[Array, "n d"]) -> tuple[Array, Array]:
        coordinates = jnp.matmul(self.start(starts), self.modes[...], precision=HIGHEST)
        return coordinates, spline_basis(coordinates).reshape(len(starts), -1)

    def __call__(
        self, starts: Float[Array, "n d"], seconds: Float[Array, "n d"] | None = None
    ) -> Float[Array, "n d"]:
        return self.origin(starts) + self.output.undo(self.network(self.features(starts, seconds)))
