"""Replayed runs against transformers' teacher forcing in float32."""

import json

import numpy as np
import pytest

from jaxgeom import Run
from tests.parity.test_decoder_parity import load_reference, relative_error

pytestmark = pytest.mark.parity


def words(seed, count):
    return " ".join(map(str, np.random.default_rng(seed).integers(0, 99, count)))


# Shared and lone prompts, a text that fills several chunks, and one of a single token.
ROWS = [
    {"prompt": words(prompt, prompt), "reply": words(n, reply) or "A"}
    for n, (prompt, reply) in enumerate([(40, 30), (3, 0), (40, 5), (150, 300), (40, 31), (9, 9)])
]
WAYS = {
    "one device": {"mesh": "1x1"},
    "eight replicas": {"mesh": "8x1"},
    "two replicas of four": {"mesh": "2x4"},
    "streamed over eight": {"mesh": "1x8", "device_memory": 0.01},
}


@pytest.fixture(scope="module")
def model(make_model):
    return make_model(num_hidden_layers=12)


@pytest.fixture(scope="module")
def runs(model, run_python, tmp_path_factory):
    """With their states as they were computed, before they are rounded to float16."""
    folder = tmp_path_factory.mktemp("replays")
    (folder / "rows.json").write_text(json.dumps(ROWS))
    run_python(f"""
import jaxgeom
from jaxgeom.pipeline.collection import workload
workload.narrow = lambda states: states
model, folder = {str(model)!r}, {str(folder)!r}
for way, options in {WAYS}.items():
    jaxgeom.replay(model, f"{{folder}}/{{way}}", folder + "/rows.json", layers="all", **options)
""")
    return folder


@pytest.fixture(scope="module")
def expected(model):
    """Each row's tokens, hidden states [T+1 layers d], log-probabilities and entropies."""
    import torch
    from transformers import PreTrainedTokenizerFast

    reference, tokenizer = load_reference(model), PreTrainedTokenizerFast.from_pretrained(model)

    @torch.inference_mode()
    def forced(row):
        chat = [{"role": "user", "content": row["prompt"]}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        reply = tokenizer.encode(row["reply"] + "<|eot_id|>", add_special_tokens=False)
        out = reference(torch.tensor([prompt + reply]), output_hidden_states=True)
        hidden = torch.stack(out.hidden_states, 2)[0, len(prompt) - 1 :]
        choice = torch.distributions.Categorical(logits=out.logits[0, len(prompt) - 1 : -1])
        scores = choice.log_prob(torch.tensor(reply)), choice.entropy()
        return reply, *(each.numpy() for each in (hidden, *scores))

    return [forced(row) for row in ROWS]


@pytest.mark.parametrize("way", WAYS)
def test_states_layers_and_scores_equal_teacher_forcing(runs, expected, way):
    run = Run(runs / way)
    assert len(run) == len(expected)
    assert run.manifest["invocations"][0]["streamed"] == ("streamed" in way)
    for index, (reply, hidden, logprobs, entropies) in enumerate(expected):
        chain, layers = run[index], run.layer_states(index)
        assert chain.tokens.tolist() == reply and layers.shape == hidden.shape
        assert relative_error(chain.states, hidden[:, -1]).max() < 1e-4
        assert relative_error(layers.reshape(-1, 64), hidden.reshape(-1, 64)).max() < 1e-4
        np.testing.assert_allclose(chain.logprobs, logprobs, atol=1e-4)
        np.testing.assert_allclose(chain.entropies, entropies, atol=1e-4)
