import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]

# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C need it to arrive.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Workers would fight over a card, so an accelerator is tested only on request, and in float32.
if os.environ.setdefault("JAX_PLATFORMS", "cpu") != "cpu":
    import jaxgeom_models.decoder

    jaxgeom_models.decoder.default_dtype = lambda: "float32"

TINY_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 8,
    "vocab_size": 320,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def pytest_configure(config):
    # The quick tests mostly wait for the compiler, which is faster without its last optimisations.
    if "not slow" in config.option.markexpr and os.environ["JAX_PLATFORMS"] == "cpu":
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.fixture(scope="session")
def shared():
    """Reference data kept beside the checkout; tests that need it are skipped without it."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data is not here")
    return folder


@pytest.fixture(scope="session")
def run_python():
    """Run code in a new process with simulated CPU devices, and return what it printed."""

    def run(code, devices=8):
        environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        done = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True, cwd=ROOT
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def save_tiny_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TINY_CONFIG["vocab_size"],
        special_tokens=["<|pad|>", "<s>", "</s>", "<|eot_id|>", "<|user|>", "<|assistant|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    corpus = "Think step by step, then give the answer. Final: Answer: Verdict: A B C D E number"
    tokenizer.train_from_iterator([corpus], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": CHAT_TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def random_weights(config, seed):
    rng = np.random.default_rng(seed)
    d, mlp, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    layer = {
        "input_layernorm.weight": (d,),
        "post_attention_layernorm.weight": (d,),
        "self_attn.q_proj.weight": (queries, d),
        "self_attn.k_proj.weight": (keys, d),
        "self_attn.v_proj.weight": (keys, d),
        "self_attn.o_proj.weight": (d, queries),
        "mlp.gate_proj.weight": (mlp, d),
        "mlp.up_proj.weight": (mlp, d),
        "mlp.down_proj.weight": (d, mlp),
    }
    if config["model_type"] == "qwen2":
        layer |= {f"self_attn.{n}_proj.bias": (keys if n != "q" else queries,) for n in "qkv"}
    if config["model_type"] == "qwen3":
        layer |= {f"self_attn.{n}_norm.weight": (head,) for n in "qk"}
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], d), "model.norm.weight": (d,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], d)
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return {
        name: (
            rng.normal(0, 1.5 / shape[1] ** 0.5, shape)
            if len(shape) == 2
            else rng.normal(1, 0.2, shape)
        ).astype(np.float32)
        for name, shape in shapes.items()
    }


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """Save a tiny random decoder with a tokenizer; `edit` may change its weights in place."""
    from safetensors.numpy import save_file

    def make(seed=0, edit=None, drop=(), **changes):
        folder = tmp_path_factory.mktemp("model")
        config = {k: v for k, v in (TINY_CONFIG | changes).items() if k not in drop}
        weights = random_weights(config, seed)
        if edit:
            edit(weights)
        (folder / "config.json").write_text(json.dumps(config))
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        save_tiny_tokenizer(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def tiny_model(make_model):
    return make_model()


@pytest.fixture(scope="session")
def make_run():
    """Write a run folder without a model. Each keyword is a record field, one value per chain."""
    from jaxgeom.store.chain import Chain, ChainRecord
    from jaxgeom.store.run import Run
    from jaxgeom.store.shard import narrow
    from jaxgeom.store.writer import RunWriter, sole_writer

    def chain(index, states, before_answer=None, tokens=None, **fields):
        count = max(len(states) - 1, 0)
        example = fields.get("example", index)
        defaults = {"example": example, "sample": 0, "id": str(example), "stop_reason": "stop"}
        defaults |= {"prompt_hash": str(example), "prompt": f"Question {example}", "text": ""}
        if before_answer is None:
            before_answer = np.full(states.shape[1], np.nan)
        return Chain(
            narrow(np.asarray(states)),
            np.array([1, 7], np.int32),
            np.zeros(count, np.int32) if tokens is None else np.asarray(tokens, np.int32),
            np.zeros(count, np.float32),
            narrow(np.asarray(before_answer)),
            ChainRecord(**defaults | fields),
        )

    def make(folder, states, identity=None, **fields):
        folder = Path(folder)
        identity = {
            **{"model": "planted", "revision": "0" * 40, "dtype": "float32", "task": "prompts"},
            **{"examples": len(states), "samples": 1, "data_hash": "0", "max_new_tokens": 512},
            **{"temperature": 0.0, "seed": 0, "delimiter": None, "max_prompt_tokens": 7000},
            **(identity or {}),
        }
        with sole_writer(folder):
            writer = RunWriter(folder, identity)
            writer.begin({"task_title": "Planted", "data_source": "a test", "rows_skipped": 0}, {})
            with writer.committing() as add:
                for index, each in enumerate(states):
                    made = chain(index, each, **{name: fields[name][index] for name in fields})
                    add(lambda made=made: made)
        return Run.open(folder)

    return make
