"""How the geometry changes with depth, for a run that captured layers."""

import tempfile

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgeom import kernels
from jaxgeom.analysis.geometry.result import LayerProfile, Layers
from jaxgeom.analysis.padding import padded
from jaxgeom.chains.views import run_step_ends
from jaxgeom.errors import JaxgeomError
from jaxgeom.statistics.intervals import mean_interval
from jaxgeom.store.run import Run

NEIGHBOURS = 10


def measure_layers(run: Run, *, seed: int = 0) -> Layers:
    """Dimension, curvature and Chain-of-Embedding profiles over a run's captured layers."""
    identity = run.manifest["identity"]
    usable = [i for i, record in enumerate(run.records) if record.stop_reason != "non_finite"]
    if not usable:
        raise JaxgeomError(f"{run.path} has no finite chain; collect it again in float32.")
    # The shuffles are drawn chain after chain, so the chains take an order of their own.
    usable.sort(key=lambda index: (run.records[index].prompt_hash, run.records[index].text))
    run.layer_states(usable[0])  # refuses a run without layers
    layers = identity["layers"]
    hashes = [run.records[index].prompt_hash for index in usable]
    _, distinct, prompts = np.unique(hashes, return_index=True, return_inverse=True)
    rng, per_token = np.random.default_rng(seed), not identity["pool_layers"]
    step_ends = run_step_ends(run, identity["pool_by"]) if identity.get("pool_by") else None

    angles = np.full((2, len(usable), len(layers)), np.nan)
    depths, dimensions = [], []
    # All layers of 7,473 chains at 70B are 20 GB even when pooled, so they wait on disk.
    with tempfile.TemporaryFile() as scratch:
        size = run.width * 4
        for row, index in enumerate(usable):
            states = run.layer_states(index).astype(np.float32)
            sizes = np.diff(step_ends(index), prepend=0) if step_ends else None
            mean = np.average(states[1:], 0, sizes).astype(np.float32)
            for place, state in enumerate(mean):
                scratch.seek((place * len(usable) + row) * size)
                scratch.write(state.tobytes())
            depths.append(jax.device_get(_along_depth(mean)))
            if per_token:
                orders = states, rng.permutation(states)
                angles[:, row] = [_mean_angles(padded(each), len(each)) for each in orders]
        scratch.seek(0)
        for _ in layers:
            means = np.frombuffer(scratch.read(len(usable) * size), np.float32)
            dimensions.append(_dimensions(means.reshape(-1, run.width)[distinct], rng))

    moves, turns, real, complex_ = map(np.array, zip(*depths, strict=True))
    intervals = [
        [mean_interval(values, prompts, seed=seed) for values in of_layer]
        for of_layer in np.stack([*angles, moves, turns]).transpose(2, 0, 1)
    ]
    profiles = [LayerProfile(x, *dimensions[i], *intervals[i]) for i, x in enumerate(layers)]
    keys = run.to_frame().loc[usable, ["example", "sample", "mean_logprob"]]
    table = keys.assign(coe_r=real, coe_c=complex_, length=run.lengths[usable] - 1)
    counts = len(distinct), len(usable), len(run) - len(usable)
    return Layers(profiles, *counts, per_token, table=table.sort_index(ignore_index=True))


@jax.jit
def _along_depth(means: Float[Array, "layers d"]) -> tuple[Array, ...]:
    """Each layer's relative move and turn (NaN for the first), then CoE-R and CoE-C."""

    def change(before: Array, after: Array) -> Array:
        # Leaving the origin along `before`, then going along `after`, turns by their angle.
        corner = jnp.stack([-before, jnp.zeros_like(before), after])
        return jnp.stack([kernels.safe_norm(after - before), kernels.turning_angle(corner)[0]])

    changes = jax.vmap(change)(means[:-1], means[1:]) / change(means[0], means[-1])[None]
    moves, turns = jnp.pad(changes, ((1, 0), (0, 0)), constant_values=jnp.nan).T
    scores = kernels.chain_of_embedding(means)
    return moves, turns, scores.real, scores.complex


@jax.jit
def _mean_angles(states: Float[Array, "t layers d"], length: int) -> Float[Array, " layers"]:
    return jnp.nanmean(jax.vmap(kernels.turning_angle, (1, None))(states, length), axis=1)


def _dimensions(means: np.ndarray, rng: np.random.Generator) -> tuple[float, float, float]:
    if len(means) <= NEIGHBOURS:
        return np.nan, np.nan, np.nan
    return (
        float(kernels.mle_dimension(means, NEIGHBOURS)),
        float(kernels.mle_dimension(rng.permuted(means, axis=0), NEIGHBOURS)),
        float(kernels.pca_dimension(means)),
    )
