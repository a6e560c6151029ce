"""Edits to a model folder, made as its owner would make them."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
QUERY = "model.layers.1.self_attn.q_proj"


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def edit_weights(folder, edit, file=WEIGHTS):
    weights = load_file(folder / file)
    edit(weights)
    save_file(weights, folder / file, {"format": "pt"})


def nudge(weights):
    """The smallest change, far from a first row."""
    key = weights["model.layers.1.self_attn.k_proj.weight"]
    key[-1, -1] = np.nextafter(key[-1, -1], np.float32(9))


def into_shards(folder):
    weights = load_file(folder / WEIGHTS)
    (folder / WEIGHTS).unlink()
    files = {name: f"part-{index % 3}.safetensors" for index, name in enumerate(weights)}
    for file in set(files.values()):
        save_file({name: weights[name] for name in files if files[name] == file}, folder / file)
    edit_json(folder / INDEX, weight_map=files)


def set_template(folder, ending):
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}" + ending + "{% endfor %}"
    )


def save_adapter(folder, extra=None, seed=0, **options):
    """A rank-2 adapter of one query matrix, in peft's layout. Returns B @ A."""
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(size=shape).astype(np.float32) for shape in [(2, 64), (128, 2)])
    tensors = {f"{QUERY}.lora_A.weight": a, f"{QUERY}.lora_B.weight": b, **(extra or {})}
    folder.mkdir(exist_ok=True)
    named = {f"base_model.model.{name}": value for name, value in tensors.items()}
    save_file(named, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "target_modules": ["q_proj"]}
    edit_json(folder / "adapter_config.json", **config | options)
    return b @ a


def read(checkpoint, name, dtype="float32"):
    import jax

    tensors, device = checkpoint.tensors(), jax.sharding.SingleDeviceSharding(jax.devices()[0])
    return np.asarray(tensors.read(name, tensors.stored[name].shape, device, dtype))
