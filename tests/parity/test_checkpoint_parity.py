"""Folders as transformers and peft save them, against what those libraries load from them."""

import shutil

import numpy as np
import pytest

from jaxgeom import Engine, Request
from jaxgeom.models import Checkpoint, Decoder, DecoderConfig, TextEncoder
from tests.energy.conftest import make_bert as make_bert
from tests.models.folders import edit_json
from tests.parity.test_decoder_parity import assert_parity, load_reference

pytestmark = pytest.mark.parity

PROMPT, ENDS = [1, 0, 17, 200, 33, 5, 91], ["embed_tokens", "lm_head"]
# name: (whether the base is tied, the options of LoraConfig)
ADAPTERS = {
    "every linear layer": (False, {"target_modules": "all-linear"}),
    "rslora and patterns": (
        False,
        {
            "target_modules": r".*\.(q|v|down)_proj",
            "use_rslora": True,
            "rank_pattern": {"v_proj": 2, r"^model.layers.1.mlp.down_proj": 6},
            "alpha_pattern": {r"0\.self_attn\..*": 3},
        },
    ),
    "one layer": (True, {"layers_to_transform": [1]}),
    "embedding and head": (False, {"target_modules": ["q_proj", *ENDS]}),
    "tied, embedding": (True, {"target_modules": ["embed_tokens"]}),
    "tied, head": (True, {"target_modules": ["lm_head"]}),
    "tied, kept so": (True, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "copies": (False, {"modules_to_save": [*ENDS, "norm"]}),
    "tied, copied embedding": (True, {"modules_to_save": ["embed_tokens"]}),
    "tied, copied head": (True, {"modules_to_save": ["lm_head"]}),
    "tied, one copy": (True, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
}


def assert_decodes_as(reference, folder):
    (done,) = Engine(Decoder.load(folder), [2]).generate([Request(PROMPT, 8)])
    assert_parity(reference, [2], PROMPT, done.tokens, done.states, 8)


def tune(model, folder, **options):
    """Save an adapter whose every trained weight has moved."""
    import peft
    import torch

    torch.manual_seed(0)
    tuned = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, **options))
    with torch.no_grad():
        for weight in tuned.parameters():
            if weight.requires_grad:
                weight += 0.1 * torch.randn_like(weight)
    tuned.save_pretrained(folder)


def with_adapter(model, folder):
    """Unmerged, as it was trained."""
    import peft

    return peft.PeftModel.from_pretrained(model, folder).eval().get_base_model()


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_alone(make_model, tmp_path, name):
    tied, options = ADAPTERS[name]
    base = make_model(tie_word_embeddings=tied)
    tune(load_reference(base), tmp_path, **options)
    assert_decodes_as(with_adapter(load_reference(base), tmp_path), tmp_path)


def test_an_adapter_with_biases_beside_its_base(make_model):
    folder = make_model(model_type="qwen2", architectures=["Qwen2ForCausalLM"])
    tune(load_reference(folder), folder, bias="all")
    assert_decodes_as(load_reference(folder), folder)


@pytest.mark.parametrize("options", [{}, {"modules_to_save": ENDS}, {"target_modules": ENDS[:1]}])
def test_an_adapter_with_more_tokens(make_model, tmp_path, options):
    base = make_model(tie_word_embeddings=True)
    trained, loaded = load_reference(base), load_reference(base)
    for model in (trained, loaded):
        model.resize_token_embeddings(328, mean_resizing=False)
    tune(trained, tmp_path, **options)
    assert DecoderConfig.from_dict(Checkpoint.open(tmp_path).config).vocab == 328
    assert_decodes_as(with_adapter(loaded, tmp_path), tmp_path)


def test_an_adapter_of_a_bert_classifier(make_bert, tmp_path):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    base, text = make_bert(), "ban del kit."
    load = AutoModelForSequenceClassification.from_pretrained
    tune(load(base), tmp_path, task_type="SEQ_CLS", target_modules=["query", "dense"])
    with torch.no_grad():
        inputs = AutoTokenizer.from_pretrained(base)(text, return_tensors="pt")
        expected = with_adapter(load(base), tmp_path).bert(**inputs).last_hidden_state.mean(1)
    np.testing.assert_allclose(
        TextEncoder.load(tmp_path).embed([text]).vectors, expected, atol=1e-4
    )


def test_a_tied_config_with_a_head_of_its_own(make_model):
    folder = make_model()
    edit_json(folder / "config.json", tie_word_embeddings=True)
    assert_decodes_as(load_reference(folder), folder)


def test_a_model_that_transformers_saves_again_is_the_same(tiny_model, make_model, tmp_path):
    folder = shutil.copytree(
        tiny_model, tmp_path / "again", ignore=lambda *_: ["model.safetensors"]
    )
    load_reference(tiny_model).save_pretrained(folder, max_shard_size="100KB")
    assert Checkpoint.open(folder).revision == Checkpoint.open(tiny_model).revision
    load_reference(make_model(seed=1)).save_pretrained(folder)
    assert_decodes_as(load_reference(folder), folder)


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
@pytest.mark.parametrize("stated", [{}, {"num_attention_heads": 64, "rope_theta": 7.0}])
def test_what_a_config_leaves_out_is_as_in_transformers(family, stated):
    from transformers import AutoConfig

    full = AutoConfig.for_model(family, **stated).to_dict()
    assert DecoderConfig.from_dict({"model_type": family, **stated}) == DecoderConfig.from_dict(
        full
    )
