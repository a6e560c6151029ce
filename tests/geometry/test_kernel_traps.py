"""Inputs on which other tools return a wrong number, and the paths that only large inputs take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn import cluster, datasets, metrics

from jaxgeom import JaxgeomError, kernels
from jaxgeom_kernels import arrays, blocks, gram, neighbours, variance_count
from jaxgeom_kernels.pca import top_eigenpairs

ON_CPU = blocks.on_cpu()


def column(*values):
    return np.array(values, np.float32)[:, None]


def test_close_points_far_from_the_origin_keep_their_distance():
    x = np.float32([[61.221638, 71.606628, -65.751266], [61.221638, 71.608940, -65.728477]])
    np.testing.assert_allclose(kernels.nearest_neighbours(x, 1).distances, 0.022906, atol=1e-6)


def test_variances_under_a_large_offset():
    x = np.float32([[10001, 10000], [10000, 10001]])
    np.testing.assert_allclose(kernels.spectrum(x), [1, 0], atol=1e-6)


def test_pointwise_mle_by_hand():
    found = kernels.pointwise_mle_dimension(column(0, 1, 3, 7), 3)
    np.testing.assert_allclose(found, [0.716023, 0.691953, 2.039091, 2.802037], atol=2e-6)


def test_exact_copies_count_once_and_the_estimate_is_scikit_dimensions():
    from skdim.id import MLE

    x = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    x[0, 0] = 0
    copies = x[:20] * np.where(x[:20] == 0, -1, 1)
    expected = MLE().fit(x.astype(float), n_neighbors=10, comb="median").dimension_
    assert kernels.mle_dimension(np.concatenate([copies, x])) == pytest.approx(expected, rel=1e-5)
    assert np.isnan(kernels.mle_dimension(np.tile(x[:10], (52, 1))))


def test_a_copy_is_a_neighbour_and_a_point_is_not_its_own():
    found = kernels.nearest_neighbours(column(0, 0, 1), 1)
    assert found.indices[:2, 0].tolist() == [1, 0]
    assert found.distances[:, 0].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: kernels.nearest_neighbours(x, 3), "more than k points"),
        (lambda x: kernels.mle_dimension(x, 2), "more than k points"),
        (lambda x: kernels.mle_dimension(x, 1), "k >= 2"),
        (lambda x: kernels.pca_dimension(x, 95), "between 0 and 1"),
        (lambda x: kernels.pca(x, 2), "from 1 to 1"),
        (lambda x: kernels.kmeans(x, 3), "2 points"),
        (lambda x: kernels.silhouette(x, np.arange(3)), "one per point"),
        (lambda x: kernels.alignment(x, x[:1]), "same shape"),
        (lambda x: kernels.coherence(x, np.array([2, 2])), "one integer"),
        (lambda x: kernels.linear_cka(x, x[:1]), "same examples"),
        (lambda x: kernels.subsample(jax.random.key(0), jnp.sum, x, size=3), "2 rows"),
    ],
)
def test_impossible_requests_are_errors(call, message):
    with pytest.raises(JaxgeomError, match=message):
        call(column(0, 1))


TAKERS = kernels.coherence, kernels.safe_norm, lambda x: kernels.silhouette(x, [0, 1])


@pytest.mark.parametrize("take", TAKERS)
def test_ragged_chains_are_refused_with_the_remedy(take):
    chains = [np.ones((5, 3)), np.ones((4, 3))]
    for ragged in chains, [[1.0, 2.0], [3.0]], np.array(chains, object):
        with pytest.raises(JaxgeomError, match=r"pad them.*from_arrays"):
            take(ragged)


@pytest.mark.parity
@pytest.mark.parametrize("take", TAKERS)
def test_torch_tensors_are_refused_with_the_remedy(take):
    import torch

    tensor = torch.ones(2, 3, requires_grad=True)
    for given in tensor, tensor.bfloat16(), [tensor, tensor]:
        with pytest.raises(JaxgeomError, match=r"detach\(\).cpu\(\).numpy"):
            take(given)


def test_lists_and_frames_are_taken_as_arrays():
    import pandas as pd

    rows = [[0, 0], [3, 0], [3, 4]]
    assert kernels.path_length(rows) == kernels.path_length(states=pd.DataFrame(rows)) == 7


def test_short_trajectories_and_impossible_lengths_are_nan():
    x = column(0, 1, 3, 4, 4, 5)
    found = [float(kernels.coherence(x, length)) for length in (0, 3, 4, 6, 7)]
    np.testing.assert_array_equal(found, [np.nan, np.nan, 1, 1, np.nan])
    assert np.isnan(kernels.coherence(x[:1]))


@pytest.mark.parametrize("labels", [["law", "law", "code"], np.array([2**32, 2**32, 2**33])])
def test_silhouette_labels_may_be_text_or_long_ids(labels):
    x = np.array([[0], [1], [10]])
    assert kernels.silhouette(x, labels) == pytest.approx((0.9 + 8 / 9) / 3)


def test_silhouettes_with_a_singleton_and_gaps_in_the_labels():
    x = column(0, 1, 10)
    found = kernels.silhouette_samples(x, np.array([1, 1, 3]))
    np.testing.assert_allclose(found, [0.9, 0.8889, 0], atol=1e-4)
    for labels in [1, 1, 1], [1, 2, 3]:
        assert np.isnan(kernels.silhouette_samples(x, np.array(labels))).all()


def test_swiss_roll_matches_levina_and_bickels_table():
    x = datasets.make_swiss_roll(1000, random_state=0)[0]
    distances = np.asarray(kernels.nearest_neighbours(x, 20).distances)
    from jaxgeom_kernels.dimension import levina_bickel

    means = jax.jit(lambda r: [levina_bickel(r[:, :k]).mean() for k in range(10, 21)])(distances)
    # The table's 2.1 has one decimal, and 0.02 is the deviation of a single data set.
    assert np.mean(means) == pytest.approx(2.1, abs=0.05)


def test_gradients_at_zero_and_at_equal_eigenvalues_are_finite():
    def penalty(x):
        fit = kernels.pca(x, 2)
        return kernels.matrix_entropy(x) + kernels.effective_rank(x) + fit.project(x)[0].sum()

    cross = np.concatenate([np.eye(3, 5), -np.eye(3, 5)]).astype(np.float32)
    assert np.isfinite(jax.jit(jax.grad(penalty))(cross)).all()
    assert jax.grad(kernels.safe_norm)(jnp.zeros(3)).tolist() == [0, 0, 0]


@pytest.fixture(params=["cpu", "accelerator"])
def either_method(request, monkeypatch):
    """The sizes and methods of each kind of device, on whichever device is present."""
    for module in (blocks, gram, neighbours):
        monkeypatch.setattr(module, "on_cpu", lambda: request.param == "cpu")
    if ON_CPU:
        monkeypatch.setattr(neighbours, "_has_bfloat16_units", lambda: request.param != "cpu")
    jax.clear_caches()
    yield
    jax.clear_caches()


def test_neighbours_are_exact_where_matrix_products_fail(either_method):
    rng = np.random.default_rng(1)
    spread = rng.normal(size=(1030, 24))
    # Within these clusters every distance is below the rounding of ‖a‖² + ‖b‖² - 2ab.
    tight = 100 * rng.normal(size=(10, 24))[np.arange(1030) % 10] + 1e-3 * spread
    for x, length in (spread, 1030), (tight, 1030), (spread + 1e4, 500), (spread, 4):
        x = np.where(np.arange(1030)[:, None] < length, x, np.nan).astype(np.float32)
        found = kernels.nearest_neighbours(x, 5, length=length)
        distances = cdist(x[:length], x[:length])
        expected = np.sort(distances)[:, 1:6]
        columns = expected.shape[1]
        np.testing.assert_allclose(found.distances[:length, :columns], expected, rtol=1e-6)
        named = np.take_along_axis(distances, np.asarray(found.indices[:length, :columns]), 1)
        np.testing.assert_allclose(named, expected, rtol=1e-6)
        assert np.isnan(found.distances[length:]).all()
        assert (found.indices[:, columns:] == 1030).all()


def test_neighbours_of_wide_points_from_one_gram_matrix():
    x = (np.random.default_rng(1).normal(size=(600, 90)) + 1e3).astype(np.float32)
    expected = np.sort(cdist(x, x))[:, 1:6]
    np.testing.assert_allclose(kernels.nearest_neighbours(x, 5).distances, expected, rtol=1e-6)


def test_neighbour_search_never_holds_all_pairs():
    n, d = 100_000, 1024
    compiled = (
        jax.jit(kernels.mle_dimension).lower(jax.ShapeDtypeStruct((n, d), jnp.float32)).compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < (2.5 if ON_CPU else 3) * n * d * 4


def test_silhouettes_are_exact_where_matrix_products_fail():
    rng = np.random.default_rng(2)
    labels, noise = rng.integers(3, size=600), rng.normal(size=(600, 30))
    for centres in [0, 1, 2], [0, 1, 1e5]:
        x = (noise + np.array(centres)[labels, None]).astype(np.float32)
        expected = metrics.silhouette_samples(cdist(x, x), labels, metric="precomputed")
        np.testing.assert_allclose(kernels.silhouette_samples(x, labels), expected, atol=1e-5)


@pytest.mark.parametrize("clusters", [32, 33])
def test_silhouettes_of_few_and_of_many_traced_labels(clusters):
    x, labels = np.random.default_rng(3).normal(size=(90, 4)), 5 * (np.arange(90) % clusters) - 7
    found = kernels.silhouette_samples(x, jnp.asarray(labels))
    np.testing.assert_allclose(found, metrics.silhouette_samples(x, labels), atol=1e-5)


def test_curvature_of_a_nearly_straight_path_stores_no_vectors(either_method):
    axes = linalg.qr(np.random.default_rng(3).normal(size=(768, 2)), mode="economic")[0]
    x = (np.array([[-1, 0], [0, 0], [3, 6e-4]]) @ axes.T).astype(np.float32)
    assert kernels.curvature(x)[0] == pytest.approx(7.5e-5, rel=1e-2)
    compiled = (
        jax.jit(kernels.curvature).lower(jax.ShapeDtypeStruct((513, 4096), jnp.float32)).compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < 513 * 4096 * 4 / 2


def test_kmeans_is_as_good_as_scikit_learns_and_ignores_padding_and_offset():
    x = datasets.make_blobs(200, 6, centers=7, cluster_std=3, random_state=3)[0].round(1)
    padded = np.concatenate([x + 1e3, np.full((9, 6), np.nan)])
    found = kernels.kmeans(padded, 5, key=jax.random.key(1), length=200)
    expected = cluster.KMeans(5, n_init=10, random_state=0).fit(x)
    assert found.inertia == pytest.approx(expected.inertia_, rel=1e-3)
    assert (found.labels[:200] == cdist(x + 1e3, found.centres).argmin(1)).all()
    assert (found.labels[200:] == -1).all()
    too_alike = kernels.kmeans(np.ones_like(padded), 5, key=jax.random.key(1), length=200)
    assert np.isnan(too_alike.inertia) and (too_alike.labels == -1).all()


SIZE = 1536
SPECTRA = {
    "steep": (np.arange(1, SIZE + 1) ** -1.6, True),
    "one direction": (np.r_[1, np.zeros(SIZE - 1)], True),
    "low rank": (np.r_[np.linspace(2, 1, 100), np.zeros(SIZE - 100)], True),
    "repeats wider than a block": (
        np.r_[[20] * 10, [1] * 70, 0.3 * 0.98 ** np.arange(SIZE - 80)],
        True,
    ),
    "an exact tie": (np.r_[np.ones(20), np.zeros(SIZE - 20)], False),
    "flat": (np.linspace(2, 1, SIZE), False),
}


@pytest.fixture(scope="module")
def with_spectrum():
    axes = linalg.qr(np.random.default_rng(4).normal(size=(SIZE, SIZE)))[0]
    return lambda values: ((axes * (values / values.sum())) @ axes.T).astype(np.float32)


@jax.jit
def both_counts(matrix):
    spare = jnp.float32(0.05 + 2.5e-7)
    top = variance_count._needed_from_the_top(lambda v: arrays.matmul(v, matrix), SIZE, spare)
    return top, variance_count.count_components(matrix, 0.95), top_eigenpairs(matrix, 6)


@pytest.mark.parametrize("name", SPECTRA)
def test_the_top_of_a_spectrum_is_exact_or_gives_way_to_the_whole(name, with_spectrum):
    values, top_suffices = SPECTRA[name]
    matrix, shares = with_spectrum(values), values / values.sum()
    expected = np.searchsorted(np.cumsum(shares), 0.95 - 1e-9) + 1
    top, whole, (leading, vectors) = both_counts(matrix)
    assert whole == expected
    if ON_CPU:  # no other device counts from the top
        np.testing.assert_array_equal(top, expected if top_suffices else np.nan)
    np.testing.assert_allclose(leading, shares[:6], rtol=1e-4, atol=1e-6 * shares[0])
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(6), atol=1e-5 if ON_CPU else 1e-4)
    assert np.abs(matrix @ vectors - vectors * leading).max() < 1e-4 * shares[0]


def test_tiled_gram_and_components_of_a_wide_matrix():
    x = np.random.default_rng(6).normal(size=(790, 900)) * np.arange(1, 901) ** -0.5 + 5
    _, singular, axes = linalg.svd(x - x.mean(0), full_matrices=False)
    np.testing.assert_allclose(kernels.spectrum(x), singular**2 / 789, rtol=1e-4, atol=1e-6)
    fit = kernels.pca(x, 4)
    np.testing.assert_allclose(np.abs(fit.components @ axes[:4].T), np.eye(4), atol=1e-3)


def test_resamples_have_the_spread_that_theory_gives():
    x = np.random.default_rng(7).normal(size=200).astype(np.float32)
    key, error = jax.random.key(0), x.std() / 200**0.5
    means, gaps = kernels.bootstrap(key, lambda a, b: (a.mean(), (a - b).max()), x, x)
    assert means.std() == pytest.approx(error, rel=0.1)
    assert (gaps == 0).all()
    halves = np.asarray(kernels.subsample(key, lambda a: a, x, resamples=500))
    assert halves.mean(1).std() == pytest.approx(error, rel=0.1)
    assert all(len(set(half)) == 100 for half in halves)


def test_implied_coherence_is_that_of_a_stationary_series():
    from scipy.signal import lfilter

    x = lfilter([1], [1, -0.4], np.random.default_rng(8).normal(size=(2000, 128)), axis=0)
    assert kernels.implied_coherence(0.4, 0.16) == pytest.approx(-0.3)
    assert kernels.coherence(x) == pytest.approx(-0.3, abs=0.01)


def test_cka_of_unrelated_wide_points_is_about_zero():
    x, y = np.random.default_rng(0).normal(size=(2, 64, 300))
    assert abs(kernels.linear_cka(x, y)) < 0.06
    assert kernels.linear_cka(x, y, unbiased=False) > 0.8
    assert np.isnan(kernels.linear_cka(x, y, length=3))


def test_clusters_do_not_depend_on_the_order_of_the_rows():
    x = np.random.default_rng(0).normal(size=(24, 6))
    forwards, backwards = (kernels.kmeans(rows, 5, starts=1) for rows in (x, x[::-1]))
    np.testing.assert_array_equal(forwards.labels, backwards.labels[::-1])
