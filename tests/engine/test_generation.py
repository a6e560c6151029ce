from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxgeom import Engine, JaxgeomError, Request
from jaxgeom.engine.sampling import Sampling, choose, score, stream_keys
from jaxgeom.engine.tuning import CPU, Sizes
from jaxgeom.models import Decoder
from jaxgeom_models.attention.backend import Backend

STOPS = range(20, 26)
RNG = np.random.default_rng(0)
PREFIX = [1, 0, 0, *RNG.integers(0, 320, 70)]  # id 0 is a token like any other
PROMPTS = [PREFIX + list(RNG.integers(0, 320, n)) for n in (1, 5, 63, 64, 65, 130, 9, 200, 2, 31)]


def generate(decoder, requests, stops=STOPS, **options):
    completions = Engine(decoder, stops, **{"batch_size": 4} | options).generate(requests)
    return sorted(completions, key=lambda completion: completion.index)


def tokens_of(completions):
    return [completion.tokens.tolist() for completion in completions]


@pytest.fixture(scope="module")
def greedy(decoder):
    return generate(decoder, [Request(prompt, 24) for prompt in PROMPTS])


@pytest.fixture
def assert_teacher_forced(teacher_force, tiny_model):
    def check(prompt, completion, model=tiny_model):
        states, logprobs = teacher_force(model, [*prompt, *completion.tokens])
        first = len(prompt) - 1
        np.testing.assert_allclose(completion.states, states[first:], atol=1e-4)
        np.testing.assert_array_equal(completion.tokens, logprobs[first:-1].argmax(-1))
        np.testing.assert_allclose(completion.logprobs, logprobs[first:-1].max(-1), atol=1e-4)

    return check


def test_stopped_and_cut_chains_equal_teacher_forcing(greedy, assert_teacher_forced):
    assert {completion.stop_reason for completion in greedy} == {"stop", "length"}
    for prompt, completion in zip(PROMPTS, greedy, strict=True):
        assert_teacher_forced(prompt, completion)
        assert not set(completion.tokens[:-1]) & set(STOPS)
        assert (completion.tokens[-1] in STOPS) == (completion.stop_reason == "stop")
        assert completion.stop_reason == "stop" or len(completion.tokens) == 24


def test_order_and_batch_size_change_no_token(decoder, greedy):
    backwards = generate(decoder, [Request(prompt, 24) for prompt in PROMPTS[::-1]], batch_size=1)
    assert tokens_of(backwards)[::-1] == tokens_of(greedy)


def test_the_accelerators_way_of_stepping_gives_the_same_tokens(decoder, greedy):
    sizes = {"burst": 5, "layers_per_call": 2, "short_decode": (3, 2), "chunks": (96,)}
    tuning = replace(CPU, **sizes, fixed_decoding=True, attention=Backend())
    completions = generate(decoder, [Request(prompt, 24) for prompt in PROMPTS], tuning=tuning)
    assert tokens_of(completions) == tokens_of(greedy)


def test_a_batch_in_overlapping_parts_equals_teacher_forcing(
    decoder, greedy, assert_teacher_forced
):
    requests, tuning = [Request(prompt, 24) for prompt in PROMPTS], replace(CPU, fewest_to_part=3)
    last = decoder.config.layers
    completions = generate(decoder, requests, batch_size=7, tuning=tuning, layers=[last])
    assert tokens_of(completions) == tokens_of(greedy)
    for prompt, completion in zip(PROMPTS, completions, strict=True):
        assert_teacher_forced(prompt, completion)
        np.testing.assert_array_equal(completion.layers[:, 0], completion.states)


def test_a_large_batch_scores_every_given_reply(decoder, teacher_force, tiny_model):
    requests = [Request([1, 30 + row], 2, reply=[7, 9]) for row in range(CPU.fewest_to_part)]
    completions = generate(decoder, requests, batch_size=len(requests))
    assert tokens_of(completions) == [[7, 9]] * len(requests)
    logprobs = teacher_force(tiny_model, [*requests[-1].prompt, 7, 9])[1]
    np.testing.assert_allclose(completions[-1].logprobs, logprobs[[1, 2], [7, 9]], atol=1e-4)


def test_prompts_of_one_token_and_replies_of_none(decoder, assert_teacher_forced):
    requests = [Request([0], 3), Request([21], 1), Request(PROMPTS[7], 0), Request([5, 21], 2)]
    for request, completion in zip(requests, generate(decoder, requests), strict=True):
        assert_teacher_forced(request.prompt, completion)
        assert len(completion.tokens) >= min(request.max_new_tokens, 1)


def test_a_follow_up_on_a_rewound_cache_equals_a_fresh_prompt(decoder, assert_teacher_forced):
    def extended(prompt, completion):
        return [*prompt, *completion.tokens[:2], 7, 8, 9]

    requests = [
        Request(prompt, 24, then=lambda done, p=prompt: Request(extended(p, done), 4), reserve=8)
        for prompt in PROMPTS
    ]
    for prompt, completion in zip(PROMPTS, generate(decoder, requests), strict=True):
        assert_teacher_forced(prompt, completion)
        assert_teacher_forced(extended(prompt, completion), completion.follow_up)


def test_a_non_finite_chain_is_reported_and_harms_no_other(make_model, assert_teacher_forced):
    def poison(weights):
        weights["model.embed_tokens.weight"][319] = np.nan
        weights["lm_head.weight"][319] = 0

    model = make_model(edit=poison)
    prompts = [[token % 319 for token in prompt] for prompt in PROMPTS]
    prompts = [[*PREFIX, 319, *prompts[7][73:]]] * 4 + prompts
    completions = generate(Decoder.load(model), [Request(prompt, 24) for prompt in prompts])
    assert [completion.stop_reason for completion in completions[:4]] == ["non_finite"] * 4
    for prompt, completion in zip(prompts[4:], completions[4:], strict=True):
        assert_teacher_forced(prompt, completion, model)


def test_the_shared_prefix_and_a_repeated_prompt_are_read_once(decoder):
    read = []
    requests = [Request(prompt, 2) for prompt in (PROMPTS[7], PROMPTS[7], PROMPTS[5], PROMPTS[6])]
    list(Engine(decoder).generate(requests, lambda prompt, _: read.append(prompt)))
    assert sum(read) == len(PREFIX) + 199 + 199 % 64 + 129 + 8


def test_a_sampled_chain_depends_only_on_its_seed_and_stream(decoder):
    requests = [Request(PROMPTS[7], 12, (e, s)) for e in range(3) for s in range(2)]
    together = tokens_of(generate(decoder, requests, (), temperature=1.0))
    assert len(set(map(tuple, together))) == len(requests)
    reordered = generate(decoder, requests[:1:-1], (), temperature=1.0)
    assert tokens_of(reordered) == together[:1:-1]
    assert tokens_of(generate(decoder, requests, (), temperature=1.0, seed=1)) != together


@pytest.mark.parametrize(
    ("vocab", "top_k", "top_p"),
    [(96, None, 1.0), (23, None, 0.8), (96, None, 0.3), (96, 7, 1.0), (96, 20, 0.6)],
)
@pytest.mark.slow
def test_sampling_follows_the_truncated_softmax(vocab, top_k, top_p):
    draws, logits = 10_000, np.random.default_rng(1).normal(size=vocab).astype(np.float32)

    @jax.jit
    def sample():
        keys = stream_keys(np.uint32(3), np.zeros((draws, 2), np.int32), np.arange(draws))
        tiled = jax.numpy.tile(logits[:, None], draws)
        tokens = choose(tiled, Sampling(0.7, top_k, top_p), keys)
        return tokens, *score(tiled, tokens)

    tokens, logprobs, entropies = sample()
    kept = np.argsort(-logits)[:top_k]
    shares = special.softmax(logits[kept].astype(float) / 0.7)
    kept = kept[: np.searchsorted(shares.cumsum(), top_p) + 1]
    counts, shares = np.bincount(tokens, minlength=vocab)[kept], shares[: len(kept)]
    assert counts.sum() == draws
    assert stats.chisquare(counts, draws * shares / shares.sum()).pvalue > 0.01
    np.testing.assert_allclose(logprobs, special.log_softmax(logits)[tokens], atol=1e-5)
    np.testing.assert_allclose(entropies, stats.entropy(special.softmax(logits)), atol=1e-5)


def test_a_given_reply_is_scored_and_a_stop_rule_ends_the_chain(decoder, teacher_force, tiny_model):
    reply = [7, 21, 300]  # 21 would end a chain that chose it
    request = Request(PROMPTS[1], 24, reply=reply, stop=lambda tokens: len(tokens) == 5)
    done, _ = generate(decoder, [request, Request(PROMPTS[2], 3)], stops=[21])
    logprobs = teacher_force(tiny_model, [*PROMPTS[1], *done.tokens])[1][-6:-1]
    assert (done.tokens.tolist(), done.stop_reason) == ([*reply, *logprobs[3:].argmax(1)], "stop")
    np.testing.assert_allclose(done.logprobs, logprobs[range(5), done.tokens], atol=1e-4)
    np.testing.assert_allclose(done.entropies, stats.entropy(np.exp(logprobs), axis=1), atol=1e-4)


def test_forks_of_a_chain_compute_it_once(decoder, assert_teacher_forced):
    prompts, read = [[*PROMPTS[7][:kept], 3, 4, 5] for kept in range(270, 70, -23)], []
    requests = [Request(prompt, 2) for prompt in prompts]
    for done in Engine(decoder, batch_size=4).generate(requests, lambda n, _: read.append(n)):
        assert_teacher_forced(prompts[done.index], done)
    assert sum(read) <= 270 + len(prompts) * (2 + 7)


def test_free_memory_sets_the_batch_size(decoder):
    requests = [Request([i % 300, *PROMPTS[7]], 24) for i in range(500)]
    engine = Engine(decoder, tuning=CPU)
    rows = [engine.plan(requests, free).rows for free in (10**6, 10**7, 10**10)]
    assert 1 == rows[0] < rows[1] < rows[2] == CPU.rows[-1]
    with pytest.raises(JaxgeomError, match="max_prompt_tokens"):
        engine.plan(requests, 10**5)


def test_a_shape_is_compiled_only_when_it_pays():
    sizes = Sizes((4, 16, 64), largest=50, compile_tokens=1000)
    steps = [(50, 1), (3, 5), (3, 100), (10, 5), (2, 1)]
    assert [sizes.fit(*step) for step in steps] == [50, 50, 4, 50, 4]


@pytest.mark.parametrize(
    ("prompt", "message"), [([1] * 8190, "context of 8,192"), ([320], "outside"), ([], "empty")]
)
def test_impossible_prompts_are_refused(decoder, prompt, message):
    with pytest.raises(JaxgeomError, match=message):
        generate(decoder, [Request(prompt, 8)])


@pytest.mark.slow
def test_a_mesh_gives_the_tokens_of_one_device(run_python, tiny_model, greedy):
    printed = run_python(f"""
from jaxgeom import Engine, Request
from jaxgeom.models import Decoder, make_mesh
decoder = Decoder.load({str(tiny_model)!r}, mesh=make_mesh(2, 4))
requests = [Request(prompt, 24) for prompt in {[list(map(int, p)) for p in PROMPTS]}]
done = Engine(decoder, {STOPS}, batch_size=4).generate(requests)
print([each.tokens.tolist() for each in sorted(done, key=lambda each: each.index)])
""")
    assert printed.strip() == str(tokens_of(greedy))


@pytest.mark.parametrize("temperature", [0.0, pytest.param(0.3, marks=pytest.mark.slow)])
def test_guessed_tokens_save_steps_and_change_nothing(decoder, temperature):
    requests = [Request(PROMPTS[i], 150, (i, 0)) for i in (0, 3, 8)]

    def run(**tuning):
        generated, engine = (
            [],
            Engine(decoder, temperature=temperature, tuning=replace(CPU, **tuning)),
        )
        done = sorted(
            engine.generate(requests, lambda _, n: generated.append(n)), key=lambda c: c.index
        )
        return done, max(generated)

    (plain, one_each), (guessed, most) = run(free_tokens=0), run()
    assert one_each == 3 < most and tokens_of(guessed) == tokens_of(plain)
    for ours, expected in zip(guessed, plain, strict=True):
        np.testing.assert_allclose(ours.states, expected.states, atol=1e-4)
        np.testing.assert_allclose(ours.logprobs, expected.logprobs, atol=1e-4)


def test_without_its_last_state_a_chain_is_the_same_and_a_step_shorter(decoder):
    ends = [{}, {"stop": lambda tokens: len(tokens) == 3}, {"reply": [7, 8, 9, 10, 11]}]
    requests = [Request([1, 5, 9], 5, last_state=x, **end) for end in ends for x in (True, False)]
    done = sorted(Engine(decoder).generate(requests), key=lambda each: each.index)
    for whole, short in zip(done[::2], done[1::2], strict=True):
        assert short.stop_reason == whole.stop_reason
        np.testing.assert_array_equal(short.tokens, whole.tokens)
        np.testing.assert_allclose(short.logprobs, whole.logprobs, atol=1e-5)
        np.testing.assert_allclose(short.states, whole.states[:-1], atol=1e-5)
