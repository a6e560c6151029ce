import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxgeom
from jaxgeom import JaxgeomError
from jaxgeom.models import Decoder
from jaxgeom.store.results import read_per_example, read_result

pytestmark = pytest.mark.slow

OPTIONS = {"task": "synthetic", "limit": 12, "max_new_tokens": 20, "batch_size": 4}


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    return jaxgeom.collect(tiny_model, tmp_path_factory.mktemp("layers"), layers="all", **OPTIONS)


def angles(a, b):
    return np.arccos((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1))


def test_layers_run_from_the_embedding_to_the_trajectory(run, tiny_model):
    embedding = np.asarray(Decoder.load(tiny_model).embedding_and_head.embedding[...])
    for index, chain in enumerate(run):
        layers = run.layer_states(index)
        assert layers.shape == (len(chain.states), 3, 64)
        read = embedding[[chain.prompt_tokens[-1], *chain.tokens]]
        np.testing.assert_allclose(layers[:, 0], read, atol=1e-3)
        np.testing.assert_array_equal(layers[:, 2], chain.states)


def test_pooled_layers_are_the_start_and_the_mean(run, tiny_model, tmp_path):
    pooled = jaxgeom.collect(tiny_model, tmp_path, layers="all", pool_layers=True, **OPTIONS)
    for index in range(len(run)):
        every = run.layer_states(index).astype(float)
        np.testing.assert_allclose(
            pooled.layer_states(index), [every[0], every[1:].mean(0)], atol=4e-3
        )
    with pytest.raises(JaxgeomError, match=r"layers was \[0, 1, 2\] and is now None"):
        jaxgeom.collect(tiny_model, tmp_path, **OPTIONS)


def test_profiles_equal_float64_numpy_and_reach_the_report(run):
    jaxgeom.analyze(run.path, controls=False)
    profile = read_result(run.path, "layers")["profiles"][1]
    chains = [run.layer_states(index).astype(float) for index in range(len(run))]
    means = np.array([chain[1:].mean(0) for chain in chains])

    nearest = np.sort(cdist(means[:, 1], means[:, 1]))[:, 1:11]
    d_mle = np.median(9 / np.log(nearest[:, -1:] / nearest[:, :-1]).sum(1))
    steps = [np.diff(chain[:, 1], axis=0) for chain in chains if len(chain) > 2]
    turning = np.mean([angles(step[:-1], step[1:]).mean() for step in steps])
    moves = np.linalg.norm(np.diff(means, axis=1), axis=-1)
    moves /= np.linalg.norm(means[:, 2] - means[:, 0], axis=-1, keepdims=True)
    turns = angles(means[:, :-1], means[:, 1:]) / angles(means[:, 0], means[:, 2])[:, None]
    ours = [profile["d_mle"], *(profile[name]["estimate"] for name in ("turning", "move", "turn"))]
    np.testing.assert_allclose(ours, [d_mle, turning, moves[:, 0].mean(), turns[:, 0].mean()], 1e-3)
    coe_r = read_per_example(run.path, "layers")["coe_r"]
    np.testing.assert_allclose(coe_r, (moves - turns).mean(1), atol=1e-4)
    assert "Profiles over depth" in jaxgeom.write_report(run.path).read_text()


@pytest.mark.parametrize("layers", ["3", "-1", "first", ""])
def test_a_layer_that_the_model_lacks_is_refused(tiny_model, tmp_path, layers):
    with pytest.raises(JaxgeomError, match=r"from 0 .* to 2"):
        jaxgeom.collect(tiny_model, tmp_path, layers=layers, **OPTIONS)
