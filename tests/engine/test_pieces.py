"""A GPU's way of decoding, which lists the blocks that hold tokens, run on a CPU."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import pytest

from jaxgeom import Engine, Request
from jaxgeom.engine.programs import programs
from jaxgeom.engine.tuning import ACCELERATOR, Pieces, Tuning
from jaxgeom.models import Decoder
from jaxgeom_models.attention.backend import Backend

TUNING = replace(ACCELERATOR, chunks=(512,), pages_per_group=16, burst=4, compile_flops=0)
TEXT = np.random.default_rng(0).integers(0, 319, 1900).tolist()
# They share 37 tokens, so the origin is 27, and the second enters a new block within a burst.
PROMPTS = [TEXT[:37] + TEXT[37 + n : 37 + n + more] for n, more in enumerate((1800, 190, 9, 70, 1))]
PAGES_READ = []


@dataclass(frozen=True)
class Counting(Backend):
    def score(self, q, cache, pages):
        if q.shape[2] == 2:  # the heads of one query
            jax.debug.callback(lambda pages: PAGES_READ.append(pages.size), pages)
        return super().score(q, cache, pages)


def chains(decoder, tuning, prompts=PROMPTS):
    done = Engine(decoder, tuning=tuning).generate([Request(prompt, 7) for prompt in prompts])
    return sorted(done, key=lambda each: each.index)


@pytest.mark.slow
def test_the_states_are_unchanged_and_short_chains_read_few_pages(make_model):
    def poison(weights):
        weights["model.embed_tokens.weight"][319] = np.nan
        weights["lm_head.weight"][319] = 0

    family = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    decoder = Decoder.load(make_model(edit=poison, sliding_window=700, **family))
    prompts, found = [*PROMPTS, [*TEXT[:50], 319, 5]], []
    for compile_flops in (1e30, 0):
        PAGES_READ.clear()
        tuning = replace(TUNING, attention=Counting(), compile_flops=compile_flops)
        done = chains(decoder, tuning, prompts)
        jax.effects_barrier()
        found.append((done, sum(PAGES_READ)))
    (whole, every_page), (listed, live_pages) = found
    assert [each.stop_reason for each in listed] == 5 * ["length"] + ["non_finite"]
    for ours, expected in zip(listed, whole, strict=True):
        np.testing.assert_array_equal(ours.tokens, expected.tokens)
        np.testing.assert_allclose(ours.states, expected.states, atol=2e-5)
    # Two layers and eight steps, of six rows of 32 pages, or of 14 pieces of 4 padded to 16.
    assert (every_page, live_pages) == (2 * 8 * 6 * 32, 2 * 8 * 16 * 4)


@pytest.mark.slow
def test_each_replica_has_a_list_of_its_own(tiny_model, teacher_force, run_python, tmp_path):
    run_python(
        f"""
import sys, numpy as np
sys.path.insert(0, "tests/engine")
from test_pieces import TUNING, Decoder, chains
from jaxgeom.models import make_mesh
done = chains(Decoder.load({str(tiny_model)!r}, mesh=make_mesh(2, 2)), TUNING)
np.savez({str(tmp_path / "chains")!r}, [c.tokens for c in done], [c.states for c in done])
""",
        devices=4,
    )
    tokens, states = np.load(tmp_path / "chains.npz").values()
    for row in range(1, len(PROMPTS)):
        expected = teacher_force(tiny_model, [*PROMPTS[row], *tokens[row]])[0][-8:]
        np.testing.assert_allclose(states[row], expected, atol=2e-4)


def test_a_growing_batch_is_compiled_for_few_sizes_and_only_where_that_repays():
    whole = ACCELERATOR.decode_shape(128, 512)

    def shapes(repeats):
        pieces = Pieces(ACCELERATOR, 512, compile_tokens=60_000)
        return {pieces.fit(whole, [128 * [slot]], repeats) for slot in range(0, 32768, 100)}

    assert shapes(1) == {whole}
    assert {shape.pieces for shape in shapes(1000)} == {None} | {(2**n, 128) for n in range(7)}


def test_it_lowers_with_no_loop_or_branch_that_would_ask_the_host(decoder, monkeypatch):
    engine = Engine(decoder, tuning=ACCELERATOR)
    plan = engine.plan([Request(TEXT, 7)] * 8, 10**10)
    shape = Pieces(ACCELERATOR, plan.table_pages, 0).fit(ACCELERATOR.decode_shape(8, 32), [[0]], 1)
    monkeypatch.setattr(Tuning, "decode_shape", lambda *_: shape)
    function, arguments = programs(engine, plan)["decode: layers"]
    traced = function.trace(*arguments)
    assert shape.pieces and not {"while", "cond"} & set(str(traced.jaxpr).replace("[", " ").split())
    assert traced.lower(lowering_platforms=("cuda",)).as_text()
