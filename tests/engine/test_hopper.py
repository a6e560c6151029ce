"""Hopper's attention kernel on a card that can run it. Elsewhere it is only lowered."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxgeom import Engine, Request
from jaxgeom.engine import fusion
from jaxgeom.engine.tuning import CPU
from jaxgeom.models import Decoder
from jaxgeom_models.attention import hopper
from jaxgeom_models.attention.backend import Backend
from jaxgeom_models.attention.fused import Fused

on_hopper = pytest.mark.skipif(
    not hopper.suits(jax.devices()[0], 128, 1), reason="needs an H100 or H200"
)
MISTRAL = {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 90}


def poison(weights):
    weights["model.embed_tokens.weight"][319] = np.nan
    weights["lm_head.weight"][319] = 0


@on_hopper
@pytest.mark.parametrize(
    ("group", "dim", "family"), [(4, 128, {}), (8, 128, {}), (1, 64, {}), (7, 64, MISTRAL)]
)
def test_its_chains_are_as_near_to_float64_as_plain_attentions(
    make_model, teacher_force, group, dim, family
):
    heads = {"num_attention_heads": 2 * group, "num_key_value_heads": 2, "head_dim": dim}
    model = make_model(edit=poison, **heads, **family)
    decoder = Decoder.load(model, dtype="bfloat16")
    text = np.random.default_rng(0).integers(0, 319, 1500).tolist()
    # A shared prefix that ends inside a page, a NaN, reused pages, and a prompt of several chunks.
    prompts = [text[:37] + text[start : start + n] for start, n in ((40, 1), (50, 91), (9, 1400))]
    prompts = [[*text[:80], 319, *text[:20]], *prompts, text[:200], text[:201]]
    fused = replace(Engine(decoder).tuning, chunks=(1024,))
    assert fusion.with_best_kernel(fused, decoder).attention == hopper.Hopper()

    def error(tuning):
        engine = Engine(decoder, tuning=tuning, batch_size=3)
        done = sorted(engine.generate([Request(p, 70) for p in prompts]), key=lambda c: c.index)
        assert [each.stop_reason for each in done] == ["non_finite"] + 5 * ["length"]
        errors = []
        for prompt, each in zip(prompts[1:], done[1:], strict=True):
            exact = teacher_force(
                model, [*prompt, *each.tokens], window=family.get("sliding_window")
            )
            exact = exact[0][len(prompt) - 1 :]
            errors += list(
                np.linalg.norm(each.states - exact, axis=1) / np.linalg.norm(exact, axis=1)
            )
        return np.mean(errors), np.max(errors)

    (mean, worst), (plain_mean, plain_worst) = (
        error(fused),
        error(replace(fused, attention=Backend())),
    )
    assert mean < 1.3 * plain_mean < 0.03 and worst < 2 * plain_worst


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the kernel may work here")
def test_where_it_fails_the_next_kernel_is_tried(decoder, monkeypatch, caplog):
    monkeypatch.setattr(hopper, "suits", lambda *_: True)
    assert fusion.with_best_kernel(replace(CPU, attention=Fused()), decoder).attention == Fused()
    assert "Not using Hopper's" in caplog.text
