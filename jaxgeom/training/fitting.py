"""Fitting operators and probes. Nothing here is ever given a test row."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxgeom import kernels
from jaxgeom.errors import JaxgeomError
from jaxgeom.recipe import Recipe
from jaxgeom.training.endpoints import NO_TOKEN, Endpoints
from jaxgeom.training.loop import Fit, fit
from jaxgeom.training.ridge import fit_ridge
from jaxgeom_models.dense import Perceptron, assign
from jaxgeom_models.operators import RIDGES, Architecture, Operator, new_network
from jaxgeom_models.probe import Probe

# The paper gives no recipe for the probe. At the operators' rate it stays close to the majority
# guess, and a weak probe on the raw inputs would flatter every operator.
PROBE_LEARNING_RATE = 1e-3
WORTH_SAVING = 3.0  # seconds; a quicker seed is simply trained again after an interruption

Pairs = tuple[np.ndarray, np.ndarray]
Batch = tuple[Array, Array]


@jax.jit
def _call(module: Callable[..., Array], *inputs: Any) -> Array:
    return module(*inputs)


def apply(module: Operator | Probe, *inputs: np.ndarray | None) -> np.ndarray:
    """`module(*inputs)`, compiled once for each architecture and shape."""
    return np.asarray(_call(module, *inputs))


def squared_error(network: Any, batch: Batch, key: Array | None) -> Float[Array, " batch"]:
    features, targets = batch
    return jnp.mean(jnp.square(network(features) - targets), axis=1)


def cross_entropy(probe: Probe, batch: Batch, key: Array | None) -> Float[Array, " batch"]:
    states, classes = batch
    return optax.softmax_cross_entropy_with_integer_labels(probe.logits(states), classes)


def untrained_operator(architecture: Architecture, train: Endpoints, mesh: Mesh) -> Operator:
    """An operator whose scales and PCA modes are those of the training rows."""
    if architecture.uses_velocity and train.seconds is None:
        raise JaxgeomError(f"{architecture.kind} needs each chain's second state; pass `seconds`.")
    operator = Operator(architecture, mesh)
    operator.measure(train.starts, train.seconds, train.targets)
    if architecture.kind == "spectral_kan":
        found = kernels.pca(train.starts, min(architecture.hidden, *train.starts.shape))
        operator.use_modes(np.asarray(found.components), np.asarray(found.variances), train.starts)
    return operator


def network_pairs(
    operator: Operator, train: Endpoints, validation: Endpoints
) -> tuple[Pairs, Pairs]:
    """The inputs and the wanted outputs of the operator's network, for each of the two."""
    parts = ((data.starts, data.seconds, data.targets) for data in (train, validation))
    joined = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)  # so that it compiles once
    features, wanted = jax.device_get(_network_pairs(operator, *joined))
    count = len(train)
    return (features[:count], wanted[:count]), (features[count:], wanted[count:])


@jax.jit
def _network_pairs(
    operator: Operator, starts: Array, seconds: Array | None, targets: Array
) -> tuple[Array, Array]:
    return operator.features(starts, seconds), operator.output(targets - operator.origin(starts))


def fit_operators(
    architecture: Architecture,
    train: Endpoints,
    validation: Endpoints,
    recipe: Recipe,
    seeds: int,
    mesh: Mesh,
    folder: Path | None,
) -> Iterator[Fit[Operator]]:
    """One trained operator per seed, or the one ridge solution. Losses are MSE of the states."""
    untrained = untrained_operator(architecture, train, mesh)
    pairs = network_pairs(untrained, train, validation)
    if architecture.kind in RIDGES:
        assert isinstance(untrained.network, Perceptron)
        assign(untrained.network.last.weight, fit_ridge(*pairs).weight)
        yield Fit(untrained, [], [])
        return
    variance = np.asarray(untrained.output.scale[...]).item(0) ** 2
    for seed in range(seeds):
        trained = fit(
            new_network(architecture, mesh, seed),
            squared_error,
            *pairs,
            recipe,
            seed=seed,
            mesh=mesh,
            folder=folder and folder / f"{architecture.kind}-{seed}",
            worth_saving=WORTH_SAVING,
        )
        operator = nnx.clone(untrained)
        operator.network = trained.model
        curves = variance * np.array([trained.train_loss, trained.validation_loss])
        yield Fit(operator, *curves.tolist())


def fit_probe(train: Pairs, validation: Pairs, recipe: Recipe, *, seed: int, mesh: Mesh) -> Probe:
    """Train a probe on (states, tokens). Its classes are the tokens of the training rows."""
    answered = train[1] != NO_TOKEN
    probe = Probe.untrained(train[0][answered], train[1][answered], mesh)
    classes = np.asarray(probe.tokens[...])

    def numbered(states: np.ndarray, tokens: np.ndarray) -> Pairs:
        known = np.isin(tokens, classes)
        return states[known], np.searchsorted(classes, tokens[known])

    rate = max(recipe.learning_rate, PROBE_LEARNING_RATE)
    recipe = dataclasses.replace(recipe, learning_rate=rate)
    pairs = numbered(*train), numbered(*validation)
    return fit(probe, cross_entropy, *pairs, recipe, seed=seed, mesh=mesh).model
