import shutil

import numpy as np
import pytest

import jaxgeom

ROWS = [{"question": f"What is {n} and {7 * n}?", "answer": f"#### {8 * n}"} for n in range(1, 11)]


@pytest.fixture(scope="session")
def counter(make_model, tiny_model):
    """A random model that keeps to lines such as "xy 37". Its digits depend on all it has read."""
    tokenizer = jaxgeom.models.Checkpoint.open(tiny_model).tokenizer()

    def ids(characters):
        return [tokenizer.encode(each, add_special_tokens=False)[0] for each in characters]

    # After these tokens, how strongly each of the others is drawn. Any other token is like "y".
    digits = ids("0123456789")
    grammar = [
        (ids("y"), [(ids(" "), 30)]),
        (ids(" "), [(digits, 30)]),
        (digits, [(ids("\n"), 36), (digits, 30), ([2], 29)]),
        (ids("\n"), [(ids("x"), 30)]),
        (ids("x"), [(ids("y"), 30)]),
    ]

    def edit(weights):
        head, embedding = weights["lm_head.weight"], weights["model.embed_tokens.weight"]
        for name in weights:
            if "o_proj" in name or "down_proj" in name:
                weights[name][:5] = 0
        head[:, :5], embedding[:, :5], weights["model.norm.weight"][:5] = 0, np.eye(5)[0], 1
        for place, (tokens, following) in enumerate(grammar):
            embedding[tokens, :5] = np.eye(5)[place]
            for drawn, strength in following:
                head[drawn, place] = strength

    return make_model(seed=3, edit=edit)


@pytest.fixture(scope="session")
def collected(counter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("collected") / "run"
    return jaxgeom.collect(
        counter, folder, task="gsm8k", data=ROWS, max_new_tokens=40, layers="all"
    )


@pytest.fixture
def run(collected, tmp_path):
    return jaxgeom.Run(shutil.copytree(collected.path, tmp_path / "run"))


@pytest.fixture(scope="session")
def forked(collected, tmp_path_factory):
    run = jaxgeom.Run(shutil.copytree(collected.path, tmp_path_factory.mktemp("forked") / "run"))
    return run, jaxgeom.fork(run)
