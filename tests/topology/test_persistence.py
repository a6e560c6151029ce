import itertools
import math

import gudhi
import jax
import numpy as np
import pytest
from gudhi import hera
from ripser import ripser
from scipy import special
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from jaxgeom import Diagram, JaxgeomError, attention_persistence, kernels, layer_persistence
from jaxgeom.analysis.topology import persistence
from jaxgeom.analysis.topology.diagram import capacity_estimate
from jaxgeom.analysis.topology.monitor import Monitor
from jaxgeom_kernels.domination import drop_dominated

NO_BARS = np.empty((0, 2))


def causal_attention(layers=4, n=60, seed=0, sharpness=2.0):
    """The first token soaks up more and more of it with depth, as in a real model."""
    scores = np.random.default_rng(seed).normal(0, sharpness, (layers, n, n))
    scores[:, :, 0] += 2.0 * np.arange(layers)[:, None]
    return special.softmax(np.where(np.tri(n), scores, -np.inf), axis=-1).astype(np.float32)


def by_ripser(distances, **options):
    return ripser(distances, maxdim=2, distance_matrix=True, **options)["dgms"]


def distances_of(layer):
    return (1 - np.maximum(layer, layer.T)) * (1 - np.eye(len(layer), dtype=np.float32))


def assert_same_bars(found, expected, atol=1e-6):
    for ours, theirs in zip(found, expected, strict=True):
        theirs = np.reshape(theirs, (-1, 2))
        np.testing.assert_allclose(np.sort(ours, axis=0), np.sort(theirs, axis=0), atol=atol)
        np.testing.assert_allclose(np.sort(ours.sum(1)), np.sort(theirs.sum(1)), atol=2 * atol)


@pytest.mark.parametrize("steps", [None, 16], ids=["distinct weights", "many ties"])
def test_diagrams_equal_ripsers(steps):
    attention = np.concatenate([causal_attention(), causal_attention(2, sharpness=0.3)])
    attention = np.round(attention**0.25 * steps) / steps if steps else attention
    diagrams = attention_persistence(attention)
    assert any(len(diagram.h2) for diagram in diagrams)
    for layer, diagram in zip(attention, diagrams, strict=True):
        assert_same_bars(diagram, by_ripser(distances_of(layer)))


def test_a_dense_layer_equals_ripsers():
    """With this many edges it is thinned and renumbered before GUDHI sees it."""
    layer = 1 - squareform(pdist(sphere(90))).astype(np.float32) / 2
    assert_same_bars(attention_persistence(layer[None])[0], by_ripser(distances_of(layer)))


def test_without_the_first_token_rows_are_renormalised():
    attention = causal_attention(2, 30, sharpness=1)
    rest = attention[:, 1:, 1:] / attention[:, 1:, 1:].sum(-1, keepdims=True)
    for layer, diagram in zip(
        rest, attention_persistence(attention, first_token=False), strict=True
    ):
        assert_same_bars(diagram, by_ripser(distances_of(layer)))
    assert not np.asarray(kernels.without_first_token(np.array([[1, 0], [1, 0]]))).any()


@pytest.mark.parametrize("seed", range(4))
def test_dropping_dominated_edges_changes_no_bar(seed):
    points = np.random.default_rng(seed).normal(size=(40, 4))
    full = np.round(squareform(pdist(points)), 1 + seed).astype(np.float32)
    thinned = full
    for hub in range(12):
        thinned = np.asarray(drop_dominated(thinned, hub))
    assert np.isinf(thinned).mean() > 0.25
    assert_same_bars(by_ripser(np.minimum(thinned, 99), thresh=50), by_ripser(full))


def ring(count):
    angles = np.arange(count) * 2 * np.pi / count
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def sphere(count):
    height, angle = np.linspace(-1, 1, count), np.arange(count) * np.pi * (3 - 5**0.5)
    return np.c_[np.sqrt(1 - height**2)[:, None] * np.c_[np.cos(angle), np.sin(angle)], height]


@pytest.mark.parametrize(
    ("points", "betti"),
    [
        (ring(30), [1, 1, 0]),
        (sphere(60), [1, 0, 1]),
        (np.array([[*a, *b] for a, b in itertools.product(ring(8), repeat=2)]), [1, 2, 1]),
    ],
    ids=["circle", "sphere", "torus"],
)
def test_shapes_give_their_betti_numbers(points, betti):
    attention = (1 - squareform(pdist(points)) / 4)[None]
    assert attention_persistence(attention)[0].betti_curves([0.3]).ravel().tolist() == betti
    assert list(layer_persistence(attention, threshold=0.7).betti_signature) == betti


def test_the_masked_triangle_and_the_diagonal_are_not_read():
    (diagram,) = attention_persistence([[[1, 0, 0], [0.6, 0.4, 0], [0.2, 0.7, 0.1]]])
    assert_same_bars(diagram, [[[0, 0.3], [0, 0.4], [0, np.inf]], [], []])


def test_a_four_cycle_never_dies_by_layer_and_dies_at_one_by_radius():
    cycle = np.array([[[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0, 0.5, 0.5, 0], [0.5, 0, 0.5, 0]]])
    assert layer_persistence(cycle).h1.tolist() == [[1, np.inf]]
    assert attention_persistence(cycle)[0].h1.tolist() == [[0.5, 1]]


def test_one_token_and_tokens_that_never_meet():
    assert attention_persistence(np.ones((2, 1, 1)))[1].h0.tolist() == [[0, np.inf]]
    apart = layer_persistence(np.eye(3)[None])
    assert apart.betti_signature == (3, 0, 0) and math.isnan(apart.mean_persistence)
    assert attention_persistence(np.eye(3)[None])[0].total_persistence == 2


def test_layer_complexes_are_nested_and_give_the_betti_curves():
    attention, threshold = causal_attention(4, 24, sharpness=1.5), 0.15
    entries = np.asarray(kernels.entry_layers(attention, threshold))
    curves = layer_persistence(attention, threshold=threshold).betti_curves(range(5))
    assert curves[1].any()
    earlier = set()
    for layer in range(5):
        joined = np.tril((attention[:layer] >= threshold).any(axis=0), -1)
        np.testing.assert_array_equal(np.tril(entries <= layer, -1), joined)
        tree = gudhi.SimplexTree()
        for simplex in [*np.arange(24)[:, None].tolist(), *np.argwhere(joined).tolist()]:
            tree.insert(simplex)
        tree.expansion(3)
        simplices = {tuple(simplex) for simplex, _ in tree.get_simplices()}
        assert simplices >= earlier
        tree.compute_persistence(homology_coeff_field=2, persistence_dim_max=True)
        assert curves[:, layer].tolist() == [*tree.betti_numbers(), 0, 0][:3]
        earlier = simplices


def test_h0_is_the_minimum_spanning_tree_under_vmap_with_padding():
    attention = causal_attention(3, 20)
    padded = np.pad(attention, [(0, 0), (0, 4), (0, 4)], constant_values=np.nan)
    deaths = jax.vmap(lambda a: kernels.component_deaths(kernels.attention_distance(a, 20)))(padded)
    for layer, found in zip(attention, np.sort(deaths), strict=True):
        tree = minimum_spanning_tree(distances_of(layer).astype(float))
        np.testing.assert_allclose(found, [*np.sort(tree.data), *[np.inf] * 5], atol=1e-7)


def test_monitoring_step_by_step_and_across_a_rewind_equals_recomputing():
    first, second = causal_attention(), causal_attention(seed=1)
    second[:, :25] = first[:, :25]
    rows = [first[:, i, : i + 1] for i in range(60)]
    rewound = rows[:25] + [second[:, i, : i + 1] for i in range(25, 60)]
    monitor, prompt = Monitor(10), layer_persistence(first[:, :10, :10]).total_persistence
    for whole, given, counts in ((first, rows, range(11, 41)), (second, rewound, (40, 60, 30))):
        for count in counts:
            expected = layer_persistence(whole[:, :count, :count])
            assert_same_bars(monitor.diagram(given[:count]), expected, atol=0)
            gain = (expected.total_persistence - prompt) / (count - 10)
            assert monitor.gain(given[:count]) == gain


def test_bars_that_never_die_are_counted_apart():
    diagram = Diagram(np.array([[0, 1], [0, np.inf]]), np.array([[2, 5.0]]), NO_BARS)
    assert (diagram.total_persistence, diagram.mean_persistence) == (4, 2)
    assert diagram.betti_signature == (1, 0, 0)
    assert diagram.to_frame().values.tolist() == [[0, 1, 0], [0, np.inf, 0], [2, 5, 1]]
    assert capacity_estimate(math.e**2, c=2) == pytest.approx(math.e**2)
    assert math.isnan(capacity_estimate(1))


def test_distances_equal_heras():
    first, second = (layer_persistence(causal_attention(8, seed=seed)) for seed in (0, 1))
    for a, b in [(first, second), attention_persistence(causal_attention(2, 30))]:
        pairs = zip(a, b, strict=True)
        expected = sum(hera.wasserstein_distance(x, y, 1, np.inf, 1e-4) for x, y in pairs)
        assert 0 < a.wasserstein(b) == pytest.approx(expected, rel=2e-4)
    assert first.wasserstein(first) == first.bottleneck(first) == 0
    endless = Diagram(np.array([[0, np.inf]]), np.array([[2, np.inf]]), NO_BARS)
    ended = endless._replace(h1=np.array([[2, 4.0]]))
    assert (endless.wasserstein(ended), endless.wasserstein(ended, end=5)) == (np.inf, 1)
    assert ended.bottleneck(ended._replace(h1=NO_BARS)) == 1


def with_entry(value):
    attention = causal_attention(2, 5)
    attention[1, 3, 2] = value
    return attention


@pytest.mark.parametrize("function", [attention_persistence, layer_persistence])
@pytest.mark.parametrize(
    ("attention", "cause"),
    [
        (np.ones((2, 3, 4)), "must be square"),
        (np.ones((1, 2, 3, 3)), "average over heads"),
        (np.ones((2, 0, 0)), "must be square"),
        (with_entry(np.nan), r"not finite at \[1, 3, 2\]"),
        (with_entry(-np.inf), "not finite"),
        (with_entry(-0.1), r"negative at \[1, 3, 2\]"),
        (with_entry(2), "above 1"),
        ([[["a"]]], "real numbers"),
        (np.broadcast_to(0.0, (80, 50_000, 50_000)), "50,000 tokens.*max_dimension=1"),
    ],
)
def test_bad_attention_is_refused_by_name(function, attention, cause):
    with pytest.raises(JaxgeomError, match=cause):
        function(attention)


def test_the_way_out_of_the_limit_works():
    attention = causal_attention()
    for full, cut in zip(
        attention_persistence(attention),
        attention_persistence(attention, max_dimension=1, max_tokens=10),
        strict=True,
    ):
        assert_same_bars(cut, [full.h0, full.h1, []])


@pytest.mark.parametrize("max_dimension", [1, 2])
def test_both_solvers_give_the_same_bars(monkeypatch, max_dimension):
    attention = np.random.default_rng(0).dirichlet(np.ones(24), (3, 24))
    found = []
    for few_edges in 0, 10**6:
        monkeypatch.setattr(persistence, "_FEW_EDGES", few_edges)
        diagrams = attention_persistence(attention, max_dimension=max_dimension)
        diagrams.append(layer_persistence(attention, threshold=0.1, max_dimension=max_dimension))
        found.append([[bars.tolist() for bars in diagram] for diagram in diagrams])
    assert found[0] == found[1] and found[0][0][max_dimension]


def test_a_diagram_shows_itself():
    diagram = Diagram(np.array([[0, 2], [0, np.inf]]), np.array([[1, 4.0]]), np.empty((0, 2)))
    (figure,) = diagram.plot()
    drawn = [bar[:, 0] for bars in figure.axes[0].collections for bar in bars.get_segments()]
    np.testing.assert_allclose(drawn, [[0, 2], [0, 4.4], [1, 4]])
    assert "Never dying" in diagram._repr_html_()
