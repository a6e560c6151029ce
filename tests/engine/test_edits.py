"""The decoder's own forward pass, and edits in it and in the engine."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgeom import Engine, Request
from jaxgeom.edits import Add, Remove, Replace
from jaxgeom.engine.tuning import CPU
from jaxgeom.models import Decoder, ModelError

RNG = np.random.default_rng(0)
TOKENS = RNG.integers(0, 320, (2, 150))
U, V = RNG.normal(size=(2, 64))


def test_padded_rows_equal_a_plain_float64_pass(decoder, tiny_model, teacher_force):
    padded = np.where(np.arange(150) < [[150], [40]], TOKENS, -1)
    out = decoder(padded, layers=[2, 0])
    for row, length in enumerate((150, 40)):
        states, logprobs = teacher_force(tiny_model, TOKENS[row, :length])
        np.testing.assert_allclose(out.states[row, :length], states, atol=1e-4)
        np.testing.assert_allclose(
            jax.nn.log_softmax(out.logits[row, :length]), logprobs, atol=1e-4
        )
    np.testing.assert_array_equal(out.layers[:, :, 0], out.states)
    np.testing.assert_allclose(decoder.head(out.states), out.logits, atol=1e-5)


def test_each_edit_changes_what_it_names_and_nothing_else(decoder):
    def layer(*edits):
        return np.asarray(decoder(TOKENS, layers=[1], edits=edits).layers[:, :, 0])

    plain, inside = layer(), (np.arange(150) // 5 == 1)[:, None]
    np.testing.assert_allclose(layer(Add(1, U, range(5, 10))), plain + inside * U, atol=1e-5)
    along = plain @ U / (U @ U)
    np.testing.assert_allclose(layer(Remove(1, 3 * U)), plain - along[..., None] * U, atol=1e-5)
    expected = plain + U
    expected[:, 7] = V + U
    np.testing.assert_allclose(layer(Replace(1, 7, V), Add(1, U)), expected, atol=1e-5)
    np.testing.assert_allclose(layer(Add(0, 0 * U), Remove(1, 0 * U)), plain, atol=1e-5)
    np.testing.assert_allclose(layer(Add(2, U)), plain, atol=1e-5)


def test_different_edits_are_traced_once_and_have_gradients(decoder):
    traces = []

    @jax.jit
    def loss(model, edit):
        traces.append(1)
        return jnp.tanh(model(TOKENS[:, :9], edits=[edit]).logits).mean()

    edits = Add(0, U), Add(1, V, range(2, 4)), Remove(2, U), Replace(1, 3, V)
    assert len({float(loss(decoder, edit)) for edit in edits}) == 4 and len(traces) == 1
    gradient = jax.grad(lambda vector: loss(decoder, Add(1, vector)))(jnp.zeros(64))
    rise = loss(decoder, Add(1, 0.01 * U)) - loss(decoder, Add(1, -0.01 * U))
    assert float(gradient @ U) == pytest.approx(float(rise) / 0.02, rel=0.02)


def test_lists_and_known_arrays_go_through_jit(decoder):
    position, tokens = jnp.array(2), TOKENS[:1, :4].tolist()

    @jax.jit
    def embedded(model, tokens, state, later):
        return model(tokens, layers=[0], edits=(Replace(0, position, state), later)).layers[0, :, 0]

    expected = np.array(decoder.embedding_and_head.embedding[...])[tokens[0]]
    expected[2] = V
    found = embedded(decoder, tokens, V.tolist(), Add(0, U, "generated"))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_bfloat16_runs_under_jit_and_grad(decoder, tiny_model):
    @jax.jit
    @jax.value_and_grad
    def loss(state, model):
        return jnp.square(model(TOKENS[:, :5], edits=[Replace(1, 2, state)]).logits).mean()

    rounded, exact = loss(V, Decoder.load(tiny_model, dtype="bfloat16")), loss(V, decoder)
    for found, expected in zip(rounded, exact, strict=True):
        assert 0 < np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


def test_requests_of_one_prompt_with_different_edits_share_a_batch_and_no_edited_page(decoder):
    prompt, read = TOKENS[0].tolist(), []
    given = [[], [Add(1, U)], [Add(1, U)], [Add(1, V)], [], [Add(0, U, "generated")]]
    given += [[Replace(0, 90, V), Remove(2, U, "generated")], []]
    engine = Engine(decoder, layers=[1], tuning=replace(CPU, burst=3))
    requests = [Request(prompt, 6, edits=edits) for edits in given]
    for done in engine.generate(requests, lambda count, _: read.append(count)):
        edits = [e._replace(start=150) if e.start > 999 else e for e in given[done.index]]
        out = decoder([[*prompt, *done.tokens]], layers=[1], edits=edits)
        np.testing.assert_allclose(done.states, out.states[0, 149:], atol=1e-4)
        np.testing.assert_allclose(done.layers, out.layers[0, 149:], atol=1e-4)
        np.testing.assert_array_equal(done.tokens, out.logits[0, 149:-1].argmax(-1))
    # Four start afresh, two share all, and two share the two pages that end before position 90.
    assert sum(read) == 4 * 149 + 2 * 64


def test_a_zero_edit_changes_no_bit_of_a_chain(decoder):
    given = [Add(0, 0 * U), Remove(1, 0 * U), Add(2, 0 * U, "generated")], []
    requests = [Request(TOKENS[0, :1], 6, edits=edits) for edits in given]
    one, other = Engine(decoder).generate(requests)
    np.testing.assert_array_equal(one.states, other.states)


def test_weights_activations_and_cache_have_their_own_dtypes(make_model):
    def round_weights(weights):
        weights.update({name: weight.astype("bfloat16") for name, weight in weights.items()})

    folder = make_model(edit=round_weights)

    def states(**dtypes):
        (done,) = Engine(Decoder.load(folder, **dtypes)).generate([Request(TOKENS[0, :60], 0)])
        return done.states

    exact = states()
    np.testing.assert_allclose(
        states(dtype="bfloat16", activation_dtype="float32"), exact, atol=1e-5
    )
    assert 1e-4 < np.abs(states(cache_dtype="bfloat16") - exact).max() < 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model([1, 2]), r"\[batch t\]"),
        (lambda model: model([[1, 2], [3]]), "differ in length"),
        (lambda model: model([[320]]), "no token 320"),
        (lambda model: model([[1]], layers=[3]), "no layer 3"),
        (lambda model: model([[1]], edits=[Add(-1, U)]), "no layer -1"),
        (lambda model: model([[1]], edits=[Add(1, U[:5])]), r"\[64\]"),
        (lambda model: model([[1]], edits=[Add(1, U * np.nan)]), "NaN"),
        (lambda model: model([[1]], edits=Add(1, U)), "as a list"),
        (lambda model: model([[1]], edits=[Add(1, U, "generated")]), "range"),
        (lambda model: Replace(1, -1, U), "first token"),
        (lambda model: model([[1, 2]], edits=[Replace(1, 2, U)]), "no position 2"),
        (
            lambda model: next(Engine(model).generate([Request([1], 2, edits=[Add(9, U)])])),
            "no layer",
        ),
    ],
)
def test_bad_input_is_refused_with_its_remedy(decoder, call, message):
    with pytest.raises(ModelError, match=message):
        call(decoder)


@pytest.mark.parametrize("dtype", ["int8", np.float16, "fp8"])
def test_a_dtype_that_would_spoil_the_weights_is_refused(tiny_model, dtype):
    with pytest.raises(ModelError, match="float32 or bfloat16"):
        Decoder.load(tiny_model, dtype=dtype)
