"""Each way of finding eigenvalues, at the sizes that choose it, on points of known spectrum."""

import importlib

import jax
import numpy as np
import pytest
from scipy import fft

from jaxgeom import kernels
from jaxgeom_kernels import eigen, krylov, variance_count

pca = importlib.import_module("jaxgeom_kernels.pca")
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the choices of a CPU")


def planted(variances, n, d):
    """Centred points with these sums of squares along the first axes of a cosine basis."""
    scaled, axes = np.zeros((n, d)), np.arange(len(variances))
    scaled[axes + 1, axes] = np.sqrt(variances)  # the row left out is the constant one
    return fft.idctn(scaled, norm="ortho").astype(np.float32)


def power_law(count, decay):
    return np.arange(1.0, count + 1) ** -decay


def d95(variances):
    return np.searchsorted(np.cumsum(variances), 0.95 * variances.sum()) + 1


@pytest.fixture
def reduced_sizes(monkeypatch):
    """The sides of the matrices that are reduced when a program runs, not when it is traced."""
    sizes = []

    def noting(matrix, *padded):
        jax.debug.callback(lambda: sizes.append(len(matrix)))
        return eigen.tridiagonalise(matrix, *padded)

    monkeypatch.setattr(variance_count, "tridiagonalise", noting)
    jax.clear_caches()
    yield sizes
    jax.clear_caches()


@pytest.mark.slow
@on_cpu
def test_from_3072_dimensions_only_a_flat_spectrum_is_reduced_whole(reduced_sizes):
    for decay, whole in ((1.6, False), (0.5, True)):
        variances = power_law(3072, decay)
        reduced_sizes.clear()
        assert kernels.pca_dimension(planted(variances, 3080, 3072)) == d95(variances)
        jax.effects_barrier()
        assert reduced_sizes and (3072 in reduced_sizes) == whole


@pytest.mark.slow
@on_cpu
@pytest.mark.parametrize(("d", "reduced"), [(32, []), (33, [33, 33]), (400, [400, 400])])
def test_smaller_counts_under_vmap(d, reduced, reduced_sizes):
    spectra = [power_law(d, decay) for decay in (1.6, 0.5)]
    counts = jax.vmap(kernels.pca_dimension)(np.stack([planted(s, d + 9, d) for s in spectra]))
    assert counts.tolist() == [*map(d95, spectra)]
    jax.effects_barrier()
    assert reduced_sizes == reduced


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_a_whole_spectrum_at_any_scale_under_vmap_and_grad(scale):
    variances = scale * np.r_[power_law(40, 1.5), np.zeros(20)]
    x = planted(variances, 70, 60)
    found = 69 * np.asarray(jax.vmap(kernels.spectrum)(np.stack([x, 2 * x])))
    np.testing.assert_allclose(found, [variances, 4 * variances], rtol=1e-4, atol=4e-6 * scale)
    slope = jax.grad(lambda x: 69 * kernels.spectrum(x).sum())(x)
    np.testing.assert_allclose(slope, 2 * x, atol=1e-4 * np.abs(x).max())


@pytest.mark.parametrize(
    ("n", "d", "count", "steps"),
    [
        (1030, 1024, 3, ["gram"]),
        (1025, 1100, 3, ["iteration"]),
        pytest.param(1110, 1100, 50, ["gram", "iteration"], marks=pytest.mark.slow),
    ],
)
def test_leading_components_by_each_method(n, d, count, steps, monkeypatch):
    taken = []

    def note(module, name, step):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: taken.append(step) or function(*given))

    note(pca, "gram", "gram")
    note(krylov, "leading_eigenpairs", "iteration")
    variances = power_law(1000, 1.0)
    fit = kernels.pca(planted(variances, n, d), count)
    assert taken == steps
    np.testing.assert_allclose(fit.variances * (n - 1), variances[:count], rtol=1e-4)
    cosines = fft.dct(np.asarray(fit.components), norm="ortho")[:, :count]
    np.testing.assert_allclose(np.abs(np.diagonal(cosines)), 1, atol=1e-3)


@pytest.mark.slow
def test_iterated_components_under_vmap_and_grad():
    variances = power_law(1030, 1.0)
    x = planted(variances, 1040, 1030)

    def leading(x):
        return 1039 * kernels.pca(x, 2).variances[0]

    np.testing.assert_allclose(jax.vmap(leading)(np.stack([x, 2 * x])), [1, 4], rtol=1e-4)
    np.testing.assert_allclose(jax.grad(leading)(x), 2 * planted([1.0], 1040, 1030), atol=1e-6)
