"""A small decoder through the engine, and a few training steps, on the given devices."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, Sharding
from jax.typing import DTypeLike

from jaxgeom.engine import Completion, Engine, Request
from jaxgeom.portability import inputs
from jaxgeom.portability.checks import Check
from jaxgeom.training.fitting import squared_error
from jaxgeom.training.loop import fit
from jaxgeom_models.decoder import Decoder
from jaxgeom_models.dense import Perceptron, assign
from jaxgeom_models.sharding import make_mesh

FLOAT32 = {"tokens": 0.0, "states": 1e-4, "logprobs": 1e-4}
BFLOAT16 = {"states": 3e-2}
TRAINING = {"losses": 1e-4, "weight_changes": 1e-3}


def model_checks(reference_tokens: np.ndarray, devices: Sequence[Any] = ()) -> Iterator[Check]:
    """The decoder spans the `devices`, by default this host's. Training never spans hosts."""
    for mesh, where in _meshes(devices or jax.local_devices()):
        forced = partial(_forced, mesh, reference_tokens)
        yield Check("decoder", f"float32, {where}", partial(_greedy, mesh), FLOAT32)
        yield Check("decoder", f"bfloat16, {where}", forced, BFLOAT16)
    for mesh, where in _meshes(jax.local_devices()):
        yield Check("training", f"float32, {where}", partial(_train, mesh), TRAINING)


def _meshes(devices: Sequence[Any]) -> Iterator[tuple[Mesh, str]]:
    for data, model in sorted({(1, len(devices)), (len(devices), 1)}):
        yield make_mesh(data, model, devices), f"mesh {data}x{model}"


def _decode(mesh: Mesh, dtype: str, requests: Sequence[Request]) -> list[Completion]:
    def source(name: str, shape: Sequence[int], sharding: Sharding, dtype: DTypeLike) -> jax.Array:
        return jax.device_put(inputs.weight(name, shape).astype(dtype), sharding)

    engine = Engine(Decoder(inputs.DECODER, source, mesh, dtype))
    return sorted(engine.generate(requests), key=lambda completion: completion.index)


def _greedy(mesh: Mesh) -> dict[str, Any]:
    requests = [Request(prompt, inputs.NEW_TOKENS) for prompt in inputs.prompts()]
    done = _decode(mesh, "float32", requests)
    return {name: np.concatenate([getattr(each, name) for each in done]) for name in FLOAT32}


def _forced(mesh: Mesh, tokens: np.ndarray) -> dict[str, Any]:
    """Each state of the reference's chains. Left to itself, bfloat16 may leave them at a tie."""
    chains = zip(inputs.prompts(), tokens.reshape(-1, inputs.NEW_TOKENS).tolist(), strict=True)
    requests = [
        Request(prompt + chain[:known], 0)
        for prompt, chain in chains
        for known in range(inputs.NEW_TOKENS + 1)
    ]
    return {"states": np.concatenate([each.states for each in _decode(mesh, "bfloat16", requests)])}


def _train(mesh: Mesh) -> dict[str, Any]:
    def variables(network: Perceptron) -> list[Any]:
        return [
            part for each in (*network.hidden, network.last) for part in (each.weight, each.bias)
        ]

    network = Perceptron(inputs.NETWORK_WIDTHS, mesh, np.random.default_rng(0))
    starts, rows = inputs.network_weights(), inputs.training_rows()
    for variable, start in zip(variables(network), starts, strict=True):
        assign(variable, start)
    trained = fit(network, squared_error, rows, rows, inputs.RECIPE, mesh=mesh)
    # The changes, because beside the weights themselves a wrong update would look small.
    changes = [
        np.ravel(np.asarray(variable[...]) - start)
        for variable, start in zip(variables(trained.model), starts, strict=True)
    ]
    return {"losses": trained.train_loss, "weight_changes": np.concatenate(changes)}
