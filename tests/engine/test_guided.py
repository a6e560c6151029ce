from dataclasses import replace

import numpy as np
import pytest

from jaxgeom import Engine, JaxgeomError, Request
from jaxgeom.engine import Guide
from jaxgeom.engine.tuning import CPU

STOPS = range(20, 26)
RNG = np.random.default_rng(2)
PREFIX = RNG.integers(0, 320, 70).tolist()
# Windows begin and end on both sides of a page's edge.
PROMPTS = [PREFIX + RNG.integers(0, 320, n).tolist() for n in (1, 50, 57, 61, 64, 65)]


def always(draft):
    return True


def by_last_state(prefix, candidate):
    return float(candidate.states[-1, 0] - prefix.states[-1, 0])


GUIDE = Guide(always, by_last_state, interval=6, window=8, beam_width=3, max_rewrites=2)


def generate(decoder, guide, prompts=PROMPTS, length=20, **options):
    engine = Engine(decoder, STOPS, **{"batch_size": 4, "attention": True} | options)
    completions = engine.generate([Request(prompt, length, guide=guide) for prompt in prompts])
    return sorted(completions, key=lambda completion: completion.index)


def tokens_of(completions):
    return [completion.tokens.tolist() for completion in completions]


@pytest.fixture(scope="module")
def rewritten(decoder):
    return generate(decoder, GUIDE)


def without_a_cache(forward, prompt, length, guide):
    """The same algorithm, running the whole model again for every token."""

    def beam_search(prefix, count):
        beams, done = [(0.0, [])], []
        for _ in range(count):
            options = [
                (score + logprob, [*tail, token])
                for score, tail in beams
                for token, logprob in enumerate(forward(prompt + prefix + tail)[1][-1])
            ]
            best = sorted(options, reverse=True)[: guide.beam_width - len(done)]
            done += [beam for beam in best if beam[1][-1] in STOPS]
            beams = [beam for beam in best if beam[1][-1] not in STOPS]
        return done + beams

    chain, rewrites = [], 0
    while len(chain) < length and not set(chain[-1:]) & set(STOPS):
        chain.append(int(forward(prompt + chain)[1][-1].argmax()))
        if chain[-1] in STOPS or len(chain) % guide.interval or rewrites == guide.max_rewrites:
            continue
        prefix = chain[: max(len(chain) - guide.window, 0)]
        merits = [
            (score / len(tail) + forward(prompt + prefix + tail)[0][-1, 0], tail)
            for score, tail in beam_search(prefix, len(chain) - len(prefix))
        ]
        chain, rewrites = prefix + max(merits)[1], rewrites + 1
    return chain


def test_rewrites_equal_a_beam_search_without_a_cache(rewritten, teacher_force, tiny_model):
    assert any(rewrite.changed for done in rewritten for rewrite in done.rewrites)
    for index in (0, 2, 3):
        expected = without_a_cache(
            lambda ids: teacher_force(tiny_model, ids), PROMPTS[index], 20, GUIDE
        )
        assert rewritten[index].tokens.tolist() == expected


def test_a_rewound_cache_equals_a_fresh_one(rewritten, teacher_force, tiny_model):
    for prompt, done in zip(PROMPTS, rewritten, strict=True):
        by_head = []
        states, logprobs = teacher_force(tiny_model, [*prompt, *done.tokens], by_head)
        chosen = logprobs[np.arange(len(done.tokens)) + len(prompt) - 1, done.tokens]
        np.testing.assert_allclose(done.states, states[len(prompt) - 1 :], atol=1e-4)
        np.testing.assert_allclose(done.logprobs, chosen, atol=1e-4)
        np.testing.assert_allclose(np.asarray(done.attention), np.mean(by_head, 1), atol=1e-5)


@pytest.mark.parametrize("change", [{"burst": 5}, {"fewest_to_part": 2}])
def test_bursts_parts_and_order_change_no_token_or_attention(decoder, rewritten, change):
    backwards = generate(decoder, GUIDE, PROMPTS[::-1], tuning=replace(CPU, **change))
    assert tokens_of(backwards)[::-1] == tokens_of(rewritten)
    for done, expected in zip(backwards[::-1], rewritten, strict=True):
        np.testing.assert_allclose(done.attention, expected.attention, atol=1e-5)


def test_a_beam_of_one_gives_the_greedy_text_and_counts_what_it_discards(decoder):
    guided = generate(decoder, replace(GUIDE, beam_width=1))
    assert tokens_of(guided) == tokens_of(generate(decoder, None))
    finished = [done.rewrites for done in guided if len(done.tokens) > 12]
    assert finished and set(finished) == {((0, 6, False, 6), (4, 12, False, 8))}


def test_decoding_ends_though_every_check_fails(decoder):
    guide = replace(GUIDE, interval=1, window=100, max_rewrites=10**9)
    for done in generate(decoder, guide, length=6):
        assert done.stop_reason == "stop" or len(done.tokens) == 6
        ends = [rewrite.end for rewrite in done.rewrites]
        assert ends == list(range(1, len(ends) + 1)) and len(ends) <= 5


def test_a_beam_that_stops_can_win_and_be_followed_up(decoder, teacher_force, tiny_model):
    guide = Guide(always, lambda _, draft: -100.0 * len(draft.tokens), 8, 8, 4, 3)

    def request(prompt):
        def then(done):
            return Request([*prompt, *done.tokens[:-1], 7, 8], 2)

        return Request(prompt, 32, then=then, reserve=4, guide=guide)

    engine = Engine(decoder, STOPS, batch_size=4, attention=True)
    completions = list(engine.generate([request(prompt) for prompt in PROMPTS]))
    assert any(done.rewrites and len(done.tokens) < done.rewrites[-1].end for done in completions)
    for done in completions:
        ids = [*PROMPTS[done.index], *done.tokens[:-1], 7, 8, *done.follow_up.tokens]
        states = done.follow_up.states
        np.testing.assert_allclose(
            states, teacher_force(tiny_model, ids)[0][-len(states) :], atol=1e-4
        )


def test_bad_guides_are_refused(decoder):
    with pytest.raises(JaxgeomError, match="`beam_width=` is 0"):
        replace(GUIDE, beam_width=0)
    with pytest.raises(JaxgeomError, match="NaN"):
        generate(decoder, replace(GUIDE, score=lambda prefix, candidate: float("nan")))


@pytest.mark.slow
def test_a_mesh_gives_the_same_rewrites_and_attention(rewritten, run_python, tiny_model, tmp_path):
    run_python(
        f"""
import numpy as np
from jaxgeom.engine import Engine, Guide, Request
from jaxgeom.models import Decoder, make_mesh
guide = Guide(lambda draft: True, lambda prefix, draft: draft.states[-1, 0], 6, 8, 3, 2)
decoder = Decoder.load({str(tiny_model)!r}, mesh=make_mesh(2, 2))
engine = Engine(decoder, {STOPS}, batch_size=6, attention=True)
for done in engine.generate([Request(prompt, 20, guide=guide) for prompt in {PROMPTS}]):
    np.savez({str(tmp_path)!r} + f"/{{done.index}}", tokens=done.tokens, attention=done.attention)
""",
        devices=4,
    )
    for done in rewritten:
        with np.load(tmp_path / f"{done.index}.npz") as sharded:
            np.testing.assert_array_equal(sharded["tokens"], done.tokens)
            np.testing.assert_allclose(sharded["attention"], done.attention, atol=1e-5)
