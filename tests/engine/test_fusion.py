from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxgeom import Engine, Request
from jaxgeom.engine.fusion import works
from jaxgeom.engine.tuning import CPU
from jaxgeom.models import Decoder
from jaxgeom_models.attention.fused import Fused

SHAPE = (CPU.prefill_shape(128, 100), 4, (2, 3, 8), None, *2 * [np.dtype("float32")])


def test_the_fused_path_gives_the_plain_paths_chains(make_model, monkeypatch):
    def poison(weights):
        weights["model.embed_tokens.weight"][319] = np.nan
        weights["lm_head.weight"][319] = 0

    family = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    decoder = Decoder.load(make_model(edit=poison, sliding_window=90, **family))
    text = np.random.default_rng(0).integers(0, 319, 200).tolist()
    prompts = [[*text[:80], 319, *text[:20]], text, text[:75] + text[:9]]
    calls, kernel = [], jax.nn.dot_product_attention
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda *a, **k: calls.append(1) or kernel(*a, **k)
    )

    def chains(tuning):
        done = Engine(decoder, tuning=tuning).generate([Request(p, 4) for p in prompts])
        return sorted(done, key=lambda each: each.index)

    with jax.default_matmul_precision("highest"):  # XLA's stand-in for cuDNN takes no precision
        plain, fused = chains(CPU), chains(replace(CPU, attention=Fused("xla")))
    assert len(calls) >= 2  # the check, then the step
    assert [each.stop_reason for each in fused] == ["non_finite", "length", "length"]
    for ours, expected in zip(fused, plain, strict=True):
        np.testing.assert_allclose(ours.states, expected.states, atol=1e-4)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="cuDNN may be present")
def test_a_kernel_that_the_device_lacks_is_not_used(caplog):
    assert not works(Fused("cudnn"), *SHAPE)
    assert "Not using fused" in caplog.text


def test_a_kernel_that_answers_wrongly_is_not_used(monkeypatch, caplog):
    def causal_from_key_zero(q, k, v, attend=jax.nn.dot_product_attention, **options):
        return attend(q, k, v, **options | {"mask": None, "is_causal": True})

    assert works.__wrapped__(Fused("xla"), *SHAPE)
    monkeypatch.setattr(jax.nn, "dot_product_attention", causal_from_key_zero)
    assert not works.__wrapped__(Fused("xla"), *SHAPE)
    assert "differs" in caplog.text
