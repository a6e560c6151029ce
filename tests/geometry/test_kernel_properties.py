"""Every kernel against float64 NumPy, SciPy or scikit-learn, under jit, vmap and grad."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, optimize, stats
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.decomposition import PCA

from jaxgeom import kernels

N, PADDED, WIDTH = 40, 48, 12
LABELS = np.array([7, -3, 40])[np.arange(PADDED) % 3]


def sorted_distances(x, k):
    return np.sort(cdist(x, x))[:, 1 : k + 1]


def pointwise_mle(x):
    r = sorted_distances(x, 10)
    return 9 / np.log(r[:, -1:] / r[:, :-1]).sum(1)


def twonn(x):
    r, kept = sorted_distances(x, 2), int(0.9 * len(x))
    ratios = np.sort(np.log(r[:, 1] / r[:, 0]))[:kept, None]
    return np.linalg.lstsq(ratios, -np.log(1 - np.arange(1, kept + 1) / len(x)))[0][0]


def gride(x):
    r = sorted_distances(x, 8)
    mu = r[:, 7] / r[:, 3]

    def cost(d):
        return np.log(d) - (np.log(d) + 3 * np.log(mu**d - 1) - (7 * d + 1) * np.log(mu)).sum()

    return optimize.brentq(lambda d: cost(d + 1e-4) - cost(d - 1e-4), 0.5, 30, xtol=1e-13)


def variances(x):
    return PCA().fit(x).explained_variance_


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def turns(x):
    return cosines(np.diff(x, axis=0)[:-1], np.diff(x, axis=0)[1:])


def menger(x):
    a, b, c = (
        np.linalg.norm(v, axis=1) for v in (x[1:-1] - x[:-2], x[2:] - x[1:-1], x[2:] - x[:-2])
    )
    s = (a + b + c) / 2
    return 4 * np.sqrt(s * (s - a) * (s - b) * (s - c)) / (a * b * c)


def autocorrelation(x):
    c = x - x.mean(0)
    return (c[2:] * c[:-2]).sum(1).mean() / (c**2).sum(1).mean()


def embedding_chain(x):
    moves = np.linalg.norm(np.diff(x, axis=0), axis=1) / np.linalg.norm(x[-1] - x[0])
    angles = np.arccos(cosines(x[1:], x[:-1])) / np.arccos(cosines(x[0], x[-1]))
    real, rotating = (moves - angles).mean(), abs((moves * np.exp(1j * angles)).mean())
    return np.array([moves.mean(), angles.mean(), real, rotating])


def alignment(x):
    moves = x[:, 6:] - x[:, :6]
    return cosines(moves, moves.mean(0))


def deviation(x):
    distances = cdist(x, x) + np.diag(np.full(len(x), np.inf))
    return np.sort(distances[:, LABELS[: len(x)] > 0])[:, :5].mean(1)


def cka(x):
    """By U-centring (Székely and Rizzo 2014), another route to the unbiased estimator."""

    def u_centred(part):
        n, products = len(part), part @ part.T
        np.fill_diagonal(products, 0)
        means = products.sum(0) / (n - 2)
        return (products - means - means[:, None] + means.sum() / (n - 1))[~np.eye(n, dtype=bool)]

    return cosines(u_centred(x[:, :5]), u_centred(x[:, 5:]))


def biased_cka(x):
    centring = np.eye(len(x)) - 1 / len(x)
    a, b = (centring @ part @ part.T @ centring for part in (x[:, :5], x[:, 5:]))
    return np.trace(a @ b) / np.sqrt(np.trace(a @ a) * np.trace(b @ b))


def overlap(x):
    a, b = (np.argsort(cdist(part, part))[:, 1:11] for part in (x[:, :5], x[:, 5:]))
    return np.mean([len(set(p) & set(q)) / 10 for p, q in zip(a, b, strict=True)])


class Case(NamedTuple):
    kernel: Callable
    reference: Callable
    power: int = 0  # the result scales with the points to this power
    rotates: bool = True
    shifts: bool = True


def plain(kernel, *args, **options):
    return lambda x, n: kernel(x, *args, length=n, **options)


CASES = {
    "neighbours": Case(
        lambda x, n: kernels.nearest_neighbours(x, 3, length=n).distances,
        lambda x: sorted_distances(x, 3),
        1,
    ),
    "mle": Case(plain(kernels.mle_dimension), lambda x: np.median(pointwise_mle(x))),
    "twonn": Case(plain(kernels.twonn_dimension), twonn),
    "gride": Case(lambda x, n: kernels.gride_dimension(x, 8, length=n).dimension, gride),
    "d95": Case(plain(kernels.pca_dimension), lambda x: PCA(0.95).fit(x).n_components_),
    "spectrum": Case(plain(kernels.spectrum), variances, 2),
    "projection": Case(
        lambda x, n: kernels.pca(x, 3, length=n).project(jnp.nan_to_num(x)),
        lambda x: PCA(3).fit_transform(x),
        1,
        rotates=False,
    ),
    "participation": Case(
        plain(kernels.participation_ratio),
        lambda x: variances(x).sum() ** 2 / (variances(x) ** 2).sum(),
    ),
    "effective_rank": Case(
        plain(kernels.effective_rank),
        lambda x: np.exp(stats.entropy(linalg.svdvals(x - x.mean(0)))),
    ),
    "entropy": Case(plain(kernels.matrix_entropy), lambda x: stats.entropy(variances(x))),
    "coherence": Case(kernels.coherence, lambda x: turns(x).mean()),
    "turning": Case(kernels.turning_angle, lambda x: np.arccos(turns(x))),
    "menger": Case(kernels.menger_curvature, menger, -1),
    "directness": Case(
        kernels.directness,
        lambda x: np.linalg.norm(x[-1] - x[0]) / np.linalg.norm(np.diff(x, axis=0), axis=1).sum(),
    ),
    "autocorrelation": Case(plain(kernels.autocorrelation, lag=2), autocorrelation),
    "embedding_chain": Case(
        lambda x, n: jnp.stack(kernels.chain_of_embedding(x, n)), embedding_chain, shifts=False
    ),
    "alignment": Case(
        lambda x, n: kernels.alignment(x[:, :6], x[:, 6:], length=n), alignment, rotates=False
    ),
    "deviation": Case(plain(kernels.manifold_deviation, LABELS > 0), deviation, 1),
    "cka": Case(lambda x, n: kernels.linear_cka(x[:, :5], x[:, 5:], length=n), cka, rotates=False),
    "biased_cka": Case(
        lambda x, n: kernels.linear_cka(x[:, :5], x[:, 5:], unbiased=False, length=n),
        biased_cka,
        rotates=False,
    ),
    "overlap": Case(
        lambda x, n: kernels.neighbourhood_overlap(x[:, :5], x[:, 5:], length=n),
        overlap,
        rotates=False,
    ),
    "silhouette": Case(
        plain(kernels.silhouette, LABELS), lambda x: metrics.silhouette_score(x, LABELS[:N])
    ),
}
CLUSTERERS = {
    "kmeans": lambda x, n: kernels.kmeans(x, 3, length=n).inertia,
    "best_clustering": lambda x, n: kernels.best_clustering(x, 4, length=n).silhouette,
}
EVERY_KERNEL = {name: case.kernel for name, case in CASES.items()} | CLUSTERERS


def padded(x, fill=np.nan):
    return np.concatenate([x, np.full((PADDED - len(x), WIDTH), fill)]).astype(np.float32)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_value_invariances_gradient_and_bad_data(name):
    case, rng = CASES[name], np.random.default_rng(5)
    # Multiples of 2⁻⁸ survive the offset exactly, so any change is the kernel's own error.
    x = np.round(rng.normal(size=(N, WIDTH)) * 0.8 ** np.arange(WIDTH) * 1024) / 256
    spoiled = x.copy()
    spoiled[7, 2] = np.nan
    inputs = {
        "plain": padded(x),
        "other padding": padded(x, 1e30),
        "rotated": padded(x @ stats.ortho_group.rvs(WIDTH, random_state=1) if case.rotates else x),
        "shifted": padded(x + 30_000 * case.shifts),
        "large": padded(x * 1e6),
        "small": padded(x * 1e-6),
        "NaN row": padded(spoiled),
        "constant": padded(np.full((N, WIDTH), 0.1)),
    }
    expected = np.asarray(case.reference(x), float)
    weights = rng.normal(size=expected.shape)

    def weighted(x, n):
        value = case.kernel(x, n)
        value = value[: len(expected)] if value.ndim else value
        return (value * weights).sum(), value

    run = jax.jit(jax.vmap(jax.grad(weighted, has_aux=True)))
    gradients, values = run(np.stack(list(inputs.values())), np.full(len(inputs), N))
    values = dict(zip(inputs, np.asarray(values, float), strict=True))
    values["large"] /= 1e6**case.power
    values["small"] /= 1e-6**case.power
    assert np.isnan(values.pop("NaN row")).any()
    constant = values.pop("constant")
    assert name == "overlap" or ((constant == 0) if case.power > 0 else np.isnan(constant)).all()
    for variant, value in values.items():
        tolerance = 3e-3 if (name, variant) == ("projection", "shifted") else 2e-5
        np.testing.assert_allclose(value, expected, rtol=2e-4, atol=tolerance, err_msg=variant)

    direction, step = rng.normal(size=x.shape), 1e-5
    change = case.reference(x + step * direction) - case.reference(x - step * direction)
    slope = (np.asarray(gradients[0, :N]) * direction).sum()
    assert slope == pytest.approx((change * weights).sum() / (2 * step), rel=5e-3, abs=1e-5)
    assert (gradients[0, N:] == 0).all()


@pytest.mark.parametrize("name", EVERY_KERNEL)
def test_types_and_shapes_are_checked_when_traced(name):
    def traced(shape, dtype):
        return jax.eval_shape(EVERY_KERNEL[name], jax.ShapeDtypeStruct(shape, dtype), N)

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert traced((PADDED, WIDTH), jnp.bfloat16).dtype == jnp.float32
        with jax.enable_x64():
            assert traced((PADDED, WIDTH), jnp.float64).dtype == jnp.float64
    with pytest.raises(ValueError, match="vmap"):
        traced((2, PADDED, WIDTH), jnp.float32)


def test_the_paths_for_large_inputs_also_trace_under_vmap_and_grad_in_float64():
    def everything(x):
        smooth = kernels.mle_dimension(x) + kernels.pca(x, 5).variances.sum()
        return smooth + kernels.pca_dimension(x) + kernels.best_clustering(x).silhouette

    batch = jax.ShapeDtypeStruct((2, 4000, 3500), jnp.float64)
    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert jax.eval_shape(jax.vmap(jax.grad(everything)), batch).dtype == jnp.float64


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_widened_before_any_arithmetic(dtype):
    # The squares of these values overflow float16.
    x = jnp.asarray(np.random.default_rng(0).normal(0, 3000, (N, WIDTH)), dtype)
    for name in "coherence", "participation":
        expected = CASES[name].reference(np.asarray(x, float))
        assert CASES[name].kernel(x, None) == pytest.approx(expected, rel=1e-5)


def test_float64_keeps_its_digits():
    x = np.random.default_rng(0).normal(size=(90, 70))
    with jax.enable_x64():
        np.testing.assert_allclose(kernels.spectrum(x + 1e4), variances(x), rtol=1e-9)
        assert float(kernels.mle_dimension(x)) == pytest.approx(np.median(pointwise_mle(x)), 1e-12)


def test_every_product_asks_for_full_precision_and_lowers_for_accelerators():
    """TF32 and bfloat16 rounding cannot be seen on a CPU, but the request for them can."""

    def everything(x):
        results = [kernel(x[:PADDED, :WIDTH], N) for kernel in EVERY_KERNEL.values()]
        large = kernels.pca_dimension, kernels.mle_dimension, kernels.best_clustering
        return results, kernels.pca(x, 5), [kernel(x) for kernel in large]

    points = jax.ShapeDtypeStruct((1000, 800), jnp.float32)
    text = jax.export.export(jax.jit(everything), platforms=["cuda"])(points).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert len(products) > 30
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []


def test_sharded_inputs_give_the_same_values(run_python):
    code = """
import sys, jax, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from scipy.spatial.distance import cdist
from jaxgeom import kernels

x = np.random.default_rng(0).normal(size=(4, 32, 8)).astype("float32")
r = np.sort(cdist(x[0], x[0]))[:, 1:11]
mle = np.median(9 / np.log(r[:, -1:] / r[:, :-1]).sum(1))
v = np.diff(x, axis=1)
v /= np.linalg.norm(v, axis=2, keepdims=True)
for kind in AxisType.Explicit, AxisType.Auto:
    mesh = jax.make_mesh((2, 2), ("data", "model"), axis_types=(kind, kind))
    put = lambda x, *spec: jax.device_put(x, NamedSharding(mesh, PartitionSpec(*spec)))
    np.testing.assert_allclose(kernels.mle_dimension(put(x[0], "data", "model")), mle, rtol=1e-5)
    found = jax.vmap(kernels.coherence)(put(x, "data", None, "model"))
    np.testing.assert_allclose(found, (v[:, 1:] * v[:, :-1]).sum(2).mean(1), rtol=1e-5)
print([name for name in ("flax", "transformers", "pandas", "matplotlib") if name in sys.modules])
"""
    assert run_python(code, devices=4).strip() == "[]"
