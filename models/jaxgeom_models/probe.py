"""The probe that reads an answer token from a state."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxgeom_models.dense import Dense, Standardize, assign
from jaxgeom_models.sharding import sharding_for


class Probe(nnx.Module):
    """Logistic regression over the answer tokens that occur in the training rows.

    Args:
      width: of the states that it reads.
      classes: the number of tokens that it chooses from.
      mesh: the devices that it lies on.

    Example:
      >>> from jaxgeom.models import make_mesh
      >>> probe = Probe.untrained(np.eye(3), np.array([7, 9, 9]), make_mesh())
      >>> probe(jnp.zeros((1, 3))).tolist(), probe.majority_token
      ([9], 9)
    """

    def __init__(self, width: int, classes: int, mesh: Mesh) -> None:
        self.scaling = Standardize(width, mesh)
        self.readout = Dense((width, classes), ("embed", "embed"), mesh)
        whole = sharding_for(mesh, [classes], [None])
        self.tokens = nnx.Variable(jax.device_put(np.zeros(classes, np.int32), whole))
        self.counts = nnx.Variable(jax.device_put(np.zeros(classes, np.int32), whole))

    @classmethod
    def untrained(cls, states: np.ndarray, tokens: np.ndarray, mesh: Mesh) -> "Probe":
        """A probe scaled to these training rows that predicts each token's frequency in them."""
        classes, counts = np.unique(tokens, return_counts=True)
        probe = cls(states.shape[1], len(classes), mesh)
        probe.scaling.measure(states, per_feature=True)
        assign(probe.readout.bias, np.log(counts / counts.sum()))
        assign(probe.tokens, classes)
        assign(probe.counts, counts)
        return probe

    @property
    def majority_token(self) -> int:
        """The commonest token of the training rows."""
        return int(np.asarray(self.tokens[...])[np.argmax(self.counts[...])])

    def logits(self, states: Float[Array, "n d"]) -> Float[Array, "n classes"]:
        return self.readout(self.scaling(states))

    def __call__(self, states: Float[Array, "n d"]) -> Int[Array, " n"]:
        return self.tokens[...][jnp.argmax(self.logits(states), axis=1)]
