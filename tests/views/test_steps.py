from itertools import pairwise

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from jaxgeom.chains.steps import IS_THINKING, Steps, step_ends


def steps_of(tokens, unit):
    """Tokens are written with | between them, and a stop token is an empty one."""
    pieces = [piece.encode() for piece in tokens.split("|")]
    return [b"".join(pieces[a:b]).decode() for a, b in pairwise([0, *step_ends(pieces, unit)])]


@pytest.mark.parametrize(
    "steps",
    [
        ["It costs $2.50.", " 4 cost $10!", " $5 is half?", " Yes"],
        ["1. Ask Dr. Lee.", " 2. Add.\n", "  **3. Stop.**", " Step 4. Go"],
        ["See Roe v. Wade, e.g. No. 5 at 410 U.S. 113.", " It holds."],
        ["Solve for x.", " It is B.", " The author is John F. Smith."],
        ["So 5! = 120, etc. and hmm... maybe os.path.Join."],
        ['He said "no."', " Élan followed.", " Do this: 1. Add."],
        ["一加一。", "等于二！？", "「对。」\n\n", "好"],
        ["\n\nOne.\r\n \r\n", "Two. \n"],
    ],
)
def test_sentences_whatever_the_size_of_the_tokens(steps):
    text = "".join(steps)
    assert steps_of("|".join(text), "sentence") == steps
    in_bytes = step_ends([bytes([byte]) for byte in text.encode()], "sentence")
    assert in_bytes.tolist() == np.cumsum([len(step.encode()) for step in steps]).tolist()


@pytest.mark.parametrize(
    ("tokens", "unit", "steps"),
    [
        ("One|. The| two|.|", "sentence", ["One. The", " two."]),
        ("One|. Two|\n|Three", "sentence", ["One. Two\n", "Three"]),
        ("One|.|\nTwo| more", "sentence", ["One.\nTwo", " more"]),
        ("a|\n| |\n|  |b|\n  |c|\n|", "line", ["a\n \n", "  b\n  ", "c\n"]),
        ("a|\nb\nc|d", "line", ["a\nb\nc", "d"]),
        ("a|\n|---|\n|b", "line", ["a\n", "---\n", "b"]),
        ("a|</think>|b", "line", ["a</think>", "b"]),
        ("\n|\n|", "line", ["\n\n"]),
    ],
)
def test_a_step_ends_with_the_token_that_holds_its_end(tokens, unit, steps):
    assert steps_of(tokens, unit) == steps


@pytest.mark.parametrize("unit", ["line", "sentence"])
def test_more_tokens_change_only_the_last_two_ends(unit):
    rng = np.random.default_rng(0)
    words = [*'.. .\n\n  !?"*。。」1B\u3000\u2028', " The", "odore", " Dr", "x", "</think>", ". "]
    for _ in range(150):
        text = "".join(rng.choice(words, 30)).encode()
        cuts = np.sort(rng.integers(0, len(text), 25))
        pieces = [text[a:b] for a, b in pairwise([0, *cuts, len(text)])]
        whole = step_ends(pieces, unit).tolist()
        assert whole == sorted(set(whole)) and whole[-1] == len(pieces)
        assert set(step_ends(pieces, "line")) <= set(whole)
        for count in range(1, len(pieces)):
            settled = step_ends(pieces[:count], unit).tolist()[:-2]
            assert whole[: len(settled)] == settled, pieces[:count]


def test_byte_level_tokens_spell_the_text(tokenizer):
    text = " Élan 一加一。\n\n\tFinal: 🙂"
    tokens = tokenizer.encode(text, add_special_tokens=False)
    assert b"".join(Steps(tokenizer).pieces([*tokens, 2, 10_000])) == text.encode()


def test_tokens_with_a_space_sign_and_byte_fallback_spell_the_text():
    names = ["▁One", ".", "▁", "<0x0A>", "<0xE3>", "<0x80>", "<0x82>"]
    backend = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, []))
    stages = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    backend.decoder = decoders.Sequence([*stages, decoders.Strip(" ", 1, 0)])
    pieces = Steps(PreTrainedTokenizerFast(tokenizer_object=backend)).pieces(range(7))
    assert b"".join(pieces).decode() == " One. \n。"


@pytest.mark.parametrize(
    ("prompt", "thinking", "answer"),
    [
        ("Q", "<think>a</think>\n\n", "b"),
        ("Q<think>\n", "a</think>", "b"),
        ("Q<think>\n", "never closed", ""),
        ("Q<think>\n\n</think>\n\n", "", "thinking is switched off"),
    ],
)
def test_the_thinking_may_be_opened_by_the_prompt(tokenizer, prompt, thinking, answer):
    asked, thought, said = (
        tokenizer.encode(text, add_special_tokens=False) for text in (prompt, thinking, answer)
    )
    marks = Steps(tokenizer).marks(thought + said, asked)
    assert (marks & IS_THINKING > 0).tolist() == [True] * len(thought) + [False] * len(said)
