import json
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jaxgeom.models import Checkpoint, Decoder, DecoderConfig, ModelError, TextEncoder, make_mesh
from jaxgeom_models import sharding
from jaxgeom_models.decoder_config import KNOWN_MODELS
from tests.energy.conftest import make_bert as make_bert
from tests.models import folders
from tests.models.folders import EMBEDDING, HEAD, QUERY, WEIGHTS, edit_json, edit_weights, read

SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 1024,
}


def test_both_spellings_of_rope_are_read(tiny_model):
    base = Checkpoint.open(tiny_model).config | {"rms_norm_eps": 1e-3}
    del base["rope_theta"]
    old = DecoderConfig.from_dict(base | {"rope_theta": 1234.0, "rope_scaling": SCALING})
    new = DecoderConfig.from_dict(base | {"rope_parameters": SCALING | {"rope_theta": 1234.0}})
    assert old == new
    assert (old.rope_theta, old.rope_scaling.factor, old.norm_eps) == (1234, 8, 1e-3)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "GPT2LMHeadModel"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "factor"),
        ({"rope_scaling": {"type": "yarn", "factor": 4, "mscale": "1"}}, "mscale"),
        ({"rope_scaling": {"type": "linear", "factor": -2}}, "factor"),
        ({"model_type": "qwen3_moe"}, "mixtures of experts"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "factor"),
        ({"attention_bias": True}, "attention_bias"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"layer_types": ["sliding_attention", "full_attention"]}, "layer_types"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"num_key_value_heads": 5}, "num_key_value_heads"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tiny_model, change, name):
    with pytest.raises(ModelError, match=name):
        DecoderConfig.from_dict(Checkpoint.open(tiny_model).config | change)


@pytest.mark.parametrize("name", ["Meta-Llama-3-8B-Instruct", "Llama-3.1-70B-Instruct"])
def test_known_shapes_are_those_of_the_published_configs(shared, name):
    config = Checkpoint.open(shared / "model-configs" / name).config
    assert DecoderConfig.from_dict(config) == KNOWN_MODELS[f"meta-llama/{name}"]


def test_a_tied_head_is_the_embedding(make_model):
    model = make_model(tie_word_embeddings=True)
    stored = load_file(model / "model.safetensors")["model.embed_tokens.weight"]
    np.testing.assert_array_equal(Decoder.load(model).embedding_and_head.head[...], stored)


@pytest.mark.parametrize("name", ["lm_head.weight", "model.layers.1.mlp.up_proj.weight"])
def test_a_missing_tensor_is_named(make_model, name):
    with pytest.raises(ModelError, match=name):
        Decoder.load(make_model(edit=lambda weights: weights.pop(name)))


def test_a_tensor_of_another_shape_is_named(make_model):
    model = make_model(edit=lambda weights: weights.update({"model.norm.weight": np.ones(3)}))
    with pytest.raises(ModelError, match=r"model.norm.weight has shape \(3,\)"):
        Decoder.load(model)


def test_a_checkpoint_in_several_files_loads_and_a_lost_one_is_named(folder):
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for file in set(files.values()):
        save_file({name: weights[name] for name in files if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    loaded = Decoder.load(folder).layers[1].down[...]
    np.testing.assert_array_equal(loaded, weights["model.layers.1.mlp.down_proj.weight"])
    (folder / "part-1.safetensors").unlink()
    with pytest.raises(ModelError, match=r"part-1\.safetensors"):
        Decoder.load(folder)


def test_a_truncated_checkpoint_is_refused(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(ModelError, match="truncated"):
        Decoder.load(folder)


def test_every_configs_end_token_stops(folder):
    config = Checkpoint.open(folder).config | {"eos_token_id": 11}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text('{"eos_token_id": [12, 0]}')
    # 2 is the tokenizer's, and 3 is Llama 3's end of turn.
    assert Checkpoint.open(folder).stop_tokens() == {0, 2, 3, 11, 12}


@pytest.mark.parametrize("on_the_hub", [False, True])
def test_a_head_that_differs_is_not_tied(folder, hub, on_the_hub):
    def all_but_the_last_row(weights):
        weights[HEAD][:-1] = weights[EMBEDDING][:-1]

    edit_weights(folder, all_but_the_last_row)
    edit_json(folder / "config.json", tie_word_embeddings=True)
    hub.models["a/model"] = {"commit": folder}
    checkpoint = Checkpoint.open("a/model" if on_the_hub else folder)
    assert checkpoint.config and checkpoint.identity and WEIGHTS not in hub.sent
    assert not Decoder.load(checkpoint).config.tied_head
    np.testing.assert_array_equal(read(checkpoint, HEAD), load_file(folder / WEIGHTS)[HEAD])


@pytest.mark.parametrize("kept", [[HEAD], [HEAD, EMBEDDING]])
def test_a_tied_matrix_may_be_saved_under_either_name(make_model, kept):
    def rename(weights):
        weights.update(dict.fromkeys(kept, weights.pop(EMBEDDING)))

    assert Decoder.load(make_model(edit=rename, tie_word_embeddings=True)).config.tied_head


@pytest.mark.parametrize("on_the_hub", [False, True])
@pytest.mark.parametrize("shards_left", [False, True])
def test_one_file_goes_before_a_stale_index(folder, make_model, hub, on_the_hub, shards_left):
    folders.into_shards(folder)
    for shard in [] if shards_left else folder.glob("part-*"):
        shard.unlink()
    (make_model(seed=1) / WEIGHTS).rename(folder / WEIGHTS)
    hub.models["a/model"] = {"commit": folder}
    found = read(Checkpoint.open("a/model" if on_the_hub else folder), HEAD)
    np.testing.assert_array_equal(found, load_file(folder / WEIGHTS)[HEAD])


def test_shards_on_the_hub_are_downloaded(folder, hub):
    expected = load_file(folder / WEIGHTS)[HEAD]
    folders.into_shards(folder)
    hub.models["a/model"] = {"commit": folder}
    np.testing.assert_array_equal(read(Checkpoint.open("a/model"), HEAD), expected)


@pytest.mark.parametrize(
    "name",
    [
        f"{QUERY}.bias",
        f"{QUERY}.weight_scale",
        f"{QUERY}.lora_A.default.weight",
        "model.layers.0.self_attn.q_norm.weight",
        "model.norm.bias",
        "lm_head.bias",
    ],
)
def test_a_tensor_that_would_be_left_out_is_refused(folder, name):
    edit_weights(folder, lambda weights: weights.update({name: np.ones(128, np.float32)}))
    with pytest.raises(ModelError, match=name):
        Decoder.load(folder)


def test_buffers_other_heads_and_dropped_layers_are_ignored(folder):
    names = ("model.layers.0.self_attn.rotary_emb.inv_freq", "v_head.summary.weight")
    edit_weights(folder, lambda weights: weights.update(dict.fromkeys(names, np.ones(4))))
    edit_json(folder / "config.json", num_hidden_layers=1)
    assert Decoder.load(folder).config.layers == 1


@pytest.mark.parametrize(("dtype", "named"), [("int8", "I8"), ("float8_e4m3fn", "F8_E4M3")])
def test_quantised_weights_are_refused(folder, make_bert, dtype, named):
    for model, load, name in (
        (folder, Decoder.load, f"{QUERY}.weight"),
        (make_bert(), TextEncoder.load, "encoder.layer.0.output.dense.weight"),
    ):
        weights = load_file(model / WEIGHTS)
        save_file(weights | {name: weights[name].astype(dtype)}, model / WEIGHTS)
        with pytest.raises(ModelError, match=rf"{name}.*quantised \({named}\)"):
            load(model)


def test_a_bert_with_a_tensor_that_would_be_left_out_is_refused(make_bert):
    model, name = make_bert(), "encoder.layer.0.attention.self.distance_embedding.weight"
    edit_weights(model, lambda weights: weights.update({name: np.ones((3, 8))}))
    with pytest.raises(ModelError, match=name):
        TextEncoder.load(model)


def test_a_mesh_larger_than_the_machine_is_refused():
    with pytest.raises(ModelError, match="64x2 mesh"):
        make_mesh(64, 2)


def test_gpus_on_two_nodes_make_a_mesh(monkeypatch):
    cards = [
        SimpleNamespace(id=i, platform="gpu", device_kind="H100", slice_index=i // 8)
        for i in range(16)
    ]
    monkeypatch.setattr(sharding, "Mesh", lambda grid, *_: grid)
    assert [[card.slice_index for card in row] for row in make_mesh(2, 8, cards)] == [
        [0] * 8,
        [1] * 8,
    ]


def test_a_later_mistrals_tokenizer_is_repaired_and_not_just_warned_of(folder):
    # transformers takes any Mistral with over 100,000 tokens for one of those.
    words = json.loads((folder / "tokenizer.json").read_text())
    words["model"]["vocab"] |= {f"spare{n}": n for n in range(320, 101_000)}
    (folder / "tokenizer.json").write_text(json.dumps(words))
    config = Checkpoint.open(folder).config | {"model_type": "mistral"}
    (folder / "config.json").write_text(json.dumps(config))
    splitter = Checkpoint.open(folder).tokenizer().backend_tokenizer.pre_tokenizer
    assert [piece for piece, _ in splitter.pre_tokenize_str("McCoy")] == ["Mc", "Coy"]
