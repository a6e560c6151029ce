import tracemalloc
import weakref
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

from jaxgeom import Engine, JaxgeomError, Request, edits
from jaxgeom.engine import replay
from jaxgeom.engine.capture import Capture
from jaxgeom.engine.tuning import CPU
from jaxgeom.models import Decoder
from jaxgeom_models.attention.backend import Backend

RNG = np.random.default_rng(0)
PROMPTS = [[1, 2, 3, *RNG.integers(0, 320, n)] for n in (40, 200, 0)]
REQUESTS = [
    Request(prompt, n, reply=RNG.integers(0, 320, n))
    for prompt in PROMPTS
    for n in (30, 0, 300, 1, 77)
]


def every_tenth(tokens):
    return [*range(10, len(tokens), 10), len(tokens)]


def test_replies_equal_teacher_forcing_and_share_prompts(decoder, teacher_force, tiny_model):
    counts = []
    done = list(Engine(decoder).replay(REQUESTS, lambda *count: counts.append(count)))
    assert [each.index for each in done] == list(range(len(REQUESTS)))
    assert np.sum(counts, axis=0)[1] == 3 * 408
    for request, each in zip(REQUESTS, done, strict=True):
        whole = teacher_force(tiny_model, [*request.prompt, *request.reply])
        states, logprobs = (part[len(request.prompt) - 1 :] for part in whole)
        np.testing.assert_allclose(each.states, states, atol=1e-4)
        chosen = logprobs[np.arange(len(request.reply)), request.reply]
        np.testing.assert_allclose(each.logprobs, chosen, atol=1e-4)
        entropies = stats.entropy(np.exp(logprobs), axis=1)[:-1]
        np.testing.assert_allclose(each.entropies, entropies, atol=1e-4)


@pytest.mark.parametrize("how", ["streamed", pytest.param("accelerator", marks=pytest.mark.slow)])
def test_many_waves_with_edits_equal_the_plain_decoder(decoder, tiny_model, how, monkeypatch):
    monkeypatch.setattr(replay, "_CHUNKS_PER_WAVE", 1)
    push = [edits.Add(1, RNG.normal(size=decoder.config.width))]
    requests = [replace(each, edits=push * (i % 2)) for i, each in enumerate(REQUESTS)]
    if how == "streamed":
        engine = Engine(Decoder.load(tiny_model, on_demand=True), layers="all")
    else:
        tuning = replace(CPU, layers_per_call=2, attention=Backend())
        engine = Engine(decoder, layers="all", tuning=tuning)
    for request, done in zip(requests, engine.replay(requests), strict=True):
        tokens = np.pad([*request.prompt, *request.reply], (0, 512 - request.positions))
        expected = decoder(tokens[None].astype(int), layers="all", edits=request.edits).layers
        wanted = slice(len(request.prompt) - 1, request.positions)
        np.testing.assert_allclose(done.layers, expected[0, wanted], atol=2e-4)


@pytest.mark.parametrize("step_ends", [None, every_tenth])
def test_layers_are_pooled_alike_when_written_and_replayed(decoder, step_ends):
    (written,) = Engine(decoder, layers=[1]).generate([Request(PROMPTS[0], 275)])
    ends = every_tenth(written.tokens) if step_ends else [275]
    steps = [written.layers[1 + a : 1 + b].mean(0) for a, b in zip([0, *ends], ends, strict=False)]
    engine = Engine(decoder, layers=Capture([1], True, step_ends))
    for done in (
        *engine.generate([Request(PROMPTS[0], 275)]),
        *engine.replay([Request(PROMPTS[0], 275, reply=written.tokens)]),
    ):
        np.testing.assert_allclose(done.layers, [written.layers[0], *steps], atol=1e-4)


def test_a_text_that_cannot_fit_is_refused(decoder):
    with pytest.raises(JaxgeomError, match="device_memory"):
        next(Engine(decoder, device_memory=1e-4).replay(REQUESTS))


@pytest.mark.slow
def test_a_replay_stays_under_its_cap(make_model, monkeypatch):
    """By XLA's count of each program's temporaries, JAX's of its arrays and NumPy's of its own."""
    model = make_model(vocab_size=4096, intermediate_size=512, num_hidden_layers=4)
    cap, temporaries, arrays = 24e6, {}, []

    def watched(step):
        def call(*arguments):
            if not tracemalloc.is_tracing():
                sizes = step.lower(*arguments).compile().memory_analysis()
                temporaries[step] = max(temporaries.get(step, 0), sizes.temp_size_in_bytes)
            arrays.append(sum(each.nbytes for each in jax.live_arrays() if id(each) not in others))
            return step(*arguments)

        return call

    layers = watched(replay.steps.layers_program(False))
    monkeypatch.setattr(replay.steps, "layers_program", lambda _: layers)
    monkeypatch.setattr(replay.steps, "score_tokens", watched(replay.steps.score_tokens))
    others = {id(each): each for each in jax.live_arrays()}
    engine = Engine(Decoder.load(model, on_demand=True), layers="all", device_memory=cap / 1e9)
    requests = [Request([1], 250, reply=RNG.integers(0, 320, 250)) for _ in range(40)]
    list(engine.replay(requests[:3]))
    tracemalloc.start()
    try:
        assert sum(1 for _ in engine.replay(requests)) == len(requests)
        on_host = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert cap / 2 < max(arrays) + sum(temporaries.values()) + on_host < cap


def test_the_devices_hold_only_one_finished_chunk_of_a_wave(decoder, monkeypatch):
    made, waiting = [], []

    def watched(step):
        def call(*arguments):
            waiting.append(sum(each() is not None for each in made))
            made.append(weakref.ref(result := step(*arguments)))
            return result

        return call

    for name in ("stack_layers", "final_states"):
        monkeypatch.setattr(replay.steps, name, watched(getattr(replay.steps, name)))
    list(Engine(decoder, layers=[1]).replay(REQUESTS))
    assert len(waiting) >= 6 and max(waiting) == 1
