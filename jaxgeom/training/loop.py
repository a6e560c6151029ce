"""The one training loop: AdamW on a cosine schedule, each epoch a single compiled program."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from jaxgeom.errors import DamagedFile, JaxgeomError, notices
from jaxgeom.recipe import Recipe
from jaxgeom.training import checkpoints

Model = TypeVar("Model", bound=nnx.Module)

Loss = Callable[[Any, Any, Array | None], Float[Array, " batch"]]
"""`loss(model, batch, key)`: one loss per row. `key` is for dropout, and None on validation rows.

Pass a module-level function: compiled epochs are reused for the same function object.
"""


@dataclasses.dataclass(frozen=True)
class Fit(Generic[Model]):
    """The model of the epoch with the lowest validation loss, and the loss of every epoch."""

    model: Model
    train_loss: list[float]
    validation_loss: list[float]

    @property
    def best_epoch(self) -> int:
        """Counted from 1."""
        return int(np.argmin(self.validation_loss)) + 1


class _State(NamedTuple):
    params: Any
    optimizer: optax.OptState
    best_params: Any
    best_loss: Array


class _Program(NamedTuple):
    """All that a compiled epoch depends on besides its arrays."""

    graph: nnx.GraphDef
    loss: Loss
    recipe: Recipe
    steps_per_epoch: int
    rows: NamedSharding
    shardings: tuple[NamedSharding, ...] = ()  # of the state's arrays

    def optimizer(self) -> optax.GradientTransformation:
        recipe, steps = self.recipe, self.recipe.epochs * self.steps_per_epoch
        schedule = optax.warmup_cosine_decay_schedule(
            0.0, recipe.learning_rate, int(recipe.warmup * steps), steps
        )
        adamw = optax.adamw(schedule, weight_decay=recipe.weight_decay)
        if recipe.clip_norm is None:
            return adamw
        return optax.chain(optax.clip_by_global_norm(recipe.clip_norm), adamw)


def fit(
    model: Model,
    loss: Loss,
    train: Any,
    validation: Any,
    recipe: Recipe,
    *,
    seed: int = 0,
    mesh: Mesh | None = None,
    folder: str | Path | None = None,
    identity: Mapping[str, Any] | None = None,
    checkpoint_seconds: float = 60.0,
    worth_saving: float = 0.0,
    on_epoch: Callable[[int, float, float], None] | None = None,
) -> Fit[Model]:
    """Train a copy of `model`'s `nnx.Param`s; its other variables stay fixed.

    Args:
      train, validation: trees of arrays with one row per example; they stay on the device.
      seed: decides the order of the rows and the dropout keys.
      mesh: the mesh that `model` lies on. Parameters and optimiser state keep the model's
        sharding, and each batch is divided over the mesh's first axis. Default: one device.
      folder: where to checkpoint, every `checkpoint_seconds` and at the end. The same call
        resumes from there to the same result. A checkpoint of other data, another recipe,
        seed or `identity` (JSON that names the starting model) is replaced.
      worth_saving: the end is not saved if it took fewer seconds than this to reach.
      on_epoch: called with the epoch, from 1, and its training and validation loss.
    """
    graph, params, fixed = nnx.split(model, nnx.Param, ...)  # type: ignore[misc]
    mesh = mesh or Mesh(np.array(jax.local_devices()[:1]), ("data",))
    everywhere = NamedSharding(mesh, PartitionSpec())
    train_rows = _count_rows(train, "training")
    validation_rows = _count_rows(validation, "validation")
    batch_size = min(recipe.batch_size, train_rows)
    data_axis = mesh.axis_names[0]
    divides = batch_size % mesh.shape[data_axis] == 0
    rows = NamedSharding(mesh, PartitionSpec(data_axis)) if divides else everywhere
    program = _Program(graph, loss, recipe, math.ceil(train_rows / batch_size), rows)

    def on_mesh(array: Array) -> Array:
        placed = getattr(array.sharding, "mesh", None) == mesh
        return array if placed else jax.device_put(array, everywhere)

    params, fixed = jax.tree.map(on_mesh, (params, fixed))
    state = jax.tree.map(on_mesh, _start(program, params))
    program = program._replace(shardings=tuple(a.sharding for a in jax.tree.leaves(state)))
    history: list[list[float]] = []
    if folder is not None:
        job = {
            **(identity or {}),
            **dataclasses.asdict(recipe),
            "seed": seed,
            "data": checkpoints.fingerprint((train, validation)),
            "shapes": checkpoints.fingerprint([np.array(p.shape) for p in jax.tree.leaves(params)]),
        }
        state, history = _resume(folder, job, state, recipe.epochs)

    train, validation = jax.device_put((train, validation), everywhere)
    validation_batches = _batches(np.arange(validation_rows), batch_size)
    saved_at = time.monotonic()
    for epoch in range(len(history) + 1, recipe.epochs + 1):
        batches = _batches(epoch_order(train_rows, seed, epoch), batch_size)
        with jax.default_matmul_precision("highest"):
            state, losses = _epoch(
                program, state, fixed, train, batches, validation, validation_batches, seed, epoch
            )
        train_loss, validation_loss = losses.tolist()
        history.append([train_loss, validation_loss])
        if not math.isfinite(train_loss + validation_loss):
            raise JaxgeomError(
                f"The loss was not finite in epoch {epoch}; lower the learning rate, "
                "or check the data for NaN."
            )
        finished = epoch == recipe.epochs
        due = worth_saving if finished else checkpoint_seconds
        if folder is not None and time.monotonic() - saved_at >= due:
            kept = state.best_params if finished else state
            checkpoints.save_checkpoint(folder, kept, {"job": job, "history": history})
            saved_at = time.monotonic()
        if on_epoch:
            on_epoch(epoch, train_loss, validation_loss)
    return Fit(nnx.merge(graph, state.best_params, fixed), *np.transpose(history).tolist())


def epoch_order(rows: int, seed: int, epoch: int) -> np.ndarray:
    """The order of the training rows; it depends on no earlier epoch, so resuming is exact."""
    return np.random.default_rng([seed, epoch]).permutation(rows)


def _count_rows(data: Any, name: str) -> int:
    counts = {len(array) for array in jax.tree.leaves(data)}
    if len(counts) != 1 or 0 in counts:
        raise JaxgeomError(
            f"The {name} arrays have {sorted(counts)} rows; give each the same number, at least 1."
        )
    return counts.pop()


def _batches(order: np.ndarray, size: int) -> np.ndarray:
    """Row numbers [steps size]; -1 fills the last batch, so no row is dropped or repeated."""
    return np.pad(order, (0, -len(order) % size), constant_values=-1).reshape(-1, size)


def _start(program: _Program, params: Any) -> _State:
    # Copies, because every epoch donates its state.
    current, best = (jax.device_put(params, may_alias=False) for _ in range(2))
    return _State(current, program.optimizer().init(params), best, jnp.float32(np.inf))


def _resume(
    folder: str | Path, job: dict[str, Any], state: _State, epochs: int
) -> tuple[_State, list[list[float]]]:
    try:
        about = checkpoints.read_about(folder) if checkpoints.has_checkpoint(folder) else {}
        if about.get("job") != job:
            return state, []
        if len(about["history"]) < epochs:
            return checkpoints.restore_checkpoint(folder, state), about["history"]
        best = checkpoints.restore_checkpoint(folder, state.best_params)
    except DamagedFile:
        notices.warning(f"The checkpoint in {folder} is damaged; training from the start.")
        return state, []
    return state._replace(best_params=best), about["history"]


@functools.partial(jax.jit, static_argnames="program", donate_argnames="state")
def _epoch(
    program: _Program,
    state: _State,
    fixed: Any,
    train: Any,
    batches: Array,
    validation: Any,
    validation_batches: Array,
    seed: Array,
    epoch: Array,
) -> tuple[_State, Float[Array, "2"]]:
    optimizer = program.optimizer()

    def mean_loss(params: Any, data: Any, rows: Array, key: Array | None) -> Array:
        batch = jax.lax.with_sharding_constraint(
            jax.tree.map(lambda array: array[rows], data), program.rows
        )
        model = nnx.merge(program.graph, params, fixed, copy=True)
        return jnp.mean(program.loss(model, batch, key), where=rows >= 0)

    def step(carry: tuple[Any, Any], inputs: tuple[Array, Array]) -> tuple[Any, Array]:
        params, moments = carry
        loss, gradient = jax.value_and_grad(mean_loss)(params, train, *inputs)
        updates, moments = optimizer.update(gradient, moments, params)
        updates = _after(gradient, updates)
        return (optax.apply_updates(params, updates), moments), loss

    def over_rows(losses: Array, batches: Array) -> Array:
        return jnp.average(losses, weights=jnp.sum(batches >= 0, axis=1, dtype=losses.dtype))

    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), epoch), len(batches))
    (params, moments), losses = jax.lax.scan(step, (state.params, state.optimizer), (batches, keys))
    held_out = over_rows(
        jax.lax.map(lambda rows: mean_loss(params, validation, rows, None), validation_batches),
        validation_batches,
    )
    best_params, best_loss = optax.tree.where(
        held_out < state.best_loss, (params, held_out), (state.best_params, state.best_loss)
    )
    state = _State(params, moments, best_params, best_loss)
    shardings = jax.tree.unflatten(jax.tree.structure(state), program.shardings)
    state = jax.lax.with_sharding_constraint(state, shardings)
    return state, jnp.stack([over_rows(losses, batches), held_out])


def _after(gradient: Any, updates: Any) -> Any:
    """`updates`, made to wait for the whole backward pass.

    Otherwise XLA may update a weight while that pass still reads it, and so copies the weights
    at every step. An optimisation barrier does not help: it is gone before copies are planned.
    """
    zero: Any = 0 * sum(leaf[(0,) * leaf.ndim] for leaf in jax.tree.leaves(gradient))
    return jax.tree.map(lambda update: update + zero.astype(update.dtype), updates)
