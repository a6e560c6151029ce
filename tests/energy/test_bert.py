import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import erf, softmax

import jaxgeom
from jaxgeom.models import ModelError, TextEncoder
from jaxgeom_models.bert.packing import Encoded, batches

TEXTS = ["ban bel.", "", "fan " * 70, "BAN  bel.", "[PAD] dan?", "sum tot " * 400, "é ☃ 12"]


def reference_states(weights, ids):
    """One unpadded sequence through BERT, in NumPy."""

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-12)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    word, place, kind = (
        weights[f"embeddings.{name}_embeddings.weight"].astype(float)
        for name in ("word", "position", "token_type")
    )
    x = norm(word[ids] + place[: len(ids)] + kind[0], "embeddings")
    for at in ("encoder.layer.0", "encoder.layer.1"):
        q, k, v = (
            np.split(dense(x, f"{at}.attention.self.{part}"), 4, axis=1)
            for part in ("query", "key", "value")
        )
        heads = [softmax(a @ b.T / 8**0.5, axis=1) @ c for a, b, c in zip(q, k, v, strict=True)]
        x = norm(
            x + dense(np.hstack(heads), f"{at}.attention.output.dense"), f"{at}.attention.output"
        )
        wide = dense(x, f"{at}.intermediate.dense")
        x = norm(
            x + dense(wide * (1 + erf(wide / 2**0.5)) / 2, f"{at}.output.dense"), f"{at}.output"
        )
    return x


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [("mean", lambda x: x.mean(0)), ("max", lambda x: x.max(0)), ("cls", lambda x: x[0])],
)
def test_packed_texts_equal_each_text_alone(encoder, tiny_bert, pooling, pool):
    weights = load_file(tiny_bert / "model.safetensors")
    ids = encoder.checkpoint.tokenizer()(TEXTS, truncation=True, max_length=512).input_ids
    vectors, cut = encoder.embed(TEXTS, pooling=pooling)
    expected = [pool(reference_states(weights, each)) for each in ids]
    np.testing.assert_allclose(vectors, expected, atol=2e-5)
    assert np.flatnonzero(cut).tolist() == [5]
    assert (vectors[0] == vectors[3]).all()


def test_bfloat16_is_near_the_reference_and_is_recorded(tiny_bert, tmp_path):
    narrow = TextEncoder.load(tiny_bert, "bfloat16")
    weights = load_file(tiny_bert / "model.safetensors")
    ids = narrow.checkpoint.tokenizer()(TEXTS[:3]).input_ids
    expected = np.array([reference_states(weights, each).mean(0) for each in ids])
    error = np.linalg.norm(narrow.embed(TEXTS[:3]).vectors - expected) / np.linalg.norm(expected)
    assert 1e-5 < error < 0.02
    rows = [{"question": "ban", "steps": ["bel.", f"fan {n}."]} for n in range(3)]
    by_name = jaxgeom.energy(rows, tmp_path, model=tiny_bert, dtype="bfloat16")
    given = jaxgeom.measure_energy(rows, model=narrow)
    assert by_name.options.dtype == given.options.dtype == "bfloat16"
    np.testing.assert_array_equal(by_name["energy_published"], given["energy_published"])
    with pytest.raises(jaxgeom.JaxgeomError, match=r"TextEncoder\.load"):
        jaxgeom.measure_energy(rows, model=TextEncoder.load(tiny_bert), dtype="bfloat16")


def test_googles_tensor_names_load(encoder, make_bert):
    def rename(name):
        old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        return f"bert.{old}"

    renamed = TextEncoder.load(make_bert(rename))
    np.testing.assert_allclose(
        renamed.embed(TEXTS).vectors, encoder.embed(TEXTS).vectors, atol=1e-5
    )


def test_packing_places_every_sequence_once_with_little_padding():
    lengths = np.random.default_rng(0).integers(2, [40] * 3000 + [513] * 30).tolist()
    packed = list(batches([Encoded((7,) * n, n, False) for n in lengths], 1024))
    owners = np.concatenate([batch.owner[batch.owner >= 0] for batch in packed])
    assert sorted(owners) == list(range(len(lengths)))
    assert sum((batch.tokens == 7).sum() for batch in packed) == sum(lengths)
    assert sum(batch.tokens.size for batch in packed) < 1.03 * sum(lengths)
    assert len({batch.tokens.shape for batch in packed}) <= 5


def test_no_texts(encoder):
    assert encoder.embed([]).vectors.shape == (0, 32)


def test_what_cannot_be_used_is_refused_by_name(encoder, make_bert):
    with pytest.raises(ModelError, match="model_type 'roberta'"):
        TextEncoder.load(make_bert(model_type="roberta"))
    with pytest.raises(ModelError, match="hidden_act 'relu'"):
        TextEncoder.load(make_bert(hidden_act="relu"))
    missing = "encoder.layer.1.output.dense.bias"
    with pytest.raises(ModelError, match=missing):
        TextEncoder.load(make_bert(lambda name: None if name == missing else name))
    with pytest.raises(ModelError, match="pooling 'sum'"):
        encoder.embed(["ban"], pooling="sum")
    with pytest.raises(ModelError, match="list of texts"):
        encoder.embed("ban")
