"""The decoder and the engine against transformers in float32."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

import jaxgeom
from jaxgeom import Engine, Request
from jaxgeom.engine.tuning import CPU
from jaxgeom.models import Checkpoint, Decoder, DecoderConfig
from jaxgeom_models.decoder_config import KNOWN_MODELS
from jaxgeom_models.rope import frequencies, rotation

pytestmark = pytest.mark.parity

SMALL_LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
LIKE_8B = {"num_attention_heads": 32, "head_dim": 16}
LIKE_70B = {"num_attention_heads": 64, "head_dim": 16, "max_position_embeddings": 131072}
QWEN2 = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"]}
QWEN3 = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}
YARN = {"factor": 4.0, "original_max_position_embeddings": 512}
VARIANTS = {
    "8b": LIKE_8B,
    "70b": LIKE_70B | {"rope_scaling": LLAMA3},
    "70b, new spelling": LIKE_70B
    | {"rope_parameters": LLAMA3 | {"rope_theta": 500000.0}, "drop": ["rope_theta"]},
    "tied, odd heads, large epsilon": {
        "tie_word_embeddings": True,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "hidden_size": 72,
        "rms_norm_eps": 1e-2,
    },
    "mistral": {
        "model_type": "mistral",
        "architectures": ["MistralForCausalLM"],
        "sliding_window": 100,
    },
    # As DeepSeek-R1-Distill-Qwen has it, with a window that is stated and not used.
    "qwen2": QWEN2 | {"sliding_window": 100, "use_sliding_window": False, "max_window_layers": 1},
    "qwen3": QWEN3,
    "qwen3, yarn, past the stated context": QWEN3
    | {"max_position_embeddings": 640, "rope_scaling": YARN | {"rope_type": "yarn"}},
    "linear, past the stated context": {
        "max_position_embeddings": 640,
        "rope_scaling": {"type": "linear", "factor": 3},
    },
}
PROMPTS = [[1, 0, *np.random.default_rng(n).integers(0, 320, n).tolist()] for n in (3, 70, 1500)]


def load_reference(model, dtype="float32"):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(model, dtype=dtype)


def teacher_forced(reference, prompt, tokens):
    import torch

    with torch.inference_mode():
        states = reference.model(torch.tensor([[*prompt, *tokens]])).last_hidden_state
        return states[0, len(prompt) - 1 :].float().numpy()


def relative_error(states, expected):
    return np.linalg.norm(states - expected, axis=1) / np.linalg.norm(expected, axis=1)


def assert_parity(reference, stops, prompt, tokens, states, max_new_tokens):
    import torch

    ids = torch.tensor([list(prompt)])
    options = {"do_sample": False, "eos_token_id": stops, "pad_token_id": stops[0]}
    greedy = reference.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_new_tokens, **options
    )
    assert tokens.tolist() == greedy[0, len(prompt) :].tolist()
    assert relative_error(states, teacher_forced(reference, prompt, tokens)).max() < 1e-4


def on_eight_devices(run_python, model, mesh, stops, prompts, max_new_tokens, scratch):
    run_python(f"""
from dataclasses import replace

import numpy as np
from jaxgeom import Engine, Request
from jaxgeom.engine.tuning import CPU
from jaxgeom.models import Decoder, make_mesh
decoder = Decoder.load({str(model)!r}, mesh=make_mesh(*{mesh}))
for done in Engine(decoder, {stops}).generate([Request(p, {max_new_tokens}) for p in {prompts}]):
    np.savez({str(scratch)!r} + f"/{{done.index}}.npz", tokens=done.tokens, states=done.states)
""")
    return [dict(np.load(scratch / f"{index}.npz")) for index in range(len(prompts))]


@pytest.mark.parametrize("variant", VARIANTS)
def test_tiny_checkpoints(make_model, variant):
    model = make_model(**VARIANTS[variant])
    reference = load_reference(model)
    for done in Engine(Decoder.load(model), [2]).generate([Request(p, 40) for p in PROMPTS]):
        assert_parity(reference, [2], PROMPTS[done.index], done.tokens, done.states, 40)


@pytest.mark.parametrize("spelling", ["rope_scaling", "rope_parameters"])
@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "linear", "factor": 2.5},
        LLAMA3,
        {"type": "yarn", "factor": 4.0},
        *(
            {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768} | more
            for more in (
                {},
                {"factor": None},
                {"attention_factor": 0.9},
                {"attn_factor": 0.88},
                {"mscale": 0.7},
                {"mscale": 0.7, "mscale_all_dim": 1.3},
                {"beta_fast": 16, "beta_slow": 2, "truncate": False},
                {"original_max_position_embeddings": 64},
            )
        ),
    ],
)
def test_scaled_rotations_are_those_of_transformers(spelling, scaling):
    from transformers import Qwen3Config
    from transformers.models.qwen3.modeling_qwen3 import Qwen3RotaryEmbedding

    theta = {"rope_theta": 1e6}
    rope = (
        {spelling: scaling} | theta if spelling == "rope_scaling" else {spelling: scaling | theta}
    )
    stated = QWEN3 | rope | {"max_position_embeddings": 98304}
    config = DecoderConfig.from_dict(stated)
    expected = Qwen3RotaryEmbedding(Qwen3Config.from_dict(deepcopy(stated)))
    np.testing.assert_allclose(frequencies(config), expected.inv_freq.numpy(), rtol=1e-6)
    cosines, _ = rotation(config, np.zeros(1))
    np.testing.assert_allclose(cosines, expected.attention_scaling, rtol=1e-6)


@pytest.mark.parametrize(
    ("variant", "mesh"),
    [
        ("8b", (1, 8)),
        ("8b", (8, 1)),
        ("70b", (1, 8)),
        ("70b", (2, 4)),
        ("tied, odd heads, large epsilon", (2, 4)),
    ],
)
def test_tiny_checkpoints_on_eight_devices(make_model, run_python, tmp_path, variant, mesh):
    model = make_model(**VARIANTS[variant])
    reference = load_reference(model)
    results = on_eight_devices(run_python, model, mesh, [2], PROMPTS, 40, tmp_path)
    for prompt, result in zip(PROMPTS, results, strict=True):
        assert_parity(reference, [2], prompt, **result, max_new_tokens=40)


def test_smollm2_on_one_and_on_eight_devices(run_python, tmp_path):
    checkpoint, reference = Checkpoint.open(SMALL_LLAMA), load_reference(SMALL_LLAMA)
    assert DecoderConfig.from_dict(checkpoint.config) == KNOWN_MODELS[SMALL_LLAMA]
    stops = sorted(checkpoint.stop_tokens())
    questions = ["What is the capital of France?", "Tom has 3 bags of 12 apples. How many in all?"]
    questions.append("Summarise this. " + " ".join(f"Clause {n} binds." for n in range(100)))
    chats = [[{"role": "user", "content": question}] for question in questions]
    prompts = checkpoint.tokenizer().apply_chat_template(chats, add_generation_prompt=True)
    prompts = prompts["input_ids"]

    done = list(Engine(Decoder.load(checkpoint), stops).generate([Request(p, 40) for p in prompts]))
    assert {each.stop_reason for each in done} == {"stop", "length"}
    for each in done:
        assert_parity(reference, stops, prompts[each.index], each.tokens, each.states, 40)
    results = on_eight_devices(run_python, SMALL_LLAMA, (1, 8), stops, prompts, 40, tmp_path)
    for prompt, result in zip(prompts, results, strict=True):
        assert_parity(reference, stops, prompt, **result, max_new_tokens=40)


def test_a_stored_run_equals_the_papers_second_pass(tmp_path):
    reference = load_reference(SMALL_LLAMA)
    for chain in jaxgeom.collect(
        SMALL_LLAMA, tmp_path, task="synthetic", limit=4, max_new_tokens=24
    ):
        expected = teacher_forced(reference, chain.prompt_tokens, chain.tokens)
        assert relative_error(chain.states, expected).max() < 1e-3  # float16


def test_bfloat16_error_out_to_8000_positions_is_at_most_twice_that_of_transformers(make_model):
    def round_to_bfloat16(weights):
        weights.update({name: weight.astype("bfloat16") for name, weight in weights.items()})

    model = make_model(
        edit=round_to_bfloat16,
        **VARIANTS["70b"] | {"num_attention_heads": 8, "num_key_value_heads": 1, "head_dim": 128},
    )
    text = np.random.default_rng(0).integers(0, 320, 8000).tolist()
    prompts = [text[:length] for length in (100, 2000, 8000)]
    exact, rounded = load_reference(model), load_reference(model, "bfloat16")
    engine = Engine(Decoder.load(model, dtype="bfloat16"))
    for done in engine.generate([Request(prompt, 48) for prompt in prompts]):
        expected = teacher_forced(exact, prompts[done.index], done.tokens)
        ours = relative_error(done.states, expected)
        theirs = relative_error(teacher_forced(rounded, prompts[done.index], done.tokens), expected)
        print(len(prompts[done.index]), ours.mean(), theirs.mean())
        assert 0 < ours.mean() <= 2 * theirs.mean() and ours.max() <= 2 * theirs.max()


@pytest.mark.parametrize(("variant", "layers"), [("qwen3", [0, 1, 2, 3]), ("70b", [2])])
def test_layer_states_are_transformers_hidden_states(make_model, variant, layers):
    import torch

    model = make_model(**VARIANTS[variant], num_hidden_layers=3)
    tuning = replace(CPU, layers_per_call=2, burst=3)
    engine = Engine(Decoder.load(model), layers=layers, tuning=tuning)
    (done,) = engine.generate([Request(PROMPTS[1], 10)])
    with torch.inference_mode():
        ids = torch.tensor([[*PROMPTS[1], *done.tokens]])
        hidden = load_reference(model)(ids, output_hidden_states=True).hidden_states
    for place, layer in enumerate(layers):
        assert relative_error(done.layers[:, place], hidden[layer][0, -11:].numpy()).max() < 1e-4
