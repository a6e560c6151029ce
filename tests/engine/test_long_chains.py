"""Chains under a high limit: cache on demand, suspension, and states that wait on disk."""

import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import jaxgeom
from jaxgeom import Engine, JaxgeomError, Request
from jaxgeom.edits import Add
from jaxgeom.engine import engine as engine_module
from jaxgeom.engine.memory import bytes_per_device, page_bytes
from jaxgeom.engine.scheduler import Scheduler
from jaxgeom.engine.state_log import Spool
from jaxgeom.engine.tuning import CPU
from jaxgeom.models import Decoder
from jaxgeom.pipeline.collection.progress import CollectionProgress

RNG = np.random.default_rng(0)
PREFIX = RNG.integers(0, 320, 70).tolist()
PROMPTS = [PREFIX + RNG.integers(0, 320, n).tolist() for n in (1, 90, 90, 9, 30)]
ONE_SHAPE = replace(CPU, rows=(8,), chunks=(144,))


def gigabytes_for(decoder, pages):
    return (bytes_per_device(decoder) + pages * page_bytes(decoder) / CPU.cache_share) / 1e9


@pytest.mark.parametrize("burst", [1, pytest.param(5, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_suspended_chains_go_on_with_the_same_tokens(decoder, monkeypatch, burst):
    suspended, suspend = [], Scheduler._suspend_latest
    monkeypatch.setattr(Scheduler, "_suspend_latest", lambda s: suspended.append(1) or suspend(s))
    monkeypatch.setattr(engine_module, "_STATES_IN_MEMORY", 100)
    edits = [Add(1, RNG.normal(size=64), "generated")]

    def ending(prompt):
        return lambda done: Request([*prompt, *done.tokens[:-9], 7, 8], 3)

    requests = [
        Request(prompt, 600, (place, 0), ending(prompt), edits=edits * (place % 2))
        for place, prompt in enumerate(PROMPTS)
    ]
    options = {"temperature": 1.0, "layers": [1], "tuning": replace(ONE_SHAPE, burst=burst)}

    def chains(**cap):
        return sorted(Engine(decoder, **options, **cap).generate(requests), key=lambda c: c.index)

    roomy = chains()  # Its cache starts as small as the other's, and grows.
    assert not suspended
    for cramped, expected in zip(
        chains(device_memory=gigabytes_for(decoder, 31)), roomy, strict=True
    ):
        assert len(cramped.tokens) == 600
        np.testing.assert_array_equal(cramped.tokens, expected.tokens)
        np.testing.assert_array_equal(cramped.follow_up.tokens, expected.follow_up.tokens)
        np.testing.assert_allclose(cramped.states, expected.states, atol=1e-4)
    assert len(suspended) >= 2
    whole = decoder([[*PROMPTS[4], *cramped.tokens]], layers=[1])
    np.testing.assert_allclose(cramped.states, whole.states[0, 99:], atol=1e-4)
    np.testing.assert_allclose(cramped.layers, whole.layers[0, 99:], atol=1e-4)


def test_a_high_limit_takes_no_rows_from_short_chains(decoder):
    def plan(limit):
        engine = Engine(decoder, tuning=CPU, device_memory=gigabytes_for(decoder, 300))
        return engine.plan([Request(PROMPTS[1], limit)] * 500)

    assert plan(7500).rows == plan(256).rows < CPU.rows[-1]
    assert plan(7500).pages <= 300


def test_the_disk_is_judged_by_what_is_written(make_model, tmp_path, monkeypatch):
    model, usage = (
        make_model(max_position_embeddings=32768, eos_token_id=[*range(160)]),
        shutil.disk_usage("/"),
    )
    options = {"task": "synthetic", "limit": 4, "max_new_tokens": 30000}
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100))
    with pytest.raises(JaxgeomError, match="free some space"):
        jaxgeom.collect(model, tmp_path, **options)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**6))
    assert len(jaxgeom.collect(model, tmp_path, **options)) == 4


def test_waiting_states_stop_before_the_disk_is_full(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1500))
    with pytest.raises(JaxgeomError, match="free some space"):
        Spool((4, 64), tmp_path).put(np.ones((4, 64), np.float32))


def test_a_cap_below_the_weights_is_refused(tiny_model, tmp_path):
    with pytest.raises(JaxgeomError, match=r"device.memory"):
        jaxgeom.collect(tiny_model, tmp_path, task="synthetic", limit=1, device_memory=1e-4)


@pytest.mark.parity
def test_a_chain_of_16000_tokens_equals_teacher_forcing_and_waits_on_disk(make_model):
    import torch
    from transformers import AutoModel

    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    model, held = make_model(max_position_embeddings=16384, **heads), {}

    def watch(read, generated):
        watch.count = getattr(watch, "count", 0) + generated
        if watch.count == 14000:
            tracemalloc.start()
        if watch.count == 15999:
            held["growth"] = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()

    engine = Engine(Decoder.load(model), temperature=1.0, layers="all")
    (done,) = engine.generate([Request(PREFIX, 16000)], watch)
    assert done.states.shape == (16001, 64) and held["growth"] < 2000 * 4 * 64 * 4 / 2
    with torch.inference_mode():
        expected = AutoModel.from_pretrained(model)(torch.tensor([[*PREFIX, *done.tokens]]))[0]
    expected = expected[0, 69:].numpy()
    assert (
        np.linalg.norm(done.states - expected, axis=1) / np.linalg.norm(expected, axis=1)
    ).max() < 1e-4


@pytest.mark.parametrize(("limit", "share"), [(30000, 0.5), (4000, 0.75)])
def test_progress_does_not_call_long_chains_done(limit, share):
    progress = CollectionProgress([Request([1], limit)] * 2, 0)
    progress.on_step(0, 2 * 3000)
    assert progress.tasks[0].completed == pytest.approx(share)
