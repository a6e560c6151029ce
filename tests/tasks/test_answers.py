import shutil
from dataclasses import replace

import numpy as np
import pytest

import jaxgeom
from jaxgeom import tasks
from jaxgeom.models import Checkpoint, Decoder
from jaxgeom.tasks import TASKS, Example, answer_token, forcing_tokens, gold_token, locate_answer

GSM8K, ARC = TASKS["gsm8k"], TASKS["arc"]


class Pieces:
    """A tokenizer whose tokens are the given pieces of text, to force any split."""

    def __init__(self, pieces):
        self.pieces = pieces

    def decode(self, ids, **options):
        return "".join(self.pieces[index] for index in ids)


def encode(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("So|\n|Final|:| 42|.", 4),
        ("F|in|al|:| |4|2", 5),
        ("done|.Final|:4|2", 2),
        ("Final: 42", 0),
        ("Final|:\n\n| |\t|42", 4),
        ("**|Final|:**| |42", 4),
        ("**|Final|**:| **|42|**", 4),
        ("Final|:| $|\\|boxed|{|42|}$", 6),
        ("Final|:| 1|\n|Final|:| 2", 6),
        ("Final|:| 1|\n|Final|:|\n|Final|:| ", 2),
        ("Finally| 42", None),
        ("So|Final|:| **|\n", None),
        ("", None),
    ],
)
def test_split_merged_bold_repeated_and_missing_delimiters(split, expected):
    pieces = split.split("|")
    assert locate_answer(Pieces(pieces), GSM8K, range(len(pieces))) == expected


def test_characters_that_span_tokens_do_not_shift_the_index(tokenizer):
    before = encode(tokenizer, "😀 法院 Final: ")
    assert locate_answer(tokenizer, GSM8K, before + encode(tokenizer, "𝟜2")) == len(before)


def test_a_stop_token_is_not_an_answer(tokenizer):
    chain = [*encode(tokenizer, "Final:"), tokenizer.eos_token_id]
    assert locate_answer(tokenizer, GSM8K, chain) is None
    assert answer_token(tokenizer, GSM8K, chain) is None


@pytest.mark.parametrize("chain", ["I am not sure", "Perhaps.\n", "So Answer:"])
def test_the_token_after_a_forced_delimiter_is_the_answer(tokenizer, chain):
    tokens = encode(tokenizer, chain)
    tokens += forcing_tokens(tokenizer, ARC, tokens)
    assert tokenizer.decode(tokens).endswith("\nAnswer:")
    assert locate_answer(tokenizer, ARC, tokens + encode(tokenizer, " B")) == len(tokens)


@pytest.mark.parametrize("reply", ["Answer: B", "Answer:B.", "Answer:\n(B)", "**Answer: **B**"])
def test_a_label_has_one_token_however_it_is_written(tokenizer, reply):
    token = answer_token(tokenizer, ARC, encode(tokenizer, reply))
    assert token == gold_token(tokenizer, ARC, Example("0", gold="B"))
    assert token == encode(tokenizer, "Answer: B")[-1]


def test_numbers_compare_without_their_separators(load_tokenizer):
    tokenizer = load_tokenizer()
    tokenizer.add_tokens(["125"])  # Llama 3 reads digits in threes.
    token = answer_token(tokenizer, GSM8K, encode(tokenizer, "Final: $1,250"))
    assert token == gold_token(tokenizer, GSM8K, Example("0", gold="1250"))
    assert tokenizer.decode([token]) == "125"


@pytest.mark.parametrize("name", [name for name, task in TASKS.items() if task.labels])
def test_labels_differ_in_their_first_token(tokenizer, name):
    task = TASKS[name]
    tokens = [gold_token(tokenizer, task, Example("0", gold=label)) for label in task.labels]
    assert [tokenizer.decode([token]).strip() for token in tokens] == list(task.labels)
    assert len(set(tokens)) == len(task.labels)


def test_a_task_without_a_delimiter_has_no_answer_token(tokenizer):
    task, chain = TASKS["prompts"], encode(tokenizer, "Final: 4")
    assert locate_answer(tokenizer, task, chain) is None
    assert gold_token(tokenizer, task, Example("0", gold="4")) is None
    assert forcing_tokens(tokenizer, task, chain) == []


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("by_template", [False, True])
def test_thinking_is_closed_before_an_answer_is_forced(load_tokenizer, by_template, special):
    tokenizer = load_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=special)
    tokenizer.chat_template += "<think>\n" * by_template
    chain = encode(tokenizer, "<think>" * (not by_template) + "Maybe Final: 3 or")
    example = Example("0", gold="7")
    assert locate_answer(tokenizer, GSM8K, chain) is None
    assert tasks.assess(GSM8K, example, tasks.reply_text(tokenizer, chain)).unreadable == "none"

    forcing = forcing_tokens(tokenizer, GSM8K, chain)
    assert tokenizer.decode(forcing) == "\n</think>\n\nFinal:"
    for counted in (lambda text: encode(tokenizer, text), str.encode):  # a run's, a dry run's
        assert len(forcing) + GSM8K.max_answer_tokens <= tasks.forcing_reserve(GSM8K, counted)
    reply = chain + forcing + encode(tokenizer, " 7")
    assert locate_answer(tokenizer, GSM8K, reply) == len(reply) - 1
    assert tasks.grade(GSM8K, example, tasks.reply_text(tokenizer, reply)) == ("7", True)
    assert tokenizer.decode(forcing_tokens(tokenizer, GSM8K, reply)) == "\n\nFinal:"


@pytest.mark.parametrize(
    ("delimiter", "split", "position"),
    [
        ("Final:", "Final|:| Ben| has| |14|.", 5),
        ("Final:", "<think>|14|</think>|So| \\boxed{|14|}", 5),
        ("Final:", "Final|:| 14|\n|Final|:| 14", 2),
        (None, "7| and| 7| make| 14", 4),
        (None, "<think>|14", None),
    ],
)
def test_the_position_is_that_of_the_answer_itself(delimiter, split, position):
    task, pieces = replace(TASKS["prompts"], delimiter=delimiter), split.split("|")
    found = tasks.answer_position(Pieces(pieces), task, range(len(pieces)), Example("0", gold="1"))
    assert found == position


@pytest.mark.slow
def test_a_collected_chain_that_never_leaves_its_thinking_is_forced(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    template = Checkpoint.open(model).tokenizer().chat_template + "<think>\n"
    (model / "chat_template.jinja").write_text(template)
    run = jaxgeom.collect(model, tmp_path / "run", task="synthetic", limit=2, max_new_tokens=6)
    checkpoint, chain = Checkpoint.open(model), run[0]
    tokenizer = checkpoint.tokenizer()
    assert chain.record.answer_forced and chain.record.answer_position is None
    prompt = [*chain.prompt_tokens, *chain.tokens, *encode(tokenizer, "\n</think>\n\nFinal:")]
    (fresh,) = jaxgeom.Engine(Decoder.load(checkpoint)).generate([jaxgeom.Request(prompt, 16)])
    place = next(t for t, token in enumerate(fresh.tokens) if tokenizer.decode([token]).strip())
    np.testing.assert_allclose(chain.before_answer, fresh.states[place], atol=5e-3)
