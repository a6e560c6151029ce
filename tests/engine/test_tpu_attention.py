"""JAX's TPU kernel as the engine calls it, run by Pallas's interpreter on a CPU."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import paged_attention as kernels

from jaxgeom import Engine, Request
from jaxgeom.engine import fusion
from jaxgeom.engine.programs import programs
from jaxgeom.engine.tuning import tuning_for
from jaxgeom.models import Decoder, DecoderConfig, make_mesh
from jaxgeom_models.attention import tpu
from jaxgeom_models.attention.backend import PAGE, Backend, LayerCache, Tiles

TPU = tuning_for("tpu", "bfloat16")
SLOTS = np.array([[300], [63], [0], [-1]], np.int32)
TABLE = np.array([[5, 2, 7, 1, 4, 0], [6, *5 * [0]], [3, *5 * [0]], 6 * [0]], np.int32)


def case(group=2, cache_dtype=jnp.bfloat16):
    rng = np.random.default_rng(0)
    q = (0.2 * rng.normal(size=(4, 1, 2, group, 128))).astype(jnp.bfloat16)
    cache = LayerCache(*rng.normal(size=(2, 8, 2, PAGE, 128)).astype(cache_dtype))
    cache.keys[0] = np.nan  # which pads the tables, and is no chain's
    return q, cache


def exact(q, cache, first):
    result = np.zeros(q.shape)
    for row, last in enumerate(SLOTS[:3, 0]):
        at = np.arange(first(last), last + 1)
        keys, values = (part[TABLE[row, at // PAGE], :, at % PAGE].astype(float) for part in cache)
        weights = np.exp(np.einsum("hgd,thd->hgt", q[row, 0].astype(float), keys))
        result[row, 0] = np.einsum("hgt,thd->hgd", weights / weights.sum(-1)[..., None], values)
    return result


def attend(q, cache, origin=0, window=None):
    def step(q, slots, table, origin, cache):
        return tpu.Tpu().attend(Tiles(q, slots, table, origin, window), cache)

    with pltpu.force_tpu_interpret_mode():
        return np.asarray(jax.jit(step)(q, SLOTS, TABLE.reshape(4, 2, 3), origin, cache))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "cache_dtype", "entries"), [(3, "bfloat16", 2**15), (8, "float8_e4m3fn", 32)]
)
def test_the_kernel_alone_gives_exact_attention(monkeypatch, group, cache_dtype, entries):
    monkeypatch.setattr(Backend, "attend", lambda _, tiles, cache: jnp.zeros(tiles.q.shape))
    monkeypatch.setattr(tpu, "_TABLE_ENTRIES", entries)
    q, cache = case(group, jnp.dtype(cache_dtype))
    np.testing.assert_allclose(
        attend(q, cache, window=301), exact(q, cache, lambda _: 0), atol=1e-5
    )


@pytest.mark.slow
def test_a_nan_key_reaches_only_the_chain_that_attends_to_it():
    q, cache = case()
    cache.keys[4, :, 60] = cache.keys[6, 0, 9] = np.nan  # past the first's end; within the second
    expected = exact(q, cache, lambda _: 0)
    assert np.isnan(expected[1]).any() and np.isfinite(expected[0]).all()
    np.testing.assert_allclose(attend(q, cache), expected, atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(("origin", "window"), [(0, 40), (40, None)])
def test_slots_before_the_origin_or_the_window_are_left_out(origin, window):
    q, cache = case()
    expected = exact(q, cache, lambda last: max(origin, last + 1 - (window or 999)))
    np.testing.assert_allclose(attend(q, cache, origin, window)[:2], expected[:2], atol=1e-2)


@pytest.mark.slow
def test_the_engine_checks_the_kernel_and_decodes_with_it(make_model, teacher_force, monkeypatch):
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 128}
    model, calls, kernel = make_model(**heads), [], kernels.paged_attention

    def counted(q, keys, values, lengths, *rest, **options):
        jax.debug.callback(lambda lengths: calls.append(int(lengths.max())), lengths)
        return kernel(q, keys, values, lengths, *rest, **options)

    monkeypatch.setattr(kernels, "paged_attention", counted)
    text = np.random.default_rng(0).integers(0, 320, 80).tolist()
    prompts = [text, text[:37] + text[:9]]
    decoder = Decoder.load(model, dtype="bfloat16")

    def errors(attention):
        engine = Engine(decoder, tuning=replace(TPU, rows=(2,), chunks=(128,), attention=attention))
        found = {}
        for done in engine.generate([Request(prompt, 2, reply=[7, 9]) for prompt in prompts]):
            expected = teacher_force(model, [*prompts[done.index], 7, 9])[0][-3:]
            found[done.index] = np.linalg.norm(done.states - expected) / np.linalg.norm(expected)
        return np.array([found[0], found[1]])

    with pltpu.force_tpu_interpret_mode():
        ours = errors(tpu.Tpu())
    assert calls[0] > 300 and {80, 81, 82} <= set(calls)  # the check, then every step
    plain = errors(Backend())
    assert (ours < 1.5 * plain).all()


def test_a_kernel_that_answers_wrongly_is_not_used(monkeypatch, caplog):
    monkeypatch.setattr(kernels, "paged_attention", lambda q, *_, **options: q)
    monkeypatch.setattr(fusion, "works", fusion.works.__wrapped__)
    config = DecoderConfig(64, 1, 2, 1, 128, 96, 320, 8192, window=90)
    decoder = Decoder.abstract(config, make_mesh(1, 1), "bfloat16")
    assert fusion.with_best_kernel(TPU, decoder).attention == Backend()
    assert "differs from plain attention" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("heads", "quantize"), [(32, None), (64, "int8+cache")])
def test_it_lowers_for_a_tpu_without_transposing_the_cache(heads, quantize):
    config = DecoderConfig(4096, 1, heads, 8, 128, 14336, 128256, 8192)
    engine = Engine(Decoder.abstract(config, make_mesh(1, 1), "bfloat16", quantize), tuning=TPU)
    plan = engine.plan([Request(np.full(7000, first), 512) for first in range(64)], 10**12)
    function, arguments = programs(engine, plan)["decode: layers"]
    lines = function.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text().splitlines()
    assert any("tpu_custom_call" in line for line in lines)
    whole = [x for x in lines if f"<{plan.pages}x8x" in x or f"x{8 * plan.pages}x" in x]
    assert whole and not [x for x in whole if "hlo.transpose" in x or "hlo.convert" in x]


def test_float32_does_not_use_a_kernel_that_rounds_keys():
    assert tuning_for("tpu", "float32").attention == Backend()
