import numpy as np
import pytest

import jaxgeom
from jaxgeom.models import Checkpoint
from tests.engine.conftest import teacher_force as teacher_force

RIGHT, WRONG = "0", "3"


@pytest.fixture(scope="session")
def planted_model(make_model, tiny_model):
    """From layer 1 on, axis 0 says whether the prompt has z or y, and makes it write 0 or 3."""
    token = Checkpoint.open(tiny_model).tokenizer().convert_tokens_to_ids

    def plant(weights):
        embedding, head = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
        for name, weight in weights.items():
            if "o_proj" in name or "down_proj" in name:
                weight *= 0.1
                weight[0] = 0
        embedding[:, :2] = head[:, 0] = 0
        embedding[token(["z", "y"]), 1] = 1, -1
        head[token([RIGHT, WRONG]), 0] = 8, -8
        embedding[token(WRONG)] = embedding[token(RIGHT)]
        attention = "model.layers.0.self_attn."
        weights[attention + "q_proj.weight"][:] = 0
        weights[attention + "v_proj.weight"][0] = np.eye(64)[1]
        weights[attention + "o_proj.weight"][0, 0] = 2

    return make_model(edit=plant)


@pytest.fixture(scope="session")
def planted_run(planted_model, tmp_path_factory):
    """Answers are forced, and those of prompts with z are correct. `coin` means nothing."""
    rng = np.random.default_rng(0)
    rows = [
        {
            "prompt": "zy"[number % 2] * 40 + "".join(rng.choice([*"abcdefgh"], 12)),
            "answer": RIGHT * 16,
            "coin": rng.choice(["heads", "tails"]).item(),
            "colour": ["red", "green", "blue"][number % 3],
            "rare": number == 0,
            "same": "one",
        }
        for number in range(100)
    ]
    folder = tmp_path_factory.mktemp("planted") / "run"
    return jaxgeom.collect(planted_model, folder, data=rows, delimiter="Answer:", max_new_tokens=6)


@pytest.fixture
def no_weights(planted_run, monkeypatch):
    def load(*_, **__):
        raise AssertionError("The weights were loaded.")

    monkeypatch.setattr("jaxgeom.models.Decoder.load", load)
