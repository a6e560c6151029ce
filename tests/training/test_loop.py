import json

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxgeom import JaxgeomError
from jaxgeom.recipe import Recipe
from jaxgeom.training import checkpoints
from jaxgeom.training.loop import epoch_order, fit
from jaxgeom.training.splits import split_by_group

RECIPE = Recipe(learning_rate=0.05, batch_size=8, epochs=6, weight_decay=0.1)
X = np.random.default_rng(0).normal(size=(31, 3)).astype(np.float32)
TRAIN = X[:21], X[:21] @ np.float32([[1], [-2], [3]])
# Validation wants a shorter step along the same map, so the best epoch is not the last.
VALIDATION = X[21:], X[21:] @ np.float32([[0.3], [-0.3], [0.3]])


def line():
    return nnx.Linear(3, 1, use_bias=False, kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))


def squared_error(model, batch, key):
    return jnp.sum((model(batch[0]) - batch[1]) ** 2, axis=1)


def test_equals_adamw_written_out_in_float64():
    w, m, v, t = np.zeros((3, 1)), 0, 0, 0
    weights, train_loss, validation_loss = [], [], []
    for epoch in range(1, 7):
        total = 0
        for rows in np.split(epoch_order(21, 5, epoch), [8, 16]):
            error = TRAIN[0][rows] @ w - TRAIN[1][rows]
            total += np.sum(error**2)
            gradient = 2 * TRAIN[0][rows].T @ error / len(rows)
            rate = 0.05 * (1 + np.cos(np.pi * t / 18)) / 2
            t, m, v = t + 1, 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
            w = w - rate * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + 0.1 * w)
        weights.append(w)
        train_loss.append(total / 21)
        validation_loss.append(np.mean((VALIDATION[0] @ w - VALIDATION[1]) ** 2))

    model = line()
    result = fit(model, squared_error, TRAIN, VALIDATION, RECIPE, seed=5)

    np.testing.assert_allclose(result.train_loss, train_loss, rtol=1e-4)
    np.testing.assert_allclose(result.validation_loss, validation_loss, rtol=2e-2, atol=1e-5)
    assert result.best_epoch == np.argmin(validation_loss) + 1 < 6
    np.testing.assert_allclose(result.model.kernel[...], weights[result.best_epoch - 1], rtol=1e-4)
    assert not model.kernel[...].any()


def test_resumes_to_the_same_result_and_repeats_no_epoch(tmp_path):
    def train(stop_at=None, data=TRAIN):
        epochs = []

        def on_epoch(epoch, *losses):
            epochs.append(epoch)
            if epoch == stop_at:
                raise KeyboardInterrupt

        saving = {"folder": tmp_path, "checkpoint_seconds": 0 if stop_at else 60}
        result = fit(line(), squared_error, data, VALIDATION, RECIPE, on_epoch=on_epoch, **saving)
        return result, epochs

    whole = fit(line(), squared_error, TRAIN, VALIDATION, RECIPE)
    with pytest.raises(KeyboardInterrupt):
        train(stop_at=2)
    for expected_epochs in ([3, 4, 5, 6], []):
        resumed, epochs = train()
        assert epochs == expected_epochs
        assert resumed.validation_loss == whole.validation_loss
        np.testing.assert_array_equal(resumed.model.kernel[...], whole.model.kernel[...])
    assert train(data=(TRAIN[0], -TRAIN[1]))[1] == [1, 2, 3, 4, 5, 6]


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(JaxgeomError, match="not finite in epoch 1"):
        fit(line(), squared_error, (TRAIN[0], TRAIN[1] * np.nan), VALIDATION, RECIPE)


@pytest.mark.parametrize("wrong", [{"epochs": 0}, {"learning_rate": np.nan}, {"warmup": 1}])
def test_impossible_recipes_are_refused(wrong):
    with pytest.raises(JaxgeomError, match=next(iter(wrong))):
        Recipe(**wrong)


def test_missing_newer_and_damaged_checkpoints_are_named(tmp_path):
    arrays = {"w": jnp.arange(4096.0)}
    with pytest.raises(JaxgeomError, match="holds no checkpoint"):
        checkpoints.read_about(tmp_path)
    checkpoints.save_checkpoint(tmp_path, arrays, {"kind": "test"})
    assert checkpoints.read_about(tmp_path) == {"kind": "test"}

    for file in (tmp_path / "jaxgeom_1/arrays").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(JaxgeomError, match="damaged"):
        checkpoints.restore_checkpoint(tmp_path, arrays)

    (tmp_path / "jaxgeom_1/about/metadata").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(JaxgeomError, match=r"format version 99.*upgrade"):
        checkpoints.restore_checkpoint(tmp_path, arrays)


def test_saving_replaces_the_last_checkpoint_and_nothing_else(tmp_path):
    (tmp_path / "2024").mkdir()
    for value in (1.0, 2.0):
        checkpoints.save_checkpoint(tmp_path, {"w": jnp.array(value)}, {})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2024", "jaxgeom_2"]
    assert checkpoints.restore_checkpoint(tmp_path, {"w": jnp.array(0.0)}) == {"w": 2}


def test_chains_of_one_question_stay_on_one_side():
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(100), 3))
    split = split_by_group(groups)
    assert [len(set(groups[rows])) for rows in split] == [70, 15, 15]
    assert sorted(np.concatenate(split)) == list(range(300))
    with pytest.raises(JaxgeomError, match="Too few examples"):
        split_by_group(groups % 19)
