import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jaxgeom import Engine, Request
from jaxgeom.edits import Add
from jaxgeom.engine.memory import page_bytes
from jaxgeom.engine.tuning import CPU
from jaxgeom.models import Decoder
from jaxgeom_models import quantized
from jaxgeom_models.attention.backend import Backend
from jaxgeom_models.errors import ModelError
from jaxgeom_models.layer import project
from jaxgeom_models.quantized import Quantized

TOKENS = np.arange(5, 29).reshape(2, 12)


def rounded(matrix, kind):
    """What eight bits keep of each row, in NumPy alone."""
    scales = np.abs(matrix).max(1, keepdims=True) / np.float32(127.5 if kind == "int8" else 448)
    if kind == "int8":
        return np.round(matrix / scales).clip(-128, 127) * scales
    return (matrix / scales).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * scales


def stored(weight):
    weight = weight.get_value()
    values = np.asarray(weight.values)
    numbers = values.view(ml_dtypes.float8_e4m3fn) if values.dtype == np.uint8 else values
    return numbers.astype(np.float32) * np.asarray(weight.scales)


def dequantised(decoder, original, folder):
    """A folder with the decoder's numbers as ordinary weights."""
    shutil.copytree(original, folder)
    weights = load_file(folder / "model.safetensors")
    names = {"query": "q", "key": "k", "value": "v", "output": "o"}
    for number, layer in enumerate(decoder.layers):
        for name in (*names, "gate", "up", "down"):
            part = f"self_attn.{names[name]}" if name in names else f"mlp.{name}"
            weights[f"model.layers.{number}.{part}_proj.weight"] = stored(getattr(layer, name))
    save_file(weights, folder / "model.safetensors")
    return folder


def error(found, expected):
    return np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("kind", ["int8", "fp8"])
def test_each_row_is_rounded_with_a_scale_of_its_own(tiny_model, kind):
    decoder = Decoder.load(tiny_model, quantize=kind)
    saved = load_file(tiny_model / "model.safetensors")
    exact, found = saved["model.layers.1.mlp.down_proj.weight"], stored(decoder.layers[1].down)
    # A row's largest weight lies halfway between two integers, so it may go either way.
    inner = np.abs(exact) < np.abs(exact).max(1, keepdims=True)
    np.testing.assert_allclose(found[inner], rounded(exact, kind)[inner], rtol=1e-6)
    assert 0.003 < error(found, exact) < 0.03
    np.testing.assert_array_equal(decoder.embedding_and_head.head[...], saved["lm_head.weight"])


@pytest.mark.parametrize(("kind", "dtype"), [("int8", "bfloat16"), ("fp8", "float32")])
def test_the_product_is_that_of_the_dequantised_matrix(tiny_model, monkeypatch, kind, dtype):
    monkeypatch.setattr(quantized, "_BLOCK", 1024)
    weight = Decoder.load(tiny_model, quantize=kind).layers[0].up
    x = np.random.default_rng(0).normal(size=(64, 5)).astype(dtype)
    found = jax.jit(project, static_argnums=2)(weight, x, jnp.dtype(dtype))
    assert error(found, stored(weight).astype(float) @ x.astype(float)) < 1e-6


@pytest.mark.slow
def test_states_and_gradients_are_those_of_the_dequantised_weights(
    tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(quantized, "_BLOCK", 4096)
    decoder = Decoder.load(tiny_model, quantize="int8")
    reference = Decoder.load(dequantised(decoder, tiny_model, tmp_path / "reference"))

    @jax.jit
    def states_and_slope(model):
        def total(vector):
            states = model(TOKENS, edits=[Add(0, vector)]).states
            return states[..., 0].sum(), states

        return jax.grad(total, has_aux=True)(jnp.zeros(64))

    for found, expected in zip(*map(states_and_slope, (decoder, reference)), strict=True):
        assert error(found, expected) < 1e-5


@pytest.mark.slow
def test_eight_devices_hold_the_same_numbers_and_give_the_same_states(
    tiny_model, tmp_path, run_python
):
    expected = {}
    for kind in ("int8", "fp8"):
        decoder = Decoder.load(tiny_model, quantize=kind)
        reference = Decoder.load(dequantised(decoder, tiny_model, tmp_path / kind))
        expected[kind] = np.asarray(reference(TOKENS).states)
    printed = run_python(f"""
import json, jax, numpy as np
from jaxgeom.models import Decoder, make_mesh
from jaxgeom_models import quantized
quantized._BLOCK = 1024
found = {{}}
for kind, shape in (("int8", (1, 8)), ("fp8", (2, 4))):
    decoder = Decoder.load({str(tiny_model)!r}, mesh=make_mesh(*shape), quantize=kind)
    found[kind] = decoder(np.array({TOKENS.tolist()})).states.tolist()
    for weight in (decoder.layers[0].up.get_value(), decoder.layers[0].down.get_value()):
        assert weight.values.addressable_data(0).size * shape[1] == weight.values.size
        x = np.ones((weight.values.shape[1], 8), np.float32)
        program = jax.jit(lambda w, x: w.times(x, x.dtype)).lower(weight, x).compile().as_text()
        assert "while" in program and "all-gather" not in program
print(json.dumps(found))
""")
    for kind, states in json.loads(printed).items():
        assert error(states, expected[kind]) < 1e-5


@pytest.mark.parametrize("dtype", [jnp.int8, jnp.uint8])
def test_a_cpu_never_widens_a_whole_matrix(dtype):
    rows, columns = 14336, 4096
    matrix = Quantized(jax.ShapeDtypeStruct((rows, columns), dtype), np.ones((rows, 1), "float32"))
    x = jnp.ones((columns, 4), jnp.bfloat16)

    def total(x, matrix):
        return matrix.times(x, jnp.float32).sum() ** 2

    for function in (total, jax.grad(total)):
        memory = jax.jit(function).lower(x, matrix).compile().memory_analysis()
        assert memory.temp_size_in_bytes < rows * columns / 2


def test_a_cards_fp8_product_rounds_each_token_and_passes_gradients():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(48, 64)) * 100).astype(ml_dtypes.float8_e4m3fn)
    matrix = Quantized(jnp.asarray(values), jnp.asarray(rng.random((48, 1), "float32")), True)
    x = jnp.asarray(rng.normal(size=(64, 4)) * [1e-3, 1, 50, 1e4], jnp.bfloat16)
    numbers = values.astype(float) * np.asarray(matrix.scales)

    found, pull = jax.vjp(lambda x: matrix.times(x, jnp.float32), x)

    expected = numbers @ rounded(np.asarray(x, "float32").T, "fp8").T
    assert all(error(found[:, token], expected[:, token]) < 1e-5 for token in range(4))
    assert error(pull(jnp.ones((48, 4)))[0][:, 0].astype("float32"), numbers.sum(0)) < 0.01


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_products_lower_for_accelerators_with_narrow_operands(monkeypatch, platform):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    def operands(dtype, fp8_products=False):
        matrix = Quantized(jnp.ones((32, 64), dtype), jnp.ones((32, 1)), fp8_products)
        product = jax.jit(lambda matrix, x: matrix.times(x, jnp.float32))
        exported = jax.export.export(product, platforms=[platform])
        module = exported(matrix, jnp.ones((64, 16), jnp.bfloat16)).mlir_module()
        (line,) = (line for line in module.splitlines() if "stablehlo.dot_general" in line)
        return line

    for dtype in (jnp.int8, jnp.float8_e4m3fn):
        assert "(tensor<32x64xbf16>, tensor<64x16xbf16>)" in operands(dtype)
    assert "(tensor<32x64xf8E4M3FN>, tensor<64x16xf8E4M3FN>)" in operands(jnp.float8_e4m3fn, True)


def test_only_recent_nvidia_cards_multiply_in_fp8():
    def card(runtime, capability):
        client = SimpleNamespace(platform_version=runtime)
        return quantized.has_fp8_products(
            SimpleNamespace(client=client, compute_capability=capability)
        )

    assert [card("PJRT C API\ncuda 12090", each) for each in ("8.0", "8.9", "10.0")] == [0, 1, 1]
    assert not card("rocm 60000", "gfx942") and not quantized.has_fp8_products(jax.devices()[0])


@pytest.mark.slow
def test_an_fp8_cache_takes_a_quarter_of_the_room_and_keeps_the_states_near(make_model):
    def outliers(weights):  # values past the range of fp8, in a head that nothing reads
        weights["model.layers.0.self_attn.v_proj.weight"][0] *= 2000
        weights["model.layers.0.self_attn.o_proj.weight"][:, [0, 8]] = 0

    folder, reply = make_model(edit=outliers), np.arange(40, 60)
    wide, narrow = (Decoder.load(folder, quantize=kind) for kind in ("int8", "int8+cache"))
    request = Request(np.arange(5, 90), len(reply), reply=reply)
    found, plain = (
        next(iter(Engine(narrow, tuning=tuning).generate([request]))).states.astype("float32")
        for tuning in (CPU, replace(CPU, attention=Backend()))
    )
    expected = wide(np.r_[request.prompt, reply][None]).states[0, 84:]
    assert page_bytes(wide) == 4 * page_bytes(narrow)
    assert error(found, plain) < 0.02 < error(found, expected) < 0.2


@pytest.mark.slow
def test_a_mesh_wider_than_the_key_value_heads_gives_each_device_one(make_model, run_python):
    folder = make_model(num_key_value_heads=2)
    printed = run_python(f"""
import numpy as np
from jaxgeom import Engine, Request
from jaxgeom.engine.memory import page_bytes
from jaxgeom.models import Decoder, make_mesh
states, sizes = [], []
for devices in (1, 8):
    decoder = Decoder.load({str(folder)!r}, mesh=make_mesh(1, devices))
    (chain,) = Engine(decoder).generate([Request(np.arange(5, 90), 6)])
    states.append(chain.states.astype("float32"))
    sizes.append(page_bytes(decoder))
print(sizes[0] / sizes[1], np.abs(states[0] - states[1]).max())
""")
    ratio, difference = map(float, printed.split())
    assert ratio == 2 and difference < 0.02


def test_an_unknown_quantisation_is_refused_with_the_choices(tiny_model):
    with pytest.raises(ModelError, match=r"no quantisation 'int4'.*int8, fp8, int8\+cache"):
        Decoder.load(tiny_model, quantize="int4")
