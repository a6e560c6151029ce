"""Every public kernel lowers for CUDA and TPU. That needs neither device nor its runtime."""

import inspect
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

from jaxgeom import kernels
from jaxgeom_kernels import neighbours

# Kernels choose their method by shape, so both ends of the range are lowered.
SIZES = {"small": (40, 12), "large": (5000, 4096)}


def of_states(kernel, a):
    return kernel(a.x, length=a.length)


def of_pairs(kernel, a):
    return kernel(a.x, a.y)


def of_both(kernel, a):
    return kernel(a.x, a.y, length=a.length)


def with_count(kernel, a):
    return kernel(a.x, 3, length=a.length)


def with_labels(kernel, a):
    return kernel(a.x, a.labels, length=a.length)


def of_square(kernel, a):
    return kernel(a.x[: a.x.shape[1]])


def resampled(kernel, a):
    return kernel(jax.random.key(a.length), kernels.participation_ratio, a.x)


def energy(a):
    return lambda q, p: kernels.total_energy(q, p, a.y[0])


def each(names, call):
    return dict.fromkeys(names.split(), call)


SEARCHES = (
    "nearest_neighbours",
    "manifold_deviation",
    "neighbourhood_overlap",
    *(f"{method}_dimension" for method in ("mle", "pointwise_mle", "twonn", "gride")),
)
CALLS = {
    **each("mle_dimension pointwise_mle_dimension twonn_dimension gride_dimension", of_states),
    **each("pca_dimension spectrum participation_ratio effective_rank matrix_entropy", of_states),
    **each("coherence autocorrelation turning_angle menger_curvature directness", of_states),
    **each("chain_of_embedding best_clustering momentum trajectory_entropy free_energy", of_states),
    **each("speed path_length heading smoothness curvature torsion acceleration", of_states),
    **each("frenet_frames", of_states),
    **each("cosine implied_coherence action_angle angular_momentum energy_like", of_pairs),
    **each("alignment linear_cka neighbourhood_overlap", of_both),
    **each("nearest_neighbours kmeans pca", with_count),
    **each("silhouette silhouette_samples", with_labels),
    **each("bootstrap subsample", resampled),
    **each("safe_norm kinetic_energy conservation_score", lambda kernel, a: kernel(a.x)),
    **each("attention_distance component_deaths without_first_token", of_square),
    "entry_layers": lambda kernel, a: of_square(lambda square: kernel(square[None]), a),
    "manifold_deviation": lambda kernel, a: kernel(a.x, a.labels > 0, length=a.length),
    "pca_from_covariance": lambda kernel, a: kernel(a.x[0], a.x[: a.x.shape[1]], 3),
    "hamiltonian": lambda kernel, a: kernel(a.x, a.y[0], a.length),
    "potential_energy": lambda kernel, a: kernel(a.x, a.y[0]),
    "total_energy": lambda kernel, a: kernel(a.x, a.y, a.y[0]),
    "frenet": lambda kernel, a: kernel(a.x, a.y, a.x * a.y),
    "drift": lambda kernel, a: kernel(a.x[:, 0], a.length),
    "hamilton_equations": lambda kernel, a: kernel(energy(a))(a.x[0], a.x[1]),
    "poisson_bracket": lambda kernel, a: kernel(lambda q, p: q[0], energy(a))(a.x[0], a.x[1]),
}


@pytest.fixture(scope="module", autouse=True)
def accelerator_methods():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        patch.setattr(neighbours, "_has_bfloat16_units", lambda: True)
        jax.clear_caches()
        yield
    jax.clear_caches()


def lower(call, kernel, n, d):
    points = jax.ShapeDtypeStruct((n, d), jnp.float32)
    labels, length = jax.ShapeDtypeStruct((n,), jnp.int32), jax.ShapeDtypeStruct((), jnp.int32)
    function = jax.jit(lambda **arrays: call(kernel, SimpleNamespace(**arrays)))
    arrays = {"x": points, "y": points, "labels": labels, "length": length}
    exports = (jax.export.export(function, platforms=[each]) for each in ("cuda", "tpu"))
    return "".join(export(**arrays).mlir_module() for export in exports)


def rounded_products(module):
    """The products that an accelerator would round to TF32 or bfloat16."""
    products = (line for line in module.splitlines() if "stablehlo.dot_general" in line)
    return [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line]


def test_every_public_kernel_has_a_case():
    public = {
        name
        for name, value in vars(kernels).items()
        if not name.startswith("_") and callable(value) and not inspect.isclass(value)
    }
    assert public == set(CALLS)


@pytest.mark.parametrize("size", ["large", pytest.param("small", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_kernel_lowers_with_products_at_full_precision(name, size):
    rounded = rounded_products(lower(CALLS[name], getattr(kernels, name), *SIZES[size]))
    # A shortlist of neighbours takes three bfloat16 products, and is then measured by subtraction.
    allowed = "num_primitive_operations = 3" if name in SEARCHES else "none"
    assert [line for line in rounded if allowed not in line] == []


def test_a_product_at_default_precision_is_noticed():
    assert rounded_products(lower(of_pairs, lambda x, y: x @ y.T, 4, 3))


def test_an_operation_that_a_tpu_lacks_is_noticed():
    with pytest.raises(NotImplementedError, match="schur"):
        lower(of_pairs, lambda x, _: jax.scipy.linalg.schur(x), 4, 4)
