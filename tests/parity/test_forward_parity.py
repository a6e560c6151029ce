"""The decoder's own forward pass, its edits and their gradient, against transformers with hooks."""

import pickle

import numpy as np
import pytest

from jaxgeom import Request
from jaxgeom.edits import Add, Remove, Replace

pytestmark = pytest.mark.parity

MODELS = {
    "llama": {},
    "tied": {"tie_word_embeddings": True},
    "mistral": {"model_type": "mistral", "architectures": None, "sliding_window": 100},
    "qwen2": {"model_type": "qwen2", "architectures": None},
    "qwen3": {"model_type": "qwen3", "architectures": None},
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
OURS = """
import jax, numpy as np
from jaxgeom import edits
from jaxgeom.models import Decoder, make_mesh
model = Decoder.load({model!r}, mesh=make_mesh(*{mesh}))
given = np.load({folder!r} + "/given.npz")

@jax.jit
def loss(vector, model, tokens):
    out = model(tokens, layers="all", edits=[edits.Add(1, vector)])
    return -jax.nn.log_softmax(out.logits)[..., 7].mean(), out

gradient, out = jax.grad(loss, has_aux=True)(given["vector"], model, given["tokens"])
lens = model.head(model.final_norm(out.layers[:, -1, 1]))
np.savez({folder!r} + "/ours.npz", gradient=gradient, lens=lens, **out._asdict())
"""


def load_reference(model):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(model, dtype="float32").requires_grad_(False)


def edit_layer(reference, layer, change):
    blocks = reference.model.layers
    if layer == len(blocks):
        return reference.model.norm.register_forward_hook(lambda _, __, output: change(output))
    return blocks[layer].register_forward_pre_hook(lambda _, given: (change(given[0]), *given[1:]))


def assert_close(ours, theirs):
    theirs = theirs.detach().numpy()
    assert ours.shape == theirs.shape
    assert (np.linalg.norm(ours - theirs, axis=-1) / np.linalg.norm(theirs, axis=-1)).max() < 1e-4


@pytest.mark.parametrize(
    ("name", "mesh"),
    [*((name, (1, 1)) for name in MODELS), ("llama", (1, 8)), ("qwen3", (2, 4)), ("tied", (8, 1))],
)
def test_logits_states_layers_and_gradient(make_model, run_python, tmp_path, name, mesh):
    import torch

    real = name == "smollm2"
    model = MODELS[name] if real else str(make_model(num_hidden_layers=3, **MODELS[name]))
    reference, rng = load_reference(model), np.random.default_rng(0)
    tokens = rng.integers(0, 320, (2, 20) if real else (2, 600))
    vector = rng.normal(0, 0.3, reference.config.hidden_size).astype(np.float32)
    np.savez(tmp_path / "given.npz", tokens=tokens, vector=vector)
    run_python(OURS.format(model=model, mesh=mesh, folder=str(tmp_path)), mesh[0] * mesh[1])
    ours = np.load(tmp_path / "ours.npz")

    added = torch.tensor(vector, requires_grad=True)
    edit_layer(reference, 1, lambda x: x + added)
    out = reference(torch.tensor(tokens), output_hidden_states=True)
    (-out.logits.log_softmax(-1)[..., 7].mean()).backward()
    hidden = list(out.hidden_states)
    hidden[1] = hidden[1] + added  # transformers records it before the hook
    assert_close(ours["logits"], out.logits)
    assert_close(ours["states"], hidden[-1])
    assert_close(ours["layers"], torch.stack(hidden, 2))
    assert_close(ours["gradient"], added.grad)
    assert_close(ours["lens"], reference.lm_head(reference.model.norm(hidden[1][:, -1])))


GENERATE = """
import pathlib, pickle
from jaxgeom import Engine
from jaxgeom.models import Decoder, make_mesh
file = pathlib.Path({file!r})
engine = Engine(Decoder.load({model!r}, mesh=make_mesh(*{mesh})))
file.write_bytes(pickle.dumps(list(engine.generate(pickle.loads(file.read_bytes())))))
"""


@pytest.mark.parametrize("mesh", [(1, 1), (2, 4)])
def test_edited_generation_equals_transformers_with_the_same_hooks(
    make_model, run_python, tmp_path, mesh
):
    import torch

    model, rng = make_model(num_hidden_layers=3), np.random.default_rng(0)
    prompt, (u, v, w) = rng.integers(0, 320, 200).tolist(), torch.tensor(rng.normal(size=(3, 64)))
    u, v, w, position = u.float(), v.float(), w.float(), lambda x: torch.arange(x.shape[1])[:, None]
    cases = [
        ([], {}),
        ([Add(1, u)], {1: lambda x: x + u}),
        ([Add(2, u, "generated")], {2: lambda x: x + (position(x) >= 200) * u}),
        (
            [Replace(0, 150, w), Remove(3, v)],
            {
                0: lambda x: torch.where(position(x) == 150, w, x),
                3: lambda x: x - (x @ v)[..., None] * v / (v @ v),
            },
        ),
        ([], {}),
        ([Add(0, 0 * u), Remove(1, 0 * u)], {}),
    ]
    requests = [Request(prompt, 12, edits=edits) for edits, _ in cases]
    (file := tmp_path / "chains").write_bytes(pickle.dumps(requests))
    run_python(GENERATE.format(file=str(file), model=str(model), mesh=mesh), mesh[0] * mesh[1])
    completions = pickle.loads(file.read_bytes())
    assert len(completions) == len(cases)
    for done in completions:
        reference = load_reference(model)
        for layer, change in cases[done.index][1].items():
            edit_layer(reference, layer, change)
        states = reference.model(torch.tensor([[*prompt, *done.tokens]]))[0][0, 199:]
        assert_close(done.states, states)
        assert done.tokens.tolist() == reference.lm_head(states)[:-1].argmax(-1).tolist()
