"""Runs of written-out chains, whose steps are known by how they were put together."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pytest

from jaxgeom.chains.steps import Steps
from jaxgeom.store.chain import Chain, ChainRecord
from jaxgeom.store.run import Run
from jaxgeom.store.writer import RunWriter, sole_writer
from jaxgeom_models.checkpoint import Checkpoint

LAYERS, DEPTH, WIDTH, STOP = [1, 3], 4, 8, 2
SENTENCES = ["It is 2.5 kg.", "Ask Dr. Lee!", "So x = 3.", "Why?", "Add 4 and 17, then halve it."]


class Written(NamedTuple):
    tokens: list
    ends: dict  # by unit
    thinking: int  # tokens
    states: np.ndarray  # [T+1 d]
    layers: np.ndarray  # [T+1 layers d]

    def rows(self, layer=None, unit="token", part="all"):
        states = self.states if layer is None else self.layers[:, LAYERS.index(layer)]
        at_tokens, rows, start = states[1:].astype(float), [states[0].astype(float)], 0
        for end in self.ends[unit]:
            rows.append(at_tokens[start:end].mean(0))
            start = end
        thought = sum(end <= self.thinking for end in self.ends[unit])
        rows = {"all": rows, "thinking": rows[: thought + 1], "answer": rows[thought:]}[part]
        return np.array(rows) if len(rows) > 1 else np.empty((0, WIDTH))


@pytest.fixture(scope="session")
def tokenizer(tiny_model):
    return Checkpoint.open(tiny_model).tokenizer()


@pytest.fixture(scope="session")
def written(tokenizer):
    """Chain 0 has one sentence and no thinking, and chain 1 ends inside its thinking."""
    rng = np.random.default_rng(0)

    def lines(count):
        drawn = (rng.choice(SENTENCES, rng.integers(1, 4)).tolist() for _ in range(count))
        return [[first, *(f" {each}" for each in rest)] for first, *rest in drawn]

    def chain(thought, answer):
        sentences = [
            (text + "\n" * int(rng.integers(1, 3)) * (place == len(line)), place == len(line))
            for line in [*thought, *answer]
            for place, text in enumerate(line, 1)
        ]
        pieces = [tokenizer.encode(text, add_special_tokens=False) for text, _ in sentences]
        pieces[-1].append(STOP)
        ends = list(accumulate(map(len, pieces)))
        line_ends = [end for end, (_, last) in zip(ends, sentences, strict=True) if last]
        units = {"token": range(1, ends[-1] + 1), "sentence": ends, "line": line_ends}
        states = rng.normal(size=(ends[-1] + 1, 3, WIDTH)).astype(np.float16)
        tokens = [token for piece in pieces for token in piece]
        return Written(tokens, units, [0, *line_ends][len(thought)], states[:, 0], states[:, 1:])

    chains = [chain([], [["Why?"]]), chain([["<think>"], *lines(2)], [])]
    for _ in range(46):
        thought = [["<think>"], *lines(rng.integers(1, 4)), ["</think>"]]
        chains.append(chain(thought, lines(rng.integers(1, 4))))
    return chains


@pytest.fixture(scope="session")
def store(written, tokenizer, tiny_model):
    """Saves them as 24 prompts with two writers each."""
    steps = Steps(tokenizer, [STOP])

    def chain(index, each, marked, pool_by):
        record = ChainRecord(
            *(index // 2, index % 2, f"q{index // 2}", str(index // 2), f"Question {index // 2}"),
            tokenizer.decode(each.tokens, skip_special_tokens=True),
            "stop",
            correct=index % 3 == 0,
            correct_given=True,
            answer_position=len(each.tokens) - 3,
            labels={"writer": "ab"[index % 2], "order": index % 4 or None},
        )
        pooled = pool_by and np.stack([each.rows(x, pool_by) for x in LAYERS], 1).astype("f4")
        return Chain(
            *(each.states, np.array([1, 7]), np.array(each.tokens)),
            *(-np.arange(len(each.tokens), dtype="f4"), each.states[-4], record),
            layers=pooled if pool_by else each.layers,
            marks=steps.marks(each.tokens) if marked else None,
        )

    def save(folder, *, marked=True, count=48, **more):
        identity = {
            **{"model": "gone" if marked else str(tiny_model), "revision": "0" * 40},
            **{"dtype": "float32", "task": "prompts", "examples": 24, "samples": 2, "seed": 0},
            **{"max_new_tokens": 512, "temperature": 1.0, "delimiter": None},
            **{"max_prompt_tokens": 9, "layers": LAYERS, "pool_layers": "pool_by" in more, **more},
        }
        about = {"task_title": "Written", "data_source": "a test", "rows_skipped": 0}
        with sole_writer(folder):
            writer = RunWriter(folder, identity)
            writer.begin(about | {"model_config": {"num_hidden_layers": DEPTH}}, {})
            with writer.committing() as add:
                for index, each in enumerate(written[:count]):
                    made = chain(index, each, marked, more.get("pool_by"))
                    add(lambda made=made: made)
        return Run(folder)

    return save


@pytest.fixture
def run(store, tmp_path):
    return store(tmp_path / "run")
